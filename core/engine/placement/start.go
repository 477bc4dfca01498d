package placement

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// aim narrows the choice of a node.
type aim struct {
	// to is the node asked for, and avoid the one that a switch leaves.
	to, avoid string
	// only lists the nodes where resources were found: they come before any other.
	only []string
}

// mayBeWanted is a cheap bound on whether anything would start the service.
func (p *planner) mayBeWanted(svc *Service) bool {
	switch {
	case svc.Policy == nil || svc.keptDown():
		return false
	case svc.placing() != nil:
		return true
	case svc.Intent.Frozen || svc.Policy.Placement == spec.PlaceNone:
		return false
	}
	return svc.restartsByItself() || p.justBooted(svc)
}

func (s *Service) restartsByItself() bool {
	return !s.Intent.Frozen && (s.Policy.Orchestrate == spec.OrchestrateHA || slices.ContainsFunc(s.Slots, s.owedByMove))
}

func (p *planner) justBooted(svc *Service) bool {
	if svc.Policy.Orchestrate == spec.OrchestrateStart {
		for i := range p.Nodes {
			if report := svc.report(&p.Nodes[i]); report != nil && report.FreshBoot && p.live(&p.Nodes[i]) {
				return true
			}
		}
	}
	return false
}

// orchestrate does what the service's file asks for without a command.
func (j *job) orchestrate() {
	svc := j.svc
	switch {
	case svc.Intent.Frozen:
		return
	case !j.mayBeWanted(svc):
	case svc.Policy.Orchestrate == spec.OrchestrateHA:
		j.wanted = true
		j.giveUpOr(j.fill(j.vacancies(), aim{}, j.occasion()))
	case svc.restartsByItself():
		j.wanted = true
		owed := 0
		for _, slot := range svc.Slots {
			if svc.owedByMove(slot) {
				owed++
			}
		}
		j.giveUpOr(j.fill(owed, aim{}, j.occasion()))
	default:
		j.startAtBoot()
	}
	j.rehome()
	j.leaveFailingNodes()
}

func (j *job) startAtBoot() {
	// Only the copies tell which node leads, and a node's turn is over once there is nothing to wait for.
	for member := range j.group(j.svc) {
		if j.vacancies() > 0 && (j.awaitedCopies(member) != nil || j.awaitedReplicas(member) != nil) {
			_, h := j.survey(member)
			j.wait(h.about(member, j.svc))
			return
		}
	}
	leaders := j.naturalLeaders()
	if len(leaders) == 0 && j.vacancies() > 0 {
		// A carrier or a disk often comes a moment after the agent.
		ranking := j.rank(j.svc)
		if slices.ContainsFunc(ranking, func(c candidate) bool { return c.out.rule == RuleCondition }) {
			j.wait(j.nowhere(ranking, ""))
		}
	}
	for _, node := range leaders {
		if report := j.svc.report(node); report != nil && report.FreshBoot && j.slotOn(j.svc, node) == nil {
			j.wanted = true
			if !j.mayRunOn(j.svc, node.Name) {
				j.wait(j.fill(1, aim{to: node.Name}, node.Name+" has booted and is its placement leader"))
			}
		}
	}
}

// naturalLeaders are the nodes that the service would take if it started afresh.
func (j *job) naturalLeaders() []*Node {
	var leaders []*Node
	for _, c := range j.rank(j.svc) {
		if !c.out.applies() && len(leaders) < j.target(j.svc) {
			leaders = append(leaders, c.node)
		}
	}
	return leaders
}

// occasion says what left the service short of an instance.
func (j *job) occasion() string {
	if j.vacancies() <= 0 {
		return ""
	}
	number := j.freeSlot()
	i := slices.IndexFunc(j.svc.Slots, func(slot *cluster.Slot) bool { return slot.Number == number })
	if i < 0 {
		return "it should be up"
	}
	switch slot := j.svc.Slots[i]; slot.Released {
	case "", cluster.ReleaseLost:
		return slot.Owner + " was lost"
	case cluster.ReleaseFailed:
		return "it failed on " + slot.Owner
	case cluster.ReleaseMoved, cluster.ReleaseDrained:
		return "it has left " + slot.Owner
	}
	return "it should be up"
}

// fill starts up to limit instances, and says what kept it from more.
func (j *job) fill(limit int, goal aim, occasion string) *hindrance {
	limit = min(limit, j.vacancies())
	if limit <= 0 {
		return nil
	}
	if goal.to != "" {
		// A wrong target is refused now, not after a wait for something else.
		if _, h := j.pick(aim{to: goal.to}); h != nil && h.fatal {
			return h
		}
	}
	only, h := j.readiness()
	if h == nil {
		h = j.settleDoubts()
	}
	if h != nil {
		if h.unreported {
			j.keepTurn()
		}
		return h
	}
	goal.only = only
	for range limit {
		best, h := j.pick(goal)
		if h == nil {
			h = j.awaitRivals(best.node)
		}
		if h != nil {
			return h
		}
		reason := occasion
		if best.why != "" {
			reason += "; " + best.why
		}
		j.start(best.node, reason)
		goal.to = ""
	}
	return nil
}

// giveUpOr records what hindered a start. A service whose failures have left it
// no node is marked failed.
func (j *job) giveUpOr(h *hindrance) {
	if h == nil {
		return
	}
	last := j.svc.lastSlot()
	if h.exhausted && last != nil && len(j.owned)+len(j.inDoubt)+len(j.out.Starts) == 0 && j.hasFinalFailure() &&
		(last.Released == cluster.ReleaseFailed || j.svc.flex() && slices.ContainsFunc(j.svc.Slots, releasedFailed)) {
		h.Reason = outUntil.ReplaceAllString(h.Reason, "") // no wait ends this
		j.out.Fail, h.Remedy = h.Reason, j.svc.command("clear")
	}
	j.wait(h)
}

func releasedFailed(slot *cluster.Slot) bool { return slot.Released == cluster.ReleaseFailed }

func (j *job) hasFinalFailure() bool {
	for member := range j.group(j.svc) {
		for i := range j.Nodes {
			if _, final := member.failures(j.Nodes[i].Name); final != nil {
				return true
			}
		}
	}
	return false
}

func (j *job) start(node *Node, reason string) {
	j.out.Starts = append(j.out.Starts, Start{Slot: j.freeSlot(), Node: node.Name, Reason: reason, Forced: j.forcing(node)})
	j.reserve(j.svc, node)
}

func (j *job) starting(number int) bool {
	return slices.ContainsFunc(j.out.Starts, func(start Start) bool { return start.Slot == number })
}

// freeSlot is the lowest number that can be taken. A flex instance that moves
// keeps its number, or its release would ask for a start for ever.
func (j *job) freeSlot() int {
	if j.svc.flex() {
		for _, slot := range j.svc.Slots {
			if slot.Released == cluster.ReleaseMoved && !j.starting(slot.Number) {
				return slot.Number
			}
		}
	}
	for number := 0; ; number++ {
		if !j.starting(number) && !slices.ContainsFunc(j.svc.Slots, func(slot *cluster.Slot) bool {
			return slot.Number == number && !j.takeable(slot)
		}) {
			return number
		}
	}
}

// pick chooses the node for one more instance.
func (j *job) pick(goal aim) (candidate, *hindrance) {
	svc := j.svc
	found := ""
	if i := slices.IndexFunc(goal.only, func(name string) bool { return !j.present(svc, name) }); i >= 0 {
		found = goal.only[i]
	}
	switch {
	case goal.to != "" && found != "" && !slices.Contains(goal.only, goal.to):
		return candidate{}, fatal(svc.command("clear"), "some of its resources are up on %s, so it cannot start on %s", found, goal.to)
	case goal.to != "":
		return j.pickAsked(goal.to)
	case found != "": // it has to be taken over where it is, whatever the probes say
		best, h := j.pickNamed(found)
		best.why = "some of its resources are up on " + found
		if h != nil {
			h.Reason, h.Remedy = best.why+", but "+h.Reason, svc.command("clear")
		}
		return best, h
	case svc.Policy.Placement == spec.PlaceNone:
		return candidate{}, fatal(svc.command("start")+" --to NODE", "with placement = none it goes only where it is told")
	}
	best, next := j.bestTwo(svc, func(node *Node) bool { return node.Name != goal.avoid && !j.present(svc, node.Name) })
	switch {
	case best == nil:
		return candidate{}, j.nowhere(j.candidates, goal.avoid)
	case next == nil:
		best.why = "no other node can take it"
	default:
		best.why = best.node.Name + " " + advantage(svc.Policy, best, next)
	}
	return *best, j.awaitProbes(svc, best.node)
}

func (j *job) pickAsked(name string) (candidate, *hindrance) {
	c, h := j.pickNamed(name)
	if h != nil {
		return c, h
	}
	if r := j.byProbes(j.svc, c.node); r.applies() {
		return candidate{}, j.hindranceOf(r, c.node)
	}
	return c, j.awaitProbes(j.svc, c.node)
}

func (j *job) pickNamed(name string) (candidate, *hindrance) {
	node := j.node(name)
	if node == nil {
		return candidate{}, fatal("", "%s is not a node of this cluster", name)
	}
	if j.present(j.svc, name) {
		return candidate{}, passing("%s has yet to release it", name)
	}
	if r := j.ruleOut(j.svc, node); r.applies() {
		return candidate{}, j.hindranceOf(r, node)
	}
	return candidate{node: node}, nil
}

func (j *job) hindranceOf(r ruling, node *Node) *hindrance {
	remedy := r.remedy(j.svc, node)
	if r.passing {
		return &hindrance{Wait: Wait{Reason: r.reason(node), Remedy: remedy, Stuck: r.needsStart != ""}}
	}
	return fatal(remedy, "%s", r.reason(node))
}

// nowhere says why no node can take the service.
func (j *job) nowhere(candidates []candidate, avoid string) *hindrance {
	var out []*candidate
	h := &hindrance{Wait: Wait{Reason: "no node can take it", Stuck: true}, fatal: true, exhausted: avoid == ""}
	if avoid != "" || len(j.owned)+len(j.out.Starts) > 0 {
		h.Reason = "no other node can take it"
	}
	lifts := false
	var stale *candidate
	for i := range candidates {
		c := &candidates[i]
		if !c.out.applies() || !c.listed || c.node.Name == avoid || j.present(j.svc, c.node.Name) {
			continue
		}
		if c.out.passing {
			h.fatal, h.exhausted, h.Stuck = false, false, h.Stuck && c.out.needsStart != ""
		}
		if c.out.rule == RuleCondition || c.out.rule == RuleUnfit { // the node tries again by itself
			h.exhausted = false
		}
		lifts = lifts || c.out.rule == RuleCondition
		if c.out.rule != RuleCopy {
			h.Remedy = cmp.Or(h.Remedy, c.out.remedy(j.svc, c.node))
		} else if h.exhausted = false; stale == nil || c.out.recency.compare(stale.out.recency) > 0 {
			stale = c
		}
		out = append(out, c)
	}
	if h.Remedy == "" && stale != nil { // giving data up is the last resort
		h.Remedy = stale.out.remedy(j.svc, stale.node)
	}
	if len(out) > 0 {
		h.Reason += ": " + sumUp(out)
	}
	if !h.Stuck {
		h.Remedy = ""
	}
	h.Stuck = h.Stuck && (!lifts || h.Remedy != "")
	return h
}
