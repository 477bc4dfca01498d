package logfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Period is how often logs are trimmed.
	Period = time.Second
	// residue is what a deleted log may go on taking of the disk.
	residue = 16 << 10
)

// Keeper bounds all registered logs of a node, with no driver or agent. If one is deleted or
// renamed, its programs write on to the same file, and the keeper carries that over to a new log.
// It is for one goroutine at a time.
type Keeper struct {
	SharedRunDir string

	logs map[identity]*kept
	// listed is the time of the registry's last change, once that has been read.
	listed time.Time
}

type kept struct {
	file  *os.File
	path  string
	limit int64
	// seen is the end of what has been in the log at path.
	seen int64
}

// Tend is to be called every [Period].
func (k *Keeper) Tend() (failures error) {
	k.readRegistry()
	for id, log := range k.logs {
		done, err := log.tend(id)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", log.path, err))
		}
		if done {
			k.unregister(id) // first, as the next file may get the same identity
			_ = log.file.Close()
			delete(k.logs, id)
		}
	}
	return failures
}

func (k *Keeper) entry(id identity) string {
	return filepath.Join(registry(k.SharedRunDir), string(id))
}

func (k *Keeper) unregister(id identity) { _ = os.Remove(k.entry(id)) }

func (k *Keeper) readRegistry() {
	info, err := os.Stat(registry(k.SharedRunDir))
	if err != nil || info.ModTime().Equal(k.listed) {
		return
	}
	if time.Since(info.ModTime()) > Period { // a change in the same tick of the clock would not show
		k.listed = info.ModTime()
	}
	if k.logs == nil {
		k.logs = map[identity]*kept{}
	}
	entries, _ := os.ReadDir(registry(k.SharedRunDir))
	for _, entry := range entries {
		id := identity(entry.Name())
		path, limit, err := readEntry(k.entry(id))
		if err != nil {
			continue
		}
		if k.logs[id] == nil {
			file := find(id, path)
			if file == nil {
				k.unregister(id)
				continue
			}
			size, _ := file.Seek(0, io.SeekEnd)
			k.logs[id] = &kept{file: file, seen: size}
		}
		k.logs[id].path, k.logs[id].limit = path, limit
	}
}

// find opens a log by its path or, if it has lost that, through a process that has it open.
func find(id identity, path string) *os.File {
	if file := openIf(id, path); file != nil {
		return file
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		// By name first: another file may be on a dead server.
		if target, _ := os.Readlink(descriptor); strings.Contains(target, filepath.Base(path)) {
			if file := openIf(id, descriptor); file != nil {
				return file
			}
		}
	}
	return nil
}

func openIf(id identity, path string) *os.File {
	handle, err := os.OpenFile(path, unix.O_PATH, 0) // which does nothing to a file that turns out to be another
	if err != nil {
		return nil
	}
	defer handle.Close()
	if info, err := handle.Stat(); err != nil || identityOf(info) != id || !info.Mode().IsRegular() {
		return nil
	}
	file, _ := os.OpenFile(fmt.Sprint("/proc/self/fd/", handle.Fd()), os.O_RDWR, 0)
	return file
}

// tend reports whether the file has lost both its name and its writers.
func (l *kept) tend(id identity) (done bool, _ error) {
	if info, err := os.Lstat(l.path); err == nil && identityOf(info) == id {
		var shift int64
		if info.Size() > l.limit {
			shift, err = Trim(l.file, l.limit)
		}
		l.seen = info.Size() - shift
		return false, err
	}
	done = !l.isOpenElsewhere()
	info, err := l.file.Stat()
	if err != nil {
		return done, err
	}
	failure, limit := l.carryOver(info.Size(), done), l.limit
	if info.Sys().(*syscall.Stat_t).Nlink == 0 {
		limit = residue
	}
	shift, err := Trim(l.file, limit)
	l.seen = info.Size() - shift
	return done, errors.Join(failure, err)
}

// isOpenElsewhere asks for a lease, which the kernel grants only on a file that nobody else has open.
func (l *kept) isOpenElsewhere() bool {
	if _, err := unix.FcntlInt(l.file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return true
	}
	_, _ = unix.FcntlInt(l.file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return false
}

// carryOver appends what is new to the log at the path. The last time it makes no directory, as the service may have been deleted.
func (l *kept) carryOver(size int64, last bool) error {
	if size < l.seen {
		l.seen = 0 // it was emptied
	}
	from := max(l.seen, size-l.limit/2)
	if from == size {
		return nil
	}
	if !last {
		_ = os.MkdirAll(filepath.Dir(l.path), 0o700) // the open tells
	}
	log, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if last && errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer log.Close()
	_, failure := io.Copy(log, io.NewSectionReader(l.file, from, size-from))
	_, err = Trim(log, l.limit)
	return errors.Join(failure, err)
}
