package instance

import (
	"cmp"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/view"
)

// A wait is told of only once it has lasted, so that the usual ones cost no write.
const (
	longWait = 5 * time.Second
	// longQueue is longer, as a node with many services always has some in line.
	longQueue = 30 * time.Second
)

// waiting says what has long kept this node from a start that is its to make. Placement knows the other waits.
func (in *instance) waiting(service *view.Service) string {
	s, slot := in.set, in.slot()
	start, decision := s.plannedStart(in.path), s.plan.Of(in.path)
	owes := slot != nil && in.release == "" && (in.idle() && (decision == nil || !decision.Hold) || in.runner.OwesStart())
	if !owes && (start == nil || slot != nil) {
		in.waitingSince = 0
		return ""
	}
	if in.waitingSince = cmp.Or(in.waitingSince, s.Now()); !in.due(in.waitingSince.Add(longWait)) {
		return ""
	}
	in.due(s.Now().Add(longWait)) // not every end of a wait touches the instance
	if name := in.awaitedMember(service); name != "" && in.idle() {
		return name + " has not been seen since this node came back; start it or, if it is off, run `holdfast node confirm-down " + name + "`"
	}
	if slot == nil {
		if previous := service.Slot(start.Slot); previous != nil && s.fencing.MayStillHold(in.path, previous) {
			return "one of its addresses still answers: run `holdfast node fence " + previous.Owner + "`, or remove it from the host that has it"
		}
		return ""
	}
	switch {
	case s.state.overpromised:
		return "the node's watchdog is not armed as it has told the others"
	case in.idle() && !in.admitted && s.queued[in.path]:
		if in.due(in.waitingSince.Add(longQueue)) {
			return "max_parallel other services are starting or stopping there"
		}
	case !covers(slot, in.runner.Holdings()):
		return "another service holds an address or a device that it needs"
	case in.durability.wait != nil && s.member.AwaitsMajority(in.durability.wait):
		return membership.SilentMajority
	case in.idle() && !in.durable():
		return "Consul has yet to show all that the other nodes have seen"
	case len(in.runner.AwaitedDevices()) > 0:
		return "another service is starting, stopping or destroying one of its devices"
	}
	return ""
}

// awaitedMember names a member that may run the service unknown to Consul, if there is one.
func (in *instance) awaitedMember(service *view.Service) string {
	return in.set.member.AwaitedMember(func(name string) bool { return service.Lists(in.set.view().InputOf().FindNode(name)) })
}
