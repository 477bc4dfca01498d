package kv

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Every agent gets several journals with each change, so a journal names only a few
// keys. What does not fit is fetched from the node's ring of changes.
const (
	journalTransactions = 4
	journalKeys         = 6
)

// Dates reports whether the key is a journal or a mark, whose index is that of a transaction on [State].
func (k Key) Dates() bool { return k.Under(Journals) || k.Under(Marks) }

// Newest is the index of the last transaction on [State] that entries tell of.
func Newest(entries []Entry) (index uint64) {
	for _, entry := range entries {
		if entry.Key.Dates() {
			index = max(index, entry.Index)
		}
	}
	return index
}

// Includes reports whether a journal has come by way of its node's transaction with this sequence and index.
func Includes(journal Entry, sequence, index uint64) bool {
	last := NextSequence(journal) - 1
	return last == sequence && journal.Index == index || last > sequence && journal.Index > index
}

// JournalOps record a transaction's writes for the node whose journal was last read
// as previous. Every transaction that writes under [State] needs them. The journal comes last.
func JournalOps(previous Entry, nonce uint64, ops []Op) []Op {
	changes := &cluster.Changes{Sequence: NextSequence(previous), Keys: []string{}}
	for _, op := range ops {
		if op.Writes() && op.Key.Under(State) && !slices.Contains(changes.Keys, string(op.Key)) {
			changes.Keys = append(changes.Keys, string(op.Key))
		}
	}
	var recent [][]string
	if last, ok := previous.Record.(*cluster.Journal); ok {
		recent = last.Changed
	}
	recent = append(slices.Clip(recent), changes.Keys)
	for len(recent) > journalTransactions || len(slices.Concat(recent...)) > journalKeys {
		recent = recent[1:]
	}
	node := previous.Key.Leaf()
	return []Op{
		Put(ChangesKey(node, changes.Sequence), changes),
		LatestOp(node, nonce),
		Put(MarkKey(node), &cluster.Mark{Node: node, Sequence: changes.Sequence}),
		previous.Replace(&cluster.Journal{Sequence: changes.Sequence, Nonce: nonce, Changed: recent}),
	}
}

// LatestOp goes into each transaction that agents are to learn of through a journal or a notice.
func LatestOp(node string, nonce uint64) Op {
	return Put(LatestKey, &cluster.Latest{Node: node, Nonce: nonce})
}

// NextSequence numbers the transaction that replaces a journal.
func NextSequence(previous Entry) uint64 {
	if last, ok := previous.Record.(*cluster.Journal); ok {
		return last.Sequence + 1
	}
	return 1
}
