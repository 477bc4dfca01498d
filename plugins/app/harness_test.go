package app

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	binary  = "/run/holdfast-driver-app"
	timeout = 30 * time.Second
)

type values = map[string]string

func TestMain(m *testing.M) {
	os.Exit(sandbox.Run(func() int {
		build := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false",
			"-ldflags=-s", "-o", binary, "../../cmd/holdfast-driver-app")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "building the driver: %v\n%s", err, output)
			return 1
		}
		return m.Run()
	}))
}

// resource fills in defaults and normalizes values, as the agent does.
func resource(t testing.TB, kind string, given values) sdk.Resource {
	types := new(driver).Describe().Types
	declared := types[slices.IndexFunc(types, func(t sdk.Type) bool { return t.Name == kind })].Keywords
	for name := range given {
		require.True(t, slices.ContainsFunc(declared, func(k keyword.Keyword) bool { return k.Name == name }), name)
	}
	r := sdk.Resource{Service: "web", ID: "app#1", Type: kind, Node: "n1", Keywords: values{}}
	for _, k := range declared {
		value, ok := given[k.Name]
		if !ok {
			value = k.Default
		}
		var err error
		r.Keywords[k.Name], err = k.Normalize(value)
		require.NoError(t, err)
	}
	return r
}

// subject is one app under the real driver. $DIR in its keywords is a scratch directory.
type subject struct {
	t      testing.TB
	driver *sdk.Process
	r      sdk.Resource
	dir    string
}

func newSubject(t testing.TB, root, kind string, given values) *subject {
	s := &subject{t: t, dir: t.TempDir()}
	for name, value := range given {
		given[name] = strings.ReplaceAll(value, "$DIR", s.dir)
	}
	s.r = resource(t, kind, given)
	s.r.Places = sdk.Places{RunDir: s.dir + "/run", LogFile: s.dir + "/log", ProcessGroup: root + "/web/app#1"}
	s.replaceDriver()
	return s
}

// anyRoot is for tests that do not depend on the kind of group.
func anyRoot(t testing.TB) string {
	if sandbox.Privileged() {
		return sandbox.GroupRoot(t, sandbox.CgroupV2)
	}
	return sandbox.GroupRoot(t, sandbox.WeakGroup)
}

func (s *subject) replaceDriver() {
	if s.driver != nil {
		s.driver.Kill()
	}
	var err error
	s.driver, err = sdk.Launch(binary, "/run", hclog.NewNullLogger())
	require.NoError(s.t, err)
	s.t.Cleanup(s.driver.Kill)
}

func (s *subject) call() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), timeout)
	s.t.Cleanup(cancel)
	return ctx
}

func grant() sdk.Grant {
	return sdk.Grant{FencingToken: 7, LeaseDeadline: boottime.Now().Add(time.Hour)}
}

func (s *subject) start() error { return s.driver.Start(s.call(), s.r, grant()) }
func (s *subject) stop() error  { return s.driver.Stop(s.call(), s.r) }

func (s *subject) status() sdk.Status {
	s.t.Helper()
	status, err := s.driver.Status(s.call(), s.r)
	require.NoError(s.t, err)
	return status
}

func (s *subject) pids() []int {
	pids, err := procgroup.Open(s.r.Places.ProcessGroup).Pids()
	require.NoError(s.t, err)
	return pids
}

func (s *subject) mainPid() int {
	facts, err := s.driver.Info(s.call(), s.r)
	require.NoError(s.t, err)
	pid, err := strconv.Atoi(facts["pid"])
	require.NoError(s.t, err)
	return pid
}

// watch returns, once the watch is set, a function that waits until a pushed
// change shows a state.
func (s *subject) watch() func(sdk.State) sdk.Status {
	ctx, client, r, changes := s.call(), s.driver.Client, s.r, make(chan struct{}, 100)
	go client.Watch(ctx, r, func() { changes <- struct{}{} }) //nolint:errcheck // a failed watch pushes nothing
	next := func() {
		select {
		case <-changes:
		case <-ctx.Done():
			require.FailNow(s.t, "no change was pushed")
		}
	}
	next()
	return func(state sdk.State) sdk.Status {
		for {
			next()
			if status := s.status(); status.State == state {
				return status
			}
		}
	}
}

func (s *subject) read(name string) string {
	content, _ := os.ReadFile(s.dir + "/" + name)
	return string(content)
}

func (s *subject) write(name, content string) {
	require.NoError(s.t, os.WriteFile(s.dir+"/"+name, []byte(content), 0o700))
}

func (s *subject) await(condition func() bool) {
	s.t.Helper()
	require.Eventually(s.t, condition, timeout, 2*time.Millisecond)
}

func (s *subject) awaitLog(text string) {
	s.t.Helper()
	s.await(func() bool { return strings.Contains(s.read("log"), text) })
}

// awaitGone waits until every pid listed in a scratch file is free.
func (s *subject) awaitGone(name string) {
	s.t.Helper()
	pids := strings.Fields(s.read(name))
	assert.NotEmpty(s.t, pids)
	for _, field := range pids {
		pid, err := strconv.Atoi(field)
		require.NoError(s.t, err)
		s.await(func() bool { return syscall.Kill(pid, 0) != nil })
	}
}
