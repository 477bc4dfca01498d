package kv

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Every agent gets several change logs with each change, so a change log names only a few
// keys. What does not fit is fetched from the node's ring of changes.
const (
	changeLogTransactions = 4
	changeLogKeys         = 6
)

// Dates reports whether the key is a change log or a shard version, whose index is that of a transaction on [State].
func (k Key) Dates() bool { return k.Under(ChangeLogs) || k.Under(ShardVersions) }

// Newest is the index of the last transaction on [State] that entries tell of.
func Newest(entries []Entry) (index uint64) {
	for _, entry := range entries {
		if entry.Key.Dates() {
			index = max(index, entry.Index)
		}
	}
	return index
}

// Includes reports whether a change log has come by way of its node's transaction with this sequence and index.
func Includes(changeLog Entry, sequence, index uint64) bool {
	last := NextSequence(changeLog) - 1
	return last == sequence && changeLog.Index == index || last > sequence && changeLog.Index > index
}

// ChangeLogOps record a transaction's writes for the node whose change log was last read
// as previous. Every transaction that writes under [State] needs them. The change log comes last.
func ChangeLogOps(previous Entry, nonce uint64, ops []Op) []Op {
	changes := &cluster.Changes{Sequence: NextSequence(previous), Keys: []string{}}
	for _, op := range ops {
		if op.Writes() && op.Key.Under(State) && !slices.Contains(changes.Keys, string(op.Key)) {
			changes.Keys = append(changes.Keys, string(op.Key))
		}
	}
	var recent [][]string
	if last, ok := previous.Record.(*cluster.ChangeLog); ok {
		recent = last.Changed
	}
	recent = append(slices.Clip(recent), changes.Keys)
	for len(recent) > changeLogTransactions || len(slices.Concat(recent...)) > changeLogKeys {
		recent = recent[1:]
	}
	node := previous.Key.Leaf()
	return []Op{
		Put(ChangesKey(node, changes.Sequence), changes),
		LatestOp(node, nonce),
		Put(ShardVersionKey(node), &cluster.ShardVersion{Node: node, Sequence: changes.Sequence}),
		previous.Replace(&cluster.ChangeLog{Sequence: changes.Sequence, Nonce: nonce, Changed: recent}),
	}
}

// LatestOp goes into each transaction that agents are to learn of through a change log or a member change.
func LatestOp(node string, nonce uint64) Op {
	return Put(LatestKey, &cluster.Latest{Node: node, Nonce: nonce})
}

// NextSequence numbers the transaction that replaces a change log.
func NextSequence(previous Entry) uint64 {
	if last, ok := previous.Record.(*cluster.ChangeLog); ok {
		return last.Sequence + 1
	}
	return 1
}
