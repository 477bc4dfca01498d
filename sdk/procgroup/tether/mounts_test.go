package tether_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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
	requireMounted := func(want map[string]string) {
		t.Helper()
		mounted, err := tether.Mounted()
		require.NoError(t, err)
		require.Equal(t, want, mounted)
	}
	require.NoError(t, shell("mount $3 c", disks...).Run())
	defer shell("umount d d c").Run() //nolint:errcheck // the directory's removal tells

	program := shell("mount $1 a; "+moverVariable+"=$2 $4; mount -o remount,ro c; mount --bind c d; mount -t tmpfs none d",
		append(disks, fmt.Sprintf("/proc/%d/exe", os.Getpid()))...)
	require.NoError(t, n.group.Start(program))
	require.NoError(t, program.Wait())
	requireMounted(map[string]string{disks[0]: n.group.Path(), disks[1]: n.group.Path()})
	require.NoError(t, shell("umount a b").Run())
	requireMounted(nil)
}
