package nfs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// newTableNode has the real exportfs with a table of its own, and only the look of a running server.
func newTableNode(t *testing.T) (n node, point string) {
	sandbox.NeedProgram(t, "exportfs")
	n = newNode(t)
	for _, dir := range []string{filepath.Dir(etabFile), filepath.Dir(nfsdDir)} {
		require.NoError(t, unix.Mount("test", dir, "tmpfs", 0, ""))
		t.Cleanup(func() { assert.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	require.NoError(t, os.WriteFile(n.mkdir(nfsdDir)+"/threads", []byte("8\n"), 0o600))
	require.NoError(t, os.WriteFile(etabFile, nil, 0o644))
	return n, n.mountDisk()
}

// listing is exportfs's own account, with single spaces.
func (n node) listing() string { return strings.Join(strings.Fields(n.run("exportfs", "-v")), " ") }

func TestKernelConformance(t *testing.T) {
	_, point := newTableNode(t)
	sample := sampleOf(service("files", share(typeKernel, values{"path": point, "opts": "*(ro) 192.0.2.0/24(rw)"}), disk(point))[0])
	conformance.Test(t, self(t), sample)
	stage.StopWithoutRunDir(t, conformance.Open(t, self(t), sample), sdk.Up)
}

func TestEveryKindOfClientIsFoundAndRemoved(t *testing.T) {
	n, point := newTableNode(t)
	require.NoError(t, os.Symlink(n.mkdir(point+"/a b#(c)é"), point+"/link"))
	r := service("files", share(typeKernel, values{
		"path": point + "/link",
		"opts": "*(ro) *.Example.com(rw) w[0-9].x @staff 192.0.2.7/255.255.255.0(rw) [FD00::]/64(rw) fd00:0::1 192.0.2.1 LocalHost(rw)",
	}), disk(point))[0]
	n.start(r)
	assert.Equal(t, sdk.Status{State: sdk.Up}, n.status(r))
	assert.Contains(t, n.listing(), "<world>(")
	assert.Equal(t, 9, strings.Count(n.listing(), "fsid="+string(exportOf(r).fsid)))
	n.stop(r)
	assert.Empty(t, n.listing())
}

func TestKernelClientsChangeOneByOne(t *testing.T) {
	n, point := newTableNode(t)
	r := service("files", share(typeKernel, values{"path": point, "opts": "192.0.2.1(rw,no_root_squash) 192.0.2.2(rw)"}), disk(point))[0]
	n.run("exportfs", "-i", "-o", "ro", "192.0.2.99:"+point, "localhost:"+n.mkdir(point+"/theirs"))
	n.start(r)

	require.NoError(t, n.reload(&r, "192.0.2.1(ro) 127.0.0.1(rw) nobody.invalid(rw)"))
	assert.Regexp(t, `192\.0\.2\.1\([^)]*,ro,root_squash`, n.listing())
	assert.Regexp(t, regexp.QuoteMeta(point)+` (localhost|127\.0\.0\.1)\([^)]*,rw,`, n.listing())
	assert.NotContains(t, n.listing(), "192.0.2.2")
	assert.Contains(t, n.status(r).Detail, "not exported to nobody.invalid")

	n.run("exportfs", "-u", "192.0.2.1:"+point)
	assert.Equal(t, sdk.Up, n.status(r).State)
	assert.Contains(t, n.status(r).Detail, "no longer exported to 192.0.2.1")
	require.ErrorContains(t, n.reload(new(r), "192.0.2.1(fsid=5)"), "fsid has changed")
	require.ErrorContains(t, n.reload(&r, "192.0.2.99(rw)"), "not by this resource")
	require.ErrorContains(t, n.reload(&r, "nobody.invalid(rw)"), "every client failed")
	n.stop(r)
	assert.Equal(t, 2, strings.Count(n.listing(), point))
	assert.Contains(t, n.listing(), point+" 192.0.2.99(")
	assert.Contains(t, n.listing(), point+"/theirs ")
}

func TestForeignExportsAreLeftUnlessAdopted(t *testing.T) {
	n, point := newTableNode(t)
	r := service("files", share(typeKernel, values{"path": point, "opts": "*(rw)", "fsid": "7"}), disk(point))[0]
	n.run("exportfs", "-i", "-o", "fsid=7", "*:"+n.mkdir(point+"/theirs"))
	require.ErrorContains(t, n.tryStart(r), "with the same fsid")
	n.run("exportfs", "-ua")

	n.run("exportfs", "-i", "-o", "fsid=7", "*:"+point)
	assert.True(t, n.status(r).Foreign)
	require.ErrorContains(t, n.tryStart(r), "not by this resource")
	require.NoError(t, driver{}.Stop(t.Context(), n.placed(r)))
	assert.Contains(t, n.listing(), point)

	require.NoError(t, driver{}.Start(t.Context(), n.placed(r), sdk.Grant{Adopt: true}))
	assert.Equal(t, sdk.Status{State: sdk.Up}, n.status(r))
	changes := make(chan struct{}, 100)
	go driver{}.Watch(t.Context(), n.placed(r), func() { changes <- struct{}{} }) //nolint:errcheck // a failed watch pushes nothing
	<-changes
	n.run("exportfs", "-ua")
	<-changes
	assert.Equal(t, sdk.Down, n.status(r).State)
}
