package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// hourly is a task that last ran, on another node, half an hour ago.
func hourly(plain bool) *bench {
	in := instanceOf("app#1 task#1")
	in.Find("task#1").Keywords["schedule"] = "hourly"
	b := newBench(in)
	b.want.RunsElsewhere = map[string]time.Time{"task#1": b.Wall().Add(-30 * time.Minute)}
	b.due = func(last time.Time) port.Due { return port.Due{At: last.Add(time.Hour), Plain: plain} }
	b.pass(0)
	return b
}

func TestAScheduleGoesByTheLastRunOnAnyNodeAndNeverOverlaps(t *testing.T) {
	b := hourly(true)
	assert.Empty(t, b.pass(29*time.Minute))
	b.hangs["run task#1"] = true
	assert.Equal(t, "run task#1", b.pass(5*time.Hour))
	assert.ErrorContains(t, b.Run([]string{"task#1"}, false), "running already")
	b.want.Mode = Off
	assert.Equal(t, "stop task#1, stop app#1", b.pass(0))
	assert.Equal(t, "it was interrupted", b.report().Runs[0].Error)
}

func TestAStepOfTheClockMovesATimeOfDayButNoInterval(t *testing.T) {
	interval, calendar := hourly(true), hourly(false)
	interval.wallStep, calendar.wallStep = 45*time.Minute, 45*time.Minute
	assert.Empty(t, interval.pass(time.Minute))
	assert.Equal(t, "run task#1", calendar.pass(time.Minute))
	calendar.wallStep = 0
	assert.Empty(t, calendar.pass(time.Hour), "the time that comes again is not run again")
}

func moving(b *bench, forced bool) {
	b.want.Mode, b.want.Grant = Passive, nil
	b.want.Ownership = &Ownership{Grant: sdk.Grant{FencingToken: 1}, Recorded: true, Release: cluster.ReleaseMoved, Forced: forced}
}

func TestAMoveSyncsAfterTheProgramsAndBeforeTheStorage(t *testing.T) {
	b := started(instanceOf("ip#1 fs#1 app#1 sync#1"))
	moving(b, false)
	assert.Equal(t, "stop app#1, run sync#1, stop sync#1, stop fs#1, stop ip#1", b.pass(0))
	assert.Empty(t, b.Refusal())
}

func TestAFailedLastSyncRefusesAllButAForcedMove(t *testing.T) {
	for forced, refusal := range map[bool]string{false: "the last sync, sync#1, failed: it broke", true: ""} {
		b := started(instanceOf("app#1 sync#1"))
		b.fails["run sync#1"] = true
		moving(b, forced)
		b.pass(0)
		assert.Equal(t, cluster.Idle, b.Phase())
		assert.Equal(t, refusal, b.Refusal())
		moving(b, true)
		b.pass(0)
		assert.Empty(t, b.Refusal(), "a node that has to leave would call the move off and begin it again for ever")
	}
}

func TestAPlannedStopWaitsForASyncButTheEndOfTheLeaseDoesNot(t *testing.T) {
	b := started(instanceOf("app#1 sync#1"))
	b.hangs["run sync#1"] = true
	require.NoError(t, b.Run([]string{"sync#1"}, false))
	b.pass(0)
	moving(b, false)
	assert.Empty(t, b.pass(2*time.Minute))
	assert.Contains(t, b.Refusal(), "wait_syncs_timeout")
	assert.Equal(t, cluster.Running, b.Phase())

	b.want.Ownership = nil
	b.Interrupt(b.now)
	assert.Equal(t, "stop sync#1, stop app#1", b.pass(0))
}

func TestNoSyncRunsFromStorageThatIsNotUp(t *testing.T) {
	b := started(instanceOf("fs#1 sync#1"))
	b.want.Frozen = true
	b.crash("fs#1")
	b.pass(0)
	require.NoError(t, b.Run([]string{"sync#1"}, false))
	assert.Empty(t, b.pass(0))
	_, failures := b.Ran([]string{"sync#1"})
	assert.Equal(t, "sync#1: fs#1 is not up", failures)
}

func TestASyncOfPathsThatHaveLeftTheFileBeginsAgain(t *testing.T) {
	version := func(src, value string) *spec.Instance {
		in := instanceOf("app#1 sync#1")
		in.Find("sync#1").DataPaths, in.Find("sync#1").Keywords["v"] = []string{src}, value
		return in
	}
	b := started(version("/old", "first"))
	b.hangs["run sync#1"] = true
	require.NoError(t, b.Run([]string{"sync#1"}, false))
	b.pass(0)
	b.Configure(version("/old", "second"))
	assert.Empty(t, b.pass(0))
	b.Configure(version("/new", "third"))
	assert.Equal(t, "run sync#1 third", b.pass(0))
}
