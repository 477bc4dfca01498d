package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (j *job) stop(slot *cluster.Slot, cause cluster.ReleaseCause, reason string) {
	if !j.stopping(slot) {
		j.out.Stops = append(j.out.Stops, Stop{Slot: slot.Number, Node: slot.Owner, Cause: cause, Reason: reason})
	}
}

func (j *job) stopping(slot *cluster.Slot) bool {
	return slices.ContainsFunc(j.out.Stops, func(stop Stop) bool { return stop.Slot == slot.Number })
}

// shutDown stops the service everywhere, for stop and delete.
func (j *job) shutDown(why *hindrance) {
	j.refuse(why)
	j.paused = true
	if len(j.owned) == 0 {
		return
	}
	if h := j.awaitChildren(j.svc, nil); h != nil {
		j.evacuate()
		j.wait(h)
		return
	}
	for _, slot := range j.owned {
		j.stop(slot, cluster.ReleaseStopped, why.Reason)
	}
}

// gone reports whether nothing of a service that is being deleted is left.
func (j *job) gone() bool {
	if j.svc.heldSlots() > 0 {
		return false
	}
	for member := range j.group(j.svc) {
		if member != j.svc && j.hasOwner(member) {
			j.wait(passing("subgroup %s has yet to stop", member.Path))
			return false
		}
	}
	standbyUp := func(resource cluster.ResourceStatus) bool { return resource.Status == spec.StandbyUp }
	for i := range j.Nodes {
		node := &j.Nodes[i]
		report := j.svc.report(node)
		switch {
		case report == nil || !j.live(node):
		case failedPhase(report.Phase):
			j.wait(brokenOn(j.svc, node.Name))
			return false
		case active(report) || report.Avail == spec.StandbyUp || slices.ContainsFunc(report.Resources, standbyUp):
			j.wait(passing("%s has yet to stop its resources", node.Name))
			return false
		}
	}
	return true
}

// evacuate stops the instances on nodes that are drained or leaving.
func (j *job) evacuate() {
	_, kept := j.keeper(j.svc)
	for _, slot := range j.owned {
		node := j.node(slot.Owner)
		leaving := node.State == cluster.Leaving
		switch {
		case !node.emptying() || !leaving && j.svc.Policy == nil || node == kept:
		case !leaving && j.svc.Intent.Frozen:
			if j.svc.placing() == nil {
				j.wait(lasting(j.svc.command("thaw"), "%s is drained, but the service is frozen", node.Name))
			}
		default:
			if h := j.awaitChildren(j.svc, node); h != nil {
				j.wait(h)
			} else {
				j.stop(slot, cluster.ReleaseDrained, node.Name+emptyingWords(node))
			}
		}
	}
}

func emptyingWords(node *Node) string {
	if node.State == cluster.Leaving {
		return " is shutting down"
	}
	return " is drained"
}

// trimSurplus stops the worst instances of a service that has too many.
func (j *job) trimSurplus() {
	target := j.target(j.svc)
	surplus := len(j.owned) - len(j.out.Stops) - target
	if surplus <= 0 {
		return
	}
	if j.svc.Policy.Orchestrate != spec.OrchestrateHA {
		if !j.svc.flex() {
			j.wait(lasting(j.svc.command("stop"), "it is a failover service, and %d nodes hold it", len(j.owned)))
		}
		return
	}
	for _, slot := range j.worstFirst() {
		if surplus == 0 {
			return
		}
		node := j.node(slot.Owner)
		if j.stopping(slot) || j.leftAlone(node) {
			continue
		}
		surplus--
		if h := j.awaitChildren(j.svc, node); h != nil {
			j.wait(h)
		} else {
			j.stop(slot, cluster.ReleaseStopped, "it needs only "+count(target, "instance"))
		}
	}
}

// leftAlone reports whether nothing automatic may touch the node's instance.
func (j *job) leftAlone(node *Node) bool { return node.Frozen || j.svc.disabledOn(node.Name) }

// worstFirst orders the owned slots for giving up. One that is stopping stays the
// first choice, so that a change of rank meanwhile does not stop a second.
func (j *job) worstFirst() []*cluster.Slot {
	if len(j.owned) < 2 {
		return j.owned
	}
	ranking := j.rank(j.svc)
	badness := func(slot *cluster.Slot) int {
		place := slices.IndexFunc(ranking, func(c candidate) bool { return c.node.Name == slot.Owner })
		switch phase := j.svc.phase(slot); {
		case phase == cluster.Stopping:
			return place + 2*len(ranking)
		case failedPhase(phase):
			return place + len(ranking)
		}
		return place
	}
	return slices.SortedFunc(slices.Values(j.owned), func(a, b *cluster.Slot) int { return badness(b) - badness(a) })
}
