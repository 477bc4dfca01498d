package sync

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// directory is held open, and its entries are reached through the descriptor. A service's
// user may own the tree, and must not be able to lead root out of it by a symbolic link.
type directory struct{ *os.File }

func pathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

func openDirectory(path string) (directory, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	return directory{file}, err
}

func (d directory) at(name string) string { return pathOf(d.File) + "/" + name }

// inside calls visit with one of the directory's own directories.
func (d directory) inside(name string, visit func(directory) error) error {
	child, err := openDirectory(d.at(name))
	if err != nil {
		return err
	}
	defer child.Close()
	return visit(child)
}

// flush writes the whole file system to its disk.
func (d directory) flush() error { return os.NewSyscallError("syncfs", unix.Syncfs(int(d.Fd()))) }

// placedError is a failure at a file, by the name that its user knows.
type placedError struct {
	path  string
	cause error
}

func (e *placedError) Error() string { return e.path + ": " + e.cause.Error() }
func (e *placedError) Unwrap() error { return e.cause }

// placed puts a path in place of the descriptor's that a system call was given.
func placed(path string, err error) error {
	if _, done := errors.AsType[*placedError](err); err == nil || done {
		return err
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return &placedError{path, err}
}

// link gives a file that is no directory a second name. Where the kernel cannot, as across mounts, it makes a copy.
func link(from, to string) (copied bool, err error) {
	if err := os.Link(from, to); !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EMLINK) && !errors.Is(err, unix.EPERM) {
		return false, err
	}
	a, _, err := readAttributes(from)
	if err != nil {
		return true, err
	}
	switch a.kind() {
	case unix.S_IFREG:
		err = copyContents(from, to)
	case unix.S_IFLNK:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	default:
		var stat unix.Stat_t
		if err = unix.Lstat(from, &stat); err == nil {
			err = unix.Mknod(to, stat.Mode, int(stat.Rdev))
		}
	}
	if err != nil {
		return true, err
	}
	return true, a.give(to)
}

func copyContents(from, to string) error {
	source, err := os.OpenFile(from, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// replace renames a file over another, by way of a copy if they are on different mounts.
func replace(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, unix.EXDEV) {
		return err
	}
	temporary := filepath.Join(filepath.Dir(to), workPrefix+"new")
	if err := unlessGone(os.Remove(temporary)); err != nil {
		return err
	}
	if _, err := link(from, temporary); err != nil {
		return errors.Join(err, unlessGone(os.Remove(temporary)))
	}
	return os.Rename(temporary, to)
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// save keeps a tree as gob, since a file's name need not be UTF-8. It is whole once it has its name.
func save[Tree entry | change](path string, tree *Tree) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(file).Encode(tree), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func load[Tree entry | change](path string) (*Tree, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tree := new(Tree)
	return tree, gob.NewDecoder(file).Decode(tree)
}
