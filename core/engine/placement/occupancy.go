package placement

import (
	"iter"
	"slices"
	"sort"

	"github.com/holdfast-ha/holdfast/sdk"
)

// occupancy lists the services that may be running, or soon will, under each topic that another service may ask about.
type occupancy map[topic][]occupant

// topic is a claim, or the services on one node that a rule is about. Without a rule it is all of them.
type topic struct {
	rule Rule
	node string
	// name is the claim, the class, or the service that a hard anti-affinity names.
	name string
}

type occupant struct {
	svc *Service
	// holder has the slot: svc itself, or its leader. What is held is listed by the holders' paths.
	holder *Service
	node   string
	// leaving is set if a claim will be released or taken over by itself.
	leaving bool
}

func (o occupancy) insert(at topic, entry occupant) {
	list := o[at]
	end := len(list)
	if end > 0 && list[end-1].holder.Path > entry.holder.Path {
		end = sort.Search(end, func(i int) bool { return list[i].holder.Path > entry.holder.Path })
	}
	o[at] = slices.Insert(list, end, entry)
}

// remove takes out the first that is listed for the entry's holder.
func (o occupancy) remove(at topic, entry occupant) {
	list := o[at]
	if len(list) == 1 {
		delete(o, at)
		return
	}
	first := sort.Search(len(list), func(i int) bool { return list[i].holder.Path >= entry.holder.Path })
	o[at] = slices.Delete(list, first, first+1)
}

// occupied gives note all that a service's slots occupy.
func (p *planner) occupied(svc *Service, note func(topic, occupant)) {
	for _, slot := range svc.Slots {
		if !slot.Held() {
			continue
		}
		lost := p.takeable(slot)
		entry := occupant{svc: svc, holder: svc, node: slot.Owner, leaving: lost || svc.Intent.Stopped || svc.Intent.Deleting}
		entry.claim(slot.Claims, note)
		if !lost {
			for entry.svc = range p.group(svc) {
				entry.reside(note)
			}
		}
	}
}

func (o occupant) claim(claims []sdk.Claim, note func(topic, occupant)) {
	for _, claim := range claims {
		note(topic{rule: RuleClaim, name: string(claim)}, o)
	}
}

func (o occupant) reside(note func(topic, occupant)) {
	note(topic{node: o.node}, o)
	policy := o.svc.Policy
	if policy == nil {
		return
	}
	if policy.Exclusive {
		note(topic{rule: RuleExclusive, node: o.node}, o)
	}
	for _, path := range policy.HardAntiAffinity {
		note(topic{rule: RuleHardAntiAffinity, node: o.node, name: string(path)}, o)
	}
	for _, class := range policy.AntiAffinityClasses {
		note(topic{rule: RuleClasses, node: o.node, name: class}, o)
	}
}

// occupants yields those that hold a slot, and then those that this plan has promised one.
func (p *planner) occupants(at topic) iter.Seq[occupant] {
	p.contend()
	if p.held == nil {
		p.indexHeld()
	}
	return func(yield func(occupant) bool) {
		for _, list := range [...][]occupant{p.held[at], p.promised[at]} {
			for _, entry := range list {
				if !yield(entry) {
					return
				}
			}
		}
	}
}

func (p *planner) indexHeld() {
	services, claims := p.all(), 0
	for _, svc := range services {
		for _, slot := range svc.Slots {
			claims += len(slot.Claims)
		}
	}
	p.held = make(occupancy, claims+len(p.Nodes))
	for _, svc := range services {
		p.occupied(svc, p.held.insert)
	}
}

// reserve makes later decisions count the service and its subgroups as on the node.
func (p *planner) reserve(svc *Service, node *Node) {
	if p.promised == nil {
		p.promised, p.reserved = occupancy{}, map[*Service][]string{}
	}
	p.reserved[svc], p.freeFor = append(p.reserved[svc], node.Name), nil
	promise := func(at topic, entry occupant) { p.promised[at] = append(p.promised[at], entry) }
	for member := range p.group(svc) {
		entry := occupant{svc: member, holder: svc, node: node.Name}
		entry.reside(promise)
		if report := member.report(node); report != nil {
			entry.claim(report.Claims, promise)
		}
	}
}

// promises lists the nodes that this plan has promised to a service.
func (p *planner) promises(svc *Service) []string {
	if p.turn != nil && p.turn.about != svc {
		p.contend()
	}
	return p.reserved[svc]
}

// present reports whether the service has a slot on the node or is promised one.
func (p *planner) present(svc *Service, node string) bool {
	return p.mayRunOn(svc, node) || slices.Contains(p.promises(svc), node)
}

// expected also counts a subgroup as being where its leader is.
func (p *planner) expected(svc *Service, node string) bool {
	head := p.head(svc)
	return p.present(svc, node) || head != svc && p.present(head, node)
}

// stranger is the first occupant that is not in svc's group, or nil.
func (p *planner) stranger(svc *Service, at topic) *Service {
	for other := range p.occupants(at) {
		if p.head(other.svc) != p.head(svc) {
			return other.svc
		}
	}
	return nil
}

// claimed rules out a node where the service would need what another slot holds.
func (p *planner) claimed(svc *Service, node *Node, claims []sdk.Claim) ruling {
	if p.contend(); p.freeFor == svc && slices.Equal(p.free, claims) {
		return ruling{}
	}
	needed := slices.Clip(claims)
	for _, claim := range claims {
		if wide := claim.OnAllLinks(); wide != claim {
			needed = append(needed, wide)
		}
	}
	for _, claim := range needed {
		for holder := range p.occupants(topic{rule: RuleClaim, name: string(claim)}) {
			// A failover service's own slot is free by the time that it starts again.
			if holder.svc != svc || svc.flex() && holder.node != node.Name && !holder.leaving {
				return ruling{
					rule: RuleClaim, passing: holder.leaving, other: holder.svc,
					words: words{" needs ", string(claim), ", which is held by ", string(holder.svc.Path)},
				}
			}
		}
	}
	if !svc.flex() {
		p.free, p.freeFor = claims, svc
	}
	return ruling{}
}
