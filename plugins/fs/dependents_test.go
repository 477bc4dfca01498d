package fs

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

func TestWhatHangsOnADiskGoesWithIt(t *testing.T) {
	const image = "truncate -s 8m mnt/image; mkfs.ext4 -q mnt/image; "
	const layers = "mkdir mnt/low mnt/up mnt/work; ln -s mnt link; L=$PWD/link; "
	for name, script := range map[string]string{
		"a bind elsewhere, and a mount in that": "mkdir -p mnt/www/tmp; mount --bind mnt/www there; mount -t tmpfs t there/tmp",
		"mounts beneath it and on it":           "mkdir mnt/sub; mount -t tmpfs t mnt/sub; mount --bind mnt/sub there; mount -t tmpfs t mnt",
		"an overlay":                            layers + "mount -t overlay o -o lowerdir=$L/low,upperdir=$L/up,workdir=$L/work there",
		"a mounted image":                       image + "mount -o loop mnt/image there",
		"an image that was deleted":             image + "mount $(losetup -f --show mnt/image) there; rm mnt/image",
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			r := n.start(n.resource("ext4", "dev="+n.disk("ext4")))
			n.mkdir("there")
			n.run("sh", "-ec", "cd "+n.root+"; "+script)
			idle := n.spawn(n.root, "unshare", "--mount", "sh", "-c", ":"+thenWait)
			user, hiddenUser := n.shell(n.path("there"), ":"), n.spawn(n.path("there"), "unshare", "--mount", "sh", "-c", ":"+thenWait)

			n.stop(r)
			require.NoError(t, checkIdle(r.String("dev")))
			assert.False(t, n.mounted("mnt"))
			assert.Equal(t, "let go", idle.fate())
			// A tmpfs that only lay beneath the disk holds nothing of it.
			unrelated := name == "mounts beneath it and on it"
			assert.Equal(t, unrelated, n.mounted("there"))
			for _, b := range []bystander{user, hiddenUser} {
				assert.Equal(t, map[bool]string{true: "let go", false: "signal: terminated"}[unrelated], b.fate())
			}
		})
	}
}

func TestANamespaceWithoutAProcessLetsTheDiskGo(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("ext4", "dev="+n.disk("ext4")))
	n.write("pin")
	// The kernel refuses the pin unless the new namespace has the higher id, which depends on the processor.
	require.Eventually(t, func() bool {
		return exec.CommandContext(t.Context(), "unshare", "--mount="+n.path("pin"), "true").Run() == nil
	}, timeout, tick)
	n.stop(r)
	require.NoError(t, checkIdle(r.String("dev")))
}

func TestARecursiveBindBeneathTakesNothingOfItsSource(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("tmpfs"))
	n.run("sh", "-ec", "cd "+n.root+`; mkdir dev mnt/dev; mount -t tmpfs dev dev; mount --make-shared dev
		mkdir dev/pts; mount -t tmpfs pts dev/pts; mount --rbind dev mnt/dev`)
	n.stop(r)
	assert.False(t, n.mounted("mnt"))
	assert.True(t, n.mounted("dev/pts"))
}

func TestAnAdoptedBindTakesNothingOfItsSource(t *testing.T) {
	n := newNode(t)
	n.run("sh", "-ec", "cd "+n.root+`; mkdir -p src mnt; mount -t tmpfs src src; mount --make-shared src
		mkdir src/a src/a/x; mount --bind src/a mnt`)
	r := n.adopt(n.resource("bind", "dev="+n.path("src/a")))
	n.run("mount", "-t", "tmpfs", "x", n.path("src/a/x"))
	n.stop(r)
	assert.False(t, n.mounted("mnt"))
	assert.True(t, n.mounted("src/a/x"))
}

func TestADiskThatHasTakenOverTheDevicesNumberIsLeftMounted(t *testing.T) {
	n := newNode(t)
	device := n.disk("ext4")
	require.NoError(t, os.Symlink(device, n.path("volume")))
	r := n.start(n.resource("ext4", "dev="+n.path("volume")))
	n.run("sh", "-ec", "cd "+n.root+"; umount mnt; rm volume; mkdir backup; mount "+device+" backup")
	_ = n.tryStop(r) // it cannot tell the disk from its own
	assert.True(t, n.mounted("backup"))
	n.run("umount", n.path("backup"))
	n.stop(r)
}

func TestWhatAnotherServiceHoldsOnADiskIsLeftAndNamed(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("ext4", "dev="+n.disk("ext4")))
	n.mkdir("mnt/www")
	for _, theirs := range []sdk.Resource{
		n.resource("bind", "dev="+n.path("mnt/www"), "mnt="+n.path("there")), n.resource("tmpfs", "mnt="+n.path("mnt/www")),
	} {
		theirs.Service = "db"
		n.start(theirs)
		require.ErrorContains(t, n.tryStop(r), "for fs#1 of db: stop that first")
		assert.Equal(t, sdk.Status{State: sdk.Up}, n.status(theirs))
		n.stop(theirs)
	}

	container := n.spawn(n.root, "unshare", "--mount", "sh", "-c", "mount --bind mnt/www there"+thenWait)
	process, err := procgroup.Identify(container.Process.Pid)
	require.NoError(t, err)
	theirs := sdk.Resource{Service: "db", ID: "container#1", Places: r.Places}
	require.NoError(t, program.ShowEntrance(theirs, program.Entrance{Process: process}))
	require.ErrorContains(t, n.tryStop(r), "in the mount namespace of sh (pid "+strconv.Itoa(process.Pid)+"): stop db first")
	mounts, err := os.ReadFile(procOf(process.Pid).path("mounts"))
	require.NoError(t, err)
	assert.Contains(t, string(mounts), n.path("there"))
	assert.Equal(t, "let go", container.fate())
	n.stop(r)
}

func TestWithoutForceUnmountABusyBindFailsTheStop(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("ext4", "dev="+n.disk("ext4"), "force_unmount=false"))
	n.run("mount", "--bind", n.path("mnt"), n.mkdir("there"))
	user := n.shell(n.path("there"), ":")
	require.ErrorContains(t, n.failedStop(r), "/there, and is busy: in use by sh (pid ")
	assert.Equal(t, "let go", user.fate())
	n.stop(r)
}
