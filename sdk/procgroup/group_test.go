package procgroup_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const timeout = 30 * time.Second

func TestMain(m *testing.M) { sandbox.Main(m) }

func start(t *testing.T, group procgroup.Group, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	require.NoError(t, group.Start(cmd))
	go cmd.Process.Wait() //nolint:errcheck // only reaps
	return cmd
}

func awaitCount(t *testing.T, group procgroup.Group, count int) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		pids, err := group.Pids()
		require.NoError(t, err)
		require.Len(t, pids, count)
	}, timeout, 5*time.Millisecond)
}

func waitEmpty(t *testing.T, group procgroup.Group, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return group.WaitEmpty(ctx)
}

func TestKillReachesDaemonsAndNestedGroupsButNoNeighbour(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		service, neighbour := procgroup.Open(root+"/web"), procgroup.Open(root+"/web2")
		cmd := start(t, procgroup.Open(root+"/web/app#1"), "setsid sleep 600 & env -i sleep 600 & exec sleep 600")
		start(t, procgroup.Open(root+"/web/set/app#2"), "exec sleep 600")
		start(t, neighbour, "exec sleep 600")
		awaitCount(t, service, 4)
		session, err := unix.Getsid(cmd.Process.Pid)
		require.NoError(t, err)
		assert.Equal(t, cmd.Process.Pid, session)
		require.Error(t, service.Remove())
		require.ErrorIs(t, waitEmpty(t, service, 20*time.Millisecond), context.DeadlineExceeded)

		require.NoError(t, service.Kill())
		require.NoError(t, waitEmpty(t, service, timeout))
		require.NoError(t, service.Remove())
		assert.NoDirExists(t, service.Path())
		awaitCount(t, neighbour, 1)
	})
}

func TestOrphansStayMembers(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		group := procgroup.Open(root + "/app")
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "setsid sleep 600 & env -i sleep 600 &")
		require.NoError(t, group.Start(cmd))
		require.NoError(t, cmd.Wait())
		awaitCount(t, group, 2)
		require.NoError(t, group.Signal(syscall.SIGTERM))
		require.NoError(t, waitEmpty(t, group, timeout))
	})
}

func TestAKilledGroupCanBeUsedAgain(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		group := procgroup.Open(root + "/app")
		start(t, group, "while :; do sleep 600 & sleep 0.001; done")
		require.NoError(t, group.Kill())
		require.NoError(t, waitEmpty(t, group, timeout))
		cmd := exec.CommandContext(t.Context(), "true")
		require.NoError(t, group.Start(cmd))
		require.NoError(t, cmd.Wait())
	})
}

func TestAMissingGroupIsEmpty(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		group := procgroup.Open(root + "/never/made")
		assert.Equal(t, filepath.Base(t.Name()) != string(sandbox.WeakGroup), group.Confines())
		awaitCount(t, group, 0)
		assert.NoError(t, group.Signal(syscall.SIGTERM))
		assert.NoError(t, group.Kill())
		assert.NoError(t, waitEmpty(t, group, timeout))
		assert.NoError(t, group.Remove())
		assert.NoDirExists(t, root+"/never")
	})
	assert.ErrorContains(t, procgroup.Open("").Remove(), "not an absolute path")
}

func TestStartReportsAFailedExec(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		err := procgroup.Open(root + "/app").Start(exec.CommandContext(t.Context(), "/no/such/program"))
		assert.ErrorContains(t, err, "/no/such/program: no such file")
	})
}

func TestKillReachesFrozenGroups(t *testing.T) {
	for kind, freeze := range map[sandbox.GroupKind][2]string{
		sandbox.CgroupV2: {"cgroup.freeze", "1"},
		sandbox.CgroupV1: {"freezer.state", "FROZEN"},
	} {
		t.Run(string(kind), func(t *testing.T) {
			root := sandbox.GroupRoot(t, kind)
			start(t, procgroup.Open(root+"/inner"), "exec sleep 600")
			require.NoError(t, os.WriteFile(root+"/inner/"+freeze[0], []byte(freeze[1]), 0))
			require.NoError(t, procgroup.Open(root).Kill())
			require.NoError(t, waitEmpty(t, procgroup.Open(root), timeout))
		})
	}
}

func TestAReusedPidIsNoMember(t *testing.T) {
	group := procgroup.Open(sandbox.GroupRoot(t, sandbox.WeakGroup))
	first := exec.CommandContext(t.Context(), "sleep", "0.03") // outlasts a clock tick
	require.NoError(t, group.Start(first))
	original, err := procgroup.Identify(first.Process.Pid)
	require.NoError(t, err)
	require.NoError(t, first.Wait())

	stranger := sandbox.StartWithPid(t, original.Pid)
	awaitCount(t, group, 0)
	require.NoError(t, group.Kill())
	require.NoError(t, original.Signal(syscall.SIGKILL))
	require.NoError(t, original.Wait(t.Context()))
	require.NoError(t, stranger.Process.Signal(syscall.SIGUSR1))
	assert.EqualError(t, stranger.Wait(), "signal: user defined signal 1")
}

func TestTheRootOfTheGroupsMayBeGiven(t *testing.T) {
	for _, kind := range []sandbox.GroupKind{sandbox.CgroupV2, sandbox.CgroupV1} {
		given := sandbox.GroupRoot(t, kind) + "/given"
		root, err := procgroup.Root(given, "unused", t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, given, root)
		assert.DirExists(t, root)
	}
	scratch := sandbox.GroupRoot(t, sandbox.CgroupV2)
	root, err := procgroup.Root("", filepath.Base(scratch)+"/own", t.TempDir())
	require.NoError(t, err)
	assert.Equal(t, scratch+"/own", root)

	inner := strings.TrimPrefix(strings.TrimPrefix(scratch, "/sys/fs/cgroup"), "/unified")
	root, err = procgroup.Root(inner+"/a.slice", "unused", t.TempDir())
	require.NoError(t, err)
	assert.Equal(t, scratch+"/a.slice", root)

	_, err = procgroup.Root(scratch+"/cgroup.procs/x", "unused", t.TempDir())
	assert.ErrorContains(t, err, "cannot use the cgroup")
}

func TestRootWithoutCgroups(t *testing.T) {
	require.NoError(t, unix.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, ""))
	defer unix.Unmount("/sys/fs/cgroup", 0) //nolint:errcheck // later tests would show it
	fallback := t.TempDir() + "/groups"
	root, err := procgroup.Root("", "holdfast", fallback)
	require.NoError(t, err)
	assert.Equal(t, fallback, root)
	assert.False(t, procgroup.Open(root).Confines())
	_, err = procgroup.Root("/holdfast.slice", "holdfast", fallback)
	assert.ErrorContains(t, err, "is mounted")
}
