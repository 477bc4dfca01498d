package peer

import (
	"github.com/holdfast-ha/holdfast/core/port"
	peerv1 "github.com/holdfast-ha/holdfast/proto/holdfast/peer/v1"
)

func encodeSeen(seen port.Seen) []*peerv1.Transaction {
	list := make([]*peerv1.Transaction, len(seen))
	for i, t := range seen {
		list[i] = &peerv1.Transaction{Cluster: t.Cluster, Generation: t.Generation, Node: t.Node, Sequence: t.Sequence, Index: t.Index}
	}
	return list
}

func decodeSeen(list []*peerv1.Transaction) (seen port.Seen) {
	for i, t := range list[:min(len(list), len(seen))] {
		seen[i] = port.Transaction{
			Cluster: t.GetCluster(), Generation: t.GetGeneration(), Node: t.GetNode(), Sequence: t.GetSequence(), Index: t.GetIndex(),
		}
	}
	return seen
}
