package nfs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/tool"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The test program also plays the driver's binary.
func TestMain(m *testing.M) {
	if os.Getenv("HOLDFAST_DRIVER") != "" {
		Serve()
		return
	}
	os.Exit(sandbox.Run(func() int {
		// Names are looked up in the sandbox alone, where no server answers.
		const file = "/run/resolv.conf"
		if err := errors.Join(os.WriteFile(file, []byte("nameserver 127.0.0.1\n"), 0o644),
			unix.Mount(file, "/etc/resolv.conf", "", unix.MS_BIND, "")); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return m.Run()
	}))
}

const timeout = time.Minute

type values = map[string]string

func self(t *testing.T) string {
	binary, err := os.Executable()
	require.NoError(t, err)
	return binary
}

// service links resources as siblings, and numbers its shares from 1.
func service(name string, resources ...sdk.Resource) []sdk.Resource {
	counts := map[string]int{}
	for i := range resources {
		r := &resources[i]
		counts[r.Group()]++
		r.Service, r.ID = name, r.Group()+"#"+string(rune('0'+counts[r.Group()]))
	}
	plain := slices.Clone(resources)
	for i := range resources {
		resources[i].Siblings = slices.Delete(slices.Clone(plain), i, i+1)
	}
	return resources
}

func share(serverType string, keywords values) sdk.Resource {
	return sdk.Resource{ID: "share#", Type: serverType, Keywords: keywords}
}

func disk(point string) sdk.Resource {
	return sdk.Resource{ID: "fs#", Type: "ext4", Keywords: values{"mnt": point, "dev": "/dev/sdz"}}
}

func address(name string) sdk.Resource {
	return sdk.Resource{ID: "ip#", Type: "host", Keywords: values{"name": name}}
}

// node runs the driver's code in the test's own process.
type node struct {
	*testing.T
	root, groups string
}

func newNode(t *testing.T) node {
	sandbox.NeedRoot(t, "NFS servers")
	root, err := os.MkdirTemp("/run", "node") //nolint:usetesting // short enough for the paths of sockets
	require.NoError(t, err)
	return node{t, root, sandbox.GroupRoot(t, sandbox.CgroupV2)}
}

func (n node) placed(r sdk.Resource) sdk.Resource {
	r.Places = sdk.Places{
		SharedRunDir: n.root + "/shared", RunDir: filepath.Join(n.root, "run", r.Service, r.ID),
		StateDir: filepath.Join(n.root, "state", r.Service, r.ID),
		LogFile:  filepath.Join(n.root, "log"), ProcessGroup: filepath.Join(n.groups, r.Service, r.ID),
	}
	return r
}

func (n node) run(argv ...string) string {
	n.Helper()
	output, err := tool.CombinedOutput(n.Context(), argv...)
	require.NoError(n, err)
	return output
}

func (n node) mkdir(dir string) string {
	require.NoError(n, os.MkdirAll(dir, 0o755))
	require.NoError(n, os.Chmod(dir, 0o777))
	return dir
}

// mountDisk returns the mount point of a new ext4 file system.
func (n node) mountDisk() string {
	image, point := n.TempDir()+"/image", n.mkdir(n.root+"/disk")
	n.run("mkfs.ext4", "-q", image, "32M")
	loop, err := sandbox.AttachLoop(image)
	require.NoError(n, err)
	defer loop.Close()
	require.NoError(n, unix.Mount(loop.Path(), point, "ext4", 0, ""))
	n.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	return point
}

func (n node) tryStart(r sdk.Resource) error {
	return driver{}.Start(n.Context(), n.placed(r), sdk.Grant{})
}

func (n node) start(resources ...sdk.Resource) {
	n.Helper()
	for _, r := range resources {
		if err := n.tryStart(r); err != nil {
			log, _ := os.ReadFile(n.root + "/log")
			require.NoError(n, err, "%s", log)
		}
		require.Equal(n, sdk.Up, n.status(r).State)
	}
}

func (n node) stop(resources ...sdk.Resource) {
	n.Helper()
	for _, r := range resources {
		require.NoError(n, driver{}.Stop(n.Context(), n.placed(r)))
		assert.Equal(n, sdk.Status{State: sdk.Down}, n.status(r))
	}
}

func (n node) status(r sdk.Resource) sdk.Status {
	n.Helper()
	status, err := driver{}.Status(n.Context(), n.placed(r))
	require.NoError(n, err)
	return status
}

// reload gives a running export other clients.
func (n node) reload(r *sdk.Resource, opts string) error {
	previous := *r
	r.Keywords = maps.Clone(r.Keywords)
	r.Keywords["opts"] = opts
	return driver{}.Reload(n.Context(), n.placed(previous), n.placed(*r), sdk.Grant{})
}

func (n node) pids() []int {
	pids, err := procgroup.Open(n.groups).Pids()
	require.NoError(n, err)
	slices.Sort(pids)
	return pids
}

func (n node) cut(r sdk.Resource) {
	for _, cut := range (driver{}).Validate(n.Context(), n.placed(r), true).Cuts {
		require.NoError(n, program.Clear(n.Context(), procgroup.Open(cut.ProcessGroup)))
	}
}

func sampleOf(r sdk.Resource) conformance.Sample {
	return conformance.Sample{Type: r.Type, Keywords: r.Keywords, Siblings: r.Siblings}
}

func problems(v sdk.Validation, warnings bool) string {
	var lines []string
	for _, p := range v.Problems {
		if p.Warning == warnings {
			lines = append(lines, p.Keyword+": "+p.Message)
		}
	}
	return strings.Join(lines, "\n")
}
