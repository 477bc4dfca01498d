package placement

import (
	"iter"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// head is a subgroup's leader, or else the service itself.
func (p *planner) head(svc *Service) *Service {
	if leader := p.leaders[svc.Path]; leader != nil {
		return leader
	}
	return svc
}

// subgroup is the service at path if it can follow this leader, or nil.
func (p *planner) subgroup(leader *Service, path spec.Path) *Service {
	sub := p.service(path)
	if sub == nil || sub.Policy == nil || len(sub.Policy.Subgroups) > 0 || p.leaders[path] != leader {
		return nil
	}
	return sub
}

// group yields a service and then its subgroups.
func (p *planner) group(svc *Service) iter.Seq[*Service] {
	return func(yield func(*Service) bool) {
		if !yield(svc) {
			return
		}
		for _, path := range svc.subgroups() {
			if sub := p.subgroup(svc, path); sub != nil && !yield(sub) {
				return
			}
		}
	}
}

// awaitSubgroups says which subgroup is not up where the leader is to run. Hold
// is for all owners at once, so those of a flex service start together.
func (j *job) awaitSubgroups() *hindrance {
	if len(j.svc.Policy.Subgroups) == 0 {
		return nil
	}
	var nodes []string
	for _, slot := range j.owned {
		nodes = append(nodes, slot.Owner)
	}
	for _, start := range j.out.Starts {
		nodes = append(nodes, start.Node)
	}
	for _, path := range j.svc.Policy.Subgroups {
		for _, name := range nodes {
			sub, node := j.subgroup(j.svc, path), j.node(name)
			switch {
			case sub == nil:
				return j.hindranceOf(j.ruleOutGroup(j.svc, nil), node)
			case j.runsOn(sub, node) && !j.upOn(sub, node):
				return lasting(j.svc.command("switch"), "subgroup %s is %s on %s", path, sub.Instances[name].Avail, name)
			case !j.upOn(sub, node):
				return passing("subgroup %s is not up on %s yet", path, name)
			}
		}
	}
	return nil
}

// abandonFailedGroups gives a node up once one of the subgroups has.
func (j *job) abandonFailedGroups() {
	for member := range j.group(j.svc) {
		for _, slot := range j.owned {
			if member == j.svc || j.slotOn(member, j.node(slot.Owner)) != nil {
				continue
			}
			if _, final := member.failures(slot.Owner); final != nil || member.Intent.Failed != "" {
				j.stop(slot, cluster.ReleaseFailed, "subgroup "+string(member.Path)+" failed on "+slot.Owner)
			}
		}
	}
}

// keeper is a subgroup that stays where it is, since its last sync has failed, and its node. The leader has
// stopped by then, and would wait for it elsewhere. So it goes back, as if its own move had been called off.
func (p *planner) keeper(svc *Service) (*Service, *Node) {
	if len(svc.subgroups()) == 0 || svc.Intent.Request != nil || svc.flex() {
		return nil, nil
	}
	for member := range p.group(svc) {
		for _, slot := range member.Slots {
			node := p.owner(slot)
			if member == svc || node == nil || node.State == cluster.Leaving {
				continue
			}
			if report := member.report(node); report != nil && report.Stays {
				return member, node
			}
		}
	}
	return nil, nil
}

// returnToKeeper gives up a node that a subgroup will not come to.
func (j *job) returnToKeeper() {
	sub, node := j.keeper(j.svc)
	for _, slot := range j.owned {
		if sub != nil && slot.Owner != node.Name && j.svc.phase(slot) == cluster.Idle {
			j.stop(slot, cluster.ReleaseMoved, "subgroup "+string(sub.Path)+" stays on "+node.Name)
		}
	}
}

// follow keeps a subgroup exactly where its leader holds a slot.
func (j *job) follow() {
	leader := j.leader
	lead := j.planner.decide(leader)
	j.wanted = lead.wanted || len(lead.owned) > 0 || leader.Intent.Stopped || leader.Intent.Deleting
	j.paused = lead.paused || j.svc.Intent.Deleting || j.svc.Intent.Failed != "" || j.missingParent(j.svc) != nil ||
		!j.svc.flex() && len(j.owned)+len(j.inDoubt) > 1
	if request := j.svc.Intent.Request; request != nil && (request.Kind == cluster.RequestRun || request.Kind == cluster.RequestReload) {
		j.awaitOwners() // its tasks, syncs and programs are its own
	} else if request != nil {
		j.refuse(fatal(leader.command(string(request.Kind)), "it is a subgroup of %s", leader.Path))
	}
	for _, slot := range j.owned {
		j.leaveWith(lead, slot)
	}
	if j.paused || j.subgroup(leader, j.svc.Path) == nil {
		return
	}
	if lead.wanted && !leader.Intent.Frozen && !leader.keptDown() && len(lead.owned)+len(lead.inDoubt)+len(j.owned)+len(j.inDoubt) == 0 {
		j.wait(j.settleDoubts()) // its doubt may be what keeps the leader from a node
	}
	for _, slot := range lead.owned {
		node := j.node(slot.Owner)
		phase := leader.phase(slot)
		if !j.mayRunOn(j.svc, node.Name) && !lead.stopping(slot) && phase != cluster.Stopping && !failedPhase(phase) && !node.emptying() {
			j.wait(j.join(node))
		}
	}
}

// leaveWith stops a subgroup's instance once the leader has released the node.
func (j *job) leaveWith(lead *job, slot *cluster.Slot) {
	leader, node := j.leader, j.node(slot.Owner)
	name := string(leader.Path)
	if j.mayRunOn(leader, node.Name) {
		own := j.slotOn(leader, node)
		if node.State == cluster.Leaving && (own == nil || leader.phase(own) == cluster.StopFailed) {
			j.stop(slot, cluster.ReleaseDrained, node.Name+emptyingWords(node))
		} else if (j.svc.Intent.Stopped || j.svc.Intent.Deleting) && !leader.keptDown() {
			j.wait(lasting(leader.command("stop"), "it is a subgroup of %s, and stops only with it", name))
		}
		return
	}
	arriving := slices.ContainsFunc(lead.out.Starts, func(start Start) bool { return start.Node == node.Name })
	undecided := len(leader.Slots) == 0 && lead.out.Wait != nil && !lead.out.Wait.Stuck
	switch {
	case node.emptying():
		j.stop(slot, cluster.ReleaseDrained, node.Name+emptyingWords(node))
	case arriving || undecided:
		j.out.Hold = true
	case len(lead.owned)+len(lead.out.Starts) > 0:
		j.stop(slot, cluster.ReleaseMoved, "its leader "+name+" is elsewhere")
	default:
		j.stop(slot, cluster.ReleaseStopped, "its leader "+name+" is down")
	}
}

// join starts a subgroup on a node where its leader holds a slot.
func (j *job) join(node *Node) *hindrance {
	if !j.svc.flex() && j.vacancies() <= 0 {
		if len(j.inDoubt) > 0 {
			return nil
		}
		return passing("it follows %s to %s once it has stopped elsewhere", j.leader.Path, node.Name)
	}
	found, h := j.survey(j.svc)
	if h == nil {
		h = j.settleDoubts()
	}
	if h != nil {
		return h
	}
	if i := slices.IndexFunc(found, func(name string) bool { return name != node.Name }); i >= 0 && !j.svc.flex() {
		return lasting(j.svc.command("clear"), "some of its resources are up on %s", found[i])
	}
	if r := j.ruleOutMember(j.svc, node); r.applies() {
		return j.hindranceOf(r, node)
	}
	j.start(node, "its leader "+string(j.leader.Path)+" is on "+node.Name)
	return nil
}
