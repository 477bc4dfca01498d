package instance

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// anyUnfenced reports whether a node may wake with a disk still mounted, or this node cannot know.
// Nothing records which services an evicted node ran once they are taken over, so any node but a witness counts.
// One that has joined again has stopped all that it ran.
func (s *Services) anyUnfenced() bool {
	return !s.state.informed || s.state.inSafeMode || !s.member.Leased() ||
		slices.ContainsFunc(s.view().Evictions(), func(eviction *cluster.Eviction) bool {
			member, known := s.view().Live.Member(eviction.Node)
			gone := !known || !member.Witness && (member.Epoch <= eviction.Epoch || member.Machine != eviction.Machine)
			return gone && !eviction.Proof.Covers(spec.ProofFabric)
		})
}
