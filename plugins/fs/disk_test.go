package fs

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func (n node) provision(r sdk.Resource, leader bool) bool {
	n.Helper()
	created, err := driver{}.Provision(n.within(timeout), r, leader)
	require.NoError(n, err)
	return created
}

func TestDiskFromProvisionToUnprovision(t *testing.T) {
	for _, typeName := range []string{"ext2", "ext3", "ext4", "xfs", "btrfs"} {
		t.Run(typeName, func(t *testing.T) {
			sandbox.NeedProgram(t, "mkfs."+typeName)
			n := newNode(t)
			image := n.image()
			device := n.attach(image)
			r := n.resource(typeName, "dev="+device, "mkfs_opt=-L 'my data'", "force_fsck=true", "user=12", "group=root")
			require.ErrorContains(t, n.tryStart(r), "holds no file system")
			assert.False(t, n.provision(r, false))
			assert.True(t, n.provision(r, true))
			assert.Contains(t, n.run("blkid", "-p", device), `LABEL="my data"`)
			n.start(r)
			n.write("mnt/kept")
			assert.False(t, n.provision(r, true))
			require.ErrorContains(t, driver{}.Unprovision(t.Context(), r, true), "has not been stopped")
			n.stop(r)

			// As another node would see it, and with the type left out.
			moved := n.start(n.resource(typeAuto, "dev="+n.attach(image)))
			assert.FileExists(t, n.path("mnt/kept"))
			assert.Equal(t, "12\n", n.run("stat", "-c", "%u", n.path("mnt")))
			n.stop(moved)

			require.NoError(t, driver{}.Unprovision(t.Context(), r, true))
			assert.True(t, n.provision(r, true))
		})
	}
}

func TestProvisionNeverFormatsData(t *testing.T) {
	n := newNode(t)
	refusal := func(device string) error {
		before := n.run("cksum", device)
		_, err := driver{}.Provision(t.Context(), n.resource("ext4", "dev="+device), true)
		assert.Equal(t, before, n.run("cksum", device))
		return err
	}
	assert.ErrorContains(t, refusal(n.disk("xfs")), "holds xfs, but the type is ext4")

	swap := n.blankDisk()
	n.run("mkswap", swap)
	assert.ErrorContains(t, refusal(swap), "holds swap")

	raw := n.blankDisk()
	file, err := os.OpenFile(raw, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("a database on a raw device"), 123<<20+5)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	assert.ErrorContains(t, refusal(raw), "holds data")
}

func TestUnprovisionKeepsAFileSystemThatItDidNotMake(t *testing.T) {
	n := newNode(t)
	r := n.resource("ext4", "dev="+n.disk("ext4"))
	assert.False(t, n.provision(r, true))
	require.NoError(t, driver{}.Unprovision(t.Context(), r, true))
	n.stop(n.start(r))
}

func TestDeviceByLabelOrUUID(t *testing.T) {
	const uuid = "0b5c3f0e-51a8-4d0c-9c5e-7a1f2d3e4b6a"
	n := newNode(t)
	device := n.disk("ext4", "-L", "data", "-U", uuid)
	twins := []string{n.disk("ext4", "-L", "twin"), n.disk("ext4", "-L", "twin")}
	n.showOnly(device, twins[0], twins[1])
	for _, name := range []string{"LABEL=data", `uuid="` + strings.ToUpper(uuid) + `"`, device} {
		r := n.resource("ext4", "dev="+name)
		assert.Contains(t, driver{}.Validate(t.Context(), r, true).Claims, sdk.DeviceClaim("UUID="+uuid), name)
		n.stop(n.start(r))
		n.run("mount", device, n.path("mnt"))
		assert.True(t, n.status(r).Foreign, name)
		n.run("umount", n.path("mnt"))
	}

	twin := n.resource("ext4", "dev=LABEL=twin")
	require.ErrorContains(t, n.tryStart(twin), "is on several devices")
	require.NoError(t, os.MkdirAll("/dev/disk/by-label", 0o755))
	require.NoError(t, os.Symlink(twins[1], "/dev/disk/by-label/twin"))
	n.stop(n.start(twin))

	for _, name := range []string{"LABEL=absent", "/dev/absent"} {
		r := n.resource("ext4", "dev="+name)
		assert.Equal(t, sdk.Down, n.status(r).State)
		assert.Empty(t, driver{}.Validate(t.Context(), r, true).Problems, "a disk resource may yet provide it")
		require.ErrorIs(t, n.tryStart(r), errNoDevice)
		n.stop(r)
	}
}

func TestDiskMountedElsewhereIsNeitherDownNorMountedAgain(t *testing.T) {
	n := newNode(t)
	device := n.disk("ext4")
	r := n.resource("ext4", "dev="+device)
	n.run("mount", device, n.mkdir("elsewhere"))
	status := n.status(r)
	assert.Equal(t, sdk.Warn, status.State)
	assert.True(t, status.Foreign)
	require.ErrorContains(t, n.tryStart(r), "unmount it first")
	n.stop(r)
}

func TestOneServiceMayMountTwoSubvolumes(t *testing.T) {
	n := newNode(t)
	device := "dev=" + n.disk("btrfs")
	top := n.start(n.resource("btrfs", device))
	n.run("btrfs", "subvolume", "create", n.path("mnt/logs"))
	logs := n.resource("btrfs", device, "mnt="+n.path("logs"), "mnt_opt=subvol=logs")
	logs.ID = "fs#2"
	other := logs
	other.Service = "db"
	assert.Equal(t, sdk.Down, n.status(logs).State)
	require.ErrorContains(t, n.tryStart(other), "in use by fs#1 of web")
	n.start(logs)
	n.stop(top)
	n.stop(logs)
	assert.NoError(t, checkIdle(top.String("dev")))
}

func TestWhichFileSystemsAreChecked(t *testing.T) {
	for _, c := range []struct {
		holds, typeName, forceFsck string
		checked                    bool
	}{
		{"ext2", "ext2", "false", true},
		{"ext2", typeAuto, "false", true},
		{"ext4", "ext4", "false", false},
		{"ext4", "ext4", "true", true},
	} {
		n := newNode(t)
		device := n.disk(c.holds)
		n.run("tune2fs", "-c", "5", "-C", "9", device) // a check is overdue, and resets the count
		n.stop(n.start(n.resource(c.typeName, "dev="+device, "force_fsck="+c.forceFsck)))
		count := map[bool]string{true: "1", false: "10"}[c.checked]
		assert.Regexp(t, `Mount count: +`+count+`\n`, n.run("tune2fs", "-l", device), c)
	}
}

func TestFailedCheckKeepsTheDiskUnmounted(t *testing.T) {
	n := newNode(t)
	device := n.disk("ext2")
	n.run("debugfs", "-w", "-R", "clri <2>", device)
	n.run("debugfs", "-w", "-R", "ssv state 2", device)
	r := n.resource("ext2", "dev="+device)
	require.ErrorContains(t, n.tryStart(r), "failed its check")
	n.stop(r)
	assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(r))
}

func TestShutDownFileSystemIsAFailureAndRecovers(t *testing.T) {
	for _, typeName := range []string{"ext4", "xfs"} {
		n := newNode(t)
		device := n.disk(typeName)
		r := n.start(n.resource(typeName, "dev="+device, "force_fsck=true"))
		n.write("mnt/kept")
		n.run("sync", "-f", n.path("mnt"))
		dir, err := os.Open(n.path("mnt"))
		require.NoError(t, err)
		var stat unix.Stat_t
		require.NoError(t, unix.Fstat(int(dir.Fd()), &stat))
		number, err := deviceNumber(device)
		require.NoError(t, err)
		require.Equal(t, number, stat.Dev, "only the test's own disk may be shut down")
		const shutdown, withoutLogFlush = 0x8004587d, 2
		require.NoError(t, unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, withoutLogFlush))
		require.NoError(t, dir.Close())

		assert.Equal(t, sdk.Warn, n.status(r).State, typeName)
		require.ErrorIs(t, mountOf(r).checkAnswers(t.Context(), n.path("mnt")), unix.EIO, "older kernels list no option for it")
		n.stop(r)
		n.start(r)
		assert.FileExists(t, n.path("mnt/kept"))
		n.stop(r)
	}
}

func TestDiskGoneReadOnlyAfterAnErrorIsAFailure(t *testing.T) {
	n := newNode(t)
	device := n.disk("ext4")
	r := n.start(n.resource("ext4", "dev="+device, "mnt_opt=errors=remount-ro"))
	require.NoError(t, unix.Mount("", n.path("mnt"), "", unix.MS_REMOUNT, "errors=remount-ro,abort"))
	assert.Equal(t, sdk.Warn, n.status(r).State)
	n.stop(r)
}
