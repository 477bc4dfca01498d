package placement

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Plan holds a decision for each service that is not simply as it should be, in
// the order in which to act on them.
type Plan struct {
	Decisions []Decision
}

// Decision is what should happen next to one service. Each agent acts on the
// parts that name its node; the rest falls to whichever gets there first.
type Decision struct {
	Service spec.Path
	// Starts are slots for their nodes to take.
	Starts []Start
	// Stops are slots for their live owners to stop and release. A stop that has
	// begun is finished, even if a later plan no longer asks for it.
	Stops []Stop
	// Hold tells owners to begin no start. What has begun or runs carries on.
	Hold bool
	// Settle tells the nodes that cannot check a resource to stop it. The service runs nowhere, and a start waits for that.
	Settle bool
	// Lost are slots of ended epochs that are proved harmless and not to be
	// taken now. Anyone may release them.
	Lost []int
	// Unproved are ended epochs whose slots wait for a stronger proof.
	Unproved []Unproved
	// Finish ends the intent's request.
	Finish *cluster.Outcome
	// Fail marks the service failed, with this reason, until it is cleared.
	Fail string
	// Remove says that a service being deleted runs nowhere any more.
	Remove bool
	// Wait is set while the service is not where it should be and cannot proceed.
	Wait *Wait
}

// Start gives a slot to a node.
type Start struct {
	Slot   int
	Node   string
	Reason string
	// Forced is [cluster.Slot.Forced].
	Forced bool
}

// Stop takes a slot from its owner.
type Stop struct {
	Slot   int
	Node   string
	Cause  cluster.ReleaseCause
	Reason string
	// Rule is set for a move from a node that no longer suits the service.
	Rule Rule
}

// Unproved is an ended epoch and the proof that one of its slots needs.
type Unproved struct {
	Node  string
	Epoch cluster.Epoch
	Need  spec.Proof
}

// Wait says what a service waits for.
type Wait struct {
	Reason string
	// Remedy is the command that would free it, if there is one.
	Remedy string
	// Stuck is set if the wait will not end without an operator or a node's return.
	Stuck bool
}

func (d *Decision) empty() bool { return !d.pending() && !d.Hold && d.Wait == nil }

// pending reports whether the decision gives an agent something to do.
func (d *Decision) pending() bool {
	return len(d.Starts)+len(d.Stops)+len(d.Lost)+len(d.Unproved) > 0 || d.Remove || d.Finish != nil || d.Fail != ""
}
