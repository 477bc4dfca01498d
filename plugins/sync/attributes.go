package sync

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// attributes are what a file has beside its name and contents.
type attributes struct {
	// Mode includes the file's type.
	Mode, UID, GID uint32
	// Modified is in nanoseconds.
	Modified int64
	Extended map[string][]byte
}

func (a attributes) kind() uint32 { return a.Mode & unix.S_IFMT }
func (a attributes) isDir() bool  { return a.kind() == unix.S_IFDIR }

func (a attributes) equal(other attributes) bool {
	return a.Mode == other.Mode && a.UID == other.UID && a.GID == other.GID && a.Modified == other.Modified &&
		maps.EqualFunc(a.Extended, other.Extended, bytes.Equal)
}

// readAttributes does not follow a symbolic link at the end of the path.
func readAttributes(path string) (a attributes, inode uint64, err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return a, 0, err
	}
	a = attributes{Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid, Modified: stat.Mtim.Nano()}
	names, err := sized(func(buffer []byte) (int, error) { return unix.Llistxattr(path, buffer) })
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return a, 0, err
	}
	for name := range strings.FieldsFuncSeq(string(names), func(r rune) bool { return r == 0 }) {
		if a.Extended == nil {
			a.Extended = map[string][]byte{}
		}
		if a.Extended[name], err = sized(func(buffer []byte) (int, error) { return unix.Lgetxattr(path, name, buffer) }); err != nil {
			return a, 0, err
		}
	}
	return a, stat.Ino, nil
}

// sized makes a call that tells the size of its answer when it is given no buffer.
func sized(call func([]byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = call(buffer)
	return buffer[:max(size, 0)], err
}

// give changes what differs. It leaves alone a file of another type, and one that is gone.
func (a attributes) give(path string) error {
	now, _, err := readAttributes(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (now.kind() != a.kind() || now.equal(a)) {
		return nil
	}
	// A change of owner drops set-user-ID bits and capabilities, so it goes first.
	reowned := now.UID != a.UID || now.GID != a.GID
	if err == nil && reowned {
		err = os.Lchown(path, int(a.UID), int(a.GID))
	}
	for name := range now.Extended {
		// A security module labels every file, and lets nobody remove that.
		if _, kept := a.Extended[name]; err == nil && !kept && name != "security.selinux" {
			if err = unix.Lremovexattr(path, name); errors.Is(err, unix.ENODATA) {
				err = nil
			}
		}
	}
	for name, value := range a.Extended {
		if had, ok := now.Extended[name]; err == nil && (reowned || !ok || !bytes.Equal(had, value)) {
			err = unix.Lsetxattr(path, name, value, 0)
		}
	}
	if err == nil && a.kind() != unix.S_IFLNK {
		err = changeMode(path, a.Mode)
	}
	if err != nil {
		return err
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(a.Modified)}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, times, unix.AT_SYMLINK_NOFOLLOW)
}

// changeMode is chmod, but follows no symbolic link that has just taken the file's place.
func changeMode(path string, mode uint32) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Chmod(pathOf(file), mode&^unix.S_IFMT)
}
