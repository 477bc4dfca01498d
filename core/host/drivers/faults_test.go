package drivers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestCallIsRepeatedAfterACrashOnceTheOldCommandsAreDead(t *testing.T) {
	t.Parallel()
	var registered []procgroup.Process
	var r *rig
	r = newRig(t, func(c *Config) {
		c.Launched = func(p procgroup.Process) error {
			if registered = append(registered, p); len(registered) == 2 {
				assert.False(t, alive(r.processIn("journal.pid")))
			}
			return nil
		}
	})
	require.NoError(t, r.do(port.CallStart, r.puppet(values{"start": "first-time-only command crash"})))
	assert.Equal(t, []string{"start", "start"}, r.journal())
	_, serving := r.serving()
	require.Len(t, registered, 2)
	assert.Equal(t, serving, registered[1])
}

func TestCallOutlivesAKillOfItsDriverDuringTheLaunch(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *Config) {
		c.Dirs = []string{filepath.Dir(c.RunDir) + "/unlucky"}
		script := "#!/bin/sh\ncd " + c.Dirs[0] + "/..; { rmdir once || test -d always; } && kill -9 $$; exec bin/holdfast-driver-puppet"
		(&rig{t: t, dir: c.Dirs[0]}).write("holdfast-driver-puppet", script)
	})
	require.Len(t, r.Manifests(), 1)
	require.NoError(t, os.Mkdir(r.dir+"/once", 0o755))
	require.NoError(t, r.do(port.CallStart, r.puppet(values{"start": "first-time-only crash"})))
	assert.NoDirExists(t, r.dir+"/once")

	require.NoError(t, os.Mkdir(r.dir+"/always", 0o755))
	assert.Error(t, r.do(port.CallStop, r.puppet(values{"stop": "crash"})))
}

func TestRepeatsAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	assert.ErrorIs(t, r.do(port.CallStop, r.puppet(values{"stop": "crash"})), sdk.ErrDriverGone)
	assert.Len(t, r.journal(), 4)
	assert.EqualError(t, r.do(port.CallStop, r.puppet(values{"stop": "fail"})), "failed to order")
	assert.Len(t, r.journal(), 5, "a plain failure is not repeated")
}

func TestStartThatTheGuardCutIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *Config) { c.LeaseDeadline = func() boottime.Time { return grant().LeaseDeadline } })
	_, process := r.serving()
	start := callOf(port.CallStart, r.puppet(values{"start": "wait"}))
	start.Grant.LeaseDeadline = boottime.Now().Add(4 * time.Second)
	ended := r.begin(t.Context(), start, nil)
	r.awaitCall()
	require.Eventually(t, func() bool { return boottime.Now() > start.Grant.LeaseDeadline }, timeout, tick)
	require.NoError(t, syscall.Kill(-process.Pid, syscall.SIGKILL))
	assert.ErrorIs(t, receive(t, ended), sdk.ErrLeaseEnded)
	assert.Equal(t, []string{"start"}, r.journal())
}

func TestNothingStartsBeforeTheGuardKnowsTheDriver(t *testing.T) {
	t.Parallel()
	refusal, told := errors.New("the guard is away"), 0
	r := newRig(t, func(c *Config) { c.Launched = func(procgroup.Process) error { told++; return refusal } })
	resource := r.puppet(nil)
	assert.ErrorIs(t, r.do(port.CallStart, resource), refusal)
	assert.ErrorIs(t, r.do(port.CallReload, resource), refusal)
	assert.ErrorIs(t, r.do(port.CallRun, resource), refusal)
	assert.ErrorIs(t, r.perform(spec.ActionProvision, resource), refusal)
	assert.NoError(t, r.do(port.CallStatus, resource))
	assert.NoError(t, r.do(port.CallStop, resource))
	refusal = nil
	assert.NoError(t, r.do(port.CallStart, resource))
	assert.NoError(t, r.do(port.CallStart, resource))
	assert.Equal(t, []string{"status", "stop", "start", "start"}, r.journal())
	assert.Equal(t, 5, told)
}

func TestFrozenDriverIsReplacedAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.install("bin/holdfast-driver-second", "puppet", "1")
	r.write("bin/holdfast-driver-mute", "#!/bin/sh\necho $$ >"+r.dir+"/mute.pid; exec sleep 600")
	other, mute := puppetIn(r.dir, "x#2", nil), puppetIn(r.dir, "x#3", nil)
	other.Driver, mute.Driver = "second", "mute"
	ctx, cancel := context.WithCancel(t.Context())
	launching := r.begin(ctx, callOf(port.CallStatus, mute), nil)
	stuck := r.processIn("mute.pid")
	defer stuck.Signal(syscall.SIGKILL) //nolint:errcheck // the sandbox ends it otherwise

	changes, _ := r.watch(r.puppet(nil))
	_, frozen := r.serving()
	require.NoError(t, frozen.Signal(syscall.SIGSTOP))
	// Its threads can answer a call until the last of them has taken the signal.
	require.Eventually(t, func() bool {
		var info unix.Siginfo
		return unix.Waitid(unix.P_PID, frozen.Pid, &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo != 0
	}, timeout, tick)
	stopped := r.begin(t.Context(), callOf(port.CallStop, r.puppet(nil)), nil)
	require.NoError(t, r.do(port.CallStatus, other))
	assert.True(t, alive(stuck), "a launch that hangs was waited for")

	require.NoError(t, receive(t, stopped))
	awaitDeath(t, frozen)
	receive(t, changes) // the watch goes on with the new process
	cancel()
	assert.ErrorIs(t, receive(t, launching), context.Canceled)
}

func TestStopNeverOverlapsAnAbandonedStart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	resource := r.puppet(values{"start": "wait linger sign"})
	ctx, cancel := context.WithCancel(t.Context())
	ended := r.begin(ctx, callOf(port.CallStart, resource), nil)
	r.awaitCall()
	cancel()
	require.ErrorIs(t, receive(t, ended), context.Canceled)
	require.NoError(t, r.do(port.CallStop, resource))
	assert.Equal(t, []string{"start", "start ends", "stop"}, r.journal())
}

func TestDriverThatOverrunsItsDeadlineIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, first := r.serving()
	start := callOf(port.CallStart, r.puppet(values{"start": "command hang"}))
	start.Timeout = 3 * time.Second
	require.ErrorIs(t, r.Do(t.Context(), nil, start, nil).Err, context.DeadlineExceeded)
	command := r.processIn("journal.pid")
	require.NoError(t, r.do(port.CallStop, start.Resource))
	assert.False(t, alive(first))
	assert.False(t, alive(command))
}

// In the v1 freezer a process outlives SIGKILL, as it does in a system call on a dead disk.
func TestStopWaitsForAKilledDriverThatIsStuckInItsStart(t *testing.T) {
	t.Parallel()
	freezer := sandbox.GroupRoot(t, sandbox.CgroupV1)
	r := newRig(t)
	_, stuck := r.serving()
	resource := r.puppet(values{"start": "hang"})
	ctx, cancel := context.WithCancel(t.Context())
	started := r.begin(ctx, callOf(port.CallStart, resource), nil)
	r.awaitCall()
	require.NoError(t, os.WriteFile(freezer+"/cgroup.procs", []byte(strconv.Itoa(stuck.Pid)), 0))
	require.NoError(t, os.WriteFile(freezer+"/freezer.state", []byte("FROZEN"), 0))
	require.Eventually(t, func() bool {
		state, _ := os.ReadFile(freezer + "/freezer.state")
		return string(state) == "FROZEN\n"
	}, timeout, tick)
	cancel()
	require.ErrorIs(t, receive(t, started), context.Canceled)

	_, successor := r.serving()
	require.NotEqual(t, stuck, successor)
	require.NoError(t, r.do(port.CallStop, puppetIn(r.dir, "x#2", values{"journal": ""})), "another resource is served")
	stop := callOf(port.CallStop, resource)
	stop.Timeout = 500 * time.Millisecond
	assert.ErrorContains(t, r.Do(t.Context(), nil, stop, nil).Err, "an earlier call is stuck")
	assert.Equal(t, []string{"start"}, r.journal())

	require.NoError(t, os.WriteFile(freezer+"/freezer.state", []byte("THAWED"), 0))
	assert.NoError(t, r.do(port.CallStop, resource))
	assert.False(t, alive(stuck))
}

func TestReplacementWaitsForCallsAndEndsWatches(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, watchEnded := r.watch(r.puppet(nil))
	_, old := r.serving()
	started := r.begin(t.Context(), callOf(port.CallStart, r.puppet(values{"start": "gate sign"})), nil)
	r.awaitCall()

	r.install("bin/holdfast-driver-puppet", "puppet", "2")
	version, _ := r.serving()
	assert.Equal(t, "1", version)
	assert.Equal(t, "2", r.Manifests()[0].Version)
	r.write("journal.gate", "")
	require.NoError(t, receive(t, started))
	assert.Equal(t, []string{"start", "start ends"}, r.journal())
	assert.ErrorIs(t, receive(t, watchEnded), errReplaced)
	version, _ = r.serving()
	assert.Equal(t, "2", version)
	awaitDeath(t, old)
}

func TestRunningDriverServesThroughABotchedUpgrade(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, old := r.serving()
	require.NoError(t, os.Remove(r.dir+"/bin/holdfast-driver-puppet"))
	_, serving := r.serving()
	assert.Equal(t, old, serving)
	assert.Empty(t, r.Versions())

	r.write("bin/holdfast-driver-puppet", "\x7fELF")
	_, serving = r.serving()
	assert.Equal(t, old, serving)
	assert.Contains(t, r.Versions()[0].Error, "exec format error")

	r.install("bin/holdfast-driver-puppet", "puppet", "2")
	version, _ := r.serving()
	assert.Equal(t, "2", version)
}

func TestBusyResourcesSeeNeitherKillsNorUpgrades(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range 4 {
		callers.Go(func() {
			resource := puppetIn(r.dir, fmt.Sprint("x#", i), values{"journal": ""})
			for ctx.Err() == nil {
				for _, kind := range []port.CallKind{port.CallStart, port.CallStatus, port.CallStop} {
					assert.NoError(t, r.do(kind, resource))
				}
			}
		})
	}
	for round := range 3 {
		_, process := r.serving()
		require.NoError(t, process.Signal(syscall.SIGKILL))
		r.install("bin/holdfast-driver-puppet", "puppet", strconv.Itoa(round))
		assert.Eventually(t, func() bool { version, _ := r.serving(); return version == strconv.Itoa(round) }, timeout, tick)
	}
	cancel()
	callers.Wait()
	assert.Eventually(t, func() bool { return len(r.running()) == 1 }, timeout, tick)
}

// doomedHost is in the middle of a start when it is killed.
func doomedHost(dir string) {
	h, err := NewHost(configIn(dir))
	if err == nil {
		err = h.Do(context.Background(), nil, callOf(port.CallStart, puppetIn(dir, "x#1", values{"start": "command hang"})), nil).Err
	}
	panic(err)
}

func TestKilledHostLeavesNoDriverCommandOrSocket(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var command procgroup.Process
	for range 10 {
		require.NoError(t, os.RemoveAll(r.dir+"/journal.pid"))
		host := exec.CommandContext(t.Context(), "/proc/self/exe")
		host.Env, host.Stderr = []string{doomedVariable + "=" + r.dir}, os.Stderr
		require.NoError(t, host.Start())
		earlier := command
		command = r.processIn("journal.pid")
		assert.False(t, alive(earlier))
		require.NoError(t, host.Process.Kill())
		require.Error(t, host.Wait())
		require.Eventually(t, func() bool { return len(r.running()) == 0 }, timeout, tick)
	}
	h, err := NewHost(configIn(r.dir))
	require.NoError(t, err)
	defer h.Close()
	awaitDeath(t, command)
	left, _ := filepath.Glob(h.socketDir + "/*")
	assert.Empty(t, left)
}

func TestRecordedGroupWhoseIdWasReusedIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stranger := exec.CommandContext(t.Context(), "sleep", "600")
	stranger.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, stranger.Start())
	found, err := groupOf(stranger.Process.Pid)
	require.NoError(t, err)
	earlier := found
	earlier.Leader.Started--
	_, err = earlier.save(r.socketDir)
	require.NoError(t, err)
	h, err := NewHost(configIn(r.dir))
	require.NoError(t, err)
	h.Close()
	assert.True(t, alive(found.Leader))
}
