package placement

import (
	"slices"
)

// byAffinity applies the rules that depend on where other services are.
func (p *planner) byAffinity(svc *Service, node *Node) ruling {
	if request := p.head(svc).placing(); request != nil && request.ForceAffinity {
		return ruling{}
	}
	if svc.Policy.Exclusive {
		if other := p.stranger(svc, topic{node: node.Name}); other != nil {
			return p.clash(RuleExclusive, other, ", and this service is exclusive")
		}
	}
	if other := p.stranger(svc, topic{rule: RuleExclusive, node: node.Name}); other != nil {
		return p.clash(RuleExclusive, other, ", which is exclusive")
	}
	for _, path := range svc.Policy.HardAntiAffinity {
		if other := p.service(path); other != nil && p.head(other) != p.head(svc) && p.expected(other, node.Name) {
			return p.clash(RuleHardAntiAffinity, other, " (hard_anti_affinity)")
		}
	}
	if r := p.unaccompanied(svc, node); r.applies() {
		return r
	}
	if r := p.byReplicaOf(svc, node); r.applies() {
		return r
	}
	// The other's rule is about its start, so it lasts only until that is over.
	for other := range p.occupants(topic{rule: RuleHardAntiAffinity, node: node.Name, name: string(svc.Path)}) {
		if p.head(other.svc) != p.head(svc) && !p.runsOn(other.svc, node) {
			why := words{" is starting ", string(other.svc.Path), ", whose hard_anti_affinity names this service"}
			return ruling{rule: RuleHardAntiAffinity, passing: true, words: why}
		}
	}
	return ruling{}
}

func (p *planner) clash(rule Rule, other *Service, why string) ruling {
	intent := &p.head(other).Intent
	return ruling{rule: rule, passing: intent.Stopped || intent.Deleting, words: words{" has ", string(other.Path), why}}
}

// unaccompanied applies hard_affinity.
func (p *planner) unaccompanied(svc *Service, node *Node) ruling {
	var result ruling
	for _, path := range svc.Policy.HardAffinity {
		other := p.service(path)
		r := ruling{rule: RuleHardAffinity, words: words{" does not have ", string(path), " up (hard_affinity)"}}
		if other == nil {
			return r
		}
		if p.head(other) == p.head(svc) || p.upOn(other, node) || slices.Contains(p.together, other) {
			continue
		}
		r.passing = p.onItsWay(other)
		if !p.hasOwner(other) {
			r.other = p.head(other)
			if cycle := p.cycle(svc); slices.Contains(cycle, other) {
				if p.goesAhead(svc, other, cycle, node) {
					continue
				}
				if first := cycle[0]; !r.passing && first != svc && !p.hasOwner(first) {
					r.passing, r.other = true, first
					if !p.onItsWay(first) {
						r.needsStart = first.Path
					}
				}
			}
		}
		if !r.passing {
			return r
		}
		if !result.applies() {
			result = r
		}
	}
	return result
}

// goesAhead reports whether svc may start without other, which is down and names
// it in turn. The first of such a cycle starts anywhere while all are down; the
// rest join a member that is up, in order.
func (p *planner) goesAhead(svc, other *Service, cycle []*Service, node *Node) bool {
	if byPrecedence(svc, other) > 0 {
		return false
	}
	allDown := true
	for _, member := range cycle {
		if member == svc {
			continue
		}
		if p.upOn(member, node) {
			return true
		}
		allDown = allDown && !p.hasOwner(member) && len(p.promises(member)) == 0
	}
	return allDown && cycle[0] == svc
}

// cycle lists, by precedence, the services whose hard affinities lead from svc
// and back to it.
func (p *planner) cycle(svc *Service) []*Service {
	cycle, known := p.cycles[svc]
	if known {
		return cycle
	}
	for _, other := range p.reached(svc) {
		if slices.Contains(p.reached(other), svc) {
			cycle = append(cycle, other)
		}
	}
	slices.SortFunc(cycle, byPrecedence)
	if p.cycles == nil {
		p.cycles = map[*Service][]*Service{}
	}
	p.cycles[svc] = cycle
	for _, member := range cycle {
		p.cycles[member] = cycle
	}
	return cycle
}

// reached lists svc and all that its hard affinities lead to.
func (p *planner) reached(svc *Service) []*Service {
	found := []*Service{svc}
	for i := 0; i < len(found); i++ {
		for _, path := range found[i].Policy.HardAffinity {
			if other := p.service(path); other != nil && other.Policy != nil && !slices.Contains(found, other) {
				found = append(found, other)
			}
		}
	}
	return found
}
