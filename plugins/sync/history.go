package sync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/durable"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// history is what a node knows of a resource. Its JSON is a stored format.
type history struct {
	// Own is the lineage of the sources. Backup is that of a destination that is somewhere else.
	Own    lineage `json:"own,omitzero"`
	Backup lineage `json:"backup,omitzero"`
	// Receive is set while a receive has something in its work directory.
	Receive  *receiving `json:"receive,omitempty"`
	SetAside []string   `json:"set_aside,omitempty"`

	// Sent and Received are for the status.
	Sent     []copyState `json:"sent,omitempty"`
	Received *copyState  `json:"received,omitempty"`
}

// maxLine is how many owners a lineage remembers. An older copy is set aside like one that has diverged.
const maxLine = 64

// lineage says where some files come from.
type lineage struct {
	// Paths are those that it is true of.
	Paths string `json:"paths"`
	// Line has the last version of each owner that the files descend from, the latest last.
	Line []sdk.Version `json:"line,omitempty"`
	// Version and Ahead are those of [sdk.Copy].
	Version sdk.Version `json:"version,omitzero"`
	Ahead   sdk.Version `json:"ahead,omitzero"`
	// Used is set once there has been data, and Filled if there was some at the last look.
	Used   bool `json:"used,omitempty"`
	Filled bool `json:"filled,omitempty"`
	// Newest is the latest time of modification in Version. A later one tells of a change by hand.
	Newest int64 `json:"newest,omitempty"`
	// Stopped is set on the node where the service was stopped, which is where people mend its files.
	Stopped bool `json:"stopped,omitempty"`
	// Shared is set if the files came from storage that moves with the service.
	Shared  bool    `json:"shared,omitempty"`
	Arrival arrival `json:"arrival,omitzero"`
}

// of returns a lineage if it is still true of these paths, and an empty one otherwise.
func (l lineage) of(paths ...string) lineage {
	cleaned := make([]string, len(paths))
	for i, path := range paths {
		cleaned[i] = filepath.Clean(path)
	}
	slices.Sort(cleaned)
	if joined := strings.Join(cleaned, "\n"); joined != l.Paths {
		return lineage{Paths: joined}
	}
	return l
}

// leadsTo reports whether an offer descends from these files, so that nothing of them is lost under it.
func (l lineage) leadsTo(o offer) bool {
	return l.Ahead.IsZero() && !l.Version.IsZero() && (l.Shared && o.Shared || slices.ContainsFunc(o.Line, func(v sdk.Version) bool {
		return v.SameOwner(l.Version) && v.Position >= l.Version.Position
	}))
}

func historyFile(r sdk.Resource) string { return filepath.Join(r.Places.StateDir, "syncs.json") }

func readHistory(r sdk.Resource) (h history, _ error) {
	text, err := os.ReadFile(historyFile(r))
	if err != nil {
		return h, unlessGone(err)
	}
	// Data without a history is never taken for the newest, and is set aside before it is replaced.
	if damaged := json.Unmarshal(text, &h) != nil; damaged {
		h = history{}
	}
	return h, nil
}

// ledger orders the changes to histories.
type ledger struct{ mu sync.Mutex }

// change returns once the change would outlast a power loss.
func (l *ledger) change(r sdk.Resource, edit func(*history)) (history, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h, err := readHistory(r)
	if err != nil {
		return h, err
	}
	edit(&h)
	text, err := json.Marshal(h)
	if err == nil {
		err = os.MkdirAll(r.Places.StateDir, 0o700)
	}
	if err == nil {
		err = durable.WriteFile(historyFile(r), text)
	}
	if err != nil {
		return h, fmt.Errorf("the history of the copy on %s cannot be kept: %w", r.Node, err)
	}
	return h, nil
}

var errBusy = errors.New("a receive is under way")

// lock keeps the work on a node's copy apart, even from that of a driver that is being replaced.
func lock(ctx context.Context, r sdk.Resource, wait bool) (unlock func(), err error) {
	if err := os.MkdirAll(r.Places.StateDir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(r.Places.StateDir)
	if err != nil {
		return nil, err
	}
	for {
		switch err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			// A child that is being forked shares the lock, so closing alone might not end it.
			return func() { _, _ = unix.Flock(int(dir.Fd()), unix.LOCK_UN), dir.Close() }, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(err, dir.Close())
		case !wait:
			return nil, errors.Join(errBusy, dir.Close())
		}
		if err := sleep.For(ctx, 5*time.Millisecond); err != nil {
			return nil, errors.Join(err, dir.Close())
		}
	}
}
