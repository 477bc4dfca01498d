package drivers

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestUnusableDriversAreListedWithTheReason(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.install("bin/holdfast-driver-misnamed", "puppet", "1")
	r.write("bin/holdfast-driver-future", "#!/bin/sh\necho '1|2|unix|"+r.dir+"/socket|grpc'; sleep 600")
	r.write("bin/holdfast-driver-chatty", "#!/bin/sh\necho hello; sleep 600")
	r.write("bin/holdfast-driver-silent", "#!/bin/sh\nexit 1")
	r.write("bin/holdfast-driver-garbage", "\x00\x01")
	r.write("bin/holdfast-driver-puppet.dpkg-old", "ignored")
	require.NoError(t, os.Symlink("nowhere", r.dir+"/bin/holdfast-driver-dangling"))
	want := values{
		"chatty": `printed "hello"`, "dangling": "no such file", "future": "does not speak driver protocol 1",
		"garbage": "exec format error", "misnamed": `calls itself "other"`, "silent": "ended before its handshake",
	}
	versions := r.Versions()
	require.Len(t, versions, len(want)+1)
	for _, version := range versions {
		if version.Name == "puppet" {
			assert.Equal(t, cluster.DriverVersion{Name: "puppet", Version: "1", Protocol: sdk.Protocol}, version)
			continue
		}
		assert.Contains(t, version.Error, want[version.Name])
		assert.NotContains(t, version.Error, "\n")
		_, err := r.Validate(t.Context(), version.Name, sdk.Resource{}, false)
		assert.ErrorContains(t, err, want[version.Name])
	}
	require.Len(t, r.Manifests(), 1)
	file, _ := config.Parse(config.Source{Path: "web", Text: "[DEFAULT]\nnodes = n1\n[silent#1]\n"})
	_, problems := file.Instance(t.Context(), config.Facts{}, "n1", r, false)
	assert.ErrorContains(t, problems.Err(), "no usable driver is installed for silent resources")
	assert.ErrorContains(t, problems.Err(), "the silent driver cannot be used: launching")
	for _, name := range []string{"absent", "x/../holdfast-driver-puppet"} {
		_, err := r.Validate(t.Context(), name, sdk.Resource{}, false)
		assert.ErrorContains(t, err, "is not installed in "+r.dir+"/bin")
	}
}

func TestDriverThatOthersCanReplaceIsNeverRun(t *testing.T) {
	t.Parallel()
	const file = "/bin/holdfast-driver-puppet"
	for name, test := range map[string]struct {
		path string
		mode os.FileMode
		want string
	}{
		"file by all":          {file, 0o757, "chmod go-w"},
		"file by group":        {file, 0o775, "chmod go-w"},
		"directory":            {"/bin", 0o777, "chmod go-w"},
		"directory of target":  {"/real", 0o777, "chmod go-w"},
		"not executable":       {file, 0o644, "not an executable file"},
		"another user's file":  {file, 0, "belongs to user 1"},
		"another user's place": {"/bin", 0, "belongs to user 1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("real/program", "#!/bin/sh\ntouch "+r.dir+"/ran")
			require.NoError(t, os.Remove(r.dir+file))
			require.NoError(t, os.Symlink("../real/program", r.dir+file))
			if test.mode == 0 {
				sandbox.NeedRoot(t, "giving a file away")
				require.NoError(t, os.Chown(r.dir+test.path, 1, 1))
			} else {
				require.NoError(t, os.Chmod(r.dir+test.path, test.mode))
			}
			assert.Contains(t, r.Versions()[0].Error, test.want)
			assert.Empty(t, r.Manifests())
			assert.ErrorContains(t, r.do(port.CallStatus, r.puppet(nil)), test.want)
			assert.NoFileExists(t, r.dir+"/ran")
		})
	}
}

func TestEarlierDirectoryWinsAndChangesAreTold(t *testing.T) {
	t.Parallel()
	changes := make(chan struct{}, 100)
	r := newRig(t, func(c *Config) {
		c.Dirs = []string{filepath.Dir(c.RunDir) + "/not/yet", c.Dirs[0]}
		c.Changed = func() { changes <- struct{}{} }
	})
	r.install("not/yet/holdfast-driver-puppet", "puppet", "2")
	receive(t, changes)
	assert.Equal(t, "2", r.Versions()[0].Version)

	require.NoError(t, os.Remove(r.dir+"/not/yet/holdfast-driver-puppet"))
	receive(t, changes)
	assert.Equal(t, "1", r.Versions()[0].Version)
}

func TestDriverThatFailedToLaunchIsTriedAgain(t *testing.T) {
	t.Parallel()
	changes := make(chan struct{}, 100)
	r := newRig(t, func(c *Config) {
		c.Dirs = []string{filepath.Dir(c.RunDir) + "/busy"}
		require.NoError(t, os.Mkdir(c.Dirs[0], 0o755))
		script := "#!/bin/sh\ncd " + c.Dirs[0] + "/..; mkdir tried && exit 1; exec bin/holdfast-driver-puppet"
		(&rig{t: t, dir: c.Dirs[0]}).write("holdfast-driver-puppet", script)
		c.Changed = func() { changes <- struct{}{} }
	})
	require.Empty(t, r.Manifests())
	receive(t, changes)
	assert.Len(t, r.Manifests(), 1)
}

func TestOnlyDriversThatTheNodeNeedsStayUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.idleLimit = time.Hour // checking a file must not keep a driver for that long
	r.install("bin/holdfast-driver-spare", "puppet", "1")
	r.install("bin/holdfast-driver-once", "puppet", "1")
	resource := r.puppet(nil).Resource
	_, err := r.Validate(t.Context(), "puppet", resource, true)
	require.NoError(t, err)
	_, err = r.Validate(t.Context(), "once", resource, false)
	require.NoError(t, err)
	require.Len(t, r.Manifests(), 3)
	onlyPuppet := func() bool { return slices.Equal(r.running(), []string{"holdfast-driver-puppet"}) }
	require.Eventually(t, onlyPuppet, timeout, tick)
	require.Len(t, r.Manifests(), 3)
	assert.True(t, onlyPuppet(), "manifests are remembered")
	assert.NotRegexp(t, `WARN|ERROR`, r.log.String())

	_, first := r.serving()
	require.NoError(t, first.Signal(syscall.SIGKILL))
	awaitDeath(t, first)
	require.Eventually(t, onlyPuppet, timeout, tick, "it is launched again before it is called")

	r.idleLimit = tick
	require.NoError(t, r.Forget("web"))
	require.Eventually(t, func() bool { return len(r.running()) == 0 }, timeout, tick)
}

func TestNextAgentKnowsTheDriversWithoutLaunchingThem(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.install("bin/holdfast-driver-app", "holdfast-driver-app", "1")
	manifests, versions := r.Manifests(), r.Versions()
	require.Len(t, manifests, 2)
	restart := func() {
		r.Close()
		require.Eventually(t, func() bool { return len(r.running()) == 0 }, timeout, tick)
		var err error
		r.Host, err = NewHost(configIn(r.dir))
		require.NoError(t, err)
		t.Cleanup(r.Close)
	}
	restart()
	assert.Equal(t, manifests, r.Manifests())
	assert.Equal(t, versions, r.Versions())
	assert.Empty(t, r.running())

	r.install("bin/holdfast-driver-puppet", "puppet", "2")
	require.NoError(t, os.WriteFile(r.dir+"/state/cache/drivers/app.json", []byte("{"), 0o600))
	restart()
	assert.Equal(t, "2", r.Versions()[1].Version, "a replaced driver is asked again")
	assert.Equal(t, manifests[0], r.Manifests()[0], "and so is one whose saved manifest is damaged")
}

func TestHostWithoutAgentHasNoPlacesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *Config) { *c = Config{Dirs: c.Dirs} })
	verdict, err := r.Validate(t.Context(), "puppet", r.puppet(nil).Resource, false)
	require.NoError(t, err)
	assert.Empty(t, verdict.OrderKey)
	assert.Zero(t, r.Places("web", "x#1"))
	assert.NoError(t, r.Forget("web"))
	_, process := r.serving()
	r.Close()
	assert.NoDirExists(t, r.socketDir)
	awaitDeath(t, process)
	assert.ErrorIs(t, r.do(port.CallStatus, r.puppet(nil)), errClosed)
}

func TestCallsCarryPlacesAndSiblings(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	instance := &spec.Instance{}
	for _, id := range []string{"x#3", "x#1", "x#2", "x#0"} {
		resource := puppetIn(r.dir, id, values{"colour": "red"})
		resource.Service, resource.Disabled, resource.Siblings = "test/svc/web", id == "x#0", []sdk.Resource{{ID: "stale#1"}}
		instance.Resources = append(instance.Resources, *resource)
	}
	resource := &instance.Resources[1]
	facts, err := r.info(t.Context(), instance, resource)
	require.NoError(t, err)
	assert.Equal(t, values{"group": r.dir + "/groups/test:web.svc/x#1", "siblings": "x#2/0 x#3/0 "}, facts)
	assert.Equal(t, r.LogDir("test/svc/web")+"/x#1.log", r.Places("test/svc/web", "x#1").LogFile)

	reload := callOf(port.CallReload, resource)
	reload.Previous = r.puppet(values{"colour": "blue"})
	require.NoError(t, r.Do(t.Context(), instance, reload, nil).Err)
	assert.Equal(t, []string{"blue to red", "reload"}, r.journal())
	logged := regexp.MustCompile(`obeying.*(resource="x#1".*service=test/svc/web|service=test/svc/web.*resource="x#1")`)
	assert.Eventually(t, func() bool { return logged.MatchString(r.log.String()) }, timeout, tick)
	assert.Contains(t, r.log.String(), " puppet: obeying")
	assert.NotContains(t, r.log.String(), "timestamp=")
	assert.ErrorContains(t, r.do(port.CallReset, resource), "no driver makes a reset call")
}

func appResource(t *testing.T, r *rig, service, command string) *spec.Resource {
	resource := &spec.Resource{Driver: "app", Resource: sdk.Resource{Service: service, ID: "app#1", Type: "simple", Keywords: values{}}}
	types := r.Manifests()[0].Types
	for _, k := range types[slices.IndexFunc(types, func(t sdk.Type) bool { return t.Name == "simple" })].Keywords {
		var err error
		resource.Keywords[k.Name], err = k.Normalize(k.Default)
		require.NoError(t, err)
	}
	resource.Keywords["start"] = command
	return resource
}

func TestAppOutlivesItsDriverUnderAnyServiceName(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		r := newRig(t, func(c *Config) { c.GroupRoot = root })
		r.install("bin/holdfast-driver-app", "holdfast-driver-app", "1")
		for _, service := range []spec.Path{"tasks", "cgroup.procs"} {
			app := appResource(t, r, string(service), "sleep 600")
			require.NoError(t, r.do(port.CallStart, app))
			facts, err := r.info(t.Context(), nil, app)
			require.NoError(t, err)
			program := identify(t, facts["pid"])
			_, ended := r.watch(app)

			r.install("bin/holdfast-driver-app", "holdfast-driver-app", "2")
			assert.Equal(t, sdk.Up, r.Do(t.Context(), nil, callOf(port.CallStatus, app), nil).Status.State)
			assert.ErrorIs(t, receive(t, ended), errReplaced)
			assert.Error(t, r.Forget(service), "the program still runs")
			assert.True(t, alive(program))
			assert.Zero(t, r.Do(t.Context(), emptyInstance, callOf(port.CallProvision, app), nil), "there is nothing to create")
			assert.ErrorIs(t, r.do(port.CallRun, app), sdk.ErrUnsupported)

			require.NoError(t, r.do(port.CallStop, app))
			assert.False(t, alive(program))
			require.NoError(t, r.Forget(service))
			assert.NoDirExists(t, r.ServiceGroup(service))
			assert.NoDirExists(t, r.serviceRunDir(service))
		}
	})
}

func BenchmarkStatus(b *testing.B) {
	r := newRig(b)
	r.serving()
	for b.Loop() {
		r.serving()
	}
}

func BenchmarkFirstCall(b *testing.B) {
	r := newRig(b, func(c *Config) { c.Launched = func(procgroup.Process) error { return nil } })
	r.idleLimit = time.Hour
	for b.Loop() {
		r.driver("puppet").close()
		require.NoError(b, r.do(port.CallStart, r.puppet(nil)))
	}
}
