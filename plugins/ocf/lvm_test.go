package ocf

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/workloads/stage"
)

func TestLVMActivateStartsAGroupThatTheDevicesFileLacks(t *testing.T) {
	needStockAgents(t)
	sandbox.NeedProgram(t, "vgchange")
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 24)}}) {
		return
	}
	stage.Sh(t, `echo 'global { system_id_source = "uname" } devices { use_devicesfile = 1 }' >/etc/lvm/lvm.conf
		vgcreate data /dev/vdb; lvcreate -an -Zn -L4m -n home data
		mkdir -p /etc/lvm/devices; echo VERSION=1.1.1 >/etc/lvm/devices/system.devices`)
	s := stage.Open(t, "disk.ocf", "agent=LVM-activate", "params=vgname=data vg_access_mode=system_id", "timeout=4m")
	require.NoError(t, s.Start())
	require.Contains(t, stage.Sh(t, "dmsetup ls"), "data-home")
}
