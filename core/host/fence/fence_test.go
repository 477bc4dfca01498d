package fence

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	timeout = 30 * time.Second
	tick    = 5 * time.Millisecond
	// doomedVariable makes the test binary run the agent that it names, until it is killed.
	doomedVariable = "HOLDFAST_DOOMED_FENCER"
)

type (
	values = map[string]string
	levels = [][]spec.FenceDevice
)

func TestMain(m *testing.M) {
	Relay()
	if program := os.Getenv(doomedVariable); program != "" {
		_, err := Operator{}.Fence(context.Background(), "n2", levels{{{Agent: program}}})
		panic(err)
	}
	sandbox.Main(m)
}

// bench is an operator with a directory for scripts, its journal and its log.
type bench struct {
	Operator
	t   *testing.T
	dir string
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, dir: t.TempDir()}
	log, err := os.Create(b.dir + "/log")
	require.NoError(t, err)
	t.Cleanup(func() { log.Close() })
	b.Log = hclog.New(&hclog.LoggerOptions{Output: log, Level: hclog.Trace})
	return b
}

func (b *bench) write(name, content string) string {
	path := filepath.Join(b.dir, name)
	require.NoError(b.t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func (b *bench) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(b.dir, name))
	return string(content)
}

func (b *bench) check(device spec.FenceDevice) error {
	_, err := b.Check(b.t.Context(), "n2", device)
	return err
}

func (b *bench) await(name, text string) {
	b.t.Helper()
	require.Eventually(b.t, func() bool { return strings.Contains(b.read(name), text) }, timeout, tick)
}

// device is an agent that saves its input, signs the journal, and goes through cases by action.
func (b *bench) device(name, cases string) spec.FenceDevice {
	script := fmt.Sprintf(`#!/bin/sh
cd '%s'
cat >input
action=$(sed -n 's/^action=//p' input)
[ $action = metadata ] || echo "%s $action" >>journal
case $action in %s esac
`, b.dir, name, cases)
	return spec.FenceDevice{Name: "fence#" + name, Agent: b.write(name, script), Timeout: timeout}
}

func (b *bench) process() procgroup.Process {
	b.await("pid", "\n")
	pid, err := strconv.Atoi(strings.TrimSpace(b.read("pid")))
	require.NoError(b.t, err)
	process, _ := procgroup.Identify(pid) // one that is gone reads as dead
	return process
}

func (b *bench) awaitDeath(process procgroup.Process) {
	ctx, cancel := context.WithTimeout(b.t.Context(), timeout)
	defer cancel()
	require.NoError(b.t, process.Wait(ctx))
}

func TestTwinSuppliesAreBothOffBeforeEitherIsOn(t *testing.T) {
	b := newBench(t)
	first := b.device("a", "on) until [ -e gate ]; do sleep 0.01; done; echo jammed >&2; exit 1;;")
	second, unused := b.device("b", ""), b.device("c", "")
	first.PowerOn, second.PowerOn, unused.PowerOn = true, true, true
	ctx, cancel := context.WithCancel(t.Context())
	how, err := b.Fence(ctx, "n2", levels{{first, second}, {unused}})
	cancel()
	require.NoError(t, err)
	assert.Equal(t, "fence#a and fence#b", how)

	b.write("gate", "") // so Fence has not waited for the power
	b.await("log", "switched the node on again")
	assert.Equal(t, "a off\nb off\na on\nb on\n", b.read("journal"))
	assert.Contains(t, b.read("log"), "jammed")
}

func TestLevelsAreTriedInOrderAndEachCauseIsNamed(t *testing.T) {
	b := newBench(t)
	good, bad := b.device("good", ""), b.device("bad", "*) echo 'no route' >&2; exit 1;;")
	good.PowerOn = true
	stonith := spec.FenceDevice{Name: "stonith#n2", Command: []string{"sh", "-c", "exit 3", "hunter2"}}
	all := levels{{good, bad}, {}, {{Name: "fence#typo", Agent: "fence_typo"}}, {stonith}}
	_, err := b.Fence(t.Context(), "n2", all)
	assert.ErrorContains(t, err, "n2 is not fenced: level 1: fence#bad: bad exited with status 1: no route; level 2: it has no device; "+
		"level 3: fence#typo: fence_typo is not installed")
	assert.ErrorContains(t, err, "level 4: stonith#n2: sh exited with status 3")
	assert.NotContains(t, err.Error()+b.read("log"), "hunter2")
	assert.Equal(t, "good off\nbad off\nbad status\n", b.read("journal"))

	stonith.Command = []string{"true"}
	how, err := b.Fence(t.Context(), "n2", levels{{good, bad}, {stonith}})
	require.NoError(t, err)
	assert.Equal(t, "stonith#n2", how)
	b.await("log", "switched the node on again")
	assert.Equal(t, 1, strings.Count(b.read("journal"), "good on"))

	_, err = b.Fence(t.Context(), "n2", nil)
	assert.EqualError(t, err, "n2 has no fence device")
}

func TestOnlyAVerifiedOffIsFenced(t *testing.T) {
	for cases, fenced := range map[string]bool{
		"off) exit 1;; status) echo 'Status: OFF'; exit 2;;": true,
		"off) sleep 600 & exit 0;;":                          true,
		"off) exit 1;; status) echo 'Status: ON';;":          false,
		"off) exit 1;; status) echo 'Status: OFF'; exit 1;;": false,
		"*) exit 2;;":                           false,
		"*) /bin/sh -c 'if';;":                  false,
		"off) echo 'Status: OFF'; kill -9 $$;;": false,
	} {
		b := newBench(t)
		_, err := b.Fence(t.Context(), "n2", levels{{b.device("a", cases)}})
		assert.Equal(t, fenced, err == nil, "%s: %v", cases, err)
	}
}

func TestTimeoutKillsTheAgentsChildrenAndMovesOn(t *testing.T) {
	b := newBench(t)
	slow := b.device("slow", "off) sleep 600 & echo $! >pid; wait;;")
	slow.Timeout = 3 * time.Second
	how, err := b.Fence(t.Context(), "n2", levels{{slow}, {b.device("next", "")}})
	require.NoError(t, err)
	assert.Equal(t, "fence#next", how)
	assert.Contains(t, b.read("log"), "slow: timed out after 3s")
	b.awaitDeath(b.process())
}

func TestCancelledFenceTriesNoFurtherLevel(t *testing.T) {
	b := newBench(t)
	all := levels{{b.device("slow", "off) echo $$ >pid; sleep 600;;")}, {b.device("next", "")}}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := b.Fence(ctx, "n2", all); ended <- err }()
	process := b.process()
	cancel()
	assert.ErrorIs(t, <-ended, context.Canceled)
	b.awaitDeath(process)
	assert.Equal(t, "slow off\n", b.read("journal"))
}

func TestAgentDiesWithItsParent(t *testing.T) {
	b := newBench(t)
	parent := exec.CommandContext(t.Context(), "/proc/self/exe")
	parent.Env = []string{doomedVariable + "=" + b.device("slow", "off) echo $$ >pid; exec sleep 600;;").Agent}
	require.NoError(t, parent.Start())
	process := b.process()
	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	b.awaitDeath(process)
}

func TestSecretsGoOnlyThroughStdin(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "swordfish")
	b := newBench(t)
	device := b.device("a", `*) echo "$# $(env)" >seen; cat input >&2; sed "s/'/'\"'\"'/" input >&2; exit 1;;`)
	device.Options = values{"ip": "127.0.0.1", "plug": "a=b c"}
	device.SecretFiles = values{"password": b.dir + "/password"}
	for _, secret := range []string{"swordfish", "marlin'spike"} {
		b.write("password", "\ufeff"+secret+" \r\n\r\n")
		_, err := b.Fence(t.Context(), "n2", levels{{device}})
		require.ErrorContains(t, err, "password=***")
		assert.Equal(t, "action=status\nip=127.0.0.1\nnodename=n2\npassword="+secret+"\nplug=a=b c\n", b.read("input"))
		assert.True(t, strings.HasPrefix(b.read("seen"), "0 "), "the agent was given arguments")
		assert.NotRegexp(t, "swordfish|marlin|spike", fmt.Sprint(err, b.check(device), b.read("log"), b.read("seen")))
	}
}

func TestFloodOfOutputIsCutWithoutBaringHalfASecret(t *testing.T) {
	b := newBench(t)
	device := b.device("a", fmt.Sprintf(`*) (head -c %d /dev/zero; echo; yes swordfish | head -c 1000000) >&2; exit 1;;`, maxOutput-6))
	device.SecretFiles = values{"password": b.write("password", "swordfish")}
	assert.EqualError(t, b.check(device), "fence#a: a exited with status 1")
}

func TestBadInputNeverReachesTheAgent(t *testing.T) {
	b := newBench(t)
	for want, device := range map[string]spec.FenceDevice{
		"plug must be one line":      {Options: values{"plug": "1\naction=on"}},
		"ip must be one line":        {Options: values{"ip": "1\r"}},
		"not the name of an option":  {Options: values{"a\naction": "on"}},
		"option action would change": {Options: values{"action": "status"}},
		"option help would change":   {Options: values{"help": "1"}},
		"no such file":               {SecretFiles: values{"password": b.dir + "/absent"}},
		"not a regular file":         {SecretFiles: values{"password": b.dir}},
		"is empty":                   {SecretFiles: values{"password": b.write("empty", "\n")}},
		"more than one line":         {SecretFiles: values{"password": b.write("lines", "swordfish\naction=on\n")}},
		"is it UTF-16":               {SecretFiles: values{"password": b.write("wide", "\xff\xfes\x00w\x00")}},
		"larger than 4 KiB":          {SecretFiles: values{"password": b.write("large", strings.Repeat("swordfish", 1000))}},
	} {
		device.Agent = b.device("a", "").Agent
		_, err := b.Fence(t.Context(), "n2", levels{{device}})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "swordfish")
		assert.ErrorContains(t, b.check(device), want)
	}
	assert.Empty(t, b.read("journal"))
}

func TestAFabricPortIsNeverReopened(t *testing.T) {
	b := newBench(t)
	port, supply := b.device("port", ""), b.device("supply", "")
	port.Fabric, port.PowerOn, supply.PowerOn = true, true, true
	_, err := b.Fence(t.Context(), "n2", levels{{port, supply}})
	require.NoError(t, err)
	b.await("log", "switched the node on again")
	assert.Equal(t, "port off\nsupply off\nsupply on\n", b.read("journal"))
}

func TestCheckChangesNothing(t *testing.T) {
	const (
		monitorOnly = `metadata) echo '<r><actions><action name="monitor"/></actions></r>';;`
		both        = `metadata) echo '<r><actions><action name="monitor"/><action name="status"/></actions></r>';;`
	)
	for cases, works := range map[string]bool{
		"status) exit 0;;":               true,
		"status) exit 2;;":               true,
		"status) /bin/sh -c 'if';;":      false,
		"status) exit 1;;" + both:        false,
		"status) exit 1;;" + monitorOnly: true,
		monitorOnly + "*) exit 1;;":      false,
	} {
		b := newBench(t)
		err := b.check(b.device("a", cases))
		assert.Equal(t, works, err == nil, "%s: %v", cases, err)
		assert.Regexp(t, `^(a (status|monitor)\n)+$`, b.read("journal"))
	}

	b := newBench(t)
	stonith := spec.FenceDevice{Name: "stonith#n2", Command: []string{b.device("a", "").Agent}}
	assert.NoError(t, b.check(stonith))
	assert.Empty(t, b.read("journal"))
	require.NoError(t, os.Chmod(stonith.Command[0], 0o600))
	assert.ErrorIs(t, b.check(stonith), os.ErrPermission)
	stonith.Command[0] = "./a"
	assert.ErrorContains(t, b.check(stonith), "nor an absolute path")
}
