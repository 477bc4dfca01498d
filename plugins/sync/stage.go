package sync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// workPrefix begins the name of everything that the driver keeps among users' files. No sync copies it.
const workPrefix = ".holdfast-sync."

// What a work directory holds.
const (
	treeName     = "stage"
	manifestName = "manifest"
	planName     = "plan"
	newAsideName = "aside"
)

// staging lets a receive be whole or not at all. rsync works on a tree of hard links to the
// destination's files, so unchanged data is not copied and the destination stays as it
// is. Only a finished tree is committed.
type staging struct {
	// root is the destination. work is on the same mount, and closed to other users.
	root, work directory
}

// workPathFor is beside a destination if it can be, so that the service never sees it.
func workPathFor(r sdk.Resource, root string, whole bool) string {
	sum := sha256.Sum256([]byte(r.Service + " " + r.ID))
	name := fmt.Sprintf("%s%x", workPrefix, sum[:4])
	if parent := filepath.Dir(root); whole && sameMount(root, parent) {
		return filepath.Join(parent, name)
	}
	return filepath.Join(root, name)
}

func sameMount(a, b string) bool {
	var one, other unix.Statx_t
	return a != b && unix.Statx(unix.AT_FDCWD, a, 0, unix.STATX_MNT_ID, &one) == nil &&
		unix.Statx(unix.AT_FDCWD, b, 0, unix.STATX_MNT_ID, &other) == nil && checkMounted(a) != nil &&
		one.Mnt_id == other.Mnt_id && one.Dev_major == other.Dev_major && one.Dev_minor == other.Dev_minor
}

func openStage(rootPath, workPath string) (*staging, error) {
	work, err := openDirectory(workPath)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(work.Fd()), &stat); err != nil || int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0 {
		return nil, errors.Join(fmt.Errorf("%s is open to other users; move it away", workPath), work.Close())
	}
	root, err := openDirectory(rootPath)
	if err != nil {
		return nil, errors.Join(err, work.Close())
	}
	return &staging{root: root, work: work}, nil
}

// close removes the work directory if nothing is kept in it.
func (s *staging) close() {
	_, _ = s.root.Close(), s.work.Close()
	_ = unix.Rmdir(s.work.Name())
}

func (s *staging) staged(path string) string { return s.work.at(filepath.Join(treeName, path)) }
func (s *staging) shown(path string) string  { return filepath.Join(s.root.Name(), path) }

// entry is a file of the destination as it was when the stage was made.
type entry struct {
	Name string
	Was  attributes
	// Inode is the file's own or, if it had to be Copied, that of its twin in the stage.
	Inode  uint64
	Copied bool
	// Closed says why a receive may change nothing at or beneath it.
	Closed   string
	Children []*entry
}

// scope is the part of a destination that a receive may change.
type scope struct {
	// tops are relative to the destination, which is itself ".".
	tops []string
	// closed gives the reason for each mount point that is to be left alone.
	closed map[string]string
}

func (sc scope) admits(path string) bool {
	return !strings.HasPrefix(filepath.Base(path), workPrefix) &&
		slices.ContainsFunc(sc.tops, func(top string) bool { return within(path, top) || within(top, path) })
}

// fill makes the stage, on top of what an interrupted receive has left in it.
func (s *staging) fill(ctx context.Context, sc scope) (*entry, error) {
	manifest, err := s.clone(ctx, sc, s.root, ".")
	if err != nil {
		return nil, err
	}
	return manifest, errors.Join(save(s.work.at(manifestName), manifest), s.work.Sync())
}

func (s *staging) clone(ctx context.Context, sc scope, parent directory, path string) (_ *entry, err error) {
	defer func() { err = placed(s.shown(path), err) }()
	e := &entry{Name: filepath.Base(path), Closed: sc.closed[path]}
	if e.Was, e.Inode, err = readAttributes(parent.at(e.Name)); err != nil {
		return nil, err
	}
	// What an interrupted receive brought saves a transfer only if it is of the same type.
	left, err := os.Lstat(s.staged(path))
	if err == nil && (left.IsDir() != e.Was.isDir() || e.Closed != "") {
		left, err = nil, os.RemoveAll(s.staged(path))
	}
	if err := unlessGone(err); err != nil {
		return nil, err
	}
	if !e.Was.isDir() {
		if left != nil {
			return e, nil
		}
		if e.Copied, err = link(parent.at(e.Name), s.staged(path)); err == nil {
			_, e.Inode, err = readInode(s.staged(path))
		}
		return e, err
	}
	if left == nil {
		err = os.Mkdir(s.staged(path), 0o700)
	}
	if err == nil && e.Closed == "" {
		err = parent.inside(e.Name, func(d directory) error { return s.cloneChildren(ctx, sc, d, path, e) })
	}
	if err != nil {
		return nil, err
	}
	return e, e.Was.give(s.staged(path))
}

func (s *staging) cloneChildren(ctx context.Context, sc scope, d directory, path string, e *entry) error {
	names, err := d.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if childPath := filepath.Join(path, name); sc.admits(childPath) {
			child, err := s.clone(ctx, sc, d, childPath)
			if err == nil {
				e.Children = append(e.Children, child)
			} else if !errors.Is(err, fs.ErrNotExist) { // an instance of a flex service runs meanwhile
				return err
			}
		}
	}
	return nil
}

func readInode(path string) (isDir bool, inode uint64, err error) {
	var stat unix.Stat_t
	err = unix.Lstat(path, &stat)
	return stat.Mode&unix.S_IFMT == unix.S_IFDIR, stat.Ino, err
}

// undo takes back the one change that rsync makes through a hard link, that of a file's
// attributes. With keep, what has arrived stays in the stage for the next receive.
func (s *staging) undo(ctx context.Context, keep bool) error {
	manifest, err := load[entry](s.work.at(manifestName))
	if err == nil {
		err = s.restore(ctx, s.root, ".", manifest, keep)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil // rsync has not run
	}
	if err == nil && manifest != nil {
		err = s.root.flush()
	}
	if err != nil {
		return err
	}
	return s.clear(keep)
}

func (s *staging) restore(ctx context.Context, parent directory, path string, e *entry, prune bool) (err error) {
	defer func() { err = placed(s.shown(path), unlessGone(err)) }()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	isDir, inode, err := readInode(parent.at(e.Name))
	switch {
	case err != nil || isDir != e.Was.isDir():
		return err
	case isDir:
		// rsync may have put a symbolic link in the directory's place.
		stagedDir, _, _ := readInode(s.staged(path))
		return parent.inside(e.Name, func(d directory) error {
			for _, child := range e.Children {
				if err := s.restore(ctx, d, filepath.Join(path, child.Name), child, prune && stagedDir); err != nil {
					return err
				}
			}
			return nil
		})
	case inode == e.Inode && !e.Copied:
		now, _, err := readAttributes(parent.at(e.Name))
		if err != nil {
			return err
		}
		// A later time tells of a write on this node, which is not ours to hide.
		was := e.Was
		was.Modified = max(was.Modified, now.Modified)
		if err := was.give(parent.at(e.Name)); err != nil {
			return err
		}
	}
	if _, staged, _ := readInode(s.staged(path)); prune && staged == e.Inode {
		return os.Remove(s.staged(path))
	}
	return nil
}

// clear empties the work directory but for what is set aside, and perhaps the stage.
func (s *staging) clear(keepTree bool) error {
	names := []string{manifestName, manifestName + ".new", planName, planName + ".new", newAsideName}
	if !keepTree {
		names = append(names, treeName)
	}
	for _, name := range names {
		if err := os.RemoveAll(s.work.at(name)); err != nil {
			return placed(filepath.Join(s.work.Name(), name), err)
		}
	}
	return nil
}
