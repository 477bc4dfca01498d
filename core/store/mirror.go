package store

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/cluster"
)

const (
	// A journal goes back this far. A reader that falls further behind reads all.
	journalTransactions = 12
	journalKeys         = 128
	// After this many reads without catching up, one read of everything ends the chase.
	maxRounds = 8
)

// JournalOp records a transaction's writes in the node's journal, which was last
// read as previous. Every transaction that writes under [State] needs one.
func JournalOp(previous Entry, nonce uint64, ops []Op) Op {
	var keys []string
	for _, op := range ops {
		if op.Writes() && op.Key.Under(State) && !slices.Contains(keys, string(op.Key)) {
			keys = append(keys, string(op.Key))
		}
	}
	journal := &cluster.Journal{Sequence: 1, Nonce: nonce}
	if last, ok := previous.Record.(*cluster.Journal); ok {
		journal.Sequence = last.Sequence + 1
		first, total := len(last.Changed), len(keys)
		for first > 0 && len(last.Changed)-first < journalTransactions-1 && total+len(last.Changed[first-1]) <= journalKeys {
			first--
			total += len(last.Changed[first])
		}
		journal.Changed = slices.Clone(last.Changed[first:])
	}
	journal.Changed = append(journal.Changed, keys)
	return previous.Replace(journal)
}

// Mirror follows [State] by way of the journals. It does no I/O: it says what to
// read, and turns the answers into updates. After each update the copy is the
// state as it was at one moment, never part of one transaction without the rest.
type Mirror struct {
	// journals are the newest seen. Their keys are in wanted, staged or published.
	journals map[Key]Entry
	wanted   map[Key]bool
	staged   map[Key]Entry
	rounds   int
	readAll  bool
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
	return &Mirror{journals: map[Key]Entry{}, wanted: map[Key]bool{}, staged: map[Key]Entry{}, readAll: true}
}

// Notice takes the journals among entries, and notes the keys that they tell of.
func (m *Mirror) Notice(entries []Entry) {
	for _, entry := range entries {
		journal, ok := entry.Record.(*cluster.Journal)
		known := m.journals[entry.Key]
		if !ok || entry.Index <= known.Index {
			continue
		}
		missed := journal.Sequence
		if last, ok := known.Record.(*cluster.Journal); ok {
			missed -= last.Sequence
		}
		m.journals[entry.Key], m.staged[entry.Key] = entry, entry
		if missed > uint64(len(journal.Changed)) {
			m.readAll = true
			continue
		}
		for _, keys := range journal.Changed[uint64(len(journal.Changed))-missed:] {
			for _, key := range keys {
				m.wanted[Key(key)] = true
			}
		}
	}
}

// Doubt asks for a key again. The end of a session changes keys behind the journals' back.
func (m *Mirror) Doubt(key Key) { m.wanted[key] = true }

// Behind reports whether there is anything to read.
func (m *Mirror) Behind() bool { return m.readAll || len(m.wanted) > 0 || len(m.staged) > 0 }

// NextRead returns the prefixes to read, in one request, for [Mirror.Absorb].
func (m *Mirror) NextRead() []Key {
	if m.readAll || m.rounds >= maxRounds || len(m.wanted) > maxRounds*MaxOps/2 {
		return []Key{State}
	}
	keys := slices.Sorted(maps.Keys(m.wanted))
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
	m.Notice(entries)
	complete := slices.Contains(prefixes, State)
	if complete {
		m.staged, m.readAll = found, false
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
	if m.readAll || len(m.wanted) > 0 {
		m.rounds++
		return nil, true
	}
	update = &Update{Entries: slices.Collect(maps.Values(m.staged)), Complete: complete}
	m.staged, m.rounds = map[Key]Entry{}, 0
	return update, true
}
