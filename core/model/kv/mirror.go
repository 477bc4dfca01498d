package kv

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// One read of everything ends a chase that has gone on for too many reads, or that
// has too many keys to fetch. Both limits rise with the size of the state.
const (
	minRounds = 24
	minKeys   = 256
)

// A chase goes by shards only while it is short and small, as any new transaction
// then has it read its keys again.
const (
	shardRounds = 8
	shardKeys   = MaxOps / 2
)

// Mirror follows [State] by way of the change logs. It does no I/O: it says what to
// read, and turns the answers into updates. After each update the copy is the
// state as it was at one moment, never part of one transaction without the rest.
type Mirror struct {
	// ByShards spares a large cluster most of its change logs, at the price of a further read.
	ByShards bool

	// seen are the newest change logs and shard versions. The keys that they tell of are wanted, staged or published.
	seen   map[Key]Entry
	shards Shards
	wanted map[Key]bool
	// owed are the lists of changes still to be read, with the sequence that each must have.
	owed   map[Key]uint64
	staged map[Key]Entry
	// size is the number of keys at the last read of everything.
	size, rounds int
	readAll      bool
}

// Update is a step from one state to a later one.
type Update struct {
	// Entries without a record were deleted.
	Entries []Entry
	// Complete says that keys which are not among the entries do not exist.
	Complete bool
}

// NewMirror returns a mirror that has yet to read everything.
func NewMirror() *Mirror {
	return &Mirror{
		seen: map[Key]Entry{}, shards: Shards{}, wanted: map[Key]bool{}, owed: map[Key]uint64{},
		staged: map[Key]Entry{}, readAll: true,
	}
}

// Watched is the prefix whose listings [Mirror.Note] needs. Its index is the same either way.
func (m *Mirror) Watched() Key {
	if m.ByShards {
		return ShardVersions
	}
	return ChangeLogs
}

// Note takes the shard versions and change logs among entries, and notes the keys that they
// tell of. Change logs must come in whole shards.
func (m *Mirror) Note(entries []Entry) {
	for _, entry := range entries {
		known := m.seen[entry.Key]
		if !entry.Key.Dates() || entry.Index <= known.Index {
			continue
		}
		m.seen[entry.Key], m.staged[entry.Key] = entry, entry
		if changeLog, ok := entry.Record.(*cluster.ChangeLog); ok {
			m.shards.SawListed(entry.Key.shard().changeLogs(), entry.Index)
			m.followChangeLog(entry.Key.Leaf(), NextSequence(known), changeLog)
		} else {
			m.shards.SawVersion(entry.Key.shard().changeLogs(), entry.Index)
		}
	}
}

func (m *Mirror) followChangeLog(node string, first uint64, changeLog *cluster.ChangeLog) {
	if changeLog.Sequence-first >= KeptChanges {
		m.readAll = true
		return
	}
	for sequence := first; sequence <= changeLog.Sequence; sequence++ {
		if i := len(changeLog.Changed) - 1 - int(changeLog.Sequence-sequence); i >= 0 {
			m.want(changeLog.Changed[i])
			continue
		}
		key := ChangesKey(node, sequence)
		m.readAll = m.readAll || m.owed[key] != 0 // the ring has come round
		m.owed[key] = sequence
	}
}

func (m *Mirror) want(keys []string) {
	for _, key := range keys {
		m.wanted[Key(key)] = true
	}
}

// settle takes the lists of changes that a read was to bring.
func (m *Mirror) settle(prefixes []Key, entries []Entry) {
	for _, entry := range entries {
		if changes, ok := entry.Record.(*cluster.Changes); ok && changes.Sequence == m.owed[entry.Key] {
			m.want(changes.Keys)
			delete(m.owed, entry.Key)
		}
	}
	overwritten := func(key Key) bool { return m.owed[key] != 0 }
	m.readAll = m.readAll || slices.ContainsFunc(prefixes, overwritten)
}

// Doubt asks for a key again. The end of a session changes keys behind the change logs' back.
func (m *Mirror) Doubt(key Key) {
	if key.Under(ChangeLogs) {
		key = key.shard().changeLogs()
	}
	m.wanted[key] = true
}

// Behind reports whether there is anything to read.
func (m *Mirror) Behind() bool { return m.readAll || len(m.wanted) > 0 || len(m.staged) > 0 }

// NextRead returns the prefixes to read, in one request, for [Mirror.Absorb].
func (m *Mirror) NextRead() []Key {
	if m.readAll || m.rounds >= max(minRounds, m.size/MaxOps) || len(m.wanted)+len(m.owed) > max(minKeys, m.size/4) {
		return []Key{State}
	}
	changeLogs := []Key{ChangeLogs}
	if m.ByShards && m.rounds < shardRounds && len(m.wanted) < shardKeys {
		changeLogs = m.shards.Unlisted()
	}
	keys := slices.Concat(changeLogs, slices.Sorted(maps.Keys(m.owed)), slices.Sorted(maps.Keys(m.wanted)))
	return append(keys[:min(len(keys), MaxOps-1)], ShardVersions)
}

// lists reports whether a read brings a shard's change logs.
func lists(prefixes []Key, g shard) bool { return slices.ContainsFunc(prefixes, g.changeLogs().Under) }

// older reports whether an answer lacks something that has been seen.
func (m *Mirror) older(prefixes []Key, found map[Key]Entry) bool {
	for key, known := range m.seen {
		if found[key].Index >= known.Index {
			continue
		}
		// A published change log is vouched for by the shard version that was read with it.
		_, staged := m.staged[key]
		if g := key.shard(); key == g.version() || lists(prefixes, g) || staged && found[g.version()].Index < known.Index {
			return true
		}
	}
	return false
}

// Absorb takes the answer to a read. It returns an update once the mirror has
// caught up, and fresh is false if the answer is older than what it has seen.
func (m *Mirror) Absorb(prefixes []Key, entries []Entry) (update *Update, fresh bool) {
	found := make(map[Key]Entry, len(entries))
	for _, entry := range entries {
		if entry.Key.Under(State) {
			found[entry.Key] = entry
		}
	}
	if m.older(prefixes, found) {
		return nil, false
	}
	m.settle(prefixes, entries)
	m.Note(entries)
	for key, entry := range found {
		if key.Under(ShardVersions) && lists(prefixes, key.shard()) {
			m.shards.SawListed(key.shard().changeLogs(), entry.Index) // even if somebody has written the shard version alone
		}
	}
	if len(m.shards.Unlisted()) > 0 {
		// The keys may show a transaction whose change log is unseen, and whose loss in a restore would be too.
		m.rounds++
		return nil, true
	}
	complete := slices.Contains(prefixes, State)
	if complete {
		m.staged, m.size, m.readAll = found, len(found), false
		clear(m.owed)
		clear(m.wanted)
	}
	for _, key := range prefixes {
		if delete(m.wanted, key); key != State && key.Under(State) && !key.Dates() {
			entry := found[key]
			entry.Key = key
			m.staged[key] = entry
		}
	}
	if m.readAll || len(m.wanted)+len(m.owed) > 0 {
		m.rounds++
		return nil, true
	}
	update = &Update{Entries: slices.Collect(maps.Values(m.staged)), Complete: complete}
	// A map that was once large stays slow to go through.
	m.staged, m.wanted, m.rounds = map[Key]Entry{}, map[Key]bool{}, 0
	return update, true
}
