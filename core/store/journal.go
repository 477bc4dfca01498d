package store

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/cluster"
)

// Every agent gets every journal with each change, so a journal names only a few
// keys. What does not fit is fetched from the node's ring of changes.
const (
	journalTransactions = 4
	journalKeys         = 6
)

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
	return []Op{
		Put(ChangesKey(previous.Key.Leaf(), changes.Sequence), changes),
		LatestOp(previous.Key.Leaf(), nonce),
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
