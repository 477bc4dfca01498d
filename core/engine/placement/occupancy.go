package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// occupancy indexes what the nodes hold, and what this plan adds to it.
type occupancy struct {
	residents map[string]*residents
	claims    map[sdk.Claim][]claimant
	// reserved lists the nodes that this plan has promised to a service.
	reserved map[*Service][]string
	// free are the claims last found open to the failover service freeFor. Most
	// services claim the same on every node.
	free    []sdk.Claim
	freeFor *Service
}

// residents are the services that may be running on a node, or soon will.
type residents struct {
	all, exclusive []*Service
	// wary services have a hard anti-affinity.
	wary    []*Service
	classes map[string][]*Service
}

type claimant struct {
	svc  *Service
	node string
	// leaving is set if the claim will be released or taken over by itself.
	leaving bool
}

func (p *planner) index() *occupancy {
	if p.occupancy != nil {
		return p.occupancy
	}
	claims := 0
	for _, svc := range p.Services {
		for _, slot := range svc.Slots {
			claims += len(slot.Claims)
		}
	}
	p.occupancy = &occupancy{
		residents: make(map[string]*residents, len(p.Nodes)),
		claims:    make(map[sdk.Claim][]claimant, claims),
		reserved:  map[*Service][]string{},
	}
	for i := range p.Nodes {
		p.residents[p.Nodes[i].Name] = &residents{}
	}
	for _, svc := range p.Services {
		for _, slot := range svc.Slots {
			if !slot.Held() {
				continue
			}
			lost := p.takeable(slot)
			p.record(slot.Claims, claimant{svc, slot.Owner, lost || svc.Intent.Stopped || svc.Intent.Deleting})
			if here := p.residents[slot.Owner]; here != nil && !lost {
				for member := range p.group(svc) {
					here.add(member)
				}
			}
		}
	}
	return p.occupancy
}

func (o *occupancy) record(claims []sdk.Claim, holder claimant) {
	o.freeFor = nil
	// Claims with one holder share this slice: it is full, so an append copies it.
	alone := []claimant{holder}
	for _, claim := range claims {
		if earlier := o.claims[claim]; earlier != nil {
			o.claims[claim] = append(earlier, holder)
		} else {
			o.claims[claim] = alone
		}
	}
}

func (r *residents) add(svc *Service) {
	r.all = append(r.all, svc)
	if svc.Policy == nil {
		return
	}
	if svc.Policy.Exclusive {
		r.exclusive = append(r.exclusive, svc)
	}
	if len(svc.Policy.HardAntiAffinity) > 0 {
		r.wary = append(r.wary, svc)
	}
	for _, class := range svc.Policy.AntiAffinityClasses {
		if r.classes == nil {
			r.classes = map[string][]*Service{}
		}
		r.classes[class] = append(r.classes[class], svc)
	}
}

// reserve makes later decisions count the service and its subgroups as on the node.
func (p *planner) reserve(svc *Service, node *Node) {
	index := p.index()
	index.reserved[svc] = append(index.reserved[svc], node.Name)
	for member := range p.group(svc) {
		index.residents[node.Name].add(member)
		if report := member.report(node); report != nil {
			index.record(report.Claims, claimant{svc: member, node: node.Name})
		}
	}
}

// present reports whether the service has a slot on the node or is promised one.
func (p *planner) present(svc *Service, node string) bool {
	return p.mayRunOn(svc, node) || slices.Contains(p.index().reserved[svc], node)
}

// expected also counts a subgroup as being where its leader is.
func (p *planner) expected(svc *Service, node string) bool {
	head := p.head(svc)
	return p.present(svc, node) || head != svc && p.present(head, node)
}

// stranger is the first of the services that is not in svc's group, or nil.
func (p *planner) stranger(svc *Service, services []*Service) *Service {
	for _, other := range services {
		if p.head(other) != p.head(svc) {
			return other
		}
	}
	return nil
}

// claimed rules out a node where the service would need what another slot holds.
func (p *planner) claimed(svc *Service, node *Node, claims []sdk.Claim) ruling {
	index := p.index()
	if index.freeFor == svc && slices.Equal(index.free, claims) {
		return ruling{}
	}
	for _, claim := range claims {
		for _, holder := range index.claims[claim] {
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
		index.free, index.freeFor = claims, svc
	}
	return ruling{}
}
