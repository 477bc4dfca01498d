package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// destination finds the node for an instance that is about to be stopped for a
// move, provided that its start there could follow at once.
func (j *job) destination(to string) (candidate, *hindrance) {
	best, h := j.nextNode(to)
	if h != nil {
		return candidate{}, h
	}
	return best, j.awaitChildren(j.svc, nil)
}

// nextNode is [job.destination] for a stop that does not wait for the children.
func (j *job) nextNode(to string) (candidate, *hindrance) {
	if h := j.broken(); h != nil {
		return candidate{}, h
	}
	if to != "" {
		if _, h := j.pick(aim{to: to}); h != nil {
			return candidate{}, h
		}
	}
	if j.vacancies() < 0 {
		return candidate{}, fatal(j.svc.command("stop"), "it has more instances than it should")
	}
	only, h := j.readiness()
	if h != nil {
		return candidate{}, h
	}
	return j.pick(aim{to: to, only: only})
}

// refuge is where an instance goes whose node has let it down. As a last resort that is a node in doubt
// of what it runs, since no doubt is settled until the service has stopped.
func (j *job) refuge(to string) (candidate, *hindrance) {
	best, h := j.nextNode(to)
	if h == nil {
		return best, nil
	}
	j.despiteDoubts = true
	defer func() { j.despiteDoubts = false }()
	if best, still := j.nextNode(to); still == nil {
		return best, nil
	}
	return best, h
}

func (j *job) move(slot *cluster.Slot, to *Node, reason string) {
	j.stop(slot, cluster.ReleaseMoved, reason)
	j.reserve(j.svc, to)
}

// blame records the rule for which an instance leaves its node.
func (j *job) blame(slot *cluster.Slot, rule Rule) {
	if i := slices.IndexFunc(j.out.Stops, func(stop Stop) bool { return stop.Slot == slot.Number }); i >= 0 {
		j.out.Stops[i].Rule = rule
	}
}

// rehome moves an instance whose node no longer suits it, one at a time.
func (j *job) rehome() {
	if len(j.out.Stops)+len(j.out.Starts) > 0 {
		return
	}
	for _, slot := range j.owned {
		node := j.node(slot.Owner)
		if j.leftAlone(node) {
			continue
		}
		misfit := j.misfit(j.svc, node)
		if !misfit.applies() {
			continue
		}
		find := j.destination
		if misfit.rule == RuleHardAffinity || misfit.rule == RuleCondition { // as after a failure
			find = j.refuge
		}
		to, h := find("")
		if h == nil {
			j.move(slot, to.node, misfit.reason(node))
			j.blame(slot, misfit.rule)
			return
		}
		h.Reason = misfit.reason(node) + ", but it cannot move: " + h.Reason
		if misfit.rule == RuleCondition && j.lostData(j.svc, node) { // what can be done about that takes a free slot
			h = lasting(j.svc.command("stop"), "%s", h.Reason)
		} else if condition := j.sharedCondition(node); condition != "" {
			h = passing("%s, and the same on every other node, so it stays until that has passed", condition)
		}
		j.wait(h)
	}
}

// misfit says why an instance may not stay on its node. Exclusions move nothing
// that runs, but they do count for a subgroup that has yet to start there.
func (p *planner) misfit(svc *Service, node *Node) ruling {
	if r := p.disallowed(svc, node); r.applies() {
		return r
	}
	if r := p.hampered(svc, node); r.applies() {
		return r
	}
	if r := p.forsaken(svc, node); r.applies() {
		return r
	}
	for member := range p.group(svc) {
		if member == svc {
			continue
		}
		r := p.disallowed(member, node)
		if !r.applies() && p.slotOn(member, node) == nil {
			r = p.ruleOutMember(member, node)
		}
		if r.applies() && !r.passing {
			r.subgroup = member.Path
			return r
		}
	}
	return ruling{}
}

// failBack moves one instance to a node that is better by the rules that depend on
// no other service and no measurement. Each move is a step up a fixed ladder, so
// they come to an end. Services that heed others move only while all else is still,
// or the node that they stop for might not be the one that they get.
func (j *job) failBack() {
	svc := j.svc
	if svc.Policy == nil || !svc.Policy.Failback || j.leader != nil || svc.Intent.Request != nil ||
		j.out.Hold || j.out.Wait != nil || len(j.out.Starts)+len(j.out.Stops) > 0 || len(j.owned) == 0 {
		return
	}
	if heedsOthers(svc.Policy) {
		if j.contend(); j.inMotion {
			return
		}
	}
	if slices.ContainsFunc(j.owned, func(slot *cluster.Slot) bool { return j.runner(svc, slot) == nil }) {
		return
	}
	to, h := j.destination("")
	if h != nil || j.failingProbes(svc, to.node) > 0 {
		return
	}
	for _, slot := range j.worstFirst() {
		ranking := j.rank(svc)
		from := ranking[slices.IndexFunc(ranking, func(c candidate) bool { return c.node.Name == slot.Owner })]
		if !j.leftAlone(from.node) && to.merit.compare(&from.merit) < 0 && to.merit.stableBetter(from.merit, svc.Policy) {
			j.move(slot, to.node, "it fails back to "+to.node.Name+", which "+advantage(svc.Policy, &to, &from))
			j.inMotion = true
			return
		}
	}
}

func heedsOthers(policy *spec.Policy) bool {
	return policy.Exclusive || len(policy.AntiAffinityClasses)+len(policy.HardAffinity)+len(policy.HardAntiAffinity)+
		len(policy.SoftAffinity)+len(policy.SoftAntiAffinity)+len(policy.Subgroups)+len(policy.ReplicaOf) > 0
}
