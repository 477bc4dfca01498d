package container

import (
	"encoding/base64"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestMain(m *testing.M) { stage.Main(m, Serve) }

const (
	image = "localhost/busybox"
	// daemon shows that it was asked to stop, and not just killed.
	daemon  = `sh -c 'trap "echo farewell; exit" TERM; echo ready; sleep 600 & wait'`
	timeout = time.Minute
	tick    = 20 * time.Millisecond
)

// bench runs one engine's tests, each with a container name of its own.
type bench struct {
	*testing.T
	engine engine
}

func (b bench) cli(args string) string { return stage.Sh(b, string(b.engine)+" "+args+" 2>/dev/null") }

func (b bench) name() string { return strings.ReplaceAll(b.Name(), "/", ".") }

func (b bench) open(pairs ...string) stage.Subject {
	return stage.Open(b.T, string(b.engine), append([]string{"image=" + image, "name=" + b.name(), "command=" + daemon}, pairs...)...)
}

func (b bench) start(s stage.Subject) (facts map[string]string) {
	before := strings.Count(s.Log(), "ready")
	require.NoError(b, s.Start())
	require.Eventually(b, func() bool { return strings.Count(s.Log(), "ready") > before }, timeout, tick)
	facts, err := s.Info()
	require.NoError(b, err)
	return facts
}

func testEngine(t *testing.T, e engine) {
	stage.Sh(t, `tar -C "$1" -c . | $2 import - $3`, stage.RootFS(t, t.TempDir()), string(e), image)
	for name, test := range map[string]func(bench){
		"conformance": func(b bench) {
			conformance.Test(b, stage.Self, stage.Sample(string(e), "image="+image, "command=sleep 600", "stop_timeout=1"))
		},
		"keywords": testKeywords, "restart": testRestart, "foreign": testForeign, "joined": testJoined, "failure": testFailure,
		"pull": testPull, "variables": testVariables, "kill": testKill, "reload": testReload, "secrets": testSecrets,
		"lost": func(b bench) { stage.StopWithoutRunDir(b.T, b.open("stop_timeout=1").Subject, sdk.Up) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(bench{t, e})
		})
	}
}

func testKill(b bench) {
	for command, killed := range map[string]int{daemon: 0, `sh -c 'trap "" TERM; echo ready; sleep 600'`: 1} {
		s := b.open("command=" + command)
		b.start(s)
		ctx, kills := sdk.WithStop(b.Context(), true)
		require.NoError(b, s.Driver.Stop(ctx, s.Resource))
		assert.Len(b, kills(), killed, command)
	}
}

// emptyRun keeps an engine's files from the next test.
func emptyRun(t *testing.T) {
	stage.Sh(t, "mount -t tmpfs run /run")
	t.Cleanup(func() { stage.Sh(t, "umount --lazy /run") })
}

func TestContainersRunUnderPodman(t *testing.T) {
	sandbox.NeedRoot(t, "containers")
	sandbox.NeedProgram(t, "podman")
	emptyRun(t)
	stage.Sh(t, stage.Podman)
	t.Cleanup(func() { stage.Sh(t, "umount --lazy /etc/containers /var/lib /dev/shm") })
	testEngine(t, podman)
}

func TestContainersRunUnderDocker(t *testing.T) {
	sandbox.NeedProgram(t, "dockerd")
	emptyRun(t)
	s := stage.Open(t, string(docker))
	assert.Equal(t, sdk.Down, s.Is().State, "a standby's daemon may be off")
	assert.NoError(t, s.Stop())
	assert.ErrorContains(t, s.Start(), "the engine is not available")

	dockerd := exec.CommandContext(t.Context(), "sh", "-c", stage.Docker)
	require.NoError(t, procgroup.Open(sandbox.GroupRoot(t, sandbox.CgroupV2)).Start(dockerd))
	go dockerd.Wait() //nolint:errcheck // it is killed
	require.Eventually(t, func() bool { return exec.CommandContext(t.Context(), "docker", "version").Run() == nil }, timeout, 10*tick)
	testEngine(t, docker)
	t.Run("freeze", func(t *testing.T) { testFreeze(bench{t, docker}) })
}

func testKeywords(b bench) {
	dir := b.TempDir()
	stage.Sh(b, `echo s3cret >"$1/secret"; mkdir -m 777 "$1/out"`, dir)
	s := b.open("detach=false", "entrypoint=sh -c", "hostname=box", "user=12:34", "cwd=/bin", "read_only=true", "run_args=-d --env EXTRA=1",
		`environment=TITLE='a $b "c"'`, "secrets_environment=PASSWORD="+dir+"/secret", "volume_mounts="+dir+"/out:/out",
		`command='echo $(hostname) $(id -u) $(pwd) $TITLE $PASSWORD $EXTRA $HOLDFAST_FENCING_TOKEN >>/out/seen'`)
	require.NoError(b, s.Start())
	require.NoError(b, s.Start())
	assert.Equal(b, `box 12 /bin a $b "c" s3cret 1 1`, stage.Sh(b, `cat "$1/out/seen"`, dir))
	assert.Equal(b, sdk.Status{State: sdk.NotApplicable}, s.Is())
	require.NoError(b, s.Stop())
	assert.NotContains(b, b.cli("ps --all"), b.name(), "the engine would keep the secret")
}

func testSecrets(b bench) {
	dir := b.TempDir()
	s := b.open("detach=false", "entrypoint=sh -c", "secrets_environment=PASSWORD=db/password",
		"volume_mounts=/etc/holdfast/secrets/db/key:/key:ro "+dir+":/out", `command='echo $PASSWORD $(cat /key) >/out/seen'`)
	values := valuefile.Dir(s.Resource.Places.SharedRunDir) + "/secrets/db"
	stage.Sh(b, `mkdir -p "$1"; echo s3cret >"$1/password"`, values)
	require.ErrorContains(b, s.Start(), "this node lacks the secret db/key")
	assert.NoDirExists(b, "/etc/holdfast/secrets/db/key")
	stage.Sh(b, `echo k3y >"$1/key"`, values)
	require.NoError(b, s.Start())
	assert.Equal(b, "s3cret k3y", stage.Sh(b, `cat "$1/seen"`, dir))
	require.NoError(b, s.Stop())
}

func testVariables(b bench) {
	s := b.open("environment=PASSWORD='hunter #2' KEY='first\nsecond' HOME=/nowhere")
	b.start(s)
	assert.Equal(b, "hunter #2\nfirst\nsecond\n/nowhere", b.cli("exec "+b.name()+` sh -c 'echo "$PASSWORD"; echo "$KEY"; echo "$HOME"'`))
	if b.engine == podman { // which keeps its command line
		line := b.cli("inspect --format '{{.Config.CreateCommand}}' " + b.name())
		assert.Contains(b, line, "create")
		assert.NotRegexp(b, "hunter|second", line)
	}
	require.NoError(b, s.Stop())
}

func testRestart(b bench) {
	s := b.open()
	first := b.start(s)
	require.NoError(b, s.Stop())
	assert.Equal(b, 1, strings.Count(s.Log(), "farewell"))
	second := b.start(s)
	assert.Equal(b, first["id"], second["id"], "a restart in place keeps the container")
	s.Pushed(sdk.Down, func() {
		pid, _ := strconv.Atoi(second["pid"])
		require.Positive(b, pid)
		require.NoError(b, syscall.Kill(pid, syscall.SIGKILL))
	})
	require.NoError(b, s.Stop())
	s.Grant.FencingToken++
	third := b.start(s)
	assert.NotEqual(b, first["id"], third["id"], "a new owner needs its own token")
	require.NoError(b, os.Symlink(b.name(), bootingLink(s.Resource)))
	require.NoError(b, s.Stop())
	assert.NotEqual(b, third["id"], b.start(s)["id"], "a start that was cut short spoils the container")
	require.NoError(b, s.Stop())
}

func testForeign(b bench) {
	id := b.cli("run --detach --name " + b.name() + " " + image + " " + daemon)
	s := b.open("stop_timeout=1")
	require.ErrorContains(b, s.Start(), "holdfast did not start it")
	require.NoError(b, s.Stop())
	require.Equal(b, sdk.Status{State: sdk.Up, Foreign: true}, s.Is())
	s.Grant.Adopt = true
	require.NoError(b, s.Start())
	require.Equal(b, sdk.Status{State: sdk.Up}, s.Is())
	require.NoError(b, s.Stop())

	other := b.open("rm=true")
	require.ErrorContains(b, other.Start(), "that holdfast did not make")
	require.NoError(b, other.Stop())
	assert.Equal(b, id+" exited", b.cli("inspect --format '{{.Id}} {{.State.Status}}' "+b.name()))
}

func testJoined(b bench) {
	base, joiner := b.open(), b.open("name="+b.name()+".joiner", "netns=container#0", "ipcns=container#0")
	base.Resource.ID = "container#0"
	base.Resource.Siblings, joiner.Resource.Siblings = []sdk.Resource{joiner.Resource}, []sdk.Resource{base.Resource}
	network := func(facts map[string]string) string { return stage.Sh(b, "readlink /proc/"+facts["pid"]+"/ns/net") }
	for range 2 { // the second owner must replace both containers
		assert.Equal(b, network(b.start(base)), network(b.start(joiner)))
		require.NoError(b, joiner.Stop())
		require.NoError(b, base.Stop())
		base.Grant.FencingToken++
	}
}

func testFailure(b bench) {
	for want, pairs := range map[string][]string{
		"the container exited with status 3": {"detach=false", "command=sh -c 'exit 3'"},
		"no-such-program":                    {"init=false", "command=no-such-program"},
		"unknown flag: --bogus":              {"run_args=--bogus"},
	} {
		s := b.open(pairs...)
		assert.ErrorContains(b, s.Start(), want)
		assert.NoError(b, s.Stop())
		assert.Equal(b, sdk.Status{State: sdk.Down}, s.Is())
	}

	s := b.open("environment=TOKEN=hunter2", "command=sh -c 'echo $TOKEN is refused; exit 3'")
	_ = s.Start() // it may have ended by then
	assert.Eventually(b, func() bool {
		return s.Is().Detail == `the container exited with status 3; last output: "*** is refused"`
	}, time.Minute, 100*time.Millisecond)
	assert.NoError(b, s.Stop())
}

// testPull has a registry of its own, which has no images and notes who asks.
func testPull(b bench) {
	const registry = "localhost:5000"
	var password atomic.Value
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", registry)
	require.NoError(b, err)
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the listener
		if _, given, sent := r.BasicAuth(); sent {
			password.Store(given)
			http.NotFound(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	dir, account := b.TempDir(), base64.StdEncoding.EncodeToString([]byte("me:s3cret"))
	require.NoError(b, os.WriteFile(dir+"/config.json", []byte(`{"auths": {"`+registry+`": {"auth": "`+account+`"}}}`), 0o600))
	b.cli("tag " + image + " " + registry + "/known")

	s := b.open("image="+registry+"/known", "registry_creds="+dir, "detach=false", "command=echo")
	require.NoError(b, s.Start())
	require.NoError(b, s.Stop())
	assert.Nil(b, password.Load(), "an image that the node has is not pulled")
	s.Resource.Keywords["image_pull_policy"] = "always"
	assert.ErrorContains(b, s.Start(), string(b.engine)+" pull exited")
	assert.Equal(b, "s3cret", password.Load())
	assert.NoError(b, s.Stop())
}

// testFreeze needs an engine that makes cgroups, which podman does not here.
func testFreeze(b bench) {
	s := b.open()
	facts := b.start(s)
	group := procgroup.Open(facts[sdk.InfoProcessGroup])
	pids, err := group.Pids()
	require.NoError(b, err)
	pid, _ := strconv.Atoi(facts["pid"])
	require.Contains(b, pids, pid)
	require.NoError(b, group.Freeze(b.Context()))
	require.NoError(b, group.Thaw())
	assert.Equal(b, sdk.Up, s.Is().State)
	require.NoError(b, s.Stop())
}

func testReload(b bench) {
	s := b.open("reload=USR1", "stop_timeout=1", `command=sh -c 'trap "echo again" USR1; echo ready; while :; do sleep 600 & wait; done'`)
	b.start(s)
	require.NoError(b, s.Reread())
	require.Eventually(b, func() bool { return strings.Contains(s.Log(), "again") }, timeout, tick)
	assert.Equal(b, sdk.Up, s.Is().State)
	require.NoError(b, s.Stop())
}
