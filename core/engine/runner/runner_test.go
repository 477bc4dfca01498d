package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestStopIsTheReverseOfStart(t *testing.T) {
	b := newBench(instanceOf("ip#1 fs#1 app#1"))
	assert.Equal(t, "start ip#1, start fs#1, start app#1", b.pass(0))
	assert.Equal(t, spec.Up, b.report().Avail)
	b.want.Mode = Off
	assert.Equal(t, "stop app#1, stop fs#1, stop ip#1", b.pass(0))
	assert.True(t, b.Empty())
}

func TestAStepStartsTogetherAndHoldsUpTheNext(t *testing.T) {
	b := newBench(instanceOf("app#1+app#2 app#3"))
	b.hangs["start app#1"] = true
	assert.Equal(t, "start app#1, start app#2", b.pass(0))
	b.release()
	assert.Equal(t, "start app#3", b.pass(0))
}

func TestNothingStartsWithoutAGrant(t *testing.T) {
	b := newBench(instanceOf("ip#1"))
	b.want.Grant = nil
	assert.Empty(t, b.pass(time.Hour))
}

func TestAFailedStartIsRolledBackUnlessThatIsOff(t *testing.T) {
	in := instanceOf("ip#1 fs#1 app#1")
	b := newBench(in)
	b.fails["start fs#1"] = true
	assert.Equal(t, "start ip#1, start fs#1, stop fs#1, stop ip#1", b.pass(time.Minute))
	verdict, _ := b.GaveUp()
	assert.Equal(t, Verdict{Action: spec.MonitorSwitch, Reason: "fs#1: start failed: it broke", AtStart: true}, verdict)

	in.Rollback = false
	b = newBench(in)
	b.fails["start fs#1"] = true
	assert.Equal(t, "start ip#1, start fs#1", b.pass(time.Minute))
	assert.Equal(t, cluster.StartFailed, b.Phase())
}

func TestAFailedStopLeavesWhatIsBeneathAndAsksForMoreProof(t *testing.T) {
	b := started(instanceOf("ip#1 fs#1 app#1"))
	b.fails["stop fs#1"], b.want.Mode = true, Off
	assert.Equal(t, "stop app#1, stop fs#1", b.pass(time.Hour))
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)
	b.Abandon(b.now)
	assert.Equal(t, "stop ip#1", b.pass(0))
}

func TestARestartInPlaceTakesDependentsAlongButForAnAddress(t *testing.T) {
	in := instanceOf("ip#1 fs#1 app#1 app#2")
	for i := range in.Resources {
		in.Resources[i].Restart = 1
	}
	b := started(in)
	b.crash("ip#1")
	assert.Equal(t, "stop ip#1, start ip#1", b.pass(0))
	b.crash("app#1")
	assert.Equal(t, "stop app#1, start app#1", b.pass(0))
	b.crash("fs#1")
	assert.Equal(t, "stop app#2, stop app#1, stop fs#1, start fs#1, start app#1, start app#2", b.pass(0))
}

func TestRestartsAreDelayedAndCountedWithinTheirWindow(t *testing.T) {
	in := instanceOf("app#1")
	in.Resources[0].Restart, in.Resources[0].RestartDelay = 1, time.Second
	b := started(in)
	b.crash("app#1")
	assert.Equal(t, "stop app#1", b.pass(time.Second-1))
	assert.Equal(t, "start app#1", b.pass(time.Minute))
	b.crash("app#1")
	assert.Equal(t, "stop app#1, start app#1", b.pass(time.Second), "the first has left the window")
	b.crash("app#1")
	assert.Equal(t, "stop app#1", b.pass(time.Second))
	assert.True(t, b.report().Failures[2].Final)
	b.pass(time.Hour)
	assert.Empty(t, b.report().Failures)
}

func TestFailuresOnOtherNodesCountTowardsTheLimit(t *testing.T) {
	in := instanceOf("app#1")
	in.Resources[0].Restart, in.FailureLimit = 5, 3
	b := started(in)
	b.want.FailuresElsewhere = 3
	b.crash("app#1")
	assert.Equal(t, "stop app#1", b.pass(time.Second))
}

func TestAFrozenServiceIsRecoveredOnlyOnceItThaws(t *testing.T) {
	b := started(instanceOf("ip#1 app#1"))
	b.want.Frozen = true
	b.crash("app#1")
	assert.Empty(t, b.pass(time.Minute))
	assert.Equal(t, spec.Warn, b.report().Avail)
	b.want.Frozen = false
	assert.Equal(t, "stop app#1, stop ip#1", b.pass(0))
}

func TestTheSecondMonitorActionFollowsAFailedFirst(t *testing.T) {
	in := instanceOf("ip#1 app#1")
	in.MonitorActions, in.PreMonitorAction = []spec.MonitorAction{spec.MonitorFreezeStop, spec.MonitorCrash}, []string{"page"}
	b := started(in)
	b.fails["stop ip#1"], b.hangs["reset app#1"] = true, true
	b.crash("app#1")
	assert.Equal(t, "command app#1, stop app#1, stop ip#1, reset app#1", b.pass(0))
}

func TestAChangeStopsOnlyWhatItTouchesWithItsOldParameters(t *testing.T) {
	version := func(steps, id, value string, live ...string) *spec.Instance {
		in := instanceOf(steps)
		in.Find(id).Keywords["v"], in.Find(id).LiveKeywords = value, live
		return in
	}
	b := started(version("ip#1 fs#1 app#1 app#2", "app#1", "old"))
	b.Configure(version("ip#1 fs#1 app#1 app#2", "app#1", "new"))
	assert.Equal(t, "stop app#1 old, start app#1 new", b.pass(0))
	b.Configure(version("ip#1 fs#1 app#1 app#3", "app#1", "live", "v"))
	assert.Equal(t, "stop app#2, reload app#1 live, start app#3", b.pass(0))
	b.Configure(version("ip#1 fs#1 app#3", "fs#1", "moved"))
	assert.Equal(t, "stop app#3, stop app#1 live, stop fs#1, start fs#1 moved, start app#3", b.pass(0))
}

func TestAnAdoptedInstanceRunsOnUnlessItWasCaughtMidway(t *testing.T) {
	earlier := started(instanceOf("ip#1 app#1"))
	adopt := func() string {
		b := newBench(instanceOf("ip#1 app#1"))
		b.Runner, b.up = New(b, "boot"), earlier.up
		b.Adopt(b.now, earlier.Save(), true)
		return b.pass(0)
	}
	assert.Empty(t, adopt())
	earlier.Interrupt(earlier.now)
	assert.Equal(t, "stop app#1, stop ip#1, start ip#1, start app#1", adopt())
}

func TestWhatRunsUnaskedIsAnObstacleAndIsLeftAlone(t *testing.T) {
	b := newBench(instanceOf("ip#1 app#1"))
	b.up["ip#1"], b.want.Mode = true, Passive
	assert.Empty(t, b.pass(time.Minute))
	assert.Equal(t, "ip#1 is up, though holdfast did not start it", b.report().Obstacle)
}

func TestTheLeaderProvisionsEachResourceJustBeforeItsStart(t *testing.T) {
	b := newBench(instanceOf("fs#1 app#1"))
	b.want.Provision = 1
	assert.Equal(t, "provision fs#1, start fs#1, provision app#1, start app#1", b.pass(0))

	b.want = Want{Mode: Off, Provisioning: Provisioning{ID: 2, Kind: cluster.Unprovision}}
	assert.Equal(t, "stop app#1, stop fs#1, unprovision app#1, unprovision fs#1", b.pass(0))

	b.up["fs#1"], b.want.Provisioning = true, Provisioning{}
	b.Probe()
	b.pass(0)
	b.want.Provisioning = Provisioning{ID: 3, Kind: cluster.Unprovision}
	assert.Empty(t, b.pass(0))
	outcome, _ := b.ProvisioningOutcome()
	assert.Equal(t, cluster.Outcome{Request: 3, Error: "fs#1 is still in use here"}, outcome)
}
