package machine

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestRebootDoesNotWaitForADeadDisk(t *testing.T) {
	if guest.InGuest() {
		t.Fatal(Reboot())
	}
	g := guest.Boot(t, guest.Config{})
	// The disk has a write cache, and from now on answers no command.
	g.Sh(`modprobe -a sd_mod scsi_debug
		until [ -e /dev/sda ]; do sleep 0.1; done
		echo 3600 >/sys/block/sda/device/timeout
		cd /sys/bus/pseudo/drivers/scsi_debug
		echo 4 >opts
		echo 1 >every_nth`)
	program, err := os.Executable()
	require.NoError(t, err)
	g.Start("env", sandbox.InsideEnv, lab.PreparedEnv, program, "-test.run", t.Name())
	g.Wait("the reset", func() bool { return len(g.Resets()) > 0 })
	require.Equal(t, []guest.Cause{guest.Reboot}, g.Resets())
}
