// Package procgroup keeps processes in groups that can be found again and killed.
//
// A group is named by a path, and nested paths are nested groups. The file system
// at that path decides the kind: cgroup v2, the v1 freezer, or, in an ordinary
// directory, a weaker kind that a process can leave. What starts in a group that
// the node's lease covers is also tethered, and stays a member wherever it moves.
package procgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// Group is a set of processes, those of nested groups included. One that does
// not exist is empty.
type Group struct {
	path string
	kind kind

	untethered, promotable bool
	// deserted is set by Settled.
	deserted bool
	// leaders are the start times, by their ids, of the POSIX process groups that WithDescendants found.
	leaders *map[int]uint64
}

type kind interface {
	start(path string, cmd *exec.Cmd) error
	pids(path string) ([]int, error)
	kill(path string) error
	waitEmpty(ctx context.Context, path string) error
	remove(path string) error
}

// Open returns the group at an absolute path, which need not exist.
func Open(path string) Group {
	if !filepath.IsAbs(path) {
		return Group{path: path, kind: invalid{}}
	}
	path = filepath.Clean(path)
	var system unix.Statfs_t
	for dir := path; unix.Statfs(dir, &system) != nil && dir != "/"; {
		dir = filepath.Dir(dir)
	}
	switch system.Type {
	case unix.CGROUP2_SUPER_MAGIC:
		return Group{path: path, kind: unified{}}
	case unix.CGROUP_SUPER_MAGIC:
		return Group{path: path, kind: freezer{}}
	default:
		return Group{path: path, kind: weak{}}
	}
}

// Path is the group's name.
func (g Group) Path() string { return g.path }

// IsCgroup reports whether descendants stay in the group unless they are moved.
func (g Group) IsCgroup() bool { return g.kind == unified{} || g.kind == freezer{} }

// Confines reports whether, if a Cut names the group, every descendant stays a
// member and the kernel ends them all with the lease.
func (g Group) Confines() bool { return g.IsCgroup() && tether.Available() == nil }

// Start creates the group and starts cmd in a new session. The child is in the
// group before the command runs. The caller waits for cmd as usual.
func (g Group) Start(cmd *exec.Cmd) error { return g.start(cmd, true) }

// StartAttached is like Start, but the child is killed along with a driver.
func (g Group) StartAttached(cmd *exec.Cmd) error { return g.start(cmd, false) }

func (g Group) start(cmd *exec.Cmd, detach bool) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	if tethered, err := g.startTethered(cmd, !detach); tethered {
		return err
	}
	cmd.SysProcAttr.Setsid = detach
	return g.kind.start(g.path, cmd)
}

// Pids lists the living members that the caller's pid namespace shows.
func (g Group) Pids() ([]int, error) {
	pids, err := g.kind.pids(g.path)
	followed, failure := g.followed()
	pids = append(pids, followed...)
	slices.Sort(pids)
	return slices.Compact(pids), errors.Join(err, failure)
}

// Signal sends a signal to every member.
func (g Group) Signal(signal syscall.Signal) error {
	pids, err := g.Pids()
	return errors.Join(err, signalAll(pids, signal))
}

// Kill sends SIGKILL to every member, frozen or not, and does not wait.
func (g Group) Kill() error { return errors.Join(g.kind.kill(g.path), g.killFollowed()) }

// Cut is Kill at the end of the lease. It does not wait for the tether, whose own end kills the rest.
func (g Group) Cut() error { return g.kind.kill(g.path) }

// WaitEmpty returns nil once the group has no member.
func (g Group) WaitEmpty(ctx context.Context) error {
	if err := g.kind.waitEmpty(ctx, g.path); err != nil {
		return err
	}
	return waitEach(ctx, g.Pids)
}

// Remove deletes the group and those nested in it. It refuses one with members.
func (g Group) Remove() error {
	switch pids, err := g.followed(); {
	case err != nil:
		return err
	case len(pids) > 0:
		return fmt.Errorf("%s still holds the processes %v", g.path, pids)
	}
	return g.kind.remove(g.path)
}

// Discard removes a cgroup that is [Group.Settled] with nothing to follow, and reports whether it is gone. The kernel
// refuses while it has a member or a nested group, so this one call shows that there is nothing to stop.
func (g Group) Discard() bool {
	return g.deserted && g.IsCgroup() && unlessGone(unix.Rmdir(g.path)) == nil
}

// Absent reports whether the group is a cgroup that has been removed, or never made.
func (g Group) Absent() bool { return g.IsCgroup() && gone(unix.Access(g.path, unix.F_OK)) }

// readKernelFile is [os.ReadFile] in a third of the system calls, for the files that each start and check reads.
func readKernelFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	for content := []byte(nil); ; {
		content = slices.Grow(content, 512)
		switch n, err := unix.Read(fd, content[len(content):cap(content)]); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return content, nil
		default:
			content = content[:len(content)+n]
		}
	}
}

// gone tells the errors that come from a group or process that is no longer there.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) ||
		errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOTDIR)
}

func unlessGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}

// tree lists a group and those nested in it, parents first.
func tree(path string) ([]string, error) {
	var dirs []string
	err := filepath.WalkDir(path, func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, dir)
		}
		return unlessGone(err)
	})
	return dirs, err
}

func removeTree(path string) error {
	dirs, err := tree(path)
	if err != nil {
		return err
	}
	for _, dir := range slices.Backward(dirs) {
		if err := unlessGone(os.Remove(dir)); err != nil {
			return err
		}
	}
	return nil
}

func signalAll(pids []int, signal syscall.Signal) error {
	var failures error
	for _, pid := range pids {
		if err := unlessGone(unix.Kill(pid, signal)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("signalling process %d: %w", pid, err))
		}
	}
	return failures
}

// killEach kills members until a listing shows no new one, since one may fork
// between the listing and the signal.
func killEach(k kind, path string) error {
	const rounds = 100
	killed := map[int]bool{}
	var failures error
	for range rounds {
		pids, err := k.pids(path)
		pids = slices.DeleteFunc(pids, func(pid int) bool { return killed[pid] })
		failures = errors.Join(failures, err, signalAll(pids, unix.SIGKILL))
		if len(pids) == 0 {
			return failures
		}
		for _, pid := range pids {
			killed[pid] = true
		}
	}
	return fmt.Errorf("the processes of %s fork faster than they are killed", path)
}

// waitEach waits for one member after another.
func waitEach(ctx context.Context, list func() ([]int, error)) error {
	for {
		pids, err := list()
		if err != nil || len(pids) == 0 {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if member, err := Identify(pids[0]); err == nil {
			round, cancel := context.WithTimeout(ctx, recheckInterval)
			_ = member.Wait(round) // the next listing decides
			cancel()
		} else if !gone(err) {
			return err
		}
	}
}

// invalid keeps an unset path from meaning the current directory.
type invalid struct{}

func notAbsolute(path string) error {
	return fmt.Errorf("the process group %q is not an absolute path", path)
}

func (invalid) start(path string, _ *exec.Cmd) error           { return notAbsolute(path) }
func (invalid) pids(path string) ([]int, error)                { return nil, notAbsolute(path) }
func (invalid) kill(path string) error                         { return notAbsolute(path) }
func (invalid) waitEmpty(_ context.Context, path string) error { return notAbsolute(path) }
func (invalid) remove(path string) error                       { return notAbsolute(path) }
