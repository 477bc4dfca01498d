package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// forsaken says which service of an ha service's hard affinity has left the node, or has failed there for good.
// One that is starting there, or is being restarted in place, has not.
func (p *planner) forsaken(svc *Service, node *Node) ruling {
	if svc.Policy.Orchestrate != spec.OrchestrateHA {
		return ruling{}
	}
	for member := range p.group(svc) {
		if r := p.byReplicaOf(member, node); r.applies() {
			return r
		}
		for _, path := range member.Policy.HardAffinity {
			other := p.service(path)
			if other == nil || p.head(other) == p.head(svc) || !p.goneFrom(other, node) || p.forcedApart(svc, other, node) {
				continue
			}
			// One that runs nowhere and names this one in turn is to come here.
			if p.hasOwner(other) || other.Policy == nil || !slices.Contains(p.reached(other), member) {
				return ruling{rule: RuleHardAffinity, words: words{" no longer has ", string(path), " up (hard_affinity)"}}
			}
		}
	}
	return ruling{}
}

func (p *planner) goneFrom(svc *Service, node *Node) bool {
	head, slot, report := p.service(p.head(svc).Path), p.slotOn(svc, node), svc.report(node)
	if slot == nil {
		return !p.present(svc, node.Name) && (head == svc || !p.present(head, node.Name))
	}
	switch svc.phase(slot) {
	case cluster.StartFailed, cluster.StopFailed:
		return true
	case cluster.Stopping:
		_, final := svc.failures(node.Name)
		return final != nil
	case cluster.Running:
		return !available(report) && (report.Unrecovered || report.Condition != "" || svc.Intent.Frozen)
	}
	return false
}

// forcedApart reports whether an operator has put the service on a node without the other, which has not run there since.
func (p *planner) forcedApart(svc, other *Service, node *Node) bool {
	slot, report := p.slotOn(svc, node), other.Instances[node.Name]
	return slot != nil && slot.Forced && (report == nil || report.Token < slot.Token)
}

// forcing reports whether a start on the node is against a hard affinity, by the operator's word.
func (j *job) forcing(node *Node) bool {
	if request := j.svc.placing(); request == nil || !request.ForceAffinity {
		return false
	}
	for member := range j.group(j.svc) {
		if j.unaccompanied(member, node).applies() {
			return true
		}
	}
	return false
}
