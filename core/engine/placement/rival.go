package placement

import "slices"

// Reports on new services arrive in any order. This file keeps the one that is reported first from taking a node
// that a rival with a better priority would choose. A service that has run before never waits for a new one.

func (s *Service) neverTaken() bool { return len(s.Slots) == 0 }

// keepTurn notes that the service would choose a node now, but for missing reports.
func (j *job) keepTurn() {
	if !j.svc.neverTaken() {
		return
	}
	j.contend()
	if j.unreported = append(j.unreported, j.svc); j.excludesAny(j.svc) {
		j.wary = append(j.wary, j.svc)
	}
}

// awaitRivals says which new service must choose before this one takes the node.
func (j *job) awaitRivals(node *Node) *hindrance {
	if request := j.svc.placing(); !j.svc.neverTaken() || request != nil && request.ForceAffinity {
		return nil
	}
	rivals := j.wary
	if j.contend(); j.excludesAny(j.svc) {
		rivals = j.unreported
	}
	for _, rival := range rivals {
		if rival.priority() < j.svc.priority() && (j.excludes(rival, j.svc) || j.excludes(j.svc, rival)) &&
			!j.unsuited(rival, node, j.nodeIndex(node.Name)).applies() {
			return passing("%s has a better priority and cannot share a node with it, so it chooses first", rival.Path)
		}
	}
	return nil
}

func (p *planner) excludesAny(svc *Service) bool {
	for member := range p.group(svc) {
		if member.Policy.Exclusive || len(member.Policy.HardAntiAffinity) > 0 {
			return true
		}
	}
	return false
}

// excludes reports whether a rule of svc, or of one of its subgroups, keeps it off a node that has the other.
func (p *planner) excludes(svc, other *Service) bool {
	for member := range p.group(svc) {
		for stranger := range p.group(other) {
			if member.Policy.Exclusive || slices.Contains(member.Policy.HardAntiAffinity, stranger.Path) {
				return true
			}
		}
	}
	return false
}
