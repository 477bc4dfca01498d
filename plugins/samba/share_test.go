package samba

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/tool"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// The test program also plays the driver's binary.
func TestMain(m *testing.M) {
	if os.Getenv("HOLDFAST_DRIVER") != "" {
		Serve()
		return
	}
	sandbox.Main(m)
}

const timeout = time.Minute

type values = map[string]string

// service makes shares that have a disk and these addresses.
func service(t *testing.T, name, point, addresses string, shares ...values) []sdk.Resource {
	all := []sdk.Resource{{ID: "fs#1", Type: "ext4", Keywords: values{"mnt": point}}}
	for i, address := range strings.Fields(addresses) {
		all = append(all, sdk.Resource{ID: fmt.Sprint("ip#", i+1), Type: "host", Keywords: values{"name": address}})
	}
	first := len(all)
	for i, keywords := range shares {
		r, err := conformance.Sample{Keywords: keywords}.Resource(driver{}.Describe())
		require.NoError(t, err)
		r.Service, r.ID = name, fmt.Sprint("share#", i+1)
		all = append(all, r)
	}
	resources := slices.Clone(all[first:])
	for i := range resources {
		resources[i].Siblings = slices.Delete(slices.Clone(all), first+i, first+i+1)
	}
	return resources
}

// node runs the driver's code in the test's own process.
type node struct {
	*testing.T
	root, disk, groups string
}

func newNode(t *testing.T, addresses ...string) node {
	sandbox.NeedRoot(t, "smbd")
	sandbox.NeedProgram(t, "smbd")
	sandbox.NeedProgram(t, "smbclient")
	root, err := os.MkdirTemp("/run", "node") //nolint:usetesting // short enough for the paths of sockets
	require.NoError(t, err)
	n := node{t, root, root + "/disk", sandbox.GroupRoot(t, sandbox.CgroupV2)}
	require.NoError(t, os.Chmod(root, 0o755))
	require.NoError(t, unix.Mount("disk", n.mkdir(""), "tmpfs", 0, ""))
	for _, address := range addresses {
		_, err := tool.CombinedOutput(t.Context(), "ip", "address", "replace", address, "dev", "lo", "nodad")
		require.NoError(t, err)
	}
	return n
}

func (n node) mkdir(name string) string {
	dir := filepath.Join(n.disk, name)
	require.NoError(n, os.MkdirAll(dir, 0o755))
	require.NoError(n, os.Chmod(dir, 0o777))
	return dir
}

func (n node) placed(r sdk.Resource) sdk.Resource {
	r.Places = sdk.Places{
		SharedRunDir: n.root + "/shared", RunDir: filepath.Join(n.root, "run", r.Service, r.ID),
		StateDir: filepath.Join(n.root, "state", r.Service, r.ID),
		LogFile:  n.root + "/log", ProcessGroup: filepath.Join(n.groups, r.Service, r.ID),
	}
	return r
}

func (n node) tryStart(r sdk.Resource) error {
	return driver{}.Start(n.Context(), n.placed(r), sdk.Grant{})
}

func (n node) start(resources ...sdk.Resource) {
	n.Helper()
	for _, r := range resources {
		require.NoError(n, n.tryStart(r))
		require.Equal(n, sdk.Status{State: sdk.Up}, n.status(r))
	}
}

func (n node) stop(resources ...sdk.Resource) {
	n.Helper()
	for _, r := range resources {
		require.NoError(n, driver{}.Stop(n.Context(), n.placed(r)))
		require.Equal(n, sdk.Status{State: sdk.Down}, n.status(r))
	}
}

func (n node) status(r sdk.Resource) sdk.Status {
	status, err := driver{}.Status(n.Context(), n.placed(r))
	require.NoError(n, err)
	return status
}

func (n node) reload(r *sdk.Resource, changes values) error {
	previous := *r
	r.Keywords = maps.Clone(r.Keywords)
	maps.Copy(r.Keywords, changes)
	return driver{}.Reload(n.Context(), n.placed(previous), n.placed(*r), sdk.Grant{})
}

func (n node) smbclient(args ...string) string {
	// The output tells.
	output, _ := tool.CombinedOutput(n.Context(), append([]string{"smbclient", "--configfile=/dev/null", "-N"}, args...)...)
	return output
}

// connect opens a session, and returns a function that tells whether it can still make a directory in dir.
func (n node) connect(share, dir string) func() bool {
	ctx, cancel := context.WithTimeout(n.Context(), timeout)
	cmd := exec.CommandContext(ctx, "stdbuf", "--input=0", "smbclient", "--configfile=/dev/null", "-N", share)
	input, err := cmd.StdinPipe()
	require.NoError(n, err)
	errors, err := cmd.StderrPipe()
	require.NoError(n, err)
	require.NoError(n, cmd.Start())
	n.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})
	lines, count := bufio.NewScanner(errors), 0
	works := func() bool {
		count++
		// The local command's output is not buffered, as smbclient's own is.
		_, _ = fmt.Fprintf(input, "mkdir made%d\n!echo done >&2\n", count)
		for lines.Scan() && lines.Text() != "done" {
			n.Log(lines.Text())
		}
		return os.Remove(fmt.Sprint(dir, "/made", count)) == nil
	}
	require.True(n, works())
	return works
}

func TestConformance(t *testing.T) {
	n := newNode(t, "192.0.2.9")
	self, err := os.Executable()
	require.NoError(t, err)
	r := service(t, "files", n.disk, "192.0.2.9", values{"path": n.disk})[0]
	sample := conformance.Sample{Keywords: r.Keywords, Siblings: r.Siblings}
	conformance.Test(t, self, sample)
	stage.StopWithoutRunDir(t, conformance.Open(t, self, sample), sdk.Warn)
}

func TestSharesComeAndGoInAServicesOwnServer(t *testing.T) {
	n := newNode(t, "192.0.2.1", "fd00::1", "192.0.2.2")
	odd := n.mkdir("a #b; [c]=é")
	files := service(t, "files", n.disk, "192.0.2.1 fd00::1",
		values{"path": n.mkdir(""), "name": "all", "guest_ok": "yes", "comment": "one; #two [three]"},
		values{"path": odd, "name": "odd one", "guest_ok": "yes"})
	all, second := files[0], files[1]
	other := service(t, "other", n.disk, "192.0.2.2", values{"path": n.mkdir("theirs"), "guest_ok": "yes"})[0]
	n.start(all)
	allWorks := n.connect("//192.0.2.1/all", n.disk)
	n.start(second, other)
	secondWorks := n.connect("//fd00::1/odd one", odd)

	list := n.smbclient("-L", "192.0.2.1")
	assert.Contains(t, list, "one; #two [three]")
	assert.NotContains(t, list, "theirs")
	assert.Contains(t, n.smbclient("//127.0.0.1/all", "-c", "ls"), "CONNECTION_REFUSED")
	assert.NotContains(t, n.smbclient("//192.0.2.1/all", "-c", "ls"), sharing.StateName)

	n.stop(second)
	assert.False(t, secondWorks())
	assert.Contains(t, n.smbclient("//192.0.2.1/odd one", "-c", "ls"), "BAD_NETWORK_NAME")
	require.NoError(t, n.reload(&all, values{"comment": "new", "options": `"create mask=0600"`}))
	assert.True(t, allWorks(), "its session is kept throughout")

	require.NoError(t, n.reload(&all, values{"read_only": "true"}))
	assert.Eventually(t, func() bool { return !allWorks() }, timeout, timeout/1000)
	assert.Contains(t, n.smbclient("//192.0.2.1/all", "-c", "mkdir new"), "ACCESS_DENIED")
	require.NoError(t, n.reload(&other, values{"guest_ok": "false"}))
	assert.Contains(t, n.smbclient("//192.0.2.2/theirs", "-c", "ls"), "ACCESS_DENIED")
	require.NoError(t, n.reload(&other, values{"guest_ok": "true", "hosts_allow": "198.51.100.0/24"}))
	assert.Contains(t, n.smbclient("//192.0.2.2/theirs", "-c", "ls"), "ACCESS_DENIED")

	// The listing started helpers that detach themselves, and have files open on the disk.
	n.stop(all, other)
	pids, err := procgroup.Open(n.groups).Pids()
	require.NoError(t, err)
	assert.Empty(t, pids)
	require.NoError(t, unix.Unmount(n.disk, 0))
	require.ErrorContains(t, n.tryStart(all), "is not mounted")
	assert.Equal(t, sdk.Status{State: sdk.Down}, n.status(all))
}

func TestTheNodesSambaJudgesFurtherParameters(t *testing.T) {
	n := newNode(t)
	for word, sound := range map[string]bool{
		"create mask=0600": true, "create musk=0600": false, "map to guest=never": false, "oplocks=perhaps": false,
	} {
		r := service(t, "files", n.disk, "192.0.2.1", values{
			"path": n.disk, "options": `"` + word + `"`, "global_options": `"map to guest=never"`,
		})[0]
		v := driver{}.Validate(t.Context(), n.placed(r), true)
		assert.Equal(t, sound, !v.Failed(), "%s: %v", word, v.Problems)
	}
}

func TestAMissingAddressIsNamed(t *testing.T) {
	n := newNode(t)
	r := service(t, "files", n.disk, "192.0.2.77", values{"path": n.disk})[0]
	require.ErrorContains(t, n.tryStart(r), "192.0.2.77:445")
	n.stop(r)
}
