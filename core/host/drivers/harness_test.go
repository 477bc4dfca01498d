package drivers

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	built   = "/run/built/"
	timeout = 30 * time.Second
	tick    = 5 * time.Millisecond
	// doomedVariable makes the test binary a host that waits to be killed.
	doomedVariable = "HOLDFAST_DOOMED_HOST"
)

type values = map[string]string

func TestMain(m *testing.M) {
	if dir := os.Getenv(doomedVariable); dir != "" {
		doomedHost(dir)
	}
	os.Exit(sandbox.Run(func() int {
		syscall.Umask(0o022)
		build := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-ldflags=-s", "-o", built,
			"./testdata/puppet", "../../../cmd/holdfast-driver-app")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "building the drivers: %v\n%s", err, output)
			return 1
		}
		return m.Run()
	}))
}

type syncBuffer struct {
	sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.buffer.String()
}

// rig is a host with the puppet driver installed.
type rig struct {
	*Host
	t   testing.TB
	dir string
	log syncBuffer
}

func configIn(dir string) Config {
	return Config{Dirs: []string{dir + "/bin"}, RunDir: dir + "/run", StateDir: dir + "/state", GroupRoot: dir + "/groups"}
}

func newRig(t testing.TB, adjust ...func(*Config)) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	r.install("bin/holdfast-driver-puppet", "puppet", "1")
	config := configIn(r.dir)
	config.Log = hclog.New(&hclog.LoggerOptions{Output: &r.log})
	for _, change := range adjust {
		change(&config)
	}
	var err error
	r.Host, err = NewHost(config)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) install(path, program, version string) {
	content, err := os.ReadFile(built + program)
	require.NoError(r.t, err)
	r.write(path, string(content)+"\n"+version)
}

// write puts a program in place as a package manager does.
func (r *rig) write(path, content string) {
	path = filepath.Join(r.dir, path)
	require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A child forked meanwhile would hold the file open, and its exec would fail as busy.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path+".new", []byte(content), 0o755)
	syscall.ForkLock.RUnlock()
	require.NoError(r.t, err)
	require.NoError(r.t, os.Rename(path+".new", path))
}

func puppetIn(dir, id string, orders values) *spec.Resource {
	keywords := values{"journal": dir + "/journal"}
	for name, value := range orders {
		keywords[name] = value
	}
	return &spec.Resource{Driver: "puppet", Resource: sdk.Resource{Service: "web", ID: id, Node: "n1", Keywords: keywords}}
}

func (r *rig) puppet(orders values) *spec.Resource { return puppetIn(r.dir, "x#1", orders) }

func grant() sdk.Grant {
	return sdk.Grant{FencingToken: 7, LeaseDeadline: boottime.Now().Add(time.Hour)}
}

func callOf(kind port.CallKind, resource *spec.Resource) port.Call {
	return port.Call{Kind: kind, Resource: resource, Grant: grant(), Timeout: timeout}
}

func (r *rig) do(kind port.CallKind, resource *spec.Resource) error {
	return r.Do(r.t.Context(), nil, callOf(kind, resource), nil).Err
}

func (r *rig) begin(ctx context.Context, call port.Call, ongoing func()) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- r.Do(ctx, nil, call, ongoing).Err }()
	return ended
}

// watch returns once the watch is under way.
func (r *rig) watch(resource *spec.Resource) (changes <-chan struct{}, ended <-chan error) {
	changed := make(chan struct{}, 100)
	ended = r.begin(r.t.Context(), port.Call{Kind: port.CallWatch, Resource: resource}, func() { changed <- struct{}{} })
	receive(r.t, changed)
	return changed, ended
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(timeout):
		require.FailNow(t, "nothing came")
	}
	return value
}

// serving tells which process answers for the puppet.
func (r *rig) serving() (version string, process procgroup.Process) {
	r.t.Helper()
	result := r.Do(r.t.Context(), nil, callOf(port.CallStatus, r.puppet(values{"journal": ""})), nil)
	require.NoError(r.t, result.Err)
	version, pid, _ := strings.Cut(result.Status.Detail, " ")
	return version, identify(r.t, pid)
}

func identify(t testing.TB, pid string) procgroup.Process {
	number, err := strconv.Atoi(strings.TrimSpace(pid))
	require.NoError(t, err)
	process, _ := procgroup.Identify(number) // one that is gone reads as dead
	return process
}

// processIn waits for a file to name a process.
func (r *rig) processIn(name string) procgroup.Process {
	r.t.Helper()
	var pid []byte
	require.Eventually(r.t, func() bool {
		pid, _ = os.ReadFile(filepath.Join(r.dir, name))
		return len(pid) > 0
	}, timeout, tick)
	return identify(r.t, string(pid))
}

func (r *rig) journal() []string {
	content, _ := os.ReadFile(r.dir + "/journal")
	return strings.FieldsFunc(string(content), func(c rune) bool { return c == '\n' })
}

func (r *rig) awaitCall() {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return len(r.journal()) > 0 }, timeout, tick)
}

// running lists the processes of the rig's drivers.
func (r *rig) running() []string {
	var found []string
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		if program, _ := os.Readlink(link); strings.HasPrefix(program, r.dir) {
			found = append(found, filepath.Base(program))
		}
	}
	return found
}

func alive(process procgroup.Process) bool {
	runs, _ := process.Alive()
	return runs
}

func awaitDeath(t testing.TB, process procgroup.Process) {
	t.Helper()
	require.Eventually(t, func() bool { return !alive(process) }, timeout, tick)
}
