package command

import (
	"encoding/json"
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

// asOld is a service's intent as an agent at level 1 reads it, and so as it would write it back.
func (b *bench) asOld(t *testing.T, path spec.Path) *cluster.Intent {
	stored, err := kv.Encode(&b.Service(path).Intent)
	require.NoError(t, err)
	whole, err := kv.Decode(kv.IntentKey(path), stored)
	require.NoError(t, err)
	require.Equal(t, &b.Service(path).Intent, whole)
	var intent cluster.Intent
	require.NoError(t, json.Unmarshal(stored, &intent))
	intent.KeptFrom = nil
	return &intent
}

func TestSyncedServicesLookFrozenOnlyToOldAgents(t *testing.T) {
	t.Parallel()
	b := newMixedBench(t, "held", "web")
	settle := func(kept ...string) {
		t.Helper()
		b.write(Upgrade(b.View).Ops...)
		assert.Empty(t, Upgrade(b.View).Ops)
		for path, frozen := range map[spec.Path]bool{"held": true, "web": false} {
			assert.Equal(t, frozen, b.Service(path).Intent.Frozen, path)
			assert.Equal(t, kept, b.Service(path).Intent.KeptFrom, path)
			assert.Equal(t, frozen || kept != nil, b.asOld(t, path).Frozen, path)
		}
		assert.False(t, b.asOld(t, "plain").Frozen)
	}
	b.write(Upgrade(b.View).Ops...)
	b.do(Action{Verb: Freeze}.On("held"))
	b.do(Action{Verb: Switch}.On("web"))
	b.do(Action{Verb: Start, To: "n2", AcceptDataLoss: true}.On("held"))
	settle("n2")
	assert.Nil(t, b.asOld(t, "web").Request, "an old agent that saw the switch might serve it")
	assert.NotNil(t, b.asOld(t, "held").Request, "it has to serve this one")

	// An old agent rewrites the intents and a slot, and drops what it does not know.
	b.write(
		kv.Put(kv.IntentKey("web"), b.asOld(t, "web")), kv.Put(kv.IntentKey("held"), b.asOld(t, "held")),
		kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: "n1", Epoch: 1, Released: cluster.ReleaseLost}),
	)
	settle("n2")

	b.setLevels(spec.Level1, spec.BuildLevel)
	require.Equal(t, b.RaiseLevel(), Upgrade(b.View).Ops)
	b.setLevels(spec.BuildLevel, spec.BuildLevel)
	settle()
	assert.Nil(t, b.Entry(kv.UpgradeKey).Record)
}

func TestAServiceThatAnOldAgentHasTakenIsNotKeptFromIt(t *testing.T) {
	t.Parallel()
	b := newMixedBench(t, "web")
	b.write(Upgrade(b.View).Ops...)
	b.write(kv.Put(kv.IntentKey("web"), b.asOld(t, "web")), kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: "n2", Epoch: 1}))
	b.write(Upgrade(b.View).Ops...)
	assert.False(t, b.asOld(t, "web").Frozen, "or it would not be recovered there")
}

func TestMixedClusterRefusesOnlyWhatAnOldAgentWouldGetWrong(t *testing.T) {
	t.Parallel()
	for _, a := range []Action{
		{Verb: Purge, Confirmed: true}, {Verb: Unprovision, Confirmed: true}, {Verb: Switch}, {Verb: Giveback}, {Verb: Start, To: "n2"},
	} {
		newMixedBench(t, "web").refuses(a.On("web"), "needs feature level 2, and the cluster is at 1; upgrade holdfast on n2")
	}
	for _, a := range []Action{{Verb: Switch, To: "n2"}, {Verb: Start, To: "n2"}, {Verb: Provision}} {
		b := newMixedBench(t, "web")
		b.write(Upgrade(b.View).Ops...)
		b.refuses(a.On("web"), "upgrade holdfast on n2")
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
