package tether_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	timeout = 30 * time.Second
	// starterVariable makes the test binary start an attached program in a group, and wait.
	starterVariable = "TETHER_TEST_STARTER"
	// scatter leaves four processes, no two in one process group, of which one has shed parent, session and environment.
	scatter = `(env -i setsid sleep 600 &); setsid sleep 600 & set -m; sleep 600 & exec sleep 600`
)

func TestMain(m *testing.M) {
	if path := os.Getenv(starterVariable); path != "" {
		cmd := exec.CommandContext(context.Background(), "bash", "-c", scatter)
		if procgroup.Open(path).StartAttached(cmd) == nil {
			_ = cmd.Wait()
		}
		return
	}
	if device := os.Getenv(moverVariable); device != "" {
		if err := moveMount(device); err != nil {
			panic(err)
		}
		return
	}
	sandbox.Main(m)
}

// node has a tether whose lease covers one group.
type node struct {
	*testing.T
	socket, root string
	group        procgroup.Group
	agent        *tether.Connection
	tether       procgroup.Process
}

func newNode(t *testing.T, root string) *node {
	require.NoError(t, tether.Available())
	dir, err := os.MkdirTemp("/run", "") //nolint:usetesting // a test's own is too long for a socket
	require.NoError(t, err)
	n := &node{T: t, socket: dir + "/run/tether", root: root, group: procgroup.Open(root + "/covered")}
	t.Setenv(tether.SocketVariable, n.socket)
	n.connect(false)
	t.Cleanup(func() {
		assert.NoError(t, procgroup.Open(root).Kill())
		n.kill(n.tether)
	})
	return n
}

func (n *node) connect(expected bool) {
	var err error
	n.agent, err = tether.Connect(n.socket, expected, timeout)
	require.NoError(n, err)
	n.tether, err = procgroup.Identify(n.agent.Pid)
	require.NoError(n, err)
	deadline := boottime.Now().Add(time.Hour)
	require.NoError(n, n.agent.Tell(tether.Lease{Deadline: &deadline, Covers: map[string][]string{"web": {n.group.Path()}}, Whole: true}))
}

func (n *node) extend(by time.Duration) boottime.Time {
	deadline := boottime.Now().Add(by)
	require.NoError(n, n.agent.Tell(tether.Lease{Deadline: &deadline}))
	return deadline
}

// start returns the four processes of scatter.
func (n *node) start(group procgroup.Group, script string) []procgroup.Process {
	cmd := exec.CommandContext(n.Context(), "bash", "-c", script)
	require.NoError(n, group.Start(cmd))
	go cmd.Process.Wait() //nolint:errcheck // only reaps
	return n.members(group, 4)
}

func (n *node) members(group procgroup.Group, count int) (members []procgroup.Process) {
	require.Eventually(n, func() bool {
		pids, _ := group.Pids()
		members = nil
		for _, pid := range pids {
			if name, _ := os.Readlink(filepath.Join("/proc", strconv.Itoa(pid), "exe")); filepath.Base(name) == "sleep" {
				process, _ := procgroup.Identify(pid)
				members = append(members, process)
			}
		}
		return len(members) == count && len(pids) == count
	}, timeout, 5*time.Millisecond)
	return members
}

func (n *node) kill(process procgroup.Process) {
	require.NoError(n, process.Signal(syscall.SIGKILL))
	n.awaitEnd(process)
}

func (n *node) awaitEnd(processes ...procgroup.Process) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout) // also for cleanups
	defer cancel()
	for _, process := range processes {
		require.NoError(n, process.Wait(ctx))
	}
}

func alive(process procgroup.Process) bool {
	alive, _ := process.Alive()
	return alive
}

func (n *node) requireAlive(processes []procgroup.Process) {
	require.False(n, slices.ContainsFunc(processes, func(p procgroup.Process) bool { return !alive(p) }))
}

// moveOut puts processes in another cgroup, as pam_systemd does.
func (n *node) moveOut(processes []procgroup.Process) {
	if !n.group.IsCgroup() {
		return
	}
	require.NoError(n, os.MkdirAll(n.root+"/elsewhere", 0o755))
	for _, process := range processes {
		require.NoError(n, os.WriteFile(n.root+"/elsewhere/cgroup.procs", []byte(strconv.Itoa(process.Pid)), 0))
	}
}

func TestAStoppedTetherEndsItsProgramsAtTheDeadlineAndNoOthers(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		n := newNode(t, root)
		covered := n.start(n.group, scatter)
		standby := n.start(procgroup.Open(root+"/standby"), "for i in 1 2 3; do sleep 600 & done; exec sleep 600")
		n.moveOut(covered)
		deadline := n.extend(300 * time.Millisecond)
		require.NoError(t, n.tether.Signal(syscall.SIGSTOP))
		n.awaitEnd(covered...)
		assert.GreaterOrEqual(t, boottime.Now(), deadline)
		n.requireAlive(standby)
	})
}

func TestAKilledTetherEndsOtherUsersPrograms(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.CgroupV2))
	cmd := exec.CommandContext(t.Context(), "bash", "-c", scatter)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	require.NoError(t, n.group.Start(cmd))
	go cmd.Process.Wait() //nolint:errcheck // only reaps
	members := n.members(n.group, 4)
	n.kill(n.tether)
	n.awaitEnd(members...)
}

func TestProcessesInAnotherCgroupAreStillMembers(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		n := newNode(t, root)
		members := n.start(n.group, scatter)
		n.moveOut(members)
		assert.Equal(t, members, n.members(n.group, 4))
		require.ErrorContains(t, n.group.Remove(), "still holds")
		brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, n.group.WaitEmpty(brief), context.DeadlineExceeded)

		require.NoError(t, n.group.Kill())
		require.NoError(t, n.group.WaitEmpty(t.Context()))
		assert.False(t, slices.ContainsFunc(members, alive))
	})
}

func TestProgramsThatKeepMakingSessionsDoNotOutrunTheEnd(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.CgroupV2))
	cmd := exec.CommandContext(t.Context(), "bash", "-c", `for i in 1 2 3; do while :; do setsid -f sleep 600; done & done`)
	require.NoError(t, n.group.Start(cmd))
	require.NoError(t, cmd.Wait())
	require.Eventually(t, func() bool {
		pids, _ := n.group.Pids()
		return len(pids) > 50
	}, timeout, 5*time.Millisecond)
	n.kill(n.tether)
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	require.NoError(t, n.group.WaitEmpty(ctx))
}

func TestNothingCoveredStartsAfterTheDeadline(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.WeakGroup))
	n.extend(-time.Second)
	require.ErrorContains(t, n.group.Start(exec.CommandContext(t.Context(), "true")), "the lease has ended")
	stop := exec.CommandContext(t.Context(), "true")
	require.NoError(t, procgroup.Open(n.group.Path()+"@stop").StartAttached(stop))
	require.NoError(t, stop.Wait())
}

func TestProgramsOutliveTheAgentAndTheRunDirectory(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.WeakGroup))
	members, first := n.start(n.group, scatter), n.tether
	require.NoError(t, n.agent.Close())
	require.NoError(t, os.Rename(filepath.Dir(n.socket), filepath.Dir(n.socket)+".old"))
	assert.Equal(t, members, n.members(n.group, 4))
	n.connect(true)
	assert.Equal(t, first, n.tether)

	require.NoError(t, n.group.Kill())
	require.NoError(t, n.agent.Close())
	n.awaitEnd(first)
}

func TestAnAttachedProgramEndsWithItsStarter(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.WeakGroup))
	starter := exec.CommandContext(t.Context(), "/proc/self/exe")
	starter.Env = append(os.Environ(), starterVariable+"="+n.group.Path())
	require.NoError(t, starter.Start())
	members := n.members(n.group, 4)
	require.NoError(t, starter.Process.Kill())
	require.Error(t, starter.Wait())
	n.awaitEnd(members...)
	assert.True(t, alive(n.tether))
}

func TestAProgramThatWasNotTetheredIsFoundByDescentAndAdopted(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.CgroupV2))
	members := n.start(n.group.Untethered(), "setsid sleep 600 & setsid sleep 600 & (sleep 600 &); exec sleep 600")
	n.moveOut(members)
	n.members(n.group, 0)
	main := slices.MinFunc(members, func(a, b procgroup.Process) int { return a.Pid - b.Pid })
	family, err := n.group.WithDescendants(main)
	require.NoError(t, err)
	assert.Equal(t, members, n.members(family, 4))

	require.NoError(t, family.Tether())
	n.kill(n.tether)
	n.awaitEnd(members...)
}

func TestAReplicaEndsWithTheLeaseOnlyWhileItIsPromoted(t *testing.T) {
	n := newNode(t, sandbox.GroupRoot(t, sandbox.CgroupV2))
	gate := filepath.Join(t.TempDir(), "gate")
	cmd := exec.CommandContext(t.Context(), "bash", "-c", "until [ -e "+gate+" ]; do sleep 0.01; done; "+scatter)
	require.NoError(t, n.group.Promotable().Start(cmd))
	go cmd.Process.Wait() //nolint:errcheck // only reaps
	replica, err := procgroup.Identify(cmd.Process.Pid)
	require.NoError(t, err)
	n.kill(n.tether)
	n.connect(false)

	require.NoError(t, n.group.Promote())
	require.NoError(t, n.agent.Tell(tether.Lease{Covers: map[string][]string{"web": nil}}))
	require.ErrorContains(t, n.group.Promote(), "does not cover")
	n.kill(n.tether)
	n.connect(false)
	require.True(t, alive(replica))

	// What begins after the promotion ends too, though the node's tether has never heard of it.
	require.NoError(t, n.group.Promote())
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	require.Eventually(t, func() bool {
		name, _ := os.Readlink(filepath.Join("/proc", strconv.Itoa(replica.Pid), "exe"))
		return filepath.Base(name) == "sleep"
	}, timeout, 5*time.Millisecond)
	n.extend(100 * time.Millisecond)
	require.NoError(t, n.tether.Signal(syscall.SIGSTOP))
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	require.NoError(t, n.group.WaitEmpty(ctx))
}
