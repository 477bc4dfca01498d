package kv_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

// follower keeps a copy of a KV's state by way of a mirror.
type follower struct {
	*testing.T
	keys   *sim.KV
	mirror *kv.Mirror
	copied map[kv.Key]kv.Entry
	// index is that of the newest change log in the copy.
	index uint64
}

func newFollower(t *testing.T) *follower {
	return &follower{T: t, keys: sim.NewKV(), mirror: kv.NewMirror(), copied: map[kv.Key]kv.Entry{}}
}

func (f *follower) write(node string, ops ...kv.Op) {
	result, _, err := f.keys.Txn(append(ops, kv.ChangeLogOps(f.keys.Get(kv.ChangeLogKey(node)), f.keys.Index(), ops)...))
	require.NoError(f, err)
	require.True(f, result.Applied())
}

func (f *follower) change(index uint64) {
	f.mirror.Note(f.keys.List(f.mirror.Watched(), index).Entries)
}

// read answers the mirror's next read as of an index, and holds any update to be
// the whole state of one moment, no earlier than the last.
func (f *follower) read(index uint64) (fresh bool) {
	prefixes := f.mirror.NextRead()
	require.LessOrEqual(f, len(prefixes), kv.MaxOps)
	update, fresh := f.mirror.Absorb(prefixes, f.keys.Read(prefixes, index))
	if update == nil {
		return fresh
	}
	if update.Complete {
		clear(f.copied)
	}
	for _, entry := range update.Entries {
		if f.copied[entry.Key] = entry; entry.Record == nil {
			delete(f.copied, entry.Key)
		}
	}
	state, newest := map[kv.Key]kv.Entry{}, uint64(0)
	for _, entry := range f.keys.List(kv.State, index).Entries {
		state[entry.Key], newest = entry, max(newest, entry.Index)
	}
	require.Equal(f, state, f.copied, "the copy is not the state at %d", index)
	require.GreaterOrEqual(f, newest, f.index)
	f.index = newest
	return fresh
}

func (f *follower) catchUp() {
	f.change(f.keys.Index())
	for reads := 0; f.mirror.Behind(); reads++ {
		require.Less(f, reads, 10)
		require.True(f, f.read(f.keys.Index()))
	}
}

// slotKey gives keys of which some are prefixes of others.
func slotKey(n int) kv.Key { return kv.SlotKey(spec.Path(fmt.Sprint("s", n/20)), n%20) }

func TestMirrorOnlyEverShowsWholeStatesInOrder(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := newFollower(t), rand.New(rand.NewPCG(seed, 0))
			keys, batch, eagerness := 5<<random.IntN(7), 1+random.IntN(kv.MaxOps-4), 1+random.IntN(6)
			nodes := 3 << random.IntN(5)
			f.mirror.ByShards = seed%2 == 0
			lagging := func() uint64 { return f.keys.Index() - random.Uint64N(min(f.keys.Index(), 4)) }
			for step := range 150 {
				switch {
				case random.IntN(100) == 0:
					f.mirror.ByShards = !f.mirror.ByShards
				case random.IntN(7) >= eagerness:
					var ops []kv.Op
					for _, n := range random.Perm(keys)[:random.IntN(min(batch, keys)+1)] {
						op := kv.Put(slotKey(n), &cluster.Slot{Token: cluster.Token(step)})
						if random.IntN(4) == 0 {
							op = kv.Delete(op.Key)
						}
						ops = append(ops, op)
					}
					f.write(fmt.Sprint("n", random.IntN(nodes)), ops...)
				case random.IntN(2) == 0:
					f.change(lagging())
				case f.mirror.Behind():
					f.read(lagging())
				}
			}
			f.catchUp()
			require.Equal(t, f.keys.Index(), f.index)
		})
	}
}

func TestMirrorReadsOnlyWhatChangedUnlessItFellFarBehind(t *testing.T) {
	f := newFollower(t)
	f.write("n1", kv.Put(slotKey(0), &cluster.Slot{}))
	f.catchUp()
	f.write("n1", kv.Put(slotKey(1), &cluster.Slot{}))
	f.change(f.keys.Index())
	require.Equal(t, []kv.Key{kv.ChangeLogs, slotKey(1), kv.ShardVersions}, f.mirror.NextRead())
	require.False(t, f.read(f.keys.Index()-1), "a lagging server's answer")

	f.catchUp()

	fallBehind := func(transactions int) {
		for n := range transactions {
			f.write("n1", kv.Put(slotKey(n), &cluster.Slot{Token: cluster.Token(f.keys.Index())}))
		}
		f.change(f.keys.Index())
	}
	fallBehind(20)
	for f.mirror.Behind() {
		require.NotContains(t, f.mirror.NextRead(), kv.State)
		f.read(f.keys.Index())
	}
	fallBehind(kv.KeptChanges + 1)
	require.Equal(t, []kv.Key{kv.State}, f.mirror.NextRead())
	f.catchUp()

	t.Log("the ring comes round between the change log and the read")
	fallBehind(20)
	for range kv.KeptChanges - 10 {
		f.write("n1")
	}
	f.catchUp()
}

// largeCluster returns a mirror that goes by shards, and has followed a write of each of many nodes.
func largeCluster(t *testing.T) *follower {
	f := newFollower(t)
	f.mirror.ByShards = true
	for n := range 250 {
		f.write(fmt.Sprint("n", n+1))
	}
	f.catchUp()
	return f
}

func TestMirrorOfALargeClusterReadsOneGroupOfChangeLogs(t *testing.T) {
	f := largeCluster(t)
	f.write("n1", kv.Put(slotKey(1), &cluster.Slot{}))
	f.write("n7", kv.Put(slotKey(2), &cluster.Slot{}))
	f.change(f.keys.Index())
	require.Equal(t, []kv.Key{"state/journals/6/", kv.ShardVersions}, f.mirror.NextRead())
	require.True(t, f.read(f.keys.Index()))
	require.Equal(t, []kv.Key{slotKey(1), slotKey(2), kv.ShardVersions}, f.mirror.NextRead())
	require.False(t, f.read(f.keys.Index()-1), "a lagging server's answer")
	require.True(t, f.read(f.keys.Index()))
	require.False(t, f.mirror.Behind())
}

func TestMirrorOfALargeClusterRefusesARestoredState(t *testing.T) {
	for name, writer := range map[string]string{"another group": "n2", "the same group": "n7"} {
		t.Run("a later write in "+name, func(t *testing.T) {
			f, restored := largeCluster(t), largeCluster(t)
			f.write("n1", kv.Put(slotKey(1), &cluster.Slot{}))
			f.catchUp()
			f.keys = restored.keys
			f.write(writer)
			f.write(writer)
			f.change(f.keys.Index())
			require.False(t, f.read(f.keys.Index()))
		})
	}
}

func TestMirrorKeepsNoValueThatARestoreTookBeforeItsChangeLogWasSeen(t *testing.T) {
	f, restored := largeCluster(t), largeCluster(t)
	f.write("n2", kv.Put(slotKey(1), &cluster.Slot{Token: 1}))
	restored.write("n2", kv.Put(slotKey(1), &cluster.Slot{Token: 1}))
	f.change(f.keys.Index())
	f.read(f.keys.Index())
	f.write("n1", kv.Put(slotKey(1), &cluster.Slot{Token: 2}))
	f.read(f.keys.Index())

	f.keys = restored.keys
	f.write("n7") // of n1's shard
	f.write("n7")
	f.catchUp()
	require.Equal(t, &cluster.Slot{Token: 1}, f.copied[slotKey(1)].Record)
}

func TestMirrorGetsPastAMarkWithoutAChangeLog(t *testing.T) {
	f := largeCluster(t)
	_, _, err := f.keys.Txn([]kv.Op{kv.Put(kv.ShardVersionKey("n1"), &cluster.ShardVersion{})})
	require.NoError(t, err)
	f.catchUp()
}

func TestDoubtFindsALockThatEndedWithItsSession(t *testing.T) {
	f := newFollower(t)
	session := f.keys.CreateSession("n1")
	f.write("n1", f.keys.Get(slotKey(0)).Lock(&cluster.Slot{}, session)...)
	f.catchUp()
	require.Equal(t, session, f.copied[slotKey(0)].Session)
	f.keys.DestroySession(session)
	f.mirror.Doubt(slotKey(0))
	f.catchUp()
	require.Empty(t, f.copied[slotKey(0)].Session)
}
