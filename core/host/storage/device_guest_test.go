//go:build !race

package storage

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// partition gives a disk two partitions of 8 MiB.
func partition(t *testing.T, disk string) {
	sector := make([]byte, 512)
	copy(sector[440:], disk[len(disk)-4:])
	for i := range uint32(2) {
		entry := sector[446+16*i:]
		entry[4] = 0x83
		binary.LittleEndian.PutUint32(entry[8:], 2048+16384*i)
		binary.LittleEndian.PutUint32(entry[12:], 16384)
	}
	sector[510], sector[511] = 0x55, 0xaa
	require.NoError(t, os.WriteFile(disk, sector, 0))
	sh(t, "blockdev --rereadpt "+disk)
}

func TestDisksAndWhatIsBuiltOnThem(t *testing.T) {
	sandbox.NeedProgram(t, "vgchange")
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 24), guest.NewDisk(t, 24), guest.NewDisk(t, 32)}}) {
		return
	}
	t.Setenv("DM_DISABLE_UDEV", "1")

	t.Run("a blank disk without an id may be any of its size", func(t *testing.T) {
		blank := fromAfar(t, "/dev/vdb")
		assert.NotEmpty(t, cluster.Clash(identify(t, "/dev/vdc"), blank, false))
		assert.Empty(t, cluster.Clash(identify(t, "/dev/vdc"), identify(t, "/dev/vdb"), true))
		requireApart(t, "/dev/vdb", "/dev/vdd")
		sh(t, "mkfs.ext4 -q -L data /dev/vdb")
		assert.NotEmpty(t, cluster.Clash(identify(t, "/dev/vdb"), blank, false), "its holder has written to it since")
		requireApart(t, "/dev/vdc", "/dev/vdb")
		requireSame(t, "LABEL=data", "/dev/vdb")
		requireSame(t, "UUID="+sh(t, "blkid -s UUID -o value /dev/vdb"), "/dev/vdb")
	})

	t.Run("partitions", func(t *testing.T) {
		partition(t, "/dev/vdc")
		sh(t, "mkfs.ext4 -q /dev/vdc1")
		requireSame(t, "/dev/vdc", "/dev/vdc1")
		requireSame(t, "/dev/vdc", "/dev/vdc2")
		requireApart(t, "/dev/vdc1", "/dev/vdc2")
		requireApart(t, "/dev/vdb", "/dev/vdc1")
	})

	t.Run("a multipath map and its paths", func(t *testing.T) {
		// Its two hosts lead to the same two disks.
		sh(t, "modprobe --all sd_mod dm-multipath dm-round-robin")
		sh(t, "modprobe scsi_debug add_host=2 max_luns=2 vpd_use_hostno=0 dev_size_mb=24")
		var disks []string
		require.Eventually(t, func() bool {
			disks, _ = filepath.Glob("/sys/bus/pseudo/drivers/scsi_debug/adapter*/host*/target*/*/block/*")
			return len(disks) == 4
		}, guest.WaitLimit, guest.WaitLimit/1000)
		path, neighbour, otherPath := "/dev/"+filepath.Base(disks[0]), "/dev/"+filepath.Base(disks[1]), "/dev/"+filepath.Base(disks[2])
		requireSame(t, path, otherPath)
		requireApart(t, path, neighbour)
		partition(t, path)
		sh(t, fmt.Sprintf(`dmsetup create lun --uuid mpath-1 --table "0 49152 multipath 0 0 1 1 round-robin 0 1 1 %s 1"
			dmsetup create lun1 --uuid part1-mpath-1 --table "0 16384 linear /dev/mapper/lun 2048"`, otherPath))
		requireSame(t, "/dev/mapper/lun", path)
		requireSame(t, "/dev/mapper/lun1", path+"1")
		requireApart(t, "/dev/mapper/lun1", path+"2")
	})

	t.Run("volumes, active or not, and hidden by the devices file", func(t *testing.T) {
		sh(t, "vgcreate my-vg /dev/vdd; lvcreate -Zn -L4m -n my-a my-vg; lvcreate -an -Zn -L4m -n b my-vg")
		active := fromAfar(t, "/dev/mapper/my--vg-my--a")
		requireSame(t, "/dev/my-vg/my-a", "/dev/vdd")
		requireApart(t, "/dev/my-vg/my-a", "/dev/my-vg/b")
		sh(t, `vgchange -an my-vg; mkdir -p /etc/lvm/devices; echo VERSION=1.1.1 > /etc/lvm/devices/system.devices
			echo 'devices { use_devicesfile = 1 }' > /etc/lvm/lvm.conf`)
		for _, name := range []string{"/dev/my-vg", "/dev/my-vg/my-a", "/dev/mapper/my--vg-my--a"} {
			assert.NotEmpty(t, cluster.Clash(identify(t, name), active, false), name)
		}
	})
}
