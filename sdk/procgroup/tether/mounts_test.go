package tether_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// moverVariable makes the test binary mount the device that it names on ./b, as util-linux does from 2.39 on.
const moverVariable = "TETHER_TEST_MOVER"

func moveMount(device string) error {
	system, err := unix.Fsopen("ext4", 0)
	if err := errors.Join(err, unix.FsconfigSetString(system, "source", device), unix.FsconfigCreate(system)); err != nil {
		return err
	}
	mount, err := unix.Fsmount(system, 0, 0)
	return errors.Join(err, unix.MoveMount(mount, "", unix.AT_FDCWD, "b", unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func TestTheTetherKnowsWhichDisksAProgramHasMounted(t *testing.T) {
	sandbox.NeedRoot(t, "loop devices")
	n, dir := newNode(t, t.TempDir()), t.TempDir()
	shell := func(script string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
		cmd.Dir = dir
		return cmd
	}
	require.NoError(t, shell("mkdir a b c d; for i in a b c; do truncate -s 8m $i.img; mkfs.ext4 -q $i.img; done").Run())
	var disks []string
	for _, name := range []string{"a", "b", "c"} {
		loop, err := sandbox.AttachLoop(dir + "/" + name + ".img")
		require.NoError(t, err)
		defer loop.Close()
		disks = append(disks, loop.Path())
	}
	requireMounted := func(want ...tether.Mount) {
		t.Helper()
		mounts, err := tether.Mounts()
		require.NoError(t, err)
		require.ElementsMatch(t, want, mounts)
	}
	require.NoError(t, shell("mount $3 c", disks...).Run())
	defer shell("umount d d c").Run() //nolint:errcheck // the directory's removal tells

	mountAll := func() *exec.Cmd {
		program := shell("mount $1 a; "+moverVariable+"=$2 $4; mount -o remount,ro c; mount --bind c d; mount -t tmpfs none d",
			append(disks, fmt.Sprintf("/proc/%d/exe", os.Getpid()))...)
		require.NoError(t, n.group.Start(program))
		return program
	}
	both := []tether.Mount{{Disk: disks[0], Group: n.group.Path()}, {Disk: disks[1], Group: n.group.Path()}}
	require.NoError(t, mountAll().Wait())
	requireMounted(both...)
	require.NoError(t, shell("umount a b d d").Run())
	requireMounted()

	t.Log("a gated service mounts each disk only when permitted, and the rest at once")
	require.NoError(t, n.agent.Tell(tether.Lease{Gated: map[string]bool{"web": true}}))
	quiet, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	since := boottime.Now()
	tether.AwaitWaiting(quiet, since)
	require.Error(t, quiet.Err(), "no mount has begun to wait")
	program := mountAll()
	tether.AwaitWaiting(t.Context(), since)
	tether.AwaitWaiting(t.Context(), since) // for a caller that comes late, too
	for i, point := range []string{"a", "b"} {
		var waiting tether.Mount
		require.Eventually(t, func() bool {
			mounts, _ := tether.Mounts()
			at := slices.IndexFunc(mounts, func(m tether.Mount) bool { return m.WaitingSince != 0 })
			if at >= 0 {
				waiting = mounts[at]
			}
			return at >= 0
		}, timeout, time.Millisecond)
		require.Equal(t, disks[i], waiting.Disk)
		require.NoError(t, tether.Permit(n.group.Path(), waiting.WaitingSince-1))
		requireMounted(append(both[:i:i], waiting)...)
		require.Error(t, shell("mountpoint -q "+point).Run())
		require.NoError(t, tether.Permit(n.group.Path(), waiting.WaitingSince))
	}
	require.NoError(t, program.Wait())
	requireMounted(both...)
	require.NoError(t, shell("umount a b").Run())
}
