package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Services whose hard affinities name each other can leave a node only together. Each stops once a better node would take them
// all, and the probes keep it from coming back for just as long. When all are down, the first chooses as at any start.

// companions is the service's [planner.cycle], or nil unless that has several failover services which all run or are to run.
func (p *planner) companions(svc *Service) []*Service {
	// The cycle may be remembered, so reached is what tells a Placer whose files this rests on.
	if len(svc.Policy.HardAffinity) == 0 || len(p.reached(svc)) == 1 {
		return nil
	}
	cycle := p.cycle(svc)
	if len(cycle) == 1 || slices.ContainsFunc(cycle, func(member *Service) bool {
		return member.flex() || p.head(member) != member || !p.hasOwner(member) && !p.mayBeWanted(member)
	}) {
		return nil
	}
	return cycle
}

// suppose has the rules take the services to be wherever one of them is wanted, until undo is called.
func (p *planner) suppose(together []*Service) (undo func()) {
	before := p.together
	p.together = together
	return func() { p.together = before }
}

// couldGather reports whether each of the services is on the node, or would get there.
func (p *planner) couldGather(companions []*Service, node *Node) bool {
	defer p.suppose(companions)()
	for _, member := range companions {
		if p.slotOn(member, node) != nil {
			continue
		}
		// One that has stopped is awaited, as while its copies are read.
		r := p.ruleOut(member, node)
		if p.mayRunOn(member, node.Name) || r.applies() && (!r.passing || p.hasOwner(member)) || !p.wouldLeaveFor(member, node) {
			return false
		}
	}
	return true
}

// wouldLeaveFor reports whether the probes would move the service to the node from wherever it runs.
func (p *planner) wouldLeaveFor(svc *Service, to *Node) bool {
	j := p.newJob(svc)
	for _, slot := range j.owned {
		if svc.phase(slot) == cluster.Stopping {
			continue
		}
		from := p.node(slot.Owner)
		if svc.Intent.Frozen || svc.keptDown() || svc.placing() != nil || svc.Policy.Placement == spec.PlaceNone ||
			j.leftAlone(from) || p.failingProbes(svc, from) <= p.failingProbes(svc, to) {
			return false
		}
		for member := range p.group(svc) {
			if report := member.report(from); report != nil && report.Stays {
				return false
			}
		}
		if only, h := j.readiness(); h != nil || len(only) > 0 {
			return false
		}
	}
	return true
}

// byCompanions keeps the first of a cycle from a node to which the others could not follow, if there is one to which they could.
func (p *planner) byCompanions(svc *Service, node *Node) ruling {
	companions, request := p.companions(svc), svc.placing()
	if companions == nil || companions[0] != svc || request != nil && (request.ForceAffinity || request.To != "") ||
		p.couldGather(companions, node) {
		return ruling{}
	}
	for i := range p.Nodes {
		if p.couldGather(companions, &p.Nodes[i]) {
			return ruling{rule: RuleHardAffinity, words: words{" cannot take all the services that go with it (hard_affinity)"}}
		}
	}
	return ruling{}
}

// commonRefuge is where the services would go if they all stopped.
func (j *job) commonRefuge(companions []*Service) (candidate, *hindrance) {
	defer j.suppose(companions)()
	best, _ := j.bestTwo(companions[0], func(node *Node) bool { return !j.mayRunOn(j.svc, node.Name) && j.couldGather(companions, node) })
	if best == nil {
		return candidate{}, passing("no node that passes can take it together with the services of its hard_affinity")
	}
	return *best, j.awaitProbes(j.svc, best.node)
}
