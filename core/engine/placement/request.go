package placement

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// serve takes a start, switch or giveback one step further.
func (j *job) serve(request *cluster.Request) {
	if h := j.broken(); h != nil {
		j.hinder(h)
		return
	}
	if j.vacancies() > 0 {
		h := j.fillFor(request)
		if h == nil || !h.fatal || len(j.out.Starts) > 0 || !j.allRunning() {
			j.giveUpOr(h)
			return
		}
		if request.Kind != cluster.RequestGiveback || len(j.owned) == 0 {
			j.giveUpOr(h)
			j.refuse(h)
			return
		}
	}
	if len(j.out.Stops)+len(j.inDoubt) > 0 {
		return
	}
	slot, h := j.displaced(request)
	switch {
	case h != nil && h.fatal:
		j.refuse(h)
	case h != nil:
		j.wait(h)
	case slot != nil:
		j.moveFor(request, slot)
	default:
		j.finishWhenUp(request)
	}
}

func (j *job) fillFor(request *cluster.Request) *hindrance {
	var goal aim
	if request.To != "" && !slices.ContainsFunc(j.owned, ownedBy(request.To)) {
		goal.to = request.To
	}
	occasion := "a " + string(request.Kind) + " was asked for"
	if request.Kind != cluster.RequestSwitch {
		return j.fill(j.vacancies(), goal, occasion)
	}
	if request.To == "" {
		goal.avoid = j.origin(request)
	}
	h := j.fill(j.vacancies(), goal, occasion)
	stoppedForIt := slices.ContainsFunc(j.svc.Slots, func(slot *cluster.Slot) bool {
		return j.svc.owedByMove(slot) || slot.Token > request.Before
	})
	if h != nil && h.fatal && stoppedForIt && !j.svc.restartsByItself() {
		// Nothing else would bring it up again, so the error waits until it runs.
		if retry := j.fill(j.vacancies(), aim{}, "the switch failed"); retry == nil || !retry.fatal || retry.exhausted {
			return retry
		}
	}
	return h
}

func ownedBy(node string) func(*cluster.Slot) bool {
	return func(slot *cluster.Slot) bool { return slot.Owner == node }
}

// origin is the node that a switch takes the service away from.
func (j *job) origin(request *cluster.Request) string {
	origin, latest := "", cluster.Token(0)
	for _, slot := range j.svc.Slots {
		if j.svc.owedByMove(slot) && slot.Token <= request.Before {
			return slot.Owner
		}
		if j.takeable(slot) && slot.Token <= request.Before && slot.Token > latest {
			origin, latest = slot.Owner, slot.Token
		}
	}
	// After a failed attempt the slot names the node that failed, but the first
	// owner's report still has its token.
	for i := range j.Nodes {
		name := j.Nodes[i].Name
		if report := j.svc.Instances[name]; report != nil && report.Token <= request.Before && report.Token > latest && !j.mayRunOn(j.svc, name) {
			origin, latest = name, report.Token
		}
	}
	return origin
}

// displaced is the next instance that the request moves, or nil.
func (j *job) displaced(request *cluster.Request) (*cluster.Slot, *hindrance) {
	predates := func(slot *cluster.Slot) bool { return slot.Token <= request.Before }
	switch {
	case len(j.owned) == 0 || slices.ContainsFunc(j.owned, ownedBy(request.To)):
		return nil, nil
	case request.Kind == cluster.RequestStart:
		if request.To != "" && j.allRunning() {
			return nil, fatal(j.svc.command("switch")+" --to "+request.To, "it already runs on %s", j.owners())
		}
		return nil, nil
	case request.To != "":
		return j.worstFirst()[0], nil
	case request.Kind == cluster.RequestSwitch && predates(j.svc.lastSlot()):
		return j.worstFirst()[0], nil
	case request.Kind == cluster.RequestSwitch:
		if j.allRunning() && !j.svc.flex() && !j.svc.restartsByItself() && j.hasFinalFailure() {
			// With no other node to be had, it has come back to where it was.
			if _, h := j.pick(aim{}); h != nil && h.fatal {
				return nil, h
			}
		}
		return nil, nil
	case j.svc.Policy.Placement == spec.PlaceNone:
		return nil, fatal("", "with placement = none it has no leader to go back to")
	}
	leaders := j.naturalLeaders()
	for _, slot := range j.worstFirst() {
		if !predates(slot) || slices.Contains(leaders, j.node(slot.Owner)) {
			continue
		}
		// The instances of a flex service move one at a time.
		if slices.ContainsFunc(j.owned, func(other *cluster.Slot) bool { return other != slot && j.runner(j.svc, other) == nil }) {
			return nil, nil
		}
		return slot, nil
	}
	return nil, nil
}

func (j *job) moveFor(request *cluster.Request, slot *cluster.Slot) {
	to, h := j.destination(request.To)
	switch {
	case h == nil:
		j.move(slot, to.node, "a "+string(request.Kind)+" takes it to "+to.node.Name)
	case !h.fatal:
		j.wait(h)
	case slot.Token <= request.Before || j.allRunning():
		j.refuse(h)
	}
}

func (j *job) allRunning() bool {
	return !slices.ContainsFunc(j.owned, func(slot *cluster.Slot) bool { return j.svc.phase(slot) != cluster.Running })
}

func (j *job) owners() string {
	names := make([]string, len(j.owned))
	for i, slot := range j.owned {
		names[i] = slot.Owner
	}
	return strings.Join(names, ", ")
}

func (j *job) finishWhenUp(request *cluster.Request) {
	if !j.allRunning() {
		if h := j.pause(); h == heldDisabled {
			j.refuse(h)
		}
		return
	}
	partial := len(request.Resources)+len(j.svc.Intent.StoppedResources) > 0
	for _, slot := range j.owned {
		report := j.svc.Instances[slot.Owner]
		fresh := slot.Token > request.Before
		switch {
		case report.Handled.Request == request.ID && report.Handled.Error != "":
			j.finish(slot.Owner + ": " + report.Handled.Error)
		case !fresh && report.Probe != j.svc.Intent.Probe:
			// The owner may have died since it wrote that report.
			j.wait(passing("%s has yet to confirm that it runs there", slot.Owner))
			return
		case available(report) || report.Handled.Request == request.ID:
		case fresh && partial || !fresh && request.Kind != cluster.RequestStart:
		case fresh:
			j.refuse(fatal("", "it started on %s, but its status there is %s", slot.Owner, report.Avail))
		default:
			h := passing("it runs on %s, but its status there is %s", slot.Owner, report.Avail)
			h.Remedy = j.svc.command("restart")
			j.wait(h)
			return
		}
	}
	j.finish("")
}

// awaitOwners ends a request that each owner carries out in place.
func (j *job) awaitOwners() {
	request := j.svc.Intent.Request
	if request == nil {
		return
	}
	if len(j.owned) == 0 {
		j.refuse(fatal(j.svc.command("start"), "it is not running"))
		return
	}
	if request.Node != "" && !slices.ContainsFunc(j.owned, ownedBy(request.Node)) {
		node := j.FindNode(request.Node)
		if report := j.svc.CurrentReport(node); report != nil && len(report.Replicas) > 0 && request.Kind == cluster.RequestRestart {
			if report.Handled.Request == request.ID {
				j.finish(report.Handled.Error)
			}
			return
		}
		j.refuse(fatal("", "it does not run on %s, but on %s", request.Node, j.owners()))
		return
	}
	var failures []string
	for _, slot := range j.owned {
		report := j.svc.report(j.node(slot.Owner))
		switch {
		case request.Node != "" && request.Node != slot.Owner:
		case report == nil:
			return
		case report.Handled.Request == request.ID && report.Handled.Error != "":
			failures = append(failures, slot.Owner+": "+report.Handled.Error)
		case report.Handled.Request != request.ID:
			return
		}
	}
	j.finish(strings.Join(failures, "; "))
}
