package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func TestAHungStopIsNamedAndEscalatesToAKillAndAVerifiedStop(t *testing.T) {
	b := started(instanceOf("ip#1 app#1"))
	assert.False(t, b.Escalate(), "nothing hangs")
	b.hangs["stop app#1"], b.want.Mode = true, Off
	began := b.Wall()
	b.pass(slowAfter / 2)
	assert.Zero(t, b.report().Action)
	b.pass(slowAfter)
	assert.Equal(t, cluster.Action{Kind: "stop", Resource: "app#1", Began: began, Limit: cluster.Duration(time.Minute)}, b.report().Action)

	assert.True(t, b.Escalate())
	assert.Equal(t, "kill app#1, stop app#1", b.pass(0))
	assert.True(t, b.Escalating())
	assert.Equal(t, cluster.Stopping, b.Phase(), "the kill proves nothing")
	b.release()
	assert.Equal(t, "stop ip#1", b.pass(0))
	assert.False(t, b.Escalating())
	assert.True(t, b.Empty())
}

func TestAForcedStopThatCannotBeVerifiedFails(t *testing.T) {
	b := started(instanceOf("ip#1 app#1"))
	b.hangs["stop app#1"], b.want.Mode = true, Off
	b.pass(time.Second)
	b.hangs["stop app#1"], b.fails["stop app#1"] = false, true
	b.Escalate()
	assert.Equal(t, "kill app#1, stop app#1", b.pass(0))
	assert.Equal(t, cluster.StopFailed, b.Phase())
	assert.False(t, b.Escalating())
}

func TestAHungStartThatIsForcedHasFailed(t *testing.T) {
	b := newBench(instanceOf("ip#1 app#1"))
	b.hangs["start app#1"] = true
	b.pass(time.Second)
	assert.Equal(t, "the start of app#1", b.report().Action.String())
	b.Escalate()
	assert.Equal(t, "kill app#1, stop app#1, stop ip#1", b.pass(0))
	verdict, _ := b.GaveUp()
	assert.Contains(t, verdict.Reason, "abort --force")
}
