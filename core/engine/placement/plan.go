package placement

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Plan holds a decision for each service that is not simply as it should be, in
// the order in which to act on them.
type Plan struct {
	Decisions []Decision `json:"decisions"`
}

// Decision is what should happen next to one service. Each agent acts on the
// parts that name its node; the rest falls to whichever gets there first.
type Decision struct {
	Service spec.Path `json:"service,omitempty"`
	// Starts are slots for their nodes to take.
	Starts []Start `json:"starts,omitempty"`
	// Stops are slots for their live owners to stop and release. A stop that has
	// begun is finished, even if a later plan no longer asks for it.
	Stops []Stop `json:"stops,omitempty"`
	// Hold tells owners to begin no start. What has begun or runs carries on.
	Hold bool `json:"hold,omitempty"`
	// Lost are slots of ended epochs that are proved harmless and not to be
	// taken now. Anyone may release them.
	Lost []int `json:"lost,omitempty"`
	// Unproved are ended epochs whose slots wait for a stronger proof.
	Unproved []Unproved `json:"unproved,omitempty"`
	// Finish ends the intent's request.
	Finish *cluster.Outcome `json:"finish,omitempty"`
	// Fail marks the service failed, with this reason, until it is cleared.
	Fail string `json:"fail,omitempty"`
	// Remove says that a service being deleted runs nowhere any more.
	Remove bool `json:"remove,omitempty"`
	// Wait is set while the service is not where it should be and cannot proceed.
	Wait *Wait `json:"wait,omitempty"`
}

// Start gives a slot to a node.
type Start struct {
	Slot   int    `json:"slot"`
	Node   string `json:"node,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Stop takes a slot from its owner.
type Stop struct {
	Slot   int                  `json:"slot"`
	Node   string               `json:"node,omitempty"`
	Cause  cluster.ReleaseCause `json:"cause,omitempty"`
	Reason string               `json:"reason,omitempty"`
}

// Unproved is an ended epoch and the proof that one of its slots needs.
type Unproved struct {
	Node  string        `json:"node,omitempty"`
	Epoch cluster.Epoch `json:"epoch,omitempty"`
	Need  spec.Proof    `json:"need,omitempty"`
}

// Wait says what a service waits for.
type Wait struct {
	Reason string `json:"reason,omitempty"`
	// Remedy is the command that would free it, if there is one.
	Remedy string `json:"remedy,omitempty"`
	// Stuck is set if the wait will not end without an operator or a node's return.
	Stuck bool `json:"stuck,omitempty"`
}

func (d *Decision) empty() bool { return !d.pending() && !d.Hold && d.Wait == nil }

// pending reports whether the decision gives an agent something to do.
func (d *Decision) pending() bool {
	return len(d.Starts)+len(d.Stops)+len(d.Lost)+len(d.Unproved) > 0 || d.Remove || d.Finish != nil || d.Fail != ""
}
