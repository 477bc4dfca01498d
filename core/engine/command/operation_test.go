package command

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestARepeatedCommandJoinsTheOperationUnderWay(t *testing.T) {
	for _, action := range []Action{{Verb: Switch, To: "n2"}, {Verb: Switch, To: "n1"}, {Verb: Start}, {Verb: Stop}, {Verb: Snapshot}} {
		b := newScene(t)
		first := b.give(action)
		again := b.do(action.On("web"))
		assert.False(t, again.Writes(), action)
		assert.Equal(t, first, again.Operations[web].ID, action)
	}
}

func TestACommandThatChangesNothingChecksThatTheViewIsCurrent(t *testing.T) {
	b := newScene(t)
	b.give(Action{Verb: Freeze})
	intent := b.Entry(kv.IntentKey("web"))
	assert.Contains(t, b.do(Action{Verb: Freeze}.On("web")).Ops, intent.Unchanged())
	assert.Contains(t, b.do(NodeThaw.On("n1", "ann")).Ops, b.Entry(kv.NodeIntentKey("n1")).Unchanged())
}

func TestASwitchToAnotherNodeWaitsForNoChecks(t *testing.T) {
	b := newScene(t)
	b.give(Action{Verb: Switch, To: "n2"})
	assert.Len(t, b.Plan().Of("web").Stops, 1)
}

func TestOnlyTheLatestOperationsAreKeptAndThoseUnderWay(t *testing.T) {
	b := newScene(t)
	ids := []uint64{b.give(Action{Verb: Switch, To: "n2"})}
	for range 3 * keptOperations {
		ids = append(ids, b.give(Action{Verb: Freeze}))
	}
	var kept []uint64
	for _, operation := range b.Operations(web).Latest {
		kept = append(kept, operation.ID)
	}
	assert.Equal(t, slices.Concat(ids[:1], ids[len(ids)-keptOperations+1:]), kept)

	b.finish(strings.Repeat("long ", cluster.MaxOutcome))
	assert.Len(t, b.kept(web, ids[0]).Message, cluster.MaxOutcome)
	assert.Empty(t, b.Waiting())
}

func TestOperationsOutlastADeletedServiceUntilThereAreTooMany(t *testing.T) {
	b := newScene(t)
	frozen := b.give(Action{Verb: Freeze})
	const deleted = keptDeleted + 20
	for i := range deleted {
		subject := cluster.Subject{Service: spec.Path(fmt.Sprint("s", i))}
		b.do(b.applying(subject.Service, plainFile))
		id := b.do(Action{Verb: Delete}.On(subject.Service)).Operations[subject].ID
		b.write(kv.Delete(kv.IntentKey(subject.Service)))
		b.requireProgress(subject, id, cluster.Done, "deleted")
	}
	b.kept(web, frozen)
	subjects, err := Selector{Terms: []string{"s*"}}.Subjects(b.View)
	require.NoError(t, err)
	assert.Len(t, subjects, keptDeleted+2, "the two nodes have no operations, and leave room")
	assert.NotContains(t, subjects, cluster.Subject{Service: "s0"})
	assert.Contains(t, subjects, cluster.Subject{Service: spec.Path(fmt.Sprint("s", deleted-1))})
}

func TestStampDatesOnlyWhatTheChangeBeginsOrEnds(t *testing.T) {
	b := newScene(t)
	for second, verb := range []Verb{Restart, Freeze, Stop} {
		change, err := Action{Verb: verb}.On("web")(b.View)
		require.NoError(t, err)
		Stamp(change.Ops, time.Unix(int64(second), 0))
		b.write(change.Ops...)
	}
	var times [][2]time.Time
	for _, operation := range b.Operations(web).Latest {
		times = append(times, [2]time.Time{operation.Began, operation.Ended})
	}
	assert.Equal(t, [][2]time.Time{{time.Unix(0, 0), time.Unix(2, 0)}, {time.Unix(1, 0), time.Unix(1, 0)}, {time.Unix(2, 0), {}}}, times)
}
