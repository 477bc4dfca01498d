package fs

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAMountPointMayLieBehindSymlinks(t *testing.T) {
	n := newNode(t)
	n.mkdir("real/point")
	require.NoError(t, os.Symlink("real", n.path("link")))
	require.NoError(t, os.Symlink(n.path("link/point"), n.path("real/last")))
	r := n.start(n.resource("tmpfs", "mnt="+n.path("link/last")+"/"))
	assert.True(t, n.mounted("real/point"))

	require.NoError(t, os.Remove(n.path("link")))
	assert.Equal(t, sdk.Status{State: sdk.Up}, n.status(r))
	n.stop(r)
	assert.False(t, n.mounted("real/point"))

	require.NoError(t, os.Symlink("link", n.path("link")))
	_, err := driver{}.Status(t.Context(), r)
	assert.ErrorIs(t, err, unix.ELOOP, `"cannot tell" is not "down"`)
}

func TestBusyBindMountEndsOnlyItsOwnUsers(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("bind", "dev="+n.mkdir("source")))
	n.write("source/file")
	n.run("cp", "/bin/sh", n.path("source/sh"))
	users := map[string]bystander{
		"working directory": n.shell(n.path("mnt"), ":"),
		"open file":         n.shell(n.root, "exec 3<mnt/file"),
		"program":           n.spawn(n.root, n.path("mnt/sh"), "-c", ":"+thenWait),
	}
	stubborn := n.shell(n.path("mnt"), "trap '' TERM")
	innocent := n.spawn(n.path("source"), n.path("source/sh"), "-c", "exec 3<file"+thenWait)

	var log bytes.Buffer
	ctx := hclog.WithContext(n.within(timeout), hclog.New(&hclog.LoggerOptions{Output: &log}))
	require.NoError(t, driver{}.Stop(ctx, r))
	assert.False(t, n.mounted("mnt"))
	for how, user := range users {
		assert.Equal(t, "signal: terminated", user.fate(), how)
		assert.Contains(t, log.String(), "pid="+strconv.Itoa(user.Process.Pid)+" command=sh signal=SIGTERM")
	}
	assert.Equal(t, "signal: killed", stubborn.fate())
	assert.Contains(t, log.String(), "killed sh (pid "+strconv.Itoa(stubborn.Process.Pid))
	assert.Equal(t, "let go", innocent.fate())
}

func TestUserInANamespaceThatFollowsOursIsEnded(t *testing.T) {
	n := newNode(t)
	n.run("mount", "--make-shared", n.root)
	r := n.start(n.resource("tmpfs"))
	user := n.spawn(n.root, "unshare", "--mount", "--propagation", "slave", "sh", "-c", "cd mnt"+thenWait)
	innocent := n.spawn(n.root, "unshare", "--mount", "--propagation", "slave", "sh", "-c", ":"+thenWait)
	n.stop(r)
	assert.Equal(t, "signal: terminated", user.fate())
	assert.Equal(t, "let go", innocent.fate())
}

func TestNobodyIsEndedWithoutForceUnmount(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("tmpfs", "force_unmount=false"))
	user := n.shell(n.path("mnt"), ":")
	require.ErrorContains(t, n.failedStop(r), "is busy: in use by sh (pid ")
	assert.Equal(t, "let go", user.fate())
}

// launch runs the driver as a child, which makes the test its agent.
func (n node) launch() *sdk.Process {
	program, err := os.Executable()
	require.NoError(n, err)
	process, err := sdk.Launch(program, "/run", hclog.NewNullLogger())
	require.NoError(n, err)
	n.Cleanup(process.Kill)
	return process
}

func TestTheAgentAndItsProgramSurvive(t *testing.T) {
	n := newNode(t)
	r, plugin := n.resource("tmpfs"), n.launch()
	require.NoError(t, plugin.Start(t.Context(), r, grant(false)))
	held, err := os.Open(n.path("mnt"))
	require.NoError(t, err)
	guard := n.spawn(n.path("mnt"), "/proc/self/exe", "idle")
	require.ErrorContains(t, plugin.Stop(n.within(timeout), r), "is busy")
	assert.Equal(t, "let go", guard.fate())
	require.NoError(t, held.Close())
	require.NoError(t, plugin.Stop(n.within(timeout), r))
	assert.True(t, process{Process: &os.Process{Pid: 1}}.spared())
}

func TestDeadServerFailsTheCheckAndStillUnmounts(t *testing.T) {
	n := newNode(t)
	n.deadServer("mnt", "server:/volume", "fuse.glusterfs")
	r := n.resource("glusterfs", "dev=server:/volume", "stat_timeout=200ms")
	assert.True(t, n.status(n.resource("glusterfs", "dev=server:/volume")).Foreign)
	require.ErrorContains(t, driver{}.Start(n.within(timeout), r, grant(true)), "has not answered for 200ms")
	assert.Equal(t, sdk.Warn, n.status(r).State)
	n.stop(r)
	assert.False(t, n.mounted("mnt"))
}

func TestHungCallsEndAtTheirDeadlineAndDoNotPileUp(t *testing.T) {
	n := newNode(t)
	server := n.deadServer("source", "dead", "fuse")
	require.NoError(t, unix.Mount(n.path("source"), n.mkdir("mnt"), "", unix.MS_BIND, ""))
	r := n.resource("bind", "dev="+n.path("source"), "stat_timeout=50ms")
	require.ErrorContains(t, driver{}.Start(n.within(timeout), r, grant(true)), "has not answered")
	for range 10 {
		assert.Equal(t, sdk.Warn, n.status(r).State)
	}
	waiting := n.run("sh", "-c", "cat /proc/"+strconv.Itoa(os.Getpid())+"/task/*/wchan")
	assert.LessOrEqual(t, strings.Count(waiting, "fuse"), 1)
	require.Error(t, driver{}.Stop(n.within(300*time.Millisecond), r))
	assert.True(t, n.mounted("mnt"))

	inside := n.resource("tmpfs", "mnt="+n.path("source/inside"), "stat_timeout=50ms")
	require.ErrorIs(t, driver{}.Start(n.within(100*time.Millisecond), inside, grant(false)), context.DeadlineExceeded)
	_, err := driver{}.Status(n.within(timeout), inside)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	n.stop(n.start(n.resource("tmpfs", "mnt="+n.path("healthy"))))
	require.NoError(t, server.Close())
	n.stop(r)
}

// The kernel unlists a mount before it writes it out, so a hung unmount looks done.
func TestHungUnmountIsNotStoppedEvenForANewDriver(t *testing.T) {
	n := newNode(t)
	n.run("mount", n.disk("ext4"), n.mkdir("outer"))
	require.NoError(t, os.WriteFile(n.path("outer/image"), make([]byte, 16<<20), 0o600))
	inner := n.attach(n.path("outer/image"))
	n.run("mkfs.ext4", "-q", inner)
	r, plugin := n.resource("ext4", "dev="+inner), n.launch()
	require.NoError(t, plugin.Start(t.Context(), r, grant(false)))
	n.write("mnt/unwritten")

	freezer := n.spawn(n.root, "sh", "-c", "fsfreeze -f outer"+thenWait+"; fsfreeze -u outer")
	defer freezer.fate()
	require.Eventually(t, func() bool {
		assert.ErrorIs(t, plugin.Stop(n.within(300*time.Millisecond), r), context.DeadlineExceeded)
		return !n.mounted("mnt")
	}, timeout, tick)
	plugin.Kill()
	require.ErrorIs(t, driver{}.Stop(n.within(200*time.Millisecond), r), errUnderWay)
	_, err := driver{}.Status(n.within(timeout), n.resource("ext4", "dev="+inner, "stat_timeout=100ms"))
	require.Error(t, err)

	freezer.fate()
	n.stop(r)
	assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(r))
}

func TestLazyUnmountIsNotStopped(t *testing.T) {
	for _, typeName := range []string{"tmpfs", "ext4"} {
		t.Run(typeName, func(t *testing.T) {
			n := newNode(t)
			r := n.resource(typeName)
			if typeName == "ext4" {
				r.Keywords["dev"] = n.disk(typeName)
			}
			n.start(r)
			user := n.shell(n.path("mnt"), ":")
			n.run("umount", "--lazy", n.path("mnt"))
			assert.Equal(t, sdk.Warn, n.status(r).State)
			require.ErrorContains(t, n.failedStop(r), "still in use")
			require.ErrorContains(t, n.tryStart(r), "still in use")
			user.fate()
			n.stop(r)
			assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(r))
		})
	}
}
