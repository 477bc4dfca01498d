package fs

import (
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestTmpfsWithOptionsAndMode(t *testing.T) {
	n := newNode(t)
	r := n.resource("tmpfs", "mnt="+n.path("new/with space"), "mnt_opt=size=1m, noexec", "perm=2750", "check_read=true")
	assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(r))
	n.start(n.start(r))
	assert.Regexp(t, `with\\040space tmpfs \S*noexec\S*size=1024k`, n.run("cat", "/proc/self/mounts"))
	assert.Equal(t, "2750\n", n.run("stat", "-c", "%a", n.path("new/with space")))

	r.Keywords["perm"] = "700"
	require.NoError(t, driver{}.Reload(t.Context(), r, r, grant(false)))
	assert.Equal(t, "700\n", n.run("stat", "-c", "%a", n.path("new/with space")))
	n.stop(r)
	n.stop(r)
	assert.False(t, n.mounted("new/with space"))
	assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(r))
}

func TestBindMountInBothSpellings(t *testing.T) {
	n := newNode(t)
	source := "dev=" + n.mkdir("source")
	n.write("source/file")
	for _, r := range []sdk.Resource{n.resource("bind", source, "mnt_opt=ro"), n.resource(typeAuto, source, "mnt_opt=bind,ro")} {
		n.start(r)
		assert.FileExists(t, n.path("mnt/file"))
		require.ErrorIs(t, os.Remove(n.path("mnt/file")), unix.EROFS)
		n.stop(r)
		assert.False(t, n.mounted("mnt"))
	}
	missing := n.resource("bind", "dev="+n.path("missing"))
	require.ErrorContains(t, n.tryStart(missing), "does not exist")
	assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(missing))
}

func TestMountMadeByHandIsForeignUntilAdopted(t *testing.T) {
	n := newNode(t)
	r := n.resource("bind", "dev="+n.mkdir("source"))
	n.run("mount", "--bind", n.path("source"), n.mkdir("mnt"))
	status := n.status(r)
	assert.Equal(t, sdk.Up, status.State)
	assert.True(t, status.Foreign)
	require.ErrorContains(t, n.tryStart(r), "holdfast did not mount it")
	n.stop(r)
	assert.True(t, n.mounted("mnt"))

	assert.Equal(t, sdk.Status{State: sdk.Up}, n.status(n.adopt(r)))
	n.stop(r)
	assert.False(t, n.mounted("mnt"))
}

func TestSomethingElseAtTheMountPointIsRefusedAndLeft(t *testing.T) {
	n := newNode(t)
	r := n.resource("bind", "dev="+n.mkdir("source"))
	n.run("mount", "--bind", n.mkdir("other"), n.mkdir("mnt"))
	assert.Equal(t, sdk.Down, n.status(r).State)
	require.ErrorContains(t, driver{}.Start(t.Context(), r, grant(true)), "should go")
	n.stop(r)
	assert.True(t, n.mounted("mnt"))

	n.run("mount", "-t", "tmpfs", "x", n.mkdir("parent/child"))
	require.ErrorContains(t, n.tryStart(n.resource("tmpfs", "mnt="+n.path("parent"))), "would hide it")
	require.ErrorContains(t, n.tryStart(n.resource("tmpfs", "mnt="+n.path("shared"))), "would hide holdfast's own")
}

func TestMountThatTookOursPlaceIsNotUnmounted(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("tmpfs"))
	n.run("umount", n.path("mnt"))
	n.run("mount", "-t", "tmpfs", "tmpfs", n.path("mnt"))
	assert.Equal(t, sdk.Down, n.status(r).State)
	n.stop(r)
	assert.True(t, n.mounted("mnt"))
}

func TestStopFailsRatherThanRemoveAMountThatHidesOurs(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("tmpfs", "mnt="+n.path("a/mnt")))
	user := n.shell(n.path("a/mnt"), ":")
	n.run("mount", "-t", "tmpfs", "obstacle", n.path("a"))
	assert.Equal(t, sdk.Warn, n.status(r).State)
	require.ErrorContains(t, n.tryStop(r), "while obstacle (tmpfs) is mounted")
	assert.Equal(t, "let go", user.fate())
	n.run("umount", n.path("a"))
	n.stop(r)
}

func TestAMountMayBelongToAUserOfTheNameService(t *testing.T) {
	sandbox.NeedRoot(t, "changing a file's owner")
	sandbox.ExtraUsers(t, "ann:x:7001:7000::/:/bin/sh\n", "dba:x:7005:\n")
	n := newNode(t)
	n.start(n.resource("tmpfs", "user=ann", "group=dba"))
	assert.Equal(t, "7001 7005\n", n.run("stat", "-c", "%u %g", n.path("mnt")))
}

func TestUnshareableMountBelongsToOneService(t *testing.T) {
	n := newNode(t)
	other := n.start(n.resource("tmpfs"))
	other.Service = "db"
	assert.Equal(t, sdk.Down, n.status(other).State)
	require.ErrorContains(t, driver{}.Start(t.Context(), other, grant(true)), "for fs#1 of web")
	n.stop(other)
	assert.True(t, n.mounted("mnt"))
}

func TestShareableMountGoesWithItsLastUserAndKillsNone(t *testing.T) {
	n := newNode(t)
	n.deadServer("mnt", "server:/volume", "fuse.glusterfs")
	web := n.resource("glusterfs", "dev=server:/volume")
	db, picky := web, n.resource("glusterfs", "dev=server:/volume", "mnt_opt=ro")
	db.Service, picky.Service = "db", "picky"
	// Start would go on to wait for the server.
	n.mkdir("shared/mounts")
	obtain := func(r sdk.Resource, adopt bool) error {
		return mountOf(r).obtain(t.Context(), nil, n.path("mnt"), adopt)
	}
	require.NoError(t, obtain(web, true))
	assert.Equal(t, sdk.Down, n.status(db).State)
	require.NoError(t, obtain(db, false))
	require.ErrorContains(t, obtain(picky, false), "with another mnt_opt")

	n.stop(web)
	assert.True(t, n.mounted("mnt"))
	assert.Equal(t, sdk.Down, n.status(web).State)

	// The child inherits the one kind of open file that needs no answer from the server.
	held, err := unix.Open(n.path("mnt"), unix.O_PATH, 0)
	require.NoError(t, err)
	user := n.shell(n.root, ":")
	require.NoError(t, unix.Close(held))
	db.Keywords["force_unmount"] = "true"
	require.ErrorContains(t, n.failedStop(db), "in use by sh")
	assert.Equal(t, "let go", user.fate())
	n.stop(db)
	assert.False(t, n.mounted("mnt"))
}

func TestWatchReportsOnlyItsOwnMount(t *testing.T) {
	n := newNode(t)
	r := n.start(n.resource("tmpfs"))
	var changes atomic.Int32
	ended := make(chan error)
	go func() { ended <- driver{}.Watch(t.Context(), r, func() { changes.Add(1) }) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	await := func(count int32) {
		require.Eventually(t, func() bool { return changes.Load() >= count }, timeout, tick)
		require.Equal(t, count, changes.Load())
	}
	await(1)
	n.run("mount", "-t", "tmpfs", "x", n.mkdir("unrelated"))
	require.NoError(t, unix.Mount("", n.path("mnt"), "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	await(2)
	assert.Equal(t, statusf(sdk.Warn, "%s is read-only, but mnt_opt does not say ro", n.path("mnt")), n.status(r))
	n.run("umount", n.path("mnt"))
	await(3)
	assert.Equal(t, sdk.Down, n.status(r).State)
	n.start(r)
}

func TestAFlagIsUpOnlyWhileStarted(t *testing.T) {
	n := newNode(t)
	r := n.resource(typeFlag)
	assert.Equal(t, sdk.Down, n.status(r).State)
	n.stop(n.start(r))
	n.stop(r)
	assert.Equal(t, sdk.Down, n.status(r).State)
}

func TestDirectoryStaysAtStopAndIsRemovedOnlyIfMadeHere(t *testing.T) {
	n := newNode(t)
	r := n.resource(typeDirectory, "path="+n.path("a/b"), "perm=1777")
	assert.Equal(t, sdk.Down, n.status(r).State)
	require.NoError(t, n.tryStart(r))
	n.stop(r)
	assert.Equal(t, sdk.NotApplicable, n.status(r).State)
	assert.Equal(t, "1777\n", n.run("stat", "-c", "%a", n.path("a/b")))

	n.run("mount", "-t", "tmpfs", "x", n.mkdir("a/b/inner"))
	require.ErrorContains(t, driver{}.Unprovision(t.Context(), r, true), "cannot remove")
	n.run("umount", n.path("a/b/inner"))
	require.NoError(t, driver{}.Unprovision(t.Context(), r, false))
	assert.DirExists(t, n.path("a/b"))
	require.NoError(t, driver{}.Unprovision(t.Context(), r, true))
	assert.NoDirExists(t, n.path("a/b"))

	n.mkdir("a/b")
	assert.False(t, n.provision(r, true))
	require.NoError(t, driver{}.Unprovision(t.Context(), r, true))
	assert.DirExists(t, n.path("a/b"))
}

func TestProvisionMakesNoDirectoryUnderneathAMountPoint(t *testing.T) {
	n := newNode(t)
	r, base := n.resource(typeDirectory, "path="+n.path("mnt/logs")), n.resource("tmpfs")
	r.ID, r.Siblings = "fs#2", []sdk.Resource{base}
	assert.False(t, n.provision(r, true))
	assert.NoDirExists(t, n.path("mnt/logs"))
	n.start(base)
	assert.Equal(t, []bool{false, true, false}, []bool{n.provision(r, false), n.provision(r, true), n.provision(r, true)})
}
