package rebuild_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/rebuild"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// writtenOn is the snapshot, as of index 10, after one transaction of a node.
func writtenOn(node string, index uint64, changes records) *view.View {
	changes[kv.ChangeLogKey(node)] = &cluster.ChangeLog{Sequence: 11}
	entries := slices.DeleteFunc(copyAt(10, nil).Entries(), func(entry kv.Entry) bool { return changes[entry.Key] != nil })
	for key, record := range changes {
		entries = append(entries, kv.Entry{Key: key, Index: index, Record: record})
	}
	return view.Restore("", entries)
}

func TestWritesToTheRestoredConsulDoNotDisplaceWhatItLost(t *testing.T) {
	running, edited := &cluster.Instance{Phase: cluster.Running}, cluster.Text("[DEFAULT]\npriority = 1\n")
	claim := sdk.Claim("ip:10.0.0.9")
	taken := &cluster.Slot{Owner: "n1", Epoch: 1, Token: 19, Claims: []sdk.Claim{claim}}
	lost := writtenOn("n1", 20, records{webSlot: taken, kv.FileKey("web"): edited, kv.InstanceKey("web", "n1"): running})
	onRestored := records{
		webSlot:                 &cluster.Slot{Owner: "n2", Epoch: 1, Token: 29},
		kv.NodeIntentKey("n2"):  &cluster.NodeIntent{Frozen: true},
		kv.MemberKey("n1"):      member("n1", cluster.Evicted, 1),
		kv.EvictionKey("n1", 1): &cluster.Eviction{Node: "n1", Epoch: 1, Proof: spec.ProofLease},
	}
	plan := planOf(t, rebuild.Views{"n1": lost, "n2": writtenOn("n2", 30, onRestored)})
	require.Equal(t, taken, plan.Records[webSlot])
	require.Equal(t, &cluster.ClaimHolder{Service: "web"}, plan.Records[kv.ClaimKey(claim)])
	require.Equal(t, edited, plan.Records[kv.FileKey("web")])
	require.Equal(t, &cluster.NodeIntent{Frozen: true}, plan.Records[kv.NodeIntentKey("n2")])
	require.Equal(t, member("n1", cluster.Active, 1), plan.Records[kv.MemberKey("n1")])
	require.NotContains(t, plan.Records, kv.EvictionKey("n1", 1))

	t.Log("if both run the service, both must stop")
	onRestored[kv.InstanceKey("web", "n2")] = running
	plan = planOf(t, rebuild.Views{"n1": lost, "n2": writtenOn("n2", 30, onRestored)})
	require.False(t, plan.Records[webSlot].(*cluster.Slot).Held())
	require.NotContains(t, plan.Records, kv.ClaimKey(claim))
}

func TestANodeThatHasItsLeaseFromTheRestoredConsulIsNotEvicted(t *testing.T) {
	renewed := member("n2", cluster.Active, 1)
	renewed.Heartbeat++
	evicted := records{n2: member("n2", cluster.Evicted, 1)}
	onRestored := records{n2: renewed}
	views := func() rebuild.Views {
		return rebuild.Views{"n1": writtenOn("n1", 20, evicted), "n2": copyAt(10, onRestored)}
	}

	t.Log("n1 has seen the member's record, but not the eviction record")
	plan := planOf(t, views())
	require.Equal(t, renewed, plan.Records[n2])
	require.NotContains(t, plan.Records, kv.EvictionKey("n2", 1))

	t.Log("the eviction record stands unless n2 has started something again")
	evicted[kv.EvictionKey("n2", 1)] = &cluster.Eviction{Node: "n2", Epoch: 1, Proof: spec.ProofLease}
	onRestored[kv.InstanceKey("web", "n2")] = &cluster.Instance{Phase: cluster.StopFailed}
	require.Contains(t, planOf(t, views()).Records, kv.EvictionKey("n2", 1))

	onRestored[kv.InstanceKey("web", "n2")] = &cluster.Instance{Phase: cluster.Running}
	plan = planOf(t, views())
	require.Equal(t, renewed, plan.Records[n2])
	require.NotContains(t, plan.Records, kv.EvictionKey("n2", 1))
}

func TestARestoredMemberRecordWithANewIndexDoesNotTakeAnEpochBack(t *testing.T) {
	rejoined := member("n2", cluster.Active, 2)
	entries := copyAt(10, nil).Entries()
	entries[slices.IndexFunc(entries, func(entry kv.Entry) bool { return entry.Key == n2 })].Index = 30
	plan := planOf(t, rebuild.Views{"n1": view.Restore("", entries), "n2": copyAt(20, records{n2: rejoined})})
	require.Equal(t, rejoined, plan.Records[n2])
}

func TestTheOwnersVersionOfASlotOutweighsItsReleaseAsLost(t *testing.T) {
	alone := cluster.Primaries{{Resource: "app#1", Node: "n1", Token: 9, Replication: sdk.Synchronous}}
	lost := writtenOn("n1", 20, records{webSlot: &cluster.Slot{Owner: "n1", Epoch: 1, Token: 9, Primaries: alone}})
	restored := writtenOn("n2", 30, records{webSlot: &cluster.Slot{Owner: "n1", Epoch: 1, Token: 9, Released: cluster.ReleaseLost}})
	plan := planOf(t, rebuild.Views{"n1": lost, "n2": restored})
	require.NotNil(t, plan.Records[webSlot].(*cluster.Slot).Primaries.Of("app#1"))
}

func TestAMergeEndsTheOperationsThatAreUnderWay(t *testing.T) {
	web := cluster.Subject{Service: "web"}
	waiting := cluster.Operation{ID: 19, Goal: &cluster.Goal{}, Progress: cluster.Progress{State: cluster.Waiting}}
	lost := writtenOn("n1", 20, records{kv.OperationsKey(web): &cluster.Operations{Subject: web, Latest: []cluster.Operation{waiting}}})
	plan := planOf(t, rebuild.Views{"n1": lost, "n2": writtenOn("n2", 30, records{})})
	require.Equal(t, cluster.Failed, plan.Records[kv.OperationsKey(web)].(*cluster.Operations).Latest[0].State)
}
