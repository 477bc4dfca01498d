package secrets

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// sparePrefix begins the directory that is used where the run directory is on a disk.
const sparePrefix = "/dev/shm/holdfast-"

// Files keeps the cluster's values where [valuefile.Locate] looks for them. A file has the latest value
// that the node knows of, or is absent. It is safe for concurrent use.
type Files struct {
	Keys Keys

	sharedRunDir string
	wanted       atomic.Pointer[[]*cluster.Value]
	changed      chan struct{}

	mu sync.Mutex
	// synced is the list that the files were last made to match.
	synced *[]*cluster.Value
	// written is nil until the directory has been cleared of what an earlier agent left.
	written map[valuefile.Name]*cluster.Value
	faults  map[valuefile.Name]error
	retry   bool
	closed  bool
}

// NewFiles touches no file before the first [Files.Want].
func NewFiles(sharedRunDir string, keys Keys) *Files {
	return &Files{Keys: keys, sharedRunDir: sharedRunDir, changed: make(chan struct{}, 1)}
}

// Want takes the values in the node's view. It never waits, and is for one goroutine.
func (f *Files) Want(values []*cluster.Value) {
	if last := f.wanted.Load(); last == nil || !slices.Equal(*last, values) {
		f.wanted.Store(&values)
		select {
		case f.changed <- struct{}{}:
		default:
		}
	}
}

// Changed tells one reader that a [Files.Sync] is due.
func (f *Files) Changed() <-chan struct{} { return f.changed }

func (f *Files) dir() string { return valuefile.Dir(f.sharedRunDir) }

func (f *Files) path(name valuefile.Name) string { return filepath.Join(f.dir(), string(name)) }

// Sync returns once the files are as wanted. It comes before anything that may read one.
func (f *Files) Sync() {
	f.mu.Lock()
	defer f.mu.Unlock()
	wanted := f.wanted.Load()
	if len(f.written) > 0 && !f.intact() {
		f.written, f.synced = nil, nil
	}
	if f.closed || wanted == nil || wanted == f.synced && !f.retry {
		return
	}
	listed := make(map[valuefile.Name]bool, len(*wanted))
	for _, value := range *wanted {
		listed[value.Name] = true
	}
	if f.written == nil {
		f.written = f.leftovers()
	}
	for name := range f.written {
		if !listed[name] {
			f.remove(name)
		}
	}
	f.synced, f.faults, f.retry = wanted, map[valuefile.Name]error{}, false
	for _, value := range *wanted {
		// A revoked node keeps what it had, which it needs to stop its services.
		if value.SameAs(f.written[value.Name]) {
			continue
		}
		content, err := f.Keys.Open(value)
		if err == nil {
			err = f.write(value.Name, content)
			f.retry = f.retry || err != nil
		}
		if f.written[value.Name] = value; err != nil {
			f.faults[value.Name] = err
			f.remove(value.Name)
		}
	}
}

// intact notices a run directory that has been removed.
func (f *Files) intact() bool {
	for name := range f.written {
		_, err := os.Lstat(f.path(name)) // any one stands for the rest
		return err == nil
	}
	return true
}

func (f *Files) leftovers() map[valuefile.Name]*cluster.Value {
	found := map[valuefile.Name]*cluster.Value{}
	_ = fs.WalkDir(os.DirFS(f.dir()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[valuefile.Name(path)] = nil
		}
		return nil
	})
	return found
}

func (f *Files) remove(name valuefile.Name) {
	delete(f.written, name)
	_ = os.Remove(f.path(name)) // it may be gone, and a tmpfs refuses nothing else
}

// write leaves a file alone that has the content, so that its time is that of the last change.
func (f *Files) write(name valuefile.Name, content []byte) error {
	if err := f.makeDir(); err != nil {
		return err
	}
	if present, err := os.ReadFile(f.path(name)); err == nil && bytes.Equal(present, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(f.path(name)), 0o700); err != nil {
		return err
	}
	return runfile.Write(f.path(name), content)
}

func inMemory(dir string) bool {
	var info unix.Statfs_t
	return unix.Statfs(dir, &info) == nil && (uint32(info.Type) == unix.TMPFS_MAGIC || uint32(info.Type) == unix.RAMFS_MAGIC)
}

// private reports whether a directory is still the agent's own. Anyone could make one in the place of a spare that is gone.
func private(dir string) bool {
	var info unix.Stat_t
	return unix.Stat(dir, &info) == nil && int(info.Uid) == os.Geteuid() && info.Mode&0o077 == 0
}

func (f *Files) makeDir() error {
	if inMemory(f.dir()) && private(f.dir()) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(f.dir()), os.MkdirAll(f.sharedRunDir, 0o755)); err != nil {
		return err
	}
	if inMemory(f.sharedRunDir) {
		return os.Mkdir(f.dir(), 0o700)
	}
	parent, prefix := filepath.Split(sparePrefix)
	if !inMemory(parent) {
		return fmt.Errorf("neither %s nor %s is on a tmpfs", f.sharedRunDir, parent)
	}
	spare, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return err
	}
	if err := os.Symlink(spare, f.dir()); err != nil {
		return errors.Join(err, os.Remove(spare))
	}
	return nil
}

// Close removes the files for good.
func (f *Files) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed, f.written = true, nil
	var err error
	if spare, _ := os.Readlink(f.dir()); strings.HasPrefix(spare, sparePrefix) && private(spare) {
		err = os.RemoveAll(spare)
	}
	return errors.Join(err, os.RemoveAll(f.dir()))
}

// Faults says why values are not on this node.
func (f *Files) Faults() map[valuefile.Name]error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.faults)
}

// Overridden lists the values in whose place the node has a file of its own with other content.
func (f *Files) Overridden() (values []*cluster.Value) {
	f.mu.Lock()
	written := maps.Clone(f.written)
	f.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if _, err := os.Lstat(name.OwnFile()); err != nil {
			continue
		}
		own, _ := valuefile.Read("", name.OwnFile()) // one that cannot be read differs
		if kept, _ := valuefile.Read("", f.path(name)); kept != own {
			values = append(values, written[name])
		}
	}
	return values
}

// ChangedAt is when the value in use came to this node. It is zero if that is not the cluster's.
func (f *Files) ChangedAt(name valuefile.Name) time.Time {
	info, err := os.Stat(f.path(name))
	if err != nil || f.Locate(name.OwnFile()) == name.OwnFile() {
		return time.Time{}
	}
	return info.ModTime()
}

// Locate is [valuefile.Locate].
func (f *Files) Locate(file string) string { return valuefile.Locate(f.sharedRunDir, file) }
