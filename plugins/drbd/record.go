package drbd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/durable"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// The positions of a version. DRBD counts no writes, but two copies under one token differ only if the primary went on alone.
const (
	mirrored = iota
	ahead
)

// record is what outlasts a reboot. A copy without one is foreign.
type record struct {
	Name string `json:"res"`
	// Made is [config.devices] of the time, if they were blank when holdfast took them.
	Made string `json:"made,omitempty"`
	// Mark begins the device UUID of each disk that holdfast has prepared.
	Mark    string      `json:"mark,omitempty"`
	Version sdk.Version `json:"version,omitzero"`
	// Promoted is set from just before a promotion to the demotion.
	Promoted bool `json:"promoted,omitempty"`
	// Doubt says why the copy may differ from the primary's though DRBD calls it UpToDate. Being in sync ends it.
	Doubt string `json:"doubt,omitempty"`
}

func (r record) ours() bool { return r.Name != "" }

func (res resource) recordFile() string { return filepath.Join(res.r.Places.StateDir, "drbd.json") }

func (res resource) record() (kept record, err error) {
	if err := readJSON(res.recordFile(), &kept); err != nil || kept.Name != res.name {
		return record{}, err
	}
	return kept, nil
}

// amend changes the record, and makes one only if the change sets its name.
func (res resource) amend(change func(*record)) (record, error) {
	res.records.Lock()
	defer res.records.Unlock()
	before, err := res.record()
	if err != nil {
		return before, err
	}
	after := before
	if change(&after); after == before || !after.ours() {
		return before, nil
	}
	text, err := json.Marshal(after)
	if err = errors.Join(err, os.MkdirAll(res.r.Places.StateDir, 0o700)); err != nil {
		return before, err
	}
	if err := durable.WriteFile(res.recordFile(), text); err != nil {
		return before, err
	}
	return after, nil
}

// mark is a file in the resource's run directory, by which the driver and the handler tell each other things.
type mark string

const (
	// markManaged has the handler answer for the resource. It holds its minors.
	markManaged mark = "managed"
	// markAttached is there while the disks should be attached.
	markAttached mark = "attached"
	// markFollowing is there from a Follow to the next Detach or Start.
	markFollowing mark = "following"
	// markSentinel holds the primary's [sentinel].
	markSentinel mark = "sentinel"
	// markAlone lets the primary go on without its peer.
	markAlone mark = "alone"
	// markSplit is there from a split brain to the next connection.
	markSplit mark = "split-brain"
)

func (res resource) path(m mark) string {
	return filepath.Join(res.runDir, "resources", res.name, string(m))
}

func (res resource) has(m mark) bool {
	_, err := os.Stat(res.path(m))
	return err == nil
}

func (res resource) set(m mark) error { return runfile.WriteJSON(res.path(m), true) }

func (res resource) unset(marks ...mark) (err error) {
	for _, m := range marks {
		err = errors.Join(err, removeIfPresent(res.path(m)))
	}
	return err
}

// locked keeps apart those who change the resource or open its disks: the driver's calls, its watch, and the handler.
func (res resource) locked(ctx context.Context, do func() error) error {
	return withLock(ctx, res.path("lock"), do)
}

func withLock(ctx context.Context, file string, do func() error) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	for unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		if err := sleep.For(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return do()
}

// readJSON leaves the value as it is if there is no file.
func readJSON[T any](file string, value *T) error {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

func removeIfPresent(file string) error {
	if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
