package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// table is the kernel's list of mounts. Reading it touches no file system.
type table []*mountinfo.Info

func readTable() (table, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	return mounts, nil
}

func (t table) find(match func(*mountinfo.Info) bool) *mountinfo.Info {
	if i := slices.IndexFunc(t, match); i >= 0 {
		return t[i]
	}
	return nil
}

// holding returns the mount that a path leads to, passing over covered ones.
func (t table) holding(path string) *mountinfo.Info {
	onPath := slices.DeleteFunc(slices.Clone(t), func(m *mountinfo.Info) bool { return !within(path, m.Mountpoint) })
	slices.SortStableFunc(onPath, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) })
	if len(onPath) == 0 {
		return nil
	}
	for current := onPath[0]; ; {
		next := onPath.childOf(current)
		if next == nil {
			return current
		}
		current = next
	}
}

// at returns the mount that shows at a mount point.
func (t table) at(point string) *mountinfo.Info {
	if m := t.holding(point); m != nil && m.Mountpoint == point {
		return m
	}
	return nil
}

func (t table) childOf(parent *mountinfo.Info) *mountinfo.Info {
	return t.find(func(m *mountinfo.Info) bool { return m.Parent == parent.ID && m != parent })
}

// beneath returns a mount that shows somewhere below a directory.
func (t table) beneath(dir string) *mountinfo.Info {
	return t.find(func(m *mountinfo.Info) bool {
		return m.Mountpoint != dir && within(m.Mountpoint, dir) && t.at(m.Mountpoint) == m
	})
}

func numberOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

func describe(m *mountinfo.Info) string {
	return fmt.Sprintf("%s (%s) is mounted at %s", m.Source, m.FSType, m.Mountpoint)
}

// resolve follows symbolic links. Unlike filepath.EvalSymlinks it allows a missing
// tail, and asks nothing of a mount point, whose file system may be dead.
func (t table) resolve(ctx context.Context, path string) (string, error) {
	return ask(ctx, "resolving "+path, func() (string, error) {
		const mostLinks = 40
		resolved, rest := "/", strings.Split(path, "/")
		for links := 0; len(rest) > 0; {
			next := filepath.Join(resolved, rest[0])
			if rest = rest[1:]; t.at(next) != nil {
				resolved = next
				continue
			}
			link, err := os.Readlink(next)
			switch {
			case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
				resolved = next
				continue
			case err != nil:
				return "", err
			case links == mostLinks:
				return "", fmt.Errorf("resolving %s: %w", path, unix.ELOOP)
			case filepath.IsAbs(link):
				resolved = "/"
			}
			links++
			rest = append(strings.Split(link, "/"), rest...)
		}
		return resolved, nil
	})
}

// resolveBriefly is for a path that is not the resource's, and so may be on any dead server.
func (t table) resolveBriefly(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	return t.resolve(ctx, path)
}
