package sync

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// change is what a commit does to one name of the destination. The tree of changes is on
// disk before the first is made, and each can be repeated, so a commit that is
// interrupted is finished later.
type change struct {
	Name string
	// Children come first, which empties a directory that is to go.
	Children []*change
	// RemoveFile and RemoveDir remove only that type, and so never what has taken its place.
	RemoveFile, RemoveDir bool
	// Put moves the stage's file here.
	Put bool
	// Attributes are given last. Those of a directory also ask for it to be made.
	Attributes *attributes
}

// comparison finds what rsync has changed in a stage.
type comparison struct {
	*staging
	// closed is that of the [scope].
	closed map[string]string
	// diverged picks the files to set aside, of those that are replaced or removed.
	diverged func(e *entry, size int64) bool

	setAside bool
	// newest is the latest time of modification in the finished copy.
	newest int64
}

// compare returns nil if nothing changes at or beneath a path. parent is the destination's
// directory if e is not nil, and present is false if the stage has no directory above the path.
func (c *comparison) compare(ctx context.Context, parent directory, path string, e *entry, present bool) (_ *change, err error) {
	defer func() { err = placed(c.shown(path), err) }()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var now attributes
	var inode uint64
	if present {
		now, inode, err = readAttributes(c.staged(path))
		if present, err = err == nil, unlessGone(err); err != nil {
			return nil, err
		}
		c.newest = max(c.newest, now.Modified)
	}
	next := &change{Name: filepath.Base(path)}
	switch {
	case e != nil && e.Closed != "":
		replaced := present && (now.isDir() != e.Was.isDir() || !now.isDir() && inode != e.Inode)
		return nil, c.checkUntouched(path, replaced)
	case c.closed[path] != "" && c.checkUntouched(path, false) != nil:
		return nil, errors.New(c.closed[path])
	case e != nil && !e.Was.isDir() && present && inode == e.Inode && !now.isDir():
		if !e.Copied || now.equal(e.Was) {
			return nil, nil
		}
		next.Attributes = &now
		return next, nil
	case e != nil && !e.Was.isDir():
		next.RemoveFile = !present || now.isDir()
		err = c.keep(parent, path, e)
	case e != nil:
		next.RemoveDir = !now.isDir()
	}
	if err == nil && (now.isDir() || next.RemoveDir) {
		next.Children, err = c.compareChildren(ctx, parent, path, e, now.isDir())
	}
	if next.Put = present && !now.isDir(); now.isDir() {
		if e != nil && len(next.Children) == 0 && now.equal(e.Was) {
			return nil, err
		}
		next.Attributes = &now
	}
	return next, err
}

func (c *comparison) compareChildren(ctx context.Context, parent directory, path string, e *entry, present bool) ([]*change, error) {
	var changes []*change
	add := func(d directory, name string, child *entry) error {
		found, err := c.compare(ctx, d, filepath.Join(path, name), child, present)
		if found != nil {
			changes = append(changes, found)
		}
		return err
	}
	known := map[string]bool{}
	if e != nil && e.Was.isDir() {
		err := parent.inside(e.Name, func(d directory) error {
			for _, child := range e.Children {
				if known[child.Name] = true; child.Closed != "" && !present {
					return placed(c.shown(filepath.Join(path, child.Name)), errors.New(child.Closed))
				}
				if err := add(d, child.Name, child); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil || !present {
			return changes, err
		}
	}
	arrived, err := os.ReadDir(c.staged(path))
	for _, file := range arrived {
		if err == nil && !known[file.Name()] {
			err = add(directory{}, file.Name(), nil)
		}
	}
	return changes, err
}

func (c *comparison) checkUntouched(path string, replaced bool) error {
	if arrived, _ := os.ReadDir(c.staged(path)); replaced || len(arrived) > 0 {
		return errors.New(c.closed[path])
	}
	return nil
}

// keep sets a file aside before it is replaced or removed, if it has diverged.
func (c *comparison) keep(parent directory, path string, e *entry) error {
	info, err := os.Lstat(parent.at(e.Name))
	if err != nil || !c.diverged(e, info.Size()) {
		return unlessGone(err)
	}
	to := c.work.at(filepath.Join(newAsideName, path))
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	_, err = link(parent.at(e.Name), to)
	c.setAside = c.setAside || err == nil
	return unlessGone(err)
}

// commit carries out the saved plan, and gives what is set aside its name.
func (s *staging) commit(ctx context.Context, aside string) error {
	plan, err := load[change](s.work.at(planName))
	if err != nil {
		return placed(filepath.Join(s.work.Name(), planName), err)
	}
	if aside != "" {
		if err := unlessGone(os.Rename(s.work.at(newAsideName), s.work.at(filepath.Base(aside)))); err != nil {
			return placed(aside, err)
		}
	}
	// A power loss must not find one file system's changes lost after the plan has gone.
	mounts := map[uint64]directory{}
	defer func() {
		for _, d := range mounts {
			_ = d.Close()
		}
	}()
	if err := s.apply(ctx, s.root, ".", plan, mounts); err != nil {
		return err
	}
	for _, d := range mounts {
		if err := d.flush(); err != nil {
			return err
		}
	}
	return nil
}

// apply makes a change, and adds to mounts a directory of each file system that it writes to.
func (s *staging) apply(ctx context.Context, parent directory, path string, c *change, mounts map[uint64]directory) (err error) {
	defer func() { err = placed(s.shown(path), err) }()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	target := parent.at(c.Name)
	isDir, _, absent := readInode(target)
	if c.RemoveFile && absent == nil && !isDir {
		if err := os.Remove(target); err != nil {
			return err
		}
	}
	if c.Attributes != nil && c.Attributes.isDir() && !isDir {
		if err := os.Mkdir(target, 0o700); err != nil {
			return err
		}
		isDir = true
	}
	if isDir {
		if err := parent.inside(c.Name, func(d directory) error { return s.applyChildren(ctx, d, path, c, mounts) }); err != nil {
			return err
		}
	}
	// What has been made in a directory meanwhile keeps it, unless a file needs the name.
	if c.RemoveDir && isDir {
		if err := os.Remove(target); err != nil && (c.Put || !errors.Is(err, unix.ENOTEMPTY)) {
			return err
		}
	}
	if c.Put {
		if _, err := os.Lstat(s.staged(path)); errors.Is(err, fs.ErrNotExist) {
			return nil // an earlier attempt has moved it
		}
		return replace(s.staged(path), target)
	}
	if c.Attributes != nil {
		return c.Attributes.give(target)
	}
	return nil
}

func (s *staging) applyChildren(ctx context.Context, d directory, path string, c *change, mounts map[uint64]directory) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(d.Fd()), &stat); err != nil {
		return err
	}
	if _, noted := mounts[stat.Dev]; !noted {
		again, err := openDirectory(d.at("."))
		if err != nil {
			return err
		}
		mounts[stat.Dev] = again
	}
	for _, child := range c.Children {
		if err := s.apply(ctx, d, filepath.Join(path, child.Name), child, mounts); err != nil {
			return err
		}
	}
	return nil
}
