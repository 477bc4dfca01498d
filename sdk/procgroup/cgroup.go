package procgroup

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

const (
	procsFile   = "cgroup.procs"
	freezerFile = "freezer.state"
)

// cgroup is what both versions share.
type cgroup struct{}

// pids reads each group by itself, so that one that vanishes hides no other.
// The file has the same name and form in both versions.
func (cgroup) pids(path string) ([]int, error) {
	var failures error
	dirs, info := []string{path}, unix.Stat_t{}
	if err := unix.Stat(path, &info); gone(err) {
		return nil, nil
	} else if info.Nlink != 2 { // each nested group adds a link
		dirs, failures = tree(path)
	}
	var pids []int
	for _, dir := range dirs {
		listing, err := readKernelFile(filepath.Join(dir, procsFile))
		if !errors.Is(err, unix.EOPNOTSUPP) { // a threaded group's parent lists its processes
			failures = errors.Join(failures, unlessGone(err))
		}
		for field := range bytes.FieldsSeq(listing) {
			// Members in other pid namespaces show as 0, which kill takes for the caller.
			if pid, _ := strconv.Atoi(string(field)); pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), failures
}

func (cgroup) remove(path string) error { return removeTree(path) }

func set(dir, file, value string) error {
	control, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	_, err = control.WriteString(value)
	return err
}

// startAndMove holds the child back until it has been moved into the group.
func startAndMove(path string, cmd *exec.Cmd) error {
	return prelude.Start(context.Background(), cmd, prelude.Steps{}, func() error {
		if err := cmd.Start(); err != nil {
			return err
		}
		return set(path, procsFile, strconv.Itoa(cmd.Process.Pid))
	})
}

// unified is a group in cgroup v2.
type unified struct{ cgroup }

// hasKill is true from Linux 5.14 on.
func hasKill(path string) bool {
	return unix.Access(filepath.Join(path, "cgroup.kill"), unix.F_OK) == nil
}

// hasClone3 is false under the seccomp filters of container engines.
func hasClone3() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, 0, 0, 0)
	return errno == unix.EINVAL
}

func (unified) start(path string, cmd *exec.Cmd) error {
	// Cloning into a group is faster than moving, but some kernels kill a child
	// cloned into one whose cgroup.kill was ever written.
	used := hasKill(path)
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if used || !hasKill(path) || !hasClone3() {
		return startAndMove(path, cmd)
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

func (u unified) kill(path string) error {
	if !hasKill(path) {
		// The library's own fallback waits without limit for the group to freeze.
		return killEach(u, path)
	}
	group, err := cgroup2.Load("/", cgroup2.WithMountpoint(path))
	if err != nil {
		return err
	}
	return unlessGone(group.Kill())
}

func (unified) waitEmpty(ctx context.Context, path string) error {
	events, err := os.Open(filepath.Join(path, "cgroup.events"))
	if err != nil {
		return unlessGone(err)
	}
	defer events.Close()
	return unlessGone(await(ctx, events, recheckInterval, func(fd int) (bool, error) {
		var buffer [256]byte
		n, err := unix.Pread(fd, buffer[:], 0)
		return err == nil && bytes.Contains(buffer[:n], []byte("populated 0")), err
	}))
}

// freezer is a group in the freezer hierarchy of cgroup v1.
type freezer struct{ cgroup }

func (freezer) start(path string, cmd *exec.Cmd) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	// A kill that was cut short leaves the group frozen.
	if err := set(path, freezerFile, "THAWED"); err != nil {
		return err
	}
	return startAndMove(path, cmd)
}

func (f freezer) kill(path string) error {
	if pids, err := f.pids(path); err == nil && len(pids) == 0 {
		return nil
	}
	// Freezing ends the forking. It is not waited for: a process stuck in the
	// kernel never freezes.
	failures := errors.Join(unlessGone(set(path, freezerFile, "FROZEN")), killEach(f, path))
	// SIGKILL takes effect only on thawing, and each group has its own state.
	dirs, err := tree(path)
	for _, dir := range dirs {
		failures = errors.Join(failures, unlessGone(set(dir, freezerFile, "THAWED")))
	}
	return errors.Join(failures, err)
}

func (f freezer) waitEmpty(ctx context.Context, path string) error {
	return waitEach(ctx, func() ([]int, error) { return f.pids(path) })
}
