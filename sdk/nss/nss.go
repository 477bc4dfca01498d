// Package nss finds users and groups wherever the node has them, as in LDAP. A static
// program cannot load the modules of nsswitch.conf, so it asks the system's own tools.
//
// The local files are read first, so their names need no server. An unknown name gives
// the error of package os/user.
package nss

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/tool"
)

const (
	timeout = 5 * time.Second
	// patience is how long a slow server holds up a caller that has its last answer to fall back on.
	patience = 500 * time.Millisecond
	// freshness spares the server, and the node, a flood of one question.
	freshness = time.Second
)

// Finder looks names and numbers up. It is safe for concurrent use.
type Finder struct {
	// Remembers makes the last answer stand in for a failure. A server that
	// is away cannot be told from one that no longer knows the name.
	Remembers bool

	mu        sync.Mutex
	questions map[string]*question
}

type question struct {
	done     chan struct{}
	ended    time.Time
	answer   string
	err      error
	lastGood string
}

// User finds a user by name or by number.
func (f *Finder) User(key string) (*user.User, error) {
	lookUp, unknown := user.Lookup, error(user.UnknownUserError(key))
	if uid, err := strconv.ParseUint(key, 10, 32); err == nil {
		lookUp, unknown = user.LookupId, user.UnknownUserIdError(uid)
	}
	if found, err := lookUp(key); err == nil {
		return found, nil
	}
	const name, uid, gid, home = 0, 2, 3, 5
	fields, err := f.entry("passwd", key, home, unknown)
	if err != nil {
		return nil, err
	}
	return &user.User{Username: fields[name], Uid: fields[uid], Gid: fields[gid], HomeDir: fields[home]}, nil
}

// GroupID finds a group by name. A number stands for itself.
func (f *Finder) GroupID(name string) (uint32, error) {
	if gid, err := parseID(name); err == nil {
		return gid, nil
	}
	if found, err := user.LookupGroup(name); err == nil {
		return parseID(found.Gid)
	}
	const gid = 2
	fields, err := f.entry("group", name, gid, user.UnknownGroupError(name))
	if err != nil {
		return 0, err
	}
	return parseID(fields[gid])
}

// Groups lists all of a user's groups.
func (f *Finder) Groups(of *user.User) ([]uint32, error) {
	ids, err := of.GroupIds()
	if hasOtherSources("group", "initgroups") {
		// A local user keeps the local groups if the server does not answer.
		answer, failure := f.ask("id", "-G", "--", of.Username)
		if _, notLocal := user.Lookup(of.Username); failure == nil || notLocal != nil {
			ids, err = append(ids, strings.Fields(answer)...), failure
		}
	}
	var gids []uint32
	for _, id := range ids {
		if gid, err := parseID(id); err == nil && !slices.Contains(gids, gid) {
			gids = append(gids, gid)
		}
	}
	return gids, err
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}

// hasOtherSources reports whether nsswitch.conf names more than the local files for any of the databases.
func hasOtherSources(databases ...string) bool {
	text, _ := os.ReadFile("/etc/nsswitch.conf")
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		database, sources, _ := strings.Cut(line, ":")
		if slices.Contains(databases, strings.TrimSpace(database)) && strings.TrimSpace(sources) != "files" {
			return true
		}
	}
	return false
}

// entry returns the fields of a database's line, up to the last at least.
func (f *Finder) entry(database, key string, last int, unknown error) ([]string, error) {
	if key == "" || !hasOtherSources(database) {
		return nil, unknown
	}
	const notFound = 2
	line, err := f.ask("getent", database, "--", key)
	fields := strings.Split(strings.TrimSpace(line), ":")
	switch {
	case err == nil && len(fields) > last:
		return fields, nil
	case err == nil, tool.ExitCode(err) == notFound, errors.Is(err, exec.ErrNotFound):
		return nil, unknown
	}
	return nil, fmt.Errorf("looking up %s: %w", key, err)
}

// ask runs a tool, once for all who ask at the same time.
func (f *Finder) ask(argv ...string) (string, error) {
	q := f.begin(argv)
	var impatient <-chan time.Time
	if q.lastGood != "" {
		impatient = time.After(patience)
	}
	select {
	case <-q.done:
		if q.err == nil || q.lastGood == "" {
			return q.answer, q.err
		}
	case <-impatient:
	}
	return q.lastGood, nil
}

func (f *Finder) begin(argv []string) *question {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := strings.Join(argv, " ")
	last := f.questions[key]
	if last != nil && (last.ended.IsZero() || time.Since(last.ended) < freshness) {
		return last
	}
	q := &question{done: make(chan struct{})}
	if last != nil && f.Remembers {
		if q.lastGood = last.lastGood; last.err == nil {
			q.lastGood = last.answer
		}
	}
	if f.questions == nil {
		f.questions = map[string]*question{}
	}
	f.questions[key] = q
	go func() {
		defer close(q.done)
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		answer, err := tool.Output(ctx, argv...)
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("the node's name service gave no answer in %s; try `%s`", timeout, key)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		q.answer, q.err, q.ended = answer, err, time.Now()
	}()
	return q
}
