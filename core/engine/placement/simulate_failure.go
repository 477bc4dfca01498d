package placement

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// fail plays the loss of nodes, up to their eviction.
func (s *simulation) fail(names []string) {
	members := s.survivors(nil)
	failed := slices.DeleteFunc(slices.Clone(members), func(node *Node) bool { return !slices.Contains(names, node.Name) })
	if len(failed) == 0 {
		return
	}
	for _, svc := range s.world.Services {
		for _, node := range failed {
			if s.slotOn(svc, node) != nil {
				s.step(StepLose, svc.Path, node.Name, node.Name+" fails")
			}
		}
	}
	s.nextRound()
	left := s.survivors(names)
	// peersLeft counts, of a node's peers, those that survive and all.
	peersLeft := func(node *Node) (surviving, all int) {
		if len(node.Peers) == 0 {
			return len(slices.DeleteFunc(slices.Clone(left), func(other *Node) bool { return other == node })), len(members) - 1
		}
		lost := func(peer cluster.Peer) bool { return slices.Contains(names, peer.Node) }
		return len(slices.DeleteFunc(slices.Clone(node.Peers), lost)), len(node.Peers)
	}
	switch s.quorumLoss = s.QuorumLossWithout(names...); {
	case s.quorumLoss != nil:
		for _, node := range left {
			if vouchers, peers := peersLeft(node); node.Partner.Node == "" && 2*(vouchers+1) <= peers+1 {
				s.endLease(node)
			}
		}
		for _, node := range failed {
			s.leaveUnproved(node)
		}
		s.Notes = append(s.Notes, s.quorumLoss.note())
	case len(left) == 1 && len(failed) == 1 && left[0].Partner.Node == failed[0].Name:
		s.evict(failed[0], spec.ProofDevice)
		s.step(StepProve, "", failed[0].Name, left[0].Name+" has its fence device switch it off, and carries on as Consul's only server")
	default:
		for _, node := range failed {
			if voters, peers := peersLeft(node); 2*voters >= peers+1 {
				s.evict(node, spec.ProofLease)
				s.step(StepProve, "", node.Name, "its lease runs out, and the others evict it")
			} else {
				s.leaveUnproved(node)
			}
		}
		if 2*len(left) <= len(members) {
			s.Notes = append(s.Notes,
				fmt.Sprintf("%d of %d members would be left: they keep their own services only while Consul has a quorum", len(left), len(members)))
		}
	}
	s.nextRound()
}

// leaveUnproved is for a failed node that nobody can evict.
func (s *simulation) leaveUnproved(node *Node) {
	s.evict(node, "")
	node.HasFenceDevice, node.HasFabricDevice = false, false
	s.unheard = append(s.unheard, node.Name)
}

// endLease stops what a node runs. It keeps its slots.
func (s *simulation) endLease(node *Node) {
	for _, svc := range s.world.Services {
		if s.slotOn(svc, node) != nil {
			svc.rest(node.Name)
			s.step(StepStop, svc.Path, node.Name, "its lease ends, as it has neither Consul nor a majority")
		}
	}
}

func (q *QuorumLoss) note() string {
	note := q.Reason + "; nothing would start or move, and commands would wait, until " + q.Until
	if q.Remedy != "" {
		note += " with `" + q.Remedy + "`"
	}
	return note
}
