package store

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/cluster"
)

// One read of everything ends a chase that has gone on for too many reads, or that
// has too many keys to fetch. Both limits rise with the size of the state.
const (
	minRounds = 24
	minKeys   = 256
)

// Mirror follows [State] by way of the journals. It does no I/O: it says what to
// read, and turns the answers into updates. After each update the copy is the
// state as it was at one moment, never part of one transaction without the rest.
type Mirror struct {
	// journals are the newest seen. Their keys are in wanted, staged or published.
	journals map[Key]Entry
	wanted   map[Key]bool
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
	return &Mirror{journals: map[Key]Entry{}, wanted: map[Key]bool{}, owed: map[Key]uint64{}, staged: map[Key]Entry{}, readAll: true}
}

// Notice takes the journals among entries, and notes the keys that they tell of.
func (m *Mirror) Notice(entries []Entry) {
	for _, entry := range entries {
		journal, ok := entry.Record.(*cluster.Journal)
		known := m.journals[entry.Key]
		if !ok || entry.Index <= known.Index {
			continue
		}
		m.journals[entry.Key], m.staged[entry.Key] = entry, entry
		first := NextSequence(known)
		if journal.Sequence-first >= KeptChanges {
			m.readAll = true
			continue
		}
		for sequence := first; sequence <= journal.Sequence; sequence++ {
			if i := len(journal.Changed) - 1 - int(journal.Sequence-sequence); i >= 0 {
				m.want(journal.Changed[i])
				continue
			}
			key := ChangesKey(entry.Key.Leaf(), sequence)
			m.readAll = m.readAll || m.owed[key] != 0 // the ring has come round
			m.owed[key] = sequence
		}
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

// Doubt asks for a key again. The end of a session changes keys behind the journals' back.
func (m *Mirror) Doubt(key Key) { m.wanted[key] = true }

// Behind reports whether there is anything to read.
func (m *Mirror) Behind() bool { return m.readAll || len(m.wanted) > 0 || len(m.staged) > 0 }

// NextRead returns the prefixes to read, in one request, for [Mirror.Absorb].
func (m *Mirror) NextRead() []Key {
	if m.readAll || m.rounds >= max(minRounds, m.size/MaxOps) || len(m.wanted)+len(m.owed) > max(minKeys, m.size/4) {
		return []Key{State}
	}
	keys := append(slices.Sorted(maps.Keys(m.owed)), slices.Sorted(maps.Keys(m.wanted))...)
	return append(keys[:min(len(keys), MaxOps-1)], Journals)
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
	for key, known := range m.journals {
		if found[key].Index < known.Index {
			return nil, false
		}
	}
	m.settle(prefixes, entries)
	m.Notice(entries)
	complete := slices.Contains(prefixes, State)
	if complete {
		m.staged, m.size, m.readAll = found, len(found), false
		clear(m.owed)
		clear(m.wanted)
	}
	for _, key := range prefixes {
		if key != State && key != Journals && key.Under(State) {
			entry := found[key]
			entry.Key = key
			m.staged[key] = entry
			delete(m.wanted, key)
		}
	}
	if m.readAll || len(m.wanted)+len(m.owed) > 0 {
		m.rounds++
		return nil, true
	}
	update = &Update{Entries: slices.Collect(maps.Values(m.staged)), Complete: complete}
	m.staged, m.rounds = map[Key]Entry{}, 0
	return update, true
}
