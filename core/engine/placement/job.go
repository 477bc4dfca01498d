package placement

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// job is the making of one service's decision.
type job struct {
	*planner
	inquiry
	svc *Service
	// leader is set for a subgroup.
	leader *Service
	// owned slots have a live owner. Those in doubt have none, but cannot be taken.
	owned, inDoubt []*cluster.Slot
	// wanted is set if the service should be up.
	wanted bool
	// paused is a Hold that the service's subgroups share.
	paused bool
	out    Decision
}

// hindrance is a wait, and whether a request should give up on it.
type hindrance struct {
	Wait
	fatal bool
	// exhausted is set if every node is ruled out for good.
	exhausted bool
	// unreported is set if nodes have yet to look at the service.
	unreported bool
}

// passing is a hindrance that ends by itself.
func passing(format string, args ...any) *hindrance {
	return &hindrance{Wait: Wait{Reason: fmt.Sprintf(format, args...)}}
}

// lasting is a hindrance that takes an operator, and that a request sits out.
func lasting(remedy, format string, args ...any) *hindrance {
	return &hindrance{Wait: Wait{Reason: fmt.Sprintf(format, args...), Remedy: remedy, Stuck: true}}
}

// fatal is a hindrance that takes an operator, and ends a request.
func fatal(remedy, format string, args ...any) *hindrance {
	h := lasting(remedy, format, args...)
	h.fatal = true
	return h
}

func (p *planner) newJob(svc *Service) *job {
	j := &job{planner: p, inquiry: inquiry{about: svc}, svc: svc, out: Decision{Service: svc.Path}}
	if svc.Policy != nil {
		j.leader = p.leaders[svc.Path]
	}
	for _, slot := range svc.Slots {
		if p.owner(slot) != nil {
			j.owned = append(j.owned, slot)
		} else if !p.takeable(slot) {
			j.inDoubt = append(j.inDoubt, slot)
		}
	}
	return j
}

func (j *job) decide() {
	intent := &j.svc.Intent
	switch {
	case j.leader != nil:
		j.follow()
	case intent.Deleting:
		j.shutDown(fatal("", "it is being deleted"))
	case intent.Stopped:
		j.shutDown(fatal(j.svc.command("start"), "it is stopped"))
	case j.svc.Policy == nil:
		j.hinder(fatal("holdfast apply FILE", "its file cannot be read: %s", j.svc.Unreadable))
		j.evacuate()
	case intent.Failed != "":
		j.hinder(fatal(j.svc.command("clear"), "it has failed: %s", intent.Failed))
		j.evacuate()
		j.paused = true
	default:
		j.steer()
	}
	j.wait(j.broken())
	j.awaitProofs()
	j.tellOfWaits()
	j.releaseLost()
	j.out.Hold = (j.out.Hold || j.paused) && len(j.owned)+len(j.out.Starts) > 0
	j.out.Remove = intent.Deleting && j.gone()
}

// steer decides for a service that nothing keeps down.
func (j *job) steer() {
	svc := j.svc
	request := svc.placing()
	j.evacuate()
	j.returnToKeeper()
	if request != nil || !svc.Intent.Frozen {
		j.abandonFailedGroups()
	}
	if !svc.Intent.Frozen {
		j.trimSurplus()
	}
	if request != nil {
		j.wanted = true
		j.serve(request)
	} else {
		j.awaitOwners()
		j.orchestrate()
	}
	if svc.Intent.Request != nil {
		j.hinder(j.lackedClaim())
	}
	j.hold()
}

// lackedClaim reports an owner whose changed file needs what another service holds. It starts nothing until it has that.
func (j *job) lackedClaim() *hindrance {
	for _, slot := range j.owned {
		node := j.node(slot.Owner)
		report := j.svc.report(node)
		if report == nil || report.Revision != j.svc.Intent.Revision || j.stopping(slot) || slices.Equal(report.Claims, slot.Claims) {
			continue
		}
		if r := j.claimed(j.svc, node, report.Claims); r.applies() && !r.passing {
			return fatal(r.remedy(j.svc, node), "%s", r.reason(node))
		}
	}
	return nil
}

// hold keeps owners from starting while they should not. It says why only if
// one of them has yet to start.
func (j *job) hold() {
	if len(j.owned)+len(j.out.Starts) == 0 {
		return
	}
	why := j.pause()
	j.paused = why != nil
	if why == nil {
		why = j.awaitSubgroups()
	}
	j.out.Hold = why != nil
	if j.yetToStart() {
		j.wait(why)
	}
}

func (j *job) yetToStart() bool {
	return slices.ContainsFunc(j.owned, func(slot *cluster.Slot) bool {
		return j.svc.phase(slot) == cluster.Idle && !j.stopping(slot)
	})
}

// These are made once, since a frozen service is settled in all but its Hold.
var (
	heldFrozen     = lasting("", "it is frozen")
	heldNodeFrozen = lasting("", "its node is frozen")
	heldDisabled   = lasting("", "it is disabled on its node")
)

// pause says why no owner may begin a start, subgroups aside.
func (j *job) pause() *hindrance {
	svc := j.svc
	everyOwner := func(is func(node *Node) bool) bool {
		return len(j.out.Starts) == 0 && !slices.ContainsFunc(j.owned, func(slot *cluster.Slot) bool { return !is(j.node(slot.Owner)) })
	}
	unasked := svc.Intent.Request == nil
	switch {
	case svc.Intent.Frozen && unasked:
		return j.withRemedy(heldFrozen, "thaw", string(svc.Path))
	case unasked && len(j.owned) > 0 && j.clusterFrozen():
		return j.withRemedy(heldNodeFrozen, "cluster", "thaw")
	case unasked && everyOwner(func(node *Node) bool { return node.Frozen }):
		return j.withRemedy(heldNodeFrozen, "node thaw", j.owned[0].Owner)
	case everyOwner(func(node *Node) bool { return svc.disabledOn(node.Name) }):
		return heldDisabled
	case !svc.flex() && len(j.owned)+len(j.inDoubt) > 1:
		return passing("it is a failover service, and more than one node still holds it")
	case j.yetToStart():
		if h := j.awaitUnseen(); h != nil {
			return h
		}
	}
	return j.awaitParents(svc)
}

// withRemedy spells out the command only if the wait is going to be shown.
func (j *job) withRemedy(h *hindrance, verb, object string) *hindrance {
	if !j.yetToStart() {
		return h
	}
	return lasting("holdfast "+verb+" "+object, "%s", h.Reason)
}

// wait records the first thing that the service waits for.
func (j *job) wait(h *hindrance) {
	if h != nil && j.out.Wait == nil {
		wait := h.Wait
		j.out.Wait = &wait
	}
}

// hinder records a wait, and ends the request if that is hopeless.
func (j *job) hinder(h *hindrance) {
	j.wait(h)
	if h != nil && h.fatal {
		j.refuse(h)
	}
}

// refuse ends the pending request, if there is one, with an error.
func (j *job) refuse(h *hindrance) {
	if h.Remedy == "" {
		j.finish(h.Reason)
	} else {
		j.finish(h.Reason + "; run `" + h.Remedy + "`")
	}
}

func (j *job) finish(failure string) {
	if request := j.svc.Intent.Request; request != nil && j.out.Finish == nil {
		j.out.Finish = &cluster.Outcome{Request: request.ID, Error: failure}
	}
}

// target is how many instances the service should have.
func (p *planner) target(svc *Service) int { return targetOf(svc, p.service) }

func (s *Input) target(svc *Service) int { return targetOf(svc, s.service) }

func targetOf(svc *Service, find func(spec.Path) *Service) int {
	if !svc.flex() {
		return 1
	}
	for _, path := range svc.Policy.Subgroups {
		if sub := find(path); sub != nil && !sub.flex() {
			return min(1, svc.Policy.FlexTarget)
		}
	}
	return svc.Policy.FlexTarget
}

func (j *job) vacancies() int {
	return j.target(j.svc) - len(j.owned) - len(j.inDoubt) - len(j.out.Starts)
}

// broken reports an owner, of the service or of a subgroup, whose start or stop
// failed and left it as it was.
func (j *job) broken() *hindrance {
	for member := range j.group(j.svc) {
		for _, slot := range member.Slots {
			if failedPhase(member.phase(slot)) && j.owner(slot) != nil {
				return brokenOn(member, slot.Owner).about(member, j.svc)
			}
		}
	}
	return nil
}

func brokenOn(svc *Service, node string) *hindrance {
	report := svc.Instances[node]
	reason := fmt.Sprintf("its %s on %s", report.Phase, node)
	if report.Error != "" {
		reason += ": " + report.Error
	}
	return fatal(svc.command("clear"), "%s", reason)
}

// about rewords a hindrance of one member of svc's group for svc.
func (h *hindrance) about(member, svc *Service) *hindrance {
	if h != nil && member != svc {
		h.Reason = "subgroup " + string(member.Path) + ": " + h.Reason
	}
	return h
}

// awaitProofs accounts for the slots that have no live owner and cannot be taken.
func (j *job) awaitProofs() {
	needed := j.wanted && !j.clusterFrozen() || j.svc.Intent.Stopped || j.svc.Intent.Deleting
	for _, slot := range j.inDoubt {
		if needed && j.eviction(slot.Owner, slot.Epoch) != nil {
			j.out.Unproved = append(j.out.Unproved, Unproved{Node: slot.Owner, Epoch: slot.Epoch, Need: slot.Proof})
		}
		j.wait(j.doubt(slot, needed))
	}
}

// doubt says what it takes to free a slot without a live owner. A node is fenced
// only for a slot that is needed.
func (p *planner) doubt(slot *cluster.Slot, needed bool) *hindrance {
	name := slot.Owner
	eviction, node := p.eviction(name, slot.Epoch), p.node(name)
	if eviction == nil {
		return passing("%s still holds it, and nothing shows yet that it has stopped there", name)
	}
	device := node != nil && node.CanBeFenced(slot.Proof)
	h := lasting("holdfast node confirm-down "+name, "%s is lost and may still be running it: ", name)
	switch {
	case node != nil && node.Machine != eviction.Machine:
		h.Reason += "another machine now bears its name, and proves nothing about the first"
	case p.live(node) && node.Epoch > slot.Epoch && eviction.Proof != "":
		// confirm-down is refused for a node that is heard.
		h.Reason, h.Remedy, h.Stuck = name+" is back, and has yet to clean up what it ran", "", false
	case eviction.Watchdog > 0 && eviction.Proof != "" && spec.ProofWatchdog.Covers(slot.Proof):
		h.Reason, h.Stuck = h.Reason+"its watchdog resets it within "+eviction.Watchdog.String(), false
	case device && eviction.FenceError != "":
		h.Reason += "fencing failed: " + eviction.FenceError
	case device && needed:
		h.Reason, h.Remedy, h.Stuck = h.Reason+"it is being fenced", "holdfast node fence "+name, false
	case device:
		h.Reason, h.Remedy = h.Reason+"it has not been fenced", "holdfast node fence "+name
	case node != nil && node.HasFabricDevice:
		h.Reason += "its fabric device would leave it running, and nothing can prove that it is off"
	default:
		h.Reason += "nothing can prove that it is off"
	}
	return h
}

func (j *job) releaseLost() {
	if intent := &j.svc.Intent; j.svc.Policy == nil && !intent.Stopped && !intent.Deleting {
		return
	}
	for _, slot := range j.svc.Slots {
		if slot.Held() && j.takeable(slot) && !j.starting(slot.Number) {
			j.out.Lost = append(j.out.Lost, slot.Number)
		}
	}
}
