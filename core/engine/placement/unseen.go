package placement

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// unseen returns the eviction of a node that may have done more with a service than Consul shows, or nil.
// See [cluster.Eviction.UnseenAt]. A slot that was taken later has had its wait.
func (s *Input) unseen(svc *Service, node *Node) *cluster.Eviction {
	if node == nil || !svc.Lists(*node) {
		return nil
	}
	eviction, last := s.eviction(node.Name, node.Epoch), svc.lastSlot()
	if eviction == nil || eviction.UnseenAt == 0 || eviction.Proof == spec.ProofOperator || last != nil && last.Token > eviction.UnseenAt {
		return nil
	}
	return eviction
}

// awaitUnseen treats each unseen node of the service, or of a subgroup, as the last owner that it may have been.
func (j *job) awaitUnseen() (wait *hindrance) {
	if !slices.ContainsFunc(j.Evictions, func(eviction *cluster.Eviction) bool { return eviction.UnseenAt != 0 }) {
		return nil
	}
	for member := range j.group(j.svc) {
		for i := range j.Nodes {
			if eviction := j.unseen(member, &j.Nodes[i]); eviction != nil {
				wait = cmp.Or(wait, j.doubtUnseen(member, eviction).about(member, j.svc))
			}
		}
	}
	return wait
}

func (j *job) doubtUnseen(svc *Service, eviction *cluster.Eviction) *hindrance {
	name, need := eviction.Node, svc.strongestProof()
	if !eviction.Proof.Covers(need) {
		needed := !j.clusterFrozen()
		if unproved := (Unproved{Node: name, Epoch: eviction.Epoch, Need: need}); needed && !slices.Contains(j.out.Unproved, unproved) {
			j.out.Unproved = append(j.out.Unproved, unproved)
		}
		return j.doubt(&cluster.Slot{Owner: name, Epoch: eviction.Epoch, Proof: need}, needed)
	}
	if request := j.svc.placing(); request != nil && request.AcceptDataLoss || !j.mayHaveLaterData(svc, name) {
		return nil
	}
	return lasting("holdfast node confirm-down "+name, "%s has not been seen since the other nodes came back, "+
		"and may have later data if Consul was restored meanwhile; if it was, start %[1]s instead", name)
}

func (s *Service) strongestProof() spec.Proof {
	strongest := spec.ProofLease
	for _, report := range s.Instances {
		if report.Proof != "" && !strongest.Covers(report.Proof) {
			strongest = report.Proof
		}
	}
	return strongest
}

// mayHaveLaterData is false of a replica that could not have been promoted without a node that is here.
func (p *planner) mayHaveLaterData(svc *Service, name string) bool {
	last := svc.lastSlot()
	return len(p.newestData(svc)) > 0 || last != nil && slices.ContainsFunc(last.Primaries, func(record cluster.Primary) bool {
		// A live owner may have changed the record since a restore.
		if !record.Replication.Waits() || record.Node == name || p.owner(last) != nil {
			return true
		}
		return slices.Contains(record.Confirming, name) &&
			!slices.ContainsFunc(record.Confirming, func(other string) bool { return p.unseen(svc, p.node(other)) == nil })
	})
}
