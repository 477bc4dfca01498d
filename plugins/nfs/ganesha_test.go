package nfs

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/tool"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func newGaneshaNode(t *testing.T) (n node, point string) {
	sandbox.NeedProgram(t, "ganesha.nfsd")
	sandbox.NeedProgram(t, "nfs-cp")
	n = newNode(t)
	n.addAddress("fd00::ffff") // as any node has, if only a link-local one
	return n, n.mountDisk()
}

func (n node) addAddress(ip string) {
	n.run("ip", "address", "add", ip, "dev", "lo")
	n.Cleanup(func() {
		_, _ = tool.CombinedOutput(context.WithoutCancel(n.Context()), "ip", "address", "del", ip, "dev", "lo")
	})
}

func (n node) canList(server, path string) bool {
	_, err := tool.CombinedOutput(n.Context(), "nfs-ls", "nfs://"+server+path+"?version=4")
	return err == nil
}

// upload returns the owner of a file that root writes through the server, or -1 if it may not.
func (n node) upload(server, path string) int {
	name := rand.Text()
	_, _ = tool.CombinedOutput(n.Context(), "nfs-cp", "/etc/passwd", "nfs://"+server+path+"/"+name+"?version=4") // the disk tells
	info, err := os.Stat(filepath.Join(path, name))
	if err != nil {
		return -1
	}
	return int(info.Sys().(*syscall.Stat_t).Uid)
}

func TestGaneshaConformance(t *testing.T) {
	_, point := newGaneshaNode(t)
	sample := sampleOf(service("files", share(typeGanesha, values{"path": point, "opts": "*(rw)"}), disk(point), address("192.0.2.9"))[0])
	conformance.Test(t, self(t), sample)
	stage.StopWithoutRunDir(t, conformance.Open(t, self(t), sample), sdk.Warn)
}

func TestGaneshaClientsChangeInARunningServer(t *testing.T) {
	n, point := newGaneshaNode(t)
	const ip = "192.0.2.1"
	path := n.mkdir(point + "/a b;{c} é")
	r := service("files", share(typeGanesha, values{"path": path, "opts": ip + "(rw,no_root_squash)"}), disk(point), address(ip))[0]
	n.start(r)
	assert.Equal(t, "0\n", n.run("cat", "/proc/sys/net/ipv4/ip_nonlocal_bind"))
	n.addAddress(ip)
	assert.Equal(t, 0, n.upload(ip, path))
	assert.False(t, n.canList("127.0.0.1", path), "it listens on its own address alone")

	pids := n.pids()
	for opts, owner := range map[string]int{
		"*":                               -1,
		"*(rw)":                           65534,
		"192.0.2.0/255.255.255.0(rw,ro)":  -1,
		"*(ro) 192.0.2.0/24(rw)":          65534,
		"*(rw) 192.0.2.0/24(rw) " + ip:    -1,
		"*(rw,all_squash,anonuid=77)":     77,
		"0.0.0.0/0(rw,anonuid=78)":        78,
		"nobody.invalid(ro) *(rw,secure)": 65534,
		"@staff.eu-1(rw) *.example.com(rw) web?.a-b(rw) w[0-9].x(rw) [a-c]x(rw) 9*.x(rw) a*(rw) fd00::/64(rw) fd00::1(rw) ::/1 " +
			ip + "(rw,anonuid=79)": 79,
	} {
		require.NoError(t, n.reload(&r, opts), opts)
		assert.Equal(t, owner, n.upload(ip, path), opts)
		assert.True(t, n.canList(ip, path), opts)
	}
	require.NoError(t, n.reload(&r, "nobody.invalid(rw) 192.0.2.2(rw)"))
	assert.False(t, n.canList(ip, path))
	assert.Contains(t, n.status(r).Detail, "not exported to nobody.invalid")
	require.ErrorContains(t, n.reload(&r, "nobody.invalid(rw) none.invalid(rw)"), "every client failed")
	assert.Equal(t, pids, n.pids())

	n.stop(r)
	assert.Empty(t, n.pids())
	require.NoError(t, unix.Unmount(point, 0))
	require.ErrorContains(t, n.tryStart(r), "is not mounted")
}

func TestGaneshaMatchesIPv6ClientsAndNames(t *testing.T) {
	n, point := newGaneshaNode(t)
	const ip = "fd00::1:5"
	n.addAddress(ip)
	hosts := n.root + "/hosts"
	require.NoError(t, os.WriteFile(hosts, []byte(ip+" web1.example.test\n:: blocked.test\n"), 0o644))
	require.NoError(t, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount("/etc/hosts", 0)) })
	r := service("files", share(typeGanesha, values{"path": point, "opts": "*"}), disk(point), address(ip))[0]
	n.start(r)
	for opts, admitted := range map[string]bool{
		ip: true, "fd00::/64": true, "fd00::/99": true, ip + "/128": true, "::/0": true, "*.example.test": true, "web[0-3].example.test": true,
		"fd00::1:6": false, "fd01::/64": false, "fd00::1:4/128": false, "0.0.0.0/0": false, "*.other.test": false, "@staff": false,
		"blocked.test fd01::1": false,
	} {
		require.NoError(t, n.reload(&r, opts), opts)
		assert.Equal(t, admitted, n.canList(ip, point), opts)
	}
	n.stop(r)
}

func TestGaneshaServesAServicesExportsAndNoOthers(t *testing.T) {
	n, point := newGaneshaNode(t)
	const ip, otherIP = "192.0.2.3", "fd00::3"
	n.addAddress(ip)
	exportAt := func(name string) sdk.Resource {
		return share(typeGanesha, values{"path": n.mkdir(point + name), "opts": "*(rw)"})
	}
	files := service("files", exportAt("/a"), exportAt("/a/inner"), exportAt("/b"), disk(point), address(ip))
	a, inner, b := files[0], files[1], files[2]
	other := service("other", exportAt("/c"), disk(point), address(otherIP))[0]
	n.start(a)
	assert.False(t, n.canList(ip, point+"/b"))
	n.start(inner, b, other)
	assert.False(t, n.canList(ip, point+"/c"))
	assert.Contains(t, n.run("ss", "-Hltn"), "["+otherIP+"]:2049")

	pids := n.pids()
	n.stop(b)
	assert.False(t, n.canList(ip, point+"/b"))
	assert.True(t, n.canList(ip, point+"/a"))
	n.start(b)
	assert.True(t, n.canList(ip, point+"/b"))
	assert.Equal(t, pids, n.pids())

	n.stop(a)
	assert.True(t, n.canList(ip, point+"/a/inner"))

	changes := make(chan struct{}, 10)
	go driver{}.Watch(t.Context(), n.placed(b), func() { changes <- struct{}{} }) //nolint:errcheck // a failed watch pushes nothing
	<-changes
	n.cut(b)
	for n.status(b).State != sdk.Down {
		<-changes
	}
	assert.Equal(t, sdk.Up, n.status(other).State)
	n.stop(b, inner)
	n.start(b)
	assert.True(t, n.canList(ip, point+"/a/inner"), "the exports of a server that died come back together")
	assert.Equal(t, -1, n.upload(ip, point+"/a"), "but not one that had been stopped")
	n.start(inner)

	clash := service("clash", exportAt("/d"), disk(point), address(ip))[0]
	require.ErrorContains(t, n.tryStart(clash), "another NFS server")
	n.stop(clash, b, inner, other)
	assert.Empty(t, n.pids())
}

func TestStateThatAClientPlantedIsRefused(t *testing.T) {
	n, point := newGaneshaNode(t)
	r := service("files", share(typeGanesha, values{"path": point, "opts": "*(rw)"}), disk(point))[0]
	require.NoError(t, os.Symlink(n.root, point+"/.holdfast"))
	require.ErrorContains(t, n.tryStart(r), "only root can write")
	require.NoError(t, os.Remove(point+"/.holdfast"))
	require.NoError(t, os.Chown(n.mkdir(point+"/.holdfast"), 1000, 1000))
	require.ErrorContains(t, n.tryStart(r), "only root can write")
	n.stop(r)
}

func TestANodeWithoutIPv6IsWarnedOf(t *testing.T) {
	n := newNode(t)
	r := n.placed(service("files", share(typeGanesha, values{"path": "/srv", "opts": "*"}), disk("/srv"), address("192.0.2.1"))[0])
	assert.Contains(t, problems(driver{}.Validate(t.Context(), r, true), true), "has no IPv6 address")
	n.addAddress("fe80::1")
	assert.Empty(t, problems(driver{}.Validate(t.Context(), r, true), true))
}

func TestAKilledDriversSettingIsRestored(t *testing.T) {
	n := newNode(t)
	const setting = "/proc/sys/net/ipv4/ip_nonlocal_bind"
	r := service("files", share(typeGanesha, values{"path": "/srv", "opts": "*"}))[0]
	require.NoError(t, sharing.Write(loosenedFile(n.placed(r)), setting))
	require.NoError(t, os.WriteFile(setting, []byte("1"), 0))
	n.stop(r)
	assert.Equal(t, "0", strings.TrimSpace(n.run("cat", setting)))
}
