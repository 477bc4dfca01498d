//go:build !race

package nfs

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The client is the guest's own kernel.
func TestTheKernelsServer(t *testing.T) {
	if !guest.InGuest() {
		sandbox.NeedProgram(t, "rpc.nfsd")
		image := guest.NewDisk(t, 32)
		node{T: t}.run("mkfs.ext4", "-q", image)
		guest.Inside(t, guest.Config{Disks: []string{image}})
		return
	}
	t.Run("a lock outlives the service's own server", locksAreReclaimed)
	t.Run("a stop frees the disk and spares other exports", stopFreesTheDisk)
}

func mountOverNFS(n node, dir string) {
	require.NoError(n, unix.Mount(":/", n.mkdir(dir), "nfs4", 0, "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,timeo=20"))
}

func locksAreReclaimed(t *testing.T) {
	const point, mounted = "/run/own", "/run/own-client"
	n := newNode(t)
	r := service("files",
		share(typeKernel, values{"path": point, "opts": "*(rw)", "fsid": "0", "state_dir": point + "/.holdfast/nfs"}), disk(point))[0]
	arrive := func(host string) {
		require.NoError(t, unix.Sethostname([]byte(host)))
		require.NoError(t, unix.Mount("/dev/vdb", n.mkdir(point), "ext4", 0, ""))
		n.mkdir(point)
		n.start(r)
	}
	leave := func() {
		n.stop(r)
		assert.Empty(t, n.pids())
		require.NoError(t, unix.Unmount(point, 0))
	}
	arrive("one")
	mountOverNFS(n, mounted)
	file, err := os.Create(mounted + "/locked")
	require.NoError(t, err)
	require.NoError(t, unix.Flock(int(file.Fd()), unix.LOCK_EX))
	guestOfIt := service("other", share(typeKernel, values{"path": guest.Persistent, "opts": "*"}))[0]
	require.ErrorContains(t, n.tryStart(guestOfIt), "is that of the service files")
	n.stop(guestOfIt)

	leave()
	arrive("two")
	_, err = file.WriteString("a lost lock would fail this")
	require.NoError(t, errors.Join(err, file.Sync(), file.Close(), unix.Unmount(mounted, 0)))

	t.Log("The server is stopped even if its record has been lost.")
	placed := n.placed(r)
	require.NoError(t, errors.Join(os.RemoveAll(kernelExportOf(exportOf(placed)).server.Path()), os.RemoveAll(placed.Places.StateDir)))
	r.Started = true
	assert.Equal(t, sdk.Warn, n.status(r).State)
	leave()
	running, err := serverRuns()
	require.NoError(t, err)
	assert.False(t, running)
}

func stopFreesTheDisk(t *testing.T) {
	n := newNode(t)
	// The guest's own root cannot be exported, so a directory of the node's is the NFSv4 root.
	const point, otherPoint, mounted = "/run/root/files", "/run/root/other", "/run/client"
	for _, m := range [][3]string{{"root", "/run/root", "tmpfs"}, {"/dev/vdb", point, "ext4"}, {"/dev/vda", otherPoint, "ext4"}} {
		require.NoError(t, unix.Mount(m[0], n.mkdir(m[1]), m[2], 0, ""))
		n.mkdir(m[1])
	}
	r := service("files", share(typeKernel, values{"path": point, "opts": "*(rw)"}), disk(point))[0]
	other := service("other", share(typeKernel, values{"path": otherPoint, "opts": "*(rw)"}), disk(otherPoint))[0]
	require.ErrorContains(t, n.tryStart(r), "start nfs-server.service")
	require.NoError(t, mountControls(t.Context(), "nfsd", nfsdDir))
	n.run("sh", "-ec", `exportfs -i -o fsid=0,ro '*:/run/root'; rpc.mountd -N 3; mount -t rpc_pipefs pipes `+
		n.mkdir("/run/rpc_pipefs")+`; nfsdcld; rpc.nfsd -N 3 2`)
	owning := service("owning", share(typeKernel, values{"path": point, "opts": "*", "state_dir": point + "/state"}), disk(point))[0]
	require.ErrorContains(t, n.tryStart(owning), "disable nfs-server.service")
	n.stop(owning)

	n.start(r, other)
	mountOverNFS(n, mounted)
	var files []*os.File
	for _, name := range []string{"files", "other"} {
		file, err := os.Create(filepath.Join(mounted, name, "held"))
		require.NoError(t, err)
		files = append(files, file)
	}
	require.NoError(t, unix.Flock(int(files[0].Fd()), unix.LOCK_EX))
	require.ErrorIs(t, unix.Unmount(point, 0), unix.EBUSY)

	n.stop(r)
	require.Eventually(t, func() bool { return unix.Unmount(point, 0) == nil }, timeout, timeout/1000)
	assert.Equal(t, sdk.Status{State: sdk.Up}, n.status(other))
	_, err := files[1].WriteString("carried on")
	require.NoError(t, err)
	require.NoError(t, files[1].Sync())
	assert.Equal(t, "carried on", n.run("cat", guest.Persistent+"/held"))
}
