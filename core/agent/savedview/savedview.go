// Package savedview keeps an agent's last view in its state directory. That tells a wiped or restored Consul,
// answers `status` without one, and is what a recovery rebuilds from.
//
// view.json is the whole view at one moment. view.log has a line for each later save, with only what had changed.
// A line begins with a checksum of view.json and of all lines up to its own. So after a crash at any point, what
// is read is a view that was once saved: a torn line fails its check, and so does a log left by an earlier view.json.
package savedview

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/durable"
)

const (
	wholeFile = "view.json"
	logFile   = "view.log"
	// shortestLog spares a small cluster most rewrites. A larger one's log may grow as long as view.json.
	shortestLog = 256 << 10
)

// Saved is a view as it was read from a state directory. It is empty if there was none.
type Saved struct {
	Format int    `json:"format"`
	Node   string `json:"node"`
	// At is when the view was last known to be current.
	At      time.Time  `json:"saved_at"`
	Entries []kv.Entry `json:"entries"`
}

// change is one line of the log.
type change struct {
	At      time.Time  `json:"saved_at"`
	Entries []kv.Entry `json:"entries,omitempty"`
	Deleted []kv.Key   `json:"deleted,omitempty"`
}

// line adds a change to the checksum so far.
func line(sum uint32, text []byte) ([]byte, uint32) {
	sum = crc32.Update(sum, crc32.IEEETable, text)
	return fmt.Appendf(nil, "%08x %s\n", sum, text), sum
}

// Read returns the latest view that was saved whole.
func Read(stateDir string) (Saved, error) {
	var saved Saved
	path := filepath.Join(stateDir, wholeFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return saved, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if saved.Format > cluster.Format {
		return Saved{}, fmt.Errorf("%s was written by a later release of holdfast", path)
	}
	if err == nil {
		path = filepath.Join(stateDir, logFile)
		err = saved.replay(path, crc32.ChecksumIEEE(text))
	}
	if err != nil {
		return Saved{}, fmt.Errorf("%s cannot be read: %w; unless Consul has lost its data, it is safe to remove", path, err)
	}
	return saved, nil
}

func (s *Saved) replay(path string, sum uint32) error {
	log, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries := byKey(s.Entries)
	for found := range bytes.Lines(log) {
		_, text, _ := bytes.Cut(bytes.TrimSuffix(found, []byte("\n")), []byte(" "))
		var expected []byte
		if expected, sum = line(sum, text); !bytes.Equal(found, expected) {
			break
		}
		var c change
		if err := json.Unmarshal(text, &c); err != nil {
			return err
		}
		s.At = c.At
		maps.Copy(entries, byKey(c.Entries))
		for _, key := range c.Deleted {
			delete(entries, key)
		}
	}
	s.Entries = s.Entries[:0]
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		s.Entries = append(s.Entries, entries[key])
	}
	return nil
}

func byKey(entries []kv.Entry) map[kv.Key]kv.Entry {
	keyed := make(map[kv.Key]kv.Entry, len(entries))
	for _, entry := range entries {
		keyed[entry.Key] = entry
	}
	return keyed
}

// Writer saves one node's views, for one goroutine at a time.
type Writer struct {
	StateDir, Node string

	// last is the view that the files hold. It is nil at first and after a failure, and the next save then writes all.
	last *view.View
	sum  uint32
	// room is how many more bytes the log may take.
	room int
}

// Save takes a frozen view that was current at the given time. If it fails, the files still hold an earlier one.
func (w *Writer) Save(v *view.View, at time.Time) error {
	last := w.last
	if v == last {
		return nil
	}
	keys, known := v.Since(last)
	if !known || w.room <= 0 {
		return w.SaveWhole(v, at)
	}
	text, err := json.Marshal(changeBetween(last, v, keys, at))
	if err != nil {
		return err
	}
	w.last = nil
	text, w.sum = line(w.sum, text)
	log, err := os.OpenFile(filepath.Join(w.StateDir, logFile), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = log.Write(text)
	if err = errors.Join(err, log.Sync(), log.Close()); err == nil {
		w.last, w.room = v, w.room-len(text)
	}
	return err
}

func changeBetween(last, v *view.View, keys []kv.Key, at time.Time) change {
	c, was := change{At: at}, byKey(last.Live.Entries())
	for _, entry := range v.Live.Entries() {
		if !reflect.DeepEqual(entry, was[entry.Key]) {
			c.Entries = append(c.Entries, entry)
		}
		delete(was, entry.Key)
	}
	c.Deleted = slices.Sorted(maps.Keys(was))
	for _, key := range keys {
		if entry := v.Entry(key); entry.Record != nil {
			c.Entries = append(c.Entries, entry)
		} else {
			c.Deleted = append(c.Deleted, key)
		}
	}
	return c
}

// SaveWhole is [Writer.Save] that leaves all in view.json.
func (w *Writer) SaveWhole(v *view.View, at time.Time) error {
	w.last = nil
	text, err := json.Marshal(Saved{Format: cluster.Format, Node: w.Node, At: at, Entries: v.Entries()})
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(w.StateDir, wholeFile), text, 0o600); err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(w.StateDir, logFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// Were the log emptied before the rename is on the disk, a power loss could leave the old view.json without it.
	if err = durable.SyncDir(w.StateDir); err == nil {
		err = log.Truncate(0)
	}
	if err = errors.Join(err, log.Close()); err == nil {
		w.last, w.sum, w.room = v, crc32.ChecksumIEEE(text), max(len(text), shortestLog)
	}
	return err
}
