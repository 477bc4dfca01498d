package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
)

func withData() *spec.Instance {
	in := instanceOf("fs#1 app#1")
	in.Find("fs#1").DataDir = "/srv"
	return in
}

func TestNothingStartsOnHalfARestore(t *testing.T) {
	in := withData()
	in.Rollback, in.Find("fs#1").Optional = false, true
	b := newBench(in)
	b.fails["start fs#1"], b.breakage = true, port.ErrUnrestored
	assert.Equal(t, "start fs#1", b.pass(0))
	b.up["fs#1"] = true
	assert.Empty(t, b.pass(2*time.Hour))
	assert.Equal(t, spec.Down, b.report().Resources[0].Status, "though its checks find it mounted")
	assert.Empty(t, b.Save().Started, "so that the next agent starts it again")

	clear(b.fails)
	b.Retry(b.now)
	assert.Equal(t, "stop fs#1, start fs#1, start app#1", b.pass(0))
}

func TestAStartThatAProvisionOvertakesIsNoFailure(t *testing.T) {
	b := newBench(instanceOf("fs#1"))
	b.hangs["start fs#1"], b.fails["start fs#1"] = true, true
	b.pass(0)
	b.want.Provision = 7
	b.release()
	b.hangs["provision fs#1"] = true
	assert.Equal(t, "stop fs#1, provision fs#1", b.pass(0))
	assert.Empty(t, b.report().Failures)
}

func TestASnapshotEndsBeforeItsStorageStops(t *testing.T) {
	b := started(withData())
	b.hangs["snapshot"], b.want.Snapshot = true, &cluster.SnapshotRequest{ID: 1}
	assert.Equal(t, "snapshot", b.pass(0))
	b.want.Mode = Off
	assert.Equal(t, "stop app#1, stop fs#1", b.pass(0))
	assert.Equal(t, cluster.Outcome{Request: 1, Error: "it was interrupted"}, b.report().Snapshot)
}

func TestNoSnapshotIsMadeOfStorageThatIsNotUp(t *testing.T) {
	b := started(withData())
	b.want.Frozen = true
	b.crash("fs#1")
	b.pass(0)
	b.want.Snapshot = &cluster.SnapshotRequest{ID: 1}
	assert.Empty(t, b.pass(0))
	assert.Equal(t, "fs#1 is not up", b.report().Snapshot.Error)
}

func TestModulesRunByScheduleAndByOrderButNeverAtOnce(t *testing.T) {
	in := instanceOf("app#1")
	in.Compliance = &spec.Compliance{Schedule: "hourly"}
	b := newBench(in)
	b.want.Mode, b.due = Passive, func(last time.Time) port.Due { return port.Due{At: last.Add(time.Hour), Plain: true} }
	b.RecallAnswers(cluster.Outcome{}, &cluster.Audit{Request: 1, Began: b.Wall()})
	b.want.Audit = &cluster.AuditRequest{ID: 1}
	assert.Empty(t, b.pass(59*time.Minute))
	b.hangs["compliance"] = true
	assert.Equal(t, "compliance", b.pass(2*time.Minute))
	b.want.Audit = &cluster.AuditRequest{ID: 2}
	assert.Empty(t, b.pass(0))
	b.release()
	assert.Equal(t, "compliance", b.pass(time.Minute))
	assert.EqualValues(t, 2, b.report().Audit.Request)
}

func TestAContainerIsBlamedForWhatEndsWithIt(t *testing.T) {
	in := instanceOf("container#1 app#1")
	in.Find("container#1").Restart, in.Find("app#1").Container = 1, "container#1"
	b := started(in)
	b.pass(time.Second)
	b.up["container#1"] = false
	b.crash("app#1")
	assert.Equal(t, "stop app#1, stop container#1, start container#1, start app#1", b.pass(0))
	assert.Len(t, b.report().Failures, 1)
}
