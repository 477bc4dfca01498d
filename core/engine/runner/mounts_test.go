package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
)

func (b *bench) mount(devices ...string) {
	b.watchers[""](b.now, port.Result{Mounts: devices})
	b.pass(0)
}

func TestADiskThatACommandMountsNeedsMoreThanTheLeaseUnlessTheFileSaysOtherwise(t *testing.T) {
	b := started(instanceOf("app#1"))
	b.mount("/dev/sdb")
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)
	b.mount()
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
	b.spec.ProofChosen = true
	b.mount("/dev/sdb")
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
}

func TestAStopEndsOnlyOnceWhatCommandsMountedIsUnmounted(t *testing.T) {
	earlier := started(instanceOf("ip#1 app#1"))
	earlier.mount("/dev/sdb")
	b := newBench(instanceOf("ip#1 app#1"))
	b.Adopt(b.now, earlier.Save(), true)
	b.want.Mode, b.fails["unmount "] = Passive, true
	assert.Equal(t, "stop app#1, stop ip#1, unmount", b.pass(0))
	assert.Equal(t, cluster.StopFailed, b.Phase())

	clear(b.fails)
	b.Retry(b.now)
	assert.Equal(t, "unmount", b.pass(0))
	assert.Equal(t, cluster.Idle, b.Phase())
}

func TestTheStopsTriggersAreRunForAServiceWhoseRecordsWereLost(t *testing.T) {
	in := instanceOf("ip#1 app#1")
	in.Resources[1].Hooks = map[spec.Action]spec.Hooks{spec.ActionStop: {Post: []string{"undo"}}}
	b := newBench(in)
	b.want.Mode = Passive
	b.RecallOwnership([]string{"/dev/sdb"})
	assert.Equal(t, "stop app#1, unmount", b.pass(0))
	assert.Equal(t, cluster.Idle, b.Phase())
}

func TestAStartIsGivenTheLatestNote(t *testing.T) {
	b := newBench(instanceOf("fs#1"))
	b.want.Notes, b.note = map[string]string{"fs#1": "the last owner's"}, "this node's"
	b.pass(0)
	assert.Equal(t, "the last owner's", b.given)
	b.Restart(nil)
	b.pass(0)
	assert.Equal(t, "this node's", b.given)
}

func TestATriggerThatFailsIsAnEvent(t *testing.T) {
	b := started(instanceOf("app#1"))
	b.want.Mode, b.warnings = Passive, []string{"post_stop failed"}
	b.pass(0)
	assert.Contains(t, b.events, cluster.Event{Kind: cluster.EventWarning, Resource: "app#1", Message: "post_stop failed"})
}

func TestTheTimeOfAStartOutlastsRestartsOfTheAppAndTheAgent(t *testing.T) {
	earlier := started(instanceOf("app#1"))
	began := earlier.Save().Began
	assert.NotZero(t, began)
	earlier.pass(time.Minute)
	earlier.Restart(nil)
	earlier.mount("/dev/sdb")

	b := newBench(instanceOf("app#1"))
	b.now = earlier.now
	b.Adopt(b.now, earlier.Save(), true)
	assert.Equal(t, began, b.Save().Began)

	b.want.Mode = Passive
	b.pass(0)
	b.want.Mode = Active
	b.pass(0)
	assert.Greater(t, b.Save().Began, began)
}
