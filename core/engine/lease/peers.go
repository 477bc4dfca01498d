package lease

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// DefaultMaxPeers keeps a node's idle work from growing with a large cluster. The
// fewer it names, the likelier that a loss of many nodes takes half of them too.
const DefaultMaxPeers = 16

// CheckMaxPeers refuses a number of peers that cannot be taken evenly from both sides of a ring.
func CheckMaxPeers(most int) error {
	if most < 2 || most%2 != 0 {
		return fmt.Errorf("a node cannot count on %d peers: use an even number from 2", most)
	}
	return nil
}

// Choose returns the peers that a node names in its terms, in the order given: all
// of them, or the nearest on a ring. Nodes that know the same members name each
// other, and one member's coming or going changes the terms of its neighbours only.
// The ring is in the order of the names' hashes, so a rack is spread all round it.
func Choose(node string, others []cluster.Peer, most int) []cluster.Peer {
	if len(others) <= most {
		return others
	}
	distances := make([]uint64, len(others))
	own := ringPosition(node)
	for i, other := range others {
		distances[i] = ringPosition(other.Node) - own // wraps round
	}
	sorted := slices.Sorted(slices.Values(distances))
	lastAhead, firstBehind := sorted[most/2-1], sorted[len(sorted)-most/2]
	chosen := make([]cluster.Peer, 0, most)
	for i, other := range others {
		if distances[i] <= lastAhead || distances[i] >= firstBehind {
			chosen = append(chosen, other)
		}
	}
	return chosen
}

func ringPosition(node string) uint64 {
	sum := sha256.Sum256([]byte(node))
	return binary.BigEndian.Uint64(sum[:])
}
