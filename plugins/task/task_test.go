package task

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

const timeout = 30 * time.Second

func TestMain(m *testing.M) {
	if os.Args[0] == keeperName {
		Serve()
	}
	stage.Main(m, Serve)
}

// task runs its commands in a scratch directory.
type task struct {
	*conformance.Subject
	t   *testing.T
	dir string
}

func open(t *testing.T, pairs ...string) task {
	dir := t.TempDir()
	return task{conformance.Open(t, stage.Self, stage.Sample("host", append(pairs, "cwd="+dir)...)), t, dir}
}

func (s task) runWithin(ctx context.Context) error {
	return s.Driver.Run(ctx, s.Resource, sdk.Grant{FencingToken: 7, LeaseDeadline: boottime.Now().Add(timeout)})
}

func (s task) run() error { return s.runWithin(s.t.Context()) }

// abandon begins a run, and kills the driver once the command has written the file "runs".
func (s task) abandon() {
	ended := make(chan error)
	go func() { ended <- s.run() }()
	require.Eventually(s.t, func() bool { return s.read("runs") != "" }, timeout, 5*time.Millisecond)
	s.Driver.Kill()
	require.ErrorIs(s.t, <-ended, sdk.ErrDriverGone)
	require.NoError(s.t, s.ReplaceDriver())
}

func (s task) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(s.dir, name))
	return string(text)
}

func (s task) status() sdk.Status {
	status, err := s.Status()
	require.NoError(s.t, err)
	return status
}

func (s task) requireNothingLeft() {
	pids, err := s.Group().Pids()
	require.NoError(s.t, err)
	require.Empty(s.t, pids)
}

func TestConformance(t *testing.T) {
	conformance.Test(t, stage.Self, stage.Sample("host", "command=true", "check=last_run"))
}

func TestStatusFollowsTheLastRun(t *testing.T) {
	for _, c := range []struct {
		exit, keywords string
		state          sdk.State
		fails          bool
	}{
		{"0", "check=last_run", sdk.Up, false},
		{"1", "check=last_run", sdk.Down, true},
		{"2", "check=last_run", sdk.Warn, true},
		{"1", "check=last_run_warn", sdk.Warn, true},
		{"1", "check=", sdk.NotApplicable, true},
		{"3", "check=last_run retcodes=3:up", sdk.Up, false},
	} {
		t.Run(c.exit+" "+c.keywords, func(t *testing.T) {
			s := open(t, append(strings.Fields(c.keywords), "command=true; exit "+c.exit)...)
			assert.Equal(t, sdk.NotApplicable, s.status().State)
			assert.Equal(t, c.fails, s.run() != nil)
			require.NoError(t, os.RemoveAll(s.Resource.Places.RunDir), "as a reboot does")
			assert.Equal(t, c.state, s.status().State)
			assert.Contains(t, s.status().Detail, "exited with status "+c.exit)
		})
	}
}

func TestOutputIsLoggedUnlessLogIsOff(t *testing.T) {
	for log, want := range map[string]string{"true": "7 hello\n", "false": ""} {
		s := open(t, "command=echo $HOLDFAST_FENCING_TOKEN $WORD; echo > runs", "environment=WORD=hello", "log="+log)
		require.NoError(t, s.run())
		assert.Equal(t, want, s.Log())
		assert.NotEmpty(t, s.read("runs"))
	}
}

func TestTimeoutEndsTheTreeAndCallsOnError(t *testing.T) {
	s := open(t, "command=sleep 600 & sleep 600;", "timeout=1h", "run_timeout=1s", "on_error=echo $HOLDFAST_TASK_ERROR > error;")
	require.EqualError(t, s.run(), "the command timed out after 1s")
	assert.Equal(t, "timed out after 1s\n", s.read("error"))
	s.requireNothingLeft()
}

func TestMissingProgramFailsTheRunAndNotTheNode(t *testing.T) {
	s := open(t, "command=/no/such/program")
	verdict, err := s.Validate(true)
	require.NoError(t, err)
	assert.Len(t, verdict.Problems, 1)
	assert.False(t, verdict.Failed())
	assert.ErrorContains(t, s.run(), "could not start")
}

func TestNewDriverJoinsTheRunUnderWay(t *testing.T) {
	s := open(t, "command=echo run >> runs; until [ -e go ]; do sleep 0.01; done; exit 1", "check=last_run")
	s.abandon()
	assert.Contains(t, s.status().Detail, "running since")
	brief, cancel := context.WithCancel(t.Context())
	time.AfterFunc(300*time.Millisecond, cancel)
	require.ErrorIs(t, s.runWithin(brief), context.Canceled)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "go"), nil, 0o600))
	require.Eventually(t, func() bool { return s.status().State == sdk.Down }, timeout, 5*time.Millisecond)
	assert.Equal(t, "run\n", s.read("runs"))
}

func TestStopEndsARunThatAnotherDriverBegan(t *testing.T) {
	s := open(t, "command=echo run >> runs; sleep 600", "on_error=touch handled")
	s.abandon()
	require.NoError(t, s.Stop())
	s.requireNothingLeft()
	assert.Contains(t, s.status().Detail, "was stopped")
	assert.NoFileExists(t, filepath.Join(s.dir, "handled"))
}

func TestCutRunIsNoSuccess(t *testing.T) {
	s := open(t, "command=echo run >> runs; sleep 600", "check=last_run")
	s.abandon()
	for _, group := range []interface{ Kill() error }{keeperGroup(s.Resource), s.Group()} {
		require.NoError(t, group.Kill())
	}
	require.Eventually(t, func() bool { return s.status().State == sdk.Warn }, timeout, 5*time.Millisecond)
	assert.Contains(t, s.status().Detail, "was killed")
}

func TestAStopGivesARunTimeToFlushAndReportsAKill(t *testing.T) {
	for urgent, trap := range map[bool]string{false: "sleep 4; echo flushed >> runs; exit", true: ""} {
		s := open(t, "command=trap '"+trap+"' TERM; echo run >> runs; sleep 600 & wait")
		s.abandon()
		require.NoError(t, os.RemoveAll(s.Resource.Places.RunDir))
		ctx, kills := sdk.WithStop(t.Context(), urgent)
		require.NoError(t, s.Driver.Stop(ctx, s.Resource))
		s.requireNothingLeft()
		assert.Equal(t, urgent, len(kills()) == 1, kills())
		assert.Equal(t, !urgent, strings.Contains(s.read("runs"), "flushed"))
	}
}
