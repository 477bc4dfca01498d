package command

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// setLevels gives the cluster and n2 their feature levels. n1 runs this build.
func (b *bench) setLevels(ofCluster, ofN2 spec.Level) {
	b.SetLive(view.ReadLive([]kv.Entry{
		{Key: kv.IdentityKey, Record: &cluster.Identity{Format: ofCluster, ID: "id"}},
		{Key: kv.MemberKey("n1"), Record: &cluster.Member{Node: "n1", State: cluster.Active, Epoch: 1, Level: spec.BuildLevel}},
		{Key: kv.MemberKey("n2"), Record: &cluster.Member{Node: "n2", State: cluster.Active, Epoch: 1, Level: ofN2}},
	}))
}

// newMixedBench has an old n2, and a service "plain". The others have a sync, and last ran on n1.
func newMixedBench(t *testing.T, synced ...spec.Path) *bench {
	b := newBench(t, append(synced, "plain")...)
	b.setLevels(spec.Level1, 0)
	copies := cluster.Copies{{Resource: "sync#1", Copy: sdk.Copy{State: sdk.CopyWhole, Mirror: true}}}
	for _, path := range synced {
		b.write(
			kv.Put(kv.SlotKey(path, 0), &cluster.Slot{Owner: "n1", Epoch: 1, Copies: copies, Released: cluster.ReleaseStopped}),
			kv.Put(kv.InstanceKey(path, "n1"), &cluster.Instance{Epoch: 1, Phase: cluster.Idle, Copies: copies}),
		)
	}
	return b
}

func (b *bench) frozen() (paths []spec.Path) {
	for _, path := range b.Paths() {
		if b.Service(path).Intent.Frozen {
			paths = append(paths, path)
		}
	}
	return paths
}

func TestSyncedServicesAreFrozenWhileAnOldAgentCouldTakeThem(t *testing.T) {
	t.Parallel()
	b := newMixedBench(t, "held", "risked", "web")
	b.do(Action{Verb: Freeze}.On("held"))
	b.write(Upgrade(b.View).Ops...)
	assert.Equal(t, []spec.Path{"held", "risked", "web"}, b.frozen())

	b.do(Action{Verb: Thaw}.On("risked"))
	assert.Empty(t, Upgrade(b.View).Ops, "an operator's thaw stands")

	b.write(kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: "n1", Epoch: 1, Released: cluster.ReleaseLost}))
	assert.Empty(t, Upgrade(b.View).Ops, "an old agent that drops the slot's copies thaws nothing")

	b.setLevels(spec.Level1, spec.BuildLevel)
	require.Equal(t, b.RaiseLevel(), Upgrade(b.View).Ops)
	b.setLevels(spec.BuildLevel, spec.BuildLevel)
	b.write(Upgrade(b.View).Ops...)
	assert.Equal(t, []spec.Path{"held"}, b.frozen(), "an operator's freeze stands")
	assert.Nil(t, b.Entry(kv.UpgradeKey).Record)
	assert.Empty(t, Upgrade(b.View).Ops)
}

func TestMixedClusterRefusesOnlyWhatAnOldAgentWouldGetWrong(t *testing.T) {
	t.Parallel()
	for _, a := range []Action{
		{Verb: Purge, Confirmed: true}, {Verb: Unprovision, Confirmed: true}, {Verb: Switch}, {Verb: Giveback}, {Verb: Start, To: "n2"},
	} {
		newMixedBench(t, "web").refuses(a.On("web"), "needs feature level 2, and the cluster is at 1; upgrade holdfast on n2")
	}
	for _, a := range []Action{{Verb: Start}, {Verb: Start, To: "n2"}, {Verb: Switch, To: "n2"}, {Verb: Giveback}} {
		b := newMixedBench(t)
		b.do(a.On("plain"))
		assert.Equal(t, a.To, b.Service("plain").Intent.Request.To)
	}
	b := newMixedBench(t, "db", "web")
	b.do(Action{Verb: Start}.On("web"))
	assert.Equal(t, "n1", b.Service("web").Intent.Request.To, "or the old agent would choose by the order of the nodes")
	b.do(Action{Verb: Start, To: "n2", AcceptDataLoss: true}.On("db"))
	assert.Equal(t, "n2", b.Service("db").Intent.Request.To)
}
