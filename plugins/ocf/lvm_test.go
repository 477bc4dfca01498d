package ocf

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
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

func TestLVMActivateTakesOverADegradedGroupWithASystemID(t *testing.T) {
	needStockAgents(t)
	sandbox.NeedProgram(t, "vgchange")
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 24), guest.NewDisk(t, 24)}}) {
		return
	}
	stage.Sh(t, `modprobe -a dm-raid raid1; hostname n1
		echo 'global { system_id_source = "uname" } activation { verify_udev_operations = 1 }' >/etc/lvm/lvm.conf
		vgcreate data /dev/vdb /dev/vdc; lvcreate -Zn --type raid1 --nosync -L4m -n home data
		printf kept | dd conv=fsync of=/dev/mapper/data-home; vgchange -an data
		dd if=/dev/zero of=/dev/vdc bs=1M count=1 conv=fsync; hostname n2`)
	s := stage.Open(t, "disk.ocf", "agent=LVM-activate", "params=vgname=data vg_access_mode=system_id partial_activation=true", "timeout=4m")
	require.NoError(t, s.Start())
	require.Contains(t, stage.Sh(t, "head -c4 /dev/mapper/data-home"), "kept")
	require.NoError(t, s.Stop())
	require.NotContains(t, stage.Sh(t, "dmsetup ls"), "data-home")
}
