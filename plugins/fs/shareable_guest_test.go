//go:build !race

package fs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// serveNFS exports a directory on the loopback address. It is for a guest, whose kernel is the test's own.
func (n node) serveNFS(dir string) {
	n.run("sh", "-ec", `exec >/dev/null
		ip link set lo up
		modprobe nfsd
		mount -t nfsd nfsd /proc/fs/nfsd
		exportfs -i -o rw,no_root_squash,fsid=0 "127.0.0.1:$0"
		rpc.mountd --no-nfs-version 3 2>&1
		rpc.nfsd --no-nfs-version 3 --lease-time 10 --grace-time 10 2`, dir)
	n.Cleanup(func() { _ = os.WriteFile("/proc/fs/nfsd/threads", []byte("0\n"), 0o600) })
}

func TestTwoServicesShareARealNFSOrGFS2Mount(t *testing.T) {
	sandbox.NeedProgram(t, "rpc.nfsd")
	sandbox.NeedProgram(t, "mkfs.gfs2")
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 96)}}) {
		return
	}
	server := newNode(t)
	server.serveNFS(server.mkdir("export"))
	// One node needs no lock manager.
	server.run("mkfs.gfs2", "-qO", "-p", "lock_nolock", "-j", "1", "-J", "8", "/dev/vdb")

	for typeName, device := range map[string]string{"nfs": "127.0.0.1:/", "gfs2": "/dev/vdb"} {
		t.Run(typeName, func(t *testing.T) {
			n := newNode(t)
			web := n.resource(typeName, "dev="+device, "stat_timeout=30s")
			db := web
			db.Service = "db"
			n.start(web)
			n.write("mnt/record")
			assert.Equal(t, sdk.Down, n.status(db).State)
			n.start(db)

			n.stop(web)
			assert.Equal(t, sdk.Down, n.status(web).State)
			assert.Equal(t, sdk.Up, n.status(db).State)

			user := n.shell(n.path("mnt"), ":")
			require.ErrorContains(t, n.tryStop(db), "in use by sh")
			assert.Equal(t, "let go", user.fate())
			n.stop(db)
			require.False(t, n.mounted("mnt"))

			n.start(web)
			assert.FileExists(t, n.path("mnt/record"))
			n.stop(web)
			assert.False(t, n.mounted("mnt"))
		})
	}
}
