package postgres

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/durable"
	"github.com/holdfast-ha/holdfast/sdk/nss"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// homeSuffix names the directory of holdfast's own files. They cannot be in the data directory, which is copied between nodes.
const homeSuffix = ".holdfast"

var accounts = nss.Finder{Remembers: true}

// server is one node's PostgreSQL, for the length of a call.
type server struct {
	sdk.Resource
	*memory
	data, home string
	group      procgroup.Group
	// userName and its ids are of the system's user.
	userName string
	uid, gid int
}

// memory is what outlasts a call. A new driver can do without it.
type memory struct {
	// configuring is held while the settings are written.
	configuring sync.Mutex
	// topology is the latest that any call has brought.
	topology atomic.Pointer[sdk.Topology]
	idle     atomic.Pointer[session]
	// turns is odd during [driver.inTurn].
	turns atomic.Uint64
	// accepted names the programs and the parameters that have last passed a check.
	accepted atomic.Pointer[string]
	// activity says what a long call is doing, refusal why this copy cannot follow the primary, and complaint what is
	// wrong with the parameters.
	activity, refusal, complaint atomic.Pointer[string]
}

func (d *driver) open(r sdk.Resource) (*server, error) {
	entry, err := accounts.User(r.String("user"))
	if err != nil {
		return nil, err
	}
	kept, _ := d.memories.LoadOrStore(r.Places.ProcessGroup, &memory{})
	s := &server{Resource: r, memory: kept.(*memory), group: procgroup.Open(r.Places.ProcessGroup), userName: entry.Username}
	s.note(r.Topology)
	s.uid, _ = strconv.Atoi(entry.Uid)
	s.gid, _ = strconv.Atoi(entry.Gid)
	s.data = resolve(filepath.Clean(r.String("data_dir")), s.uid)
	s.home = s.data + homeSuffix
	if r.Has("group") {
		gid, err := accounts.GroupID(r.String("group"))
		s.gid = int(gid)
		return s, err
	}
	return s, nil
}

// resolve follows links, but somebody else's only to a directory of the server's user. That user could otherwise have any
// empty directory replaced by one of its own.
func resolve(path string, uid int) string {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path
	}
	if found, err := os.Lstat(target); err == nil && ownerOf(found) == uid || onlyOwnLinks(path, 0) {
		return target
	}
	return path
}

func onlyOwnLinks(path string, depth int) bool {
	const deepest = 10
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		found, err := os.Lstat(path)
		if err != nil {
			return false
		}
		if found.Mode()&fs.ModeSymlink == 0 {
			continue
		}
		target, err := os.Readlink(path)
		dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil || ownerOf(found) != os.Geteuid() || depth == deepest || !onlyOwnLinks(beside(dir, target), depth+1) {
			return false
		}
	}
	return true
}

func (m *memory) note(t sdk.Topology) {
	for {
		known := m.topology.Load()
		stale := known != nil && (len(t.Members) == 0 || t.Cluster == known.Cluster && t.Serial < known.Serial)
		if stale || m.topology.CompareAndSwap(known, &t) {
			return
		}
	}
}

// inTurn makes one of the calls that take turns, and that may restart the server.
func (d *driver) inTurn(r sdk.Resource, call func(*server) error) error {
	s, err := d.open(r)
	if err != nil {
		return err
	}
	s.turns.Add(1)
	defer s.turns.Add(1)
	return call(s)
}

func (s *server) superuser() string { return cmp.Or(s.String("superuser"), s.userName) }

func (s *server) inData(name string) string { return filepath.Join(s.data, name) }
func (s *server) inHome(name string) string { return filepath.Join(s.home, name) }

// openHome makes sure of the directory, as the server's user may own its parent and could put a link in its place.
func (s *server) openHome() (*os.Root, error) {
	if err := makeDirs(s.home); err != nil {
		return nil, err
	}
	return openDir(s.home, os.Geteuid())
}

// makeDirs is os.MkdirAll for directories that the server's user has to enter, whatever the agent's umask.
func makeDirs(path string) error {
	if exists(path) {
		return nil
	}
	if err := makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	return errors.Join(dir.Chmod(0o755), dir.Close(), durable.SyncDir(filepath.Dir(path)))
}

func openDir(path string, owner int) (*os.Root, error) {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	opened, _ := dir.Stat(".")
	if named, _ := os.Lstat(path); opened == nil || !os.SameFile(opened, named) || ownerOf(opened) != owner {
		return nil, errors.Join(fmt.Errorf("%s is not a directory that belongs to user %d", path, owner), dir.Close())
	}
	return dir, nil
}

// file is something for the server to read.
type file struct {
	name    string
	content []byte
	// private files are the server's user's. It can only read the others.
	private bool
	// durable files outlast a power loss. The others are written anew at each start.
	durable bool
}

func (s *server) writeHome(files ...file) (changed bool, err error) {
	dir, err := s.openHome()
	if err != nil {
		return false, err
	}
	defer dir.Close()
	for _, f := range files {
		if present, err := dir.ReadFile(f.name); err == nil && bytes.Equal(present, f.content) {
			continue
		}
		if err := s.replace(dir, f); err != nil {
			return changed, err
		}
		changed = true
	}
	return changed, nil
}

func (s *server) writeData(name string, content []byte) error {
	return s.putData(file{name: name, content: content, private: true, durable: true})
}

func (s *server) putData(f file) error {
	dir, err := openDir(s.data, s.uid)
	if err != nil {
		return err
	}
	defer dir.Close()
	return s.replace(dir, f)
}

func (s *server) replace(dir *os.Root, f file) error {
	owner, mode := os.Geteuid(), fs.FileMode(0o640)
	if f.private {
		owner, mode = s.uid, 0o600
	}
	name := "pgsql_tmp." + rand.Text() // which PostgreSQL's tools do not copy
	draft, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(f.content)
	if err = errors.Join(err, draft.Chown(owner, s.gid), draft.Chmod(mode)); err == nil && f.durable {
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err == nil {
		err = dir.Rename(name, f.name)
	}
	if err != nil {
		_ = dir.Remove(name)
		return err
	}
	if f.durable {
		return durable.SyncDir(dir.Name())
	}
	return nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// until polls, at first in milliseconds, as most waits are part of a failover.
func until(ctx context.Context, condition func() (bool, error)) error {
	for began := time.Now(); ; {
		if met, err := condition(); met || err != nil {
			return err
		}
		if sleep.For(ctx, min(2*time.Millisecond+time.Since(began)/20, 100*time.Millisecond)) != nil {
			return context.Cause(ctx)
		}
	}
}

// doing shows an activity in the status until it is done.
func (s *server) doing(ctx context.Context, activity string) (done func()) {
	sdk.Logger(ctx).Info(activity)
	s.activity.Store(&activity)
	return func() { s.activity.Store(nil) }
}

func text(p *atomic.Pointer[string]) string { return *cmp.Or(p.Load(), new(string)) }
