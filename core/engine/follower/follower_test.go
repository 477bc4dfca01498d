package follower_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/testing/fake"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

type bench struct {
	*fake.World
	*follower.Follower
	machine *fake.Machine
}

func newBench(t *testing.T, members ...string) *bench {
	b := &bench{World: fake.NewWorld(t)}
	b.Found("n1")
	for _, name := range members {
		b.Write(kv.Put(kv.MemberKey(name), &cluster.Member{Node: name, State: cluster.Active, Epoch: 1}))
	}
	b.machine = b.Add("n1")
	b.start()
	return b
}

func (b *bench) start() {
	l := loop.New(b.machine.Config, b.machine.Ports(), loop.Steps{Enter: func() {}, Round: func() { b.Follow(); b.CheckTold() }})
	b.Follower, b.machine.Wake = follower.New(l, fake.Deaf()), func() { l.Handle(func() {}) }
	b.Until("the view is current", b.Current)
}

func (b *bench) allow(name string) {
	b.WriteBatch("n2", kv.Put(kv.AllowedKey(name), &cluster.Allowed{Node: name}))
}

func (b *bench) shows(name string) func() bool {
	return func() bool { return b.View().Entry(kv.AllowedKey(name)).Record != nil }
}

func TestTheViewFollowsOtherNodesBatches(t *testing.T) {
	for size, members := range map[string][]string{"small": {"n2"}, "large": {"n2", "n3", "n4", "n5", "n6", "n7", "n8", "n9"}} {
		t.Run(size, func(t *testing.T) {
			b := newBench(t, members...)
			assert.Len(t, b.LivePeers(), len(members))
			b.allow("first")
			b.allow("second")
			b.Until("the view shows the second batch", b.shows("second"))
			assert.True(t, b.shows("first")())
		})
	}
}

func TestAServerThatLagsNeitherTakesTheViewBackNorCausesSafeMode(t *testing.T) {
	b := newBench(t, "n2")
	earlier := b.Consul.Index()
	b.allow("n2")
	b.Until("the view shows it", b.shows("n2"))
	b.machine.Lag = earlier
	b.Run(10 * fake.Lease)
	assert.True(t, b.shows("n2")())
	assert.False(t, b.InSafeMode())
}

func TestConsulOutOfReachIsNoSafeMode(t *testing.T) {
	b := newBench(t, "n2")
	b.machine.NoConsul = true
	b.Handle(b.Suspect)
	b.Run(10 * fake.Lease)
	require.ErrorIs(t, b.LastError(), fake.ErrUnreachable)
	assert.False(t, b.InSafeMode())
}

func TestLostRecordsCauseSafeModeAndTheNodeKeepsItsView(t *testing.T) {
	for cause, refill := range map[string]func(*bench){
		"wiped":    func(*bench) {},
		"restored": func(b *bench) { b.Found("n1") },
	} {
		t.Run(cause, func(t *testing.T) {
			b := newBench(t, "n2")
			b.allow("n2")
			b.Until("the view shows it", b.shows("n2"))
			b.Consul = sim.NewKV()
			refill(b)
			b.Until("the node is in safe mode", b.InSafeMode)
			assert.Contains(t, b.SafeModeMessage(), cause)
			assert.True(t, b.shows("n2")())
			b.Until("the other agents can learn of it", func() bool { return b.Consul.Get(kv.SafeModeKey).Record != nil })
		})
	}
}

func TestABatchThatAPeerHasSeenAndConsulLacksCausesSafeMode(t *testing.T) {
	b := newBench(t, "n2")
	b.Handle(func() { b.Hear("n3", port.Seen{{Cluster: "cluster", Node: "n2", Sequence: 7, Index: 1000}}) })
	b.Until("the node is in safe mode", b.InSafeMode)
	assert.Contains(t, b.SafeModeMessage(), "than n3 knows of")
}

func TestABatchThatAPeerHasSeenFirstIsOnlyWaitedFor(t *testing.T) {
	b := newBench(t, "n2")
	b.machine.Lag = b.Consul.Index()
	b.allow("n2")
	b.Handle(func() {
		b.Hear("n3", port.Seen{{Cluster: "cluster", Node: "n2", Sequence: 1, Index: b.Consul.Index()}})
	})
	require.NotEqual(t, loop.Never, b.AwaitedSince())
	b.Until("a verification has found it", func() bool { return b.AwaitedSince() == loop.Never })
	assert.False(t, b.InSafeMode())
}

func TestAFeatureLevelAboveTheBuildsKeepsTheNodeOutAndLeavesTheOthersAlone(t *testing.T) {
	b := newBench(t, "n2")
	b.allow("n2")
	b.Until("the view shows it", b.shows("n2"))
	identity := *b.View().Live.Identity
	identity.Format = spec.BuildLevel + 1
	_, _, err := b.Consul.Txn([]kv.Op{kv.Put(kv.IdentityKey, &identity)})
	require.NoError(t, err)
	b.Until("the node is in safe mode", b.InSafeMode)
	assert.Contains(t, b.SafeModeMessage(), "upgrade holdfast on this node")
	b.Run(fake.Lease)
	assert.Nil(t, b.Consul.Get(kv.SafeModeKey).Record)
}

func TestAServerThatStillHasWhatARestoreTookDoesNotKeepANodeFromReading(t *testing.T) {
	b := &bench{World: fake.NewWorld(t)}
	b.Found("n1")
	b.allow("lost")
	b.machine = b.Add("n1")
	b.machine.OwnServer, b.Consul = b.Consul, sim.NewKV()
	for range 10 { // a restored Consul counts on from where it was
		b.Found("n1")
	}
	b.start()
	assert.False(t, b.shows("lost")())
	assert.False(t, b.InSafeMode())
}
