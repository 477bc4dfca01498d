package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func describe(relation spec.Relation) string {
	if relation.Node == "" {
		return string(relation.Service)
	}
	return string(relation.Service) + "@" + relation.Node
}

func (s *Input) hasOwner(svc *Service) bool {
	return slices.ContainsFunc(svc.Slots, func(slot *cluster.Slot) bool { return s.owner(slot) != nil })
}

// missingParent is the first parent that is not up, or nil. A subgroup starts
// before its leader and after the leader has its slot, so neither waits for the
// other as a parent.
func (p *planner) missingParent(svc *Service) *spec.Relation {
	for i := range svc.Policy.Parents {
		relation := &svc.Policy.Parents[i]
		parent := p.service(relation.Service)
		if parent == nil {
			return relation
		}
		if p.head(parent) == svc || p.head(svc) == parent || slices.Contains(p.together, p.head(parent)) {
			continue
		}
		if !slices.ContainsFunc(parent.Slots, func(slot *cluster.Slot) bool {
			node := p.runner(parent, slot)
			return (relation.Node == "" || relation.Node == slot.Owner) &&
				node != nil && available(parent.Instances[slot.Owner]) && !p.evacuating(parent, node)
		}) {
			return relation
		}
	}
	return nil
}

// evacuating reports whether a drain or a shutdown is about to stop the node's
// instance. A child that started now would lose its parent halfway.
func (p *planner) evacuating(svc *Service, node *Node) bool {
	head := p.head(svc)
	if !node.emptying() || node.State != cluster.Leaving && (head.Intent.Frozen || head.Policy == nil) {
		return false
	}
	h := p.awaitChildren(head, node)
	return h == nil || !h.Stuck
}

// awaitParents says which parent of the service or of a subgroup is not up.
func (p *planner) awaitParents(svc *Service) *hindrance {
	for member := range p.group(svc) {
		relation := p.missingParent(member)
		if relation == nil {
			continue
		}
		var h *hindrance
		switch parent := p.service(relation.Service); {
		case parent == nil:
			h = lasting("", "its parent %s does not exist", relation.Service)
		case p.head(parent) == svc:
			// One subgroup waits for another on the node that they share.
			continue
		case relation.Node != "" && !p.mayRunOn(parent, relation.Node) && !p.onItsWay(parent) && p.hasOwner(parent):
			h = lasting(p.head(parent).command("switch")+" --to "+relation.Node, "its parent %s is not up", describe(*relation))
		case p.onItsWay(parent):
			h = passing("its parent %s is not up yet", describe(*relation))
		default:
			h = lasting(p.head(parent).revival(), "its parent %s is not up", describe(*relation))
		}
		return h.about(member, svc)
	}
	return nil
}

// revival is the command that brings up a service that is not on its way.
func (s *Service) revival() string {
	if s.Intent.Failed != "" {
		return s.command("clear")
	}
	return s.command("start")
}

// onItsWay reports whether an instance of the service is starting, or is due to.
func (p *planner) onItsWay(svc *Service) bool {
	head, running := p.head(svc), 0
	for _, slot := range svc.Slots {
		if node := p.owner(slot); node == nil || p.evacuating(svc, node) {
			continue
		}
		switch svc.phase(slot) {
		case cluster.Idle, cluster.Starting:
			return !head.keptDown()
		case cluster.Stopping:
		default:
			running++
		}
	}
	return running < p.target(head) && (p.mayBeWanted(head) || head != svc && p.hasOwner(head) && !head.keptDown())
}

// awaitChildren says which child of the service or of a subgroup must stop first.
// Given a node, it heeds only the children there.
func (p *planner) awaitChildren(svc *Service, node *Node) *hindrance {
	for member := range p.group(svc) {
		if member.Policy == nil {
			continue
		}
		for _, relation := range member.Policy.Children {
			child := p.service(relation.Service)
			if child == nil || !p.inTheWay(child, relation, node) || p.stopsAfter(p.head(child), svc, map[*Service]bool{}) {
				continue
			}
			head := p.head(child)
			if head.Intent.Stopped || head.Intent.Deleting || node != nil && (node.State == cluster.Leaving || node.Drained && !head.Intent.Frozen) {
				return passing("its child %s stops first", describe(relation)).about(member, svc)
			}
			return lasting(head.command("stop"), "its child %s is not down", describe(relation)).about(member, svc)
		}
	}
	return nil
}

func (p *planner) inTheWay(child *Service, relation spec.Relation, node *Node) bool {
	return slices.ContainsFunc(child.Slots, func(slot *cluster.Slot) bool {
		switch {
		case relation.Node != "" && relation.Node != slot.Owner:
			return false
		case node == nil:
			return !p.takeable(slot)
		}
		return p.owner(slot) == node && (node.State != cluster.Leaving || child.phase(slot) != cluster.StopFailed)
	})
}

// stopsAfter reports whether svc is other, or waits for it through its children.
// Such a cycle is refused when it is applied, but must not hold up a shutdown.
func (p *planner) stopsAfter(svc, other *Service, seen map[*Service]bool) bool {
	if svc == other {
		return true
	}
	if seen[svc] || svc.Policy == nil {
		return false
	}
	seen[svc] = true
	for member := range p.group(svc) {
		for _, relation := range member.Policy.Children {
			if child := p.service(relation.Service); child != nil && p.stopsAfter(p.head(child), other, seen) {
				return true
			}
		}
	}
	return false
}
