package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// A restore goes into one directory beneath its target, which is renamed when it is
// whole, and then emptied into the target. So its state travels with a shared disk,
// any node can finish it, and it removes nothing but its own.
const (
	fillingName = ".holdfast-restoring"
	filledName  = ".holdfast-restored"
)

// State is what a directory shows of a restore.
type State int

// The states.
const (
	Missing State = iota
	Blank
	Unfinished
	InUse
)

// Inspect looks at the directory of a resource.
func Inspect(ctx context.Context, dir string) (State, error) {
	return abandonable(ctx, func() (State, error) {
		if staged(dir, fillingName) || staged(dir, filledName) {
			return Unfinished, nil
		}
		switch empty, err := blank(dir); {
		case errors.Is(err, fs.ErrNotExist):
			return Missing, nil
		case empty:
			return Blank, nil
		case errors.Is(err, fs.ErrPermission): // as root may be refused on NFS; no restore has been there
			return InUse, nil
		default:
			return InUse, err
		}
	})
}

// staged takes no notice of what the service's own users may have made.
func staged(dir, name string) bool {
	info, err := os.Lstat(filepath.Join(dir, name))
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// GiveUpAdvice says how to do without an unfinished restore.
func GiveUpAdvice(dir string) string {
	return "set restore_from to finish it, or remove " + filepath.Join(dir, ".holdfast-restor*")
}

// Restore fills a new directory with a resource's data, or finishes doing so. It
// reports false if the snapshot has nothing of the resource.
func (r Repository) Restore(ctx context.Context, from *spec.Restore, resource, dir string) (bool, error) {
	return abandonable(ctx, func() (bool, error) { return r.restore(ctx, from, resource, dir) })
}

func (r Repository) restore(ctx context.Context, from *spec.Restore, resource, dir string) (bool, error) {
	filling, filled := filepath.Join(dir, fillingName), filepath.Join(dir, filledName)
	if staged(dir, filledName) {
		return true, unpack(ctx, filled, dir)
	}
	if !staged(dir, fillingName) {
		if err := errors.Join(os.Mkdir(filling, 0o700), flush(dir)); err != nil {
			return false, err
		}
	}
	s, err := r.find(ctx, from.Snapshot)
	if err != nil {
		return false, err
	}
	m, held := s.members[resource]
	switch {
	case s.Service != from.Service:
		return false, fmt.Errorf("the snapshot %s is of %s, not of %s", s.ID, s.Service, from.Service)
	case held && !m.empty && m.data == "":
		return false, fmt.Errorf("the store %s no longer has this part of the snapshot %s", r.Name, s.ID)
	}
	if err := eachIn(ctx, filling, func(name string) error { return os.RemoveAll(filepath.Join(filling, name)) }); err != nil {
		return false, err
	}
	if !held {
		return false, errors.Join(os.Remove(filling), flush(dir))
	}
	if !m.empty {
		if _, err := r.run(ctx, invocation{args: []string{"restore", "--no-lock", "--quiet", "--target=" + filling, m.data}}); err != nil {
			return false, err
		}
	}
	if err := errors.Join(os.Chown(dir, int(m.uid), int(m.gid)), unix.Chmod(dir, m.mode), flush(dir), ctx.Err()); err != nil {
		return false, err
	}
	if err := os.Rename(filling, filled); err != nil {
		return false, err
	}
	return true, unpack(ctx, filled, dir)
}

func unpack(ctx context.Context, filled, dir string) error {
	if err := flush(dir); err != nil {
		return err
	}
	err := eachIn(ctx, filled, func(name string) error {
		target := filepath.Join(dir, name)
		if _, err := os.Lstat(target); err == nil {
			return fmt.Errorf("%s has been made meanwhile, and the snapshot has one too; remove it", target)
		}
		return os.Rename(filepath.Join(filled, name), target)
	})
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(filled), flush(dir))
}

func eachIn(ctx context.Context, dir string, do func(name string) error) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := do(entry.Name()); err != nil {
			return err
		}
	}
	return err
}

// flush writes out the whole file system that a directory is in.
func flush(dir string) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(handle.Fd())))
}
