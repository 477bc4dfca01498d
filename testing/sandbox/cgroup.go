package sandbox

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// GroupKind is a kind of process group.
type GroupKind string

// The kinds of process group.
const (
	CgroupV2  GroupKind = "v2"
	CgroupV1  GroupKind = "v1-freezer"
	WeakGroup GroupKind = "weak"
)

// EachGroupKind runs a subtest for each kind, with a root from [GroupRoot].
func EachGroupKind(t *testing.T, test func(t *testing.T, root string)) {
	for _, kind := range []GroupKind{CgroupV2, CgroupV1, WeakGroup} {
		t.Run(string(kind), func(t *testing.T) { test(t, GroupRoot(t, kind)) })
	}
}

// GroupRoot makes a process group, beneath the test's own if it is a cgroup.
// When the test ends, the group is killed and removed.
func GroupRoot(t testing.TB, kind GroupKind) string {
	t.Helper()
	parent := t.TempDir()
	if kind != WeakGroup {
		NeedRoot(t, "cgroups")
		parent = ownCgroup(t, kind)
	}
	root := filepath.Join(parent, "holdfast-test-"+rand.Text()[:10])
	require.NoError(t, os.Mkdir(root, 0o755))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 30*time.Second)
		defer cancel()
		group := procgroup.Open(root)
		require.NoError(t, group.Kill())
		require.NoError(t, group.WaitEmpty(ctx))
		require.NoError(t, group.Remove())
	})
	return root
}

func ownCgroup(t testing.TB, kind GroupKind) string {
	t.Helper()
	v1, v2, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	require.NoError(t, err)
	candidates := []string{"/sys/fs/cgroup/unified" + v2, "/sys/fs/cgroup" + v2}
	magic := int64(unix.CGROUP2_SUPER_MAGIC)
	if kind == CgroupV1 {
		candidates, magic = []string{"/sys/fs/cgroup/freezer" + v1["freezer"]}, unix.CGROUP_SUPER_MAGIC
	}
	for _, dir := range candidates {
		if system := (unix.Statfs_t{}); unix.Statfs(dir, &system) == nil && system.Type == magic {
			return dir
		}
	}
	Lack(t, "a mounted cgroup hierarchy of kind "+string(kind))
	return ""
}

// StartWithPid starts an idle session leader under a pid that is free, as if the
// kernel had come round to it. It works only inside [Run].
func StartWithPid(t testing.TB, pid int) *exec.Cmd {
	t.Helper()
	require.Equal(t, stageInside, os.Getenv(stageVariable), "needs the sandbox's pid namespace")
	for range 100 { // a new thread may take the pid first
		require.NoError(t, os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte(strconv.Itoa(pid-1)), 0))
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
		require.NoError(t, cmd.Start())
		if cmd.Process.Pid == pid {
			return cmd
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	require.FailNow(t, "the pid is taken", "pid %d", pid)
	return nil
}
