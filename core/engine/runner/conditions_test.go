package runner

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

func lacking(id string, state sdk.State) map[string]sdk.Status {
	return map[string]sdk.Status{id: {State: state, Condition: "it is away"}}
}

func standingBy(in *spec.Instance, says map[string]sdk.Status) *bench {
	b := newBench(in)
	b.want.Mode, b.says = Passive, says
	b.pass(0)
	return b
}

func TestAnOwnerSitsAConditionOutAndAsksForAMove(t *testing.T) {
	b := started(instanceOf("ip#1 app#1"))
	b.says = lacking("ip#1", sdk.Warn)
	b.watchers["ip#1"](b.now, port.Result{Ongoing: true})
	assert.Empty(t, b.pass(leaveDelay/2))
	assert.Empty(t, b.Condition())
	assert.Empty(t, b.pass(time.Hour))
	assert.Equal(t, "ip#1: it is away", b.Condition())
	b.says = nil
	assert.Empty(t, b.pass(longestOwnerPoll))
	assert.Empty(t, b.Condition())
	assert.Empty(t, b.report().Failures)
	assert.Equal(t, spec.Up, b.report().Avail)
}

func TestAProgramThatDiesOfAConditionBeneathItIsRestartedUncounted(t *testing.T) {
	b := started(instanceOf("fs#1 app#1"))
	b.pass(time.Second)
	b.says = lacking("fs#1", sdk.Warn) // which nothing has told of
	b.crash("app#1")
	assert.Empty(t, b.pass(time.Minute))
	b.says = nil
	assert.Equal(t, "stop app#1, start app#1", b.pass(time.Minute))
	assert.Empty(t, b.report().Failures)
	b.crash("app#1")
	b.pass(0)
	assert.Len(t, b.report().Failures, 1, "its next failure is its own")
}

func TestAStartThatFailsOfAConditionBeneathItCountsNothing(t *testing.T) {
	in := instanceOf("fs#1 app#1")
	in.Rollback = false
	b := newBench(in)
	b.hangs["start app#1"] = true
	b.pass(time.Second)
	b.says, b.fails["start app#1"] = lacking("fs#1", sdk.Warn), true
	b.release()
	assert.Equal(t, "stop app#1, stop fs#1", b.pass(0))
	verdict, _ := b.GaveUp()
	assert.True(t, verdict.Blameless)
	assert.Empty(t, b.report().Failures)
	assert.Equal(t, "fs#1: it is away", b.Condition())
}

func TestAFailedStartKeepsItsCauseThoughACheckComesBeforeItIsJudged(t *testing.T) {
	in := instanceOf("fs#1 app#1")
	in.Resources[1].CheckInterval = time.Second
	b := newBench(in)
	b.hangs["start app#1"] = true
	b.pass(time.Second)
	b.fails["start app#1"], b.hangs["status fs#1"] = true, true
	b.says = map[string]sdk.Status{"app#1": {State: sdk.Up, Foreign: true, Detail: "another's program runs"}}
	b.release()
	b.hangs["status fs#1"] = true
	b.pass(2 * time.Second)
	b.release()
	b.pass(0)
	verdict, _ := b.GaveUp()
	assert.Equal(t, "app#1: start failed: it broke", verdict.Reason)
}

func TestStartsThatMeetAConditionComeAtGrowingPauses(t *testing.T) {
	b := newBench(instanceOf("app#1"))
	b.fails["start app#1"], b.breakage = true, sdk.Condition(errors.New("no registry"))
	for pause := shortestPause; pause < 4*longestPause; pause *= 2 {
		require.Equal(t, "start app#1, stop app#1", b.pass(min(pause, longestPause)-time.Millisecond))
		require.Equal(t, "app#1: no registry", b.Condition())
		b.pass(time.Millisecond)
		require.Empty(t, b.Condition())
		b.ForgetVerdict()
	}
	assert.Empty(t, b.report().Failures)
}

func TestANodeThatAConditionDroveTheServiceOffStaysOutForAWhile(t *testing.T) {
	b := started(instanceOf("fs#1"))
	b.says = lacking("fs#1", sdk.Warn)
	b.crash("fs#1")
	b.pass(time.Second)
	b.want.Mode, b.says = Passive, nil
	b.Probe()
	b.pass(shortestPause / 2)
	assert.NotEmpty(t, b.Condition())
	b.pass(shortestPause)
	assert.Empty(t, b.Condition())
}

func TestAStandbyIsUnfitForAsLongAsItsCheckSays(t *testing.T) {
	b := standingBy(instanceOf("ip#1 app#1"), lacking("ip#1", sdk.Down))
	b.pass(time.Hour)
	assert.Equal(t, "ip#1: it is away", b.Condition())
	b.says = nil
	b.pass(longestPoll)
	assert.Empty(t, b.Condition())
}

func TestWhatATriggerMayProvideRulesNoStandbyOut(t *testing.T) {
	in := instanceOf("fs#1")
	in.Resources[0].Hooks = map[spec.Action]spec.Hooks{spec.ActionStart: {BlockingPre: []string{"log-in"}}}
	assert.Empty(t, standingBy(in, lacking("fs#1", sdk.Down)).Condition())
}

func TestDeadStorageIsLeftByAResetIfTheFileAsksForOne(t *testing.T) {
	in := instanceOf("fs#1")
	in.MonitorActions = []spec.MonitorAction{spec.MonitorReboot}
	b := started(in)
	b.says, b.hangs["reset fs#1"] = lacking("fs#1", sdk.Warn), true
	b.crash("fs#1")
	assert.Empty(t, b.pass(time.Minute), "not while no other node can take it")
	b.want.Mode, b.want.Ownership = Passive, &Ownership{Release: cluster.ReleaseMoved}
	assert.Contains(t, b.pass(0), "reset fs#1")
}

func TestGrantsThatAreAlwaysOutdatedMakeTheNodeGiveWay(t *testing.T) {
	b := newBench(instanceOf("app#1"))
	b.fails["start app#1"], b.breakage = true, sdk.ErrLeaseEnded
	b.pass(staleGrantPatience + time.Second)
	assert.Equal(t, cluster.Idle, b.Phase())
	assert.Contains(t, b.Condition(), "lease ended")
}

var doubtful = map[string]sdk.Status{"app#1": {State: sdk.Warn, Detail: "exit 1", Doubtful: true}}

func TestADoubtIsInTheWayUntilAStopHasSettledIt(t *testing.T) {
	b := standingBy(instanceOf("app#1"), doubtful)
	assert.Empty(t, b.pass(time.Minute))
	assert.Equal(t, "app#1 may be running: exit 1", b.report().Obstacle)
	assert.True(t, b.report().Doubtful)
	b.want.Settle = true
	assert.Equal(t, "stop app#1", b.pass(time.Hour))
	assert.Empty(t, b.report().Obstacle)
	assert.Equal(t, "app#1: exit 1", b.Condition())
	b.says = nil
	b.pass(longestPoll)
	assert.Empty(t, b.Condition())
}

func TestADoubtThatNoStopSettlesStaysInTheWay(t *testing.T) {
	b := standingBy(instanceOf("app#1"), doubtful)
	b.want.Settle, b.fails["stop app#1"] = true, true
	assert.Equal(t, "stop app#1", b.pass(time.Hour))
	assert.Contains(t, b.report().Obstacle, "could not be stopped")
	assert.False(t, b.report().Doubtful)
}

func TestWhatWasFoundRunningIsNeverStopped(t *testing.T) {
	b := standingBy(instanceOf("app#1"), map[string]sdk.Status{"app#1": {State: sdk.Up, Foreign: true}})
	b.want.Settle = true
	assert.Empty(t, b.pass(time.Minute))
	b.says = doubtful
	assert.Empty(t, b.pass(time.Minute))
	b.TryAgain(b.now)
	assert.Empty(t, b.pass(time.Minute))
	assert.NotEmpty(t, b.report().Obstacle)
}
