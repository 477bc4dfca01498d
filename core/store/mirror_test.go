package store_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/core/store"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

// follower keeps a copy of a KV's state by way of a mirror.
type follower struct {
	*testing.T
	kv     *sim.KV
	mirror *store.Mirror
	copied map[store.Key]store.Entry
	// index is that of the newest journal in the copy.
	index uint64
}

func newFollower(t *testing.T) *follower {
	return &follower{T: t, kv: sim.NewKV(), mirror: store.NewMirror(), copied: map[store.Key]store.Entry{}}
}

func (f *follower) write(node string, ops ...store.Op) {
	result, _, err := f.kv.Txn(append(ops, store.JournalOps(f.kv.Get(store.JournalKey(node)), f.kv.Index(), ops)...))
	require.NoError(f, err)
	require.True(f, result.Applied())
}

func (f *follower) notice(index uint64) {
	f.mirror.Notice(f.kv.List(f.mirror.Watched(), index).Entries)
}

// read answers the mirror's next read as of an index, and holds any update to be
// the whole state of one moment, no earlier than the last.
func (f *follower) read(index uint64) (fresh bool) {
	prefixes := f.mirror.NextRead()
	require.LessOrEqual(f, len(prefixes), store.MaxOps)
	update, fresh := f.mirror.Absorb(prefixes, f.kv.Read(prefixes, index))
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
	state, newest := map[store.Key]store.Entry{}, uint64(0)
	for _, entry := range f.kv.List(store.State, index).Entries {
		state[entry.Key], newest = entry, max(newest, entry.Index)
	}
	require.Equal(f, state, f.copied, "the copy is not the state at %d", index)
	require.GreaterOrEqual(f, newest, f.index)
	f.index = newest
	return fresh
}

func (f *follower) catchUp() {
	f.notice(f.kv.Index())
	for reads := 0; f.mirror.Behind(); reads++ {
		require.Less(f, reads, 10)
		require.True(f, f.read(f.kv.Index()))
	}
}

// slotKey gives keys of which some are prefixes of others.
func slotKey(n int) store.Key { return store.SlotKey(spec.Path(fmt.Sprint("s", n/20)), n%20) }

func TestMirrorOnlyEverShowsWholeStatesInOrder(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := newFollower(t), rand.New(rand.NewPCG(seed, 0))
			keys, batch, eagerness := 5<<random.IntN(7), 1+random.IntN(store.MaxOps-4), 1+random.IntN(6)
			nodes := 3 << random.IntN(5)
			f.mirror.ByGroups = seed%2 == 0
			lagging := func() uint64 { return f.kv.Index() - random.Uint64N(min(f.kv.Index(), 4)) }
			for step := range 150 {
				switch {
				case random.IntN(100) == 0:
					f.mirror.ByGroups = !f.mirror.ByGroups
				case random.IntN(7) >= eagerness:
					var ops []store.Op
					for _, n := range random.Perm(keys)[:random.IntN(min(batch, keys)+1)] {
						op := store.Put(slotKey(n), &cluster.Slot{Token: cluster.Token(step)})
						if random.IntN(4) == 0 {
							op = store.Delete(op.Key)
						}
						ops = append(ops, op)
					}
					f.write(fmt.Sprint("n", random.IntN(nodes)), ops...)
				case random.IntN(2) == 0:
					f.notice(lagging())
				case f.mirror.Behind():
					f.read(lagging())
				}
			}
			f.catchUp()
			require.Equal(t, f.kv.Index(), f.index)
		})
	}
}

func TestMirrorReadsOnlyWhatChangedUnlessItFellFarBehind(t *testing.T) {
	f := newFollower(t)
	f.write("n1", store.Put(slotKey(0), &cluster.Slot{}))
	f.catchUp()
	f.write("n1", store.Put(slotKey(1), &cluster.Slot{}))
	f.notice(f.kv.Index())
	require.Equal(t, []store.Key{store.Journals, slotKey(1), store.Marks}, f.mirror.NextRead())
	require.False(t, f.read(f.kv.Index()-1), "a lagging server's answer")

	f.catchUp()

	fallBehind := func(transactions int) {
		for n := range transactions {
			f.write("n1", store.Put(slotKey(n), &cluster.Slot{Token: cluster.Token(f.kv.Index())}))
		}
		f.notice(f.kv.Index())
	}
	fallBehind(20)
	for f.mirror.Behind() {
		require.NotContains(t, f.mirror.NextRead(), store.State)
		f.read(f.kv.Index())
	}
	fallBehind(store.KeptChanges + 1)
	require.Equal(t, []store.Key{store.State}, f.mirror.NextRead())
	f.catchUp()

	t.Log("the ring comes round between the journal and the read")
	fallBehind(20)
	for range store.KeptChanges - 10 {
		f.write("n1")
	}
	f.catchUp()
}

// crowd returns a mirror that goes by groups, and has followed a write of each of many nodes.
func crowd(t *testing.T) *follower {
	f := newFollower(t)
	f.mirror.ByGroups = true
	for n := range 250 {
		f.write(fmt.Sprint("n", n+1))
	}
	f.catchUp()
	return f
}

func TestMirrorOfALargeClusterReadsOneGroupOfJournals(t *testing.T) {
	f := crowd(t)
	f.write("n1", store.Put(slotKey(1), &cluster.Slot{}))
	f.write("n7", store.Put(slotKey(2), &cluster.Slot{}))
	f.notice(f.kv.Index())
	require.Equal(t, []store.Key{"state/journals/6/", store.Marks}, f.mirror.NextRead())
	require.True(t, f.read(f.kv.Index()))
	require.Equal(t, []store.Key{slotKey(1), slotKey(2), store.Marks}, f.mirror.NextRead())
	require.False(t, f.read(f.kv.Index()-1), "a lagging server's answer")
	require.True(t, f.read(f.kv.Index()))
	require.False(t, f.mirror.Behind())
}

func TestMirrorOfALargeClusterRefusesARestoredState(t *testing.T) {
	for name, writer := range map[string]string{"another group": "n2", "the same group": "n7"} {
		t.Run("a later write in "+name, func(t *testing.T) {
			f, restored := crowd(t), crowd(t)
			f.write("n1", store.Put(slotKey(1), &cluster.Slot{}))
			f.catchUp()
			f.kv = restored.kv
			f.write(writer)
			f.write(writer)
			f.notice(f.kv.Index())
			require.False(t, f.read(f.kv.Index()))
		})
	}
}

func TestMirrorKeepsNoValueThatARestoreTookBeforeItsJournalWasSeen(t *testing.T) {
	f, restored := crowd(t), crowd(t)
	f.write("n2", store.Put(slotKey(1), &cluster.Slot{Token: 1}))
	restored.write("n2", store.Put(slotKey(1), &cluster.Slot{Token: 1}))
	f.notice(f.kv.Index())
	f.read(f.kv.Index())
	f.write("n1", store.Put(slotKey(1), &cluster.Slot{Token: 2}))
	f.read(f.kv.Index())

	f.kv = restored.kv
	f.write("n7") // of n1's group
	f.write("n7")
	f.catchUp()
	require.Equal(t, &cluster.Slot{Token: 1}, f.copied[slotKey(1)].Record)
}

func TestMirrorGetsPastAMarkWithoutAJournal(t *testing.T) {
	f := crowd(t)
	_, _, err := f.kv.Txn([]store.Op{store.Put(store.MarkKey("n1"), &cluster.Mark{})})
	require.NoError(t, err)
	f.catchUp()
}

func TestDoubtFindsALockThatEndedWithItsSession(t *testing.T) {
	f := newFollower(t)
	session := f.kv.CreateSession("n1")
	f.write("n1", f.kv.Get(slotKey(0)).Lock(&cluster.Slot{}, session)...)
	f.catchUp()
	require.Equal(t, session, f.copied[slotKey(0)].Session)
	f.kv.DestroySession(session)
	f.mirror.Doubt(slotKey(0))
	f.catchUp()
	require.Empty(t, f.copied[slotKey(0)].Session)
}
