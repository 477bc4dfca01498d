package cluster

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Cause is a failure behind [Intent.Failed]. It outlasts the [Failure], which expires.
type Cause struct {
	Service    spec.Path `json:"service"`
	Node       string    `json:"node"`
	Resource   string    `json:"resource"`
	Definition string    `json:"definition"`
}

// Clearance is a `clear`. [Intent.Cleared] and [Intent.AssumeStopped] explain the fields.
type Clearance struct {
	Cleared       uint64 `json:"cleared"`
	AssumeStopped bool   `json:"assume_stopped,omitempty"`
}

// ClearedFor returns the latest `clear` that covers a node.
func (i *Intent) ClearedFor(node string) Clearance {
	if own := i.ClearedOn[node]; own.Cleared > i.Cleared {
		return own
	}
	return Clearance{Cleared: i.Cleared, AssumeStopped: i.AssumeStopped}
}

// Refusal says why a node has frozen a service again after a thaw.
type Refusal struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// At is higher than the id of that thaw.
	At Token `json:"at"`
}

// Freeze exists while the whole cluster is frozen.
type Freeze struct {
	By string `json:"by,omitempty"`
}

func (*Freeze) record() {}

// Action is a call that holds an instance up, and is taking long.
type Action struct {
	// Kind is such as start or stop. Resource is empty for the unmounting of what the service's commands have mounted.
	Kind     string `json:"kind"`
	Resource string `json:"resource,omitempty"`
	// Began is by the node's wall clock. It is shown, never compared.
	Began time.Time `json:"began"`
	// Limit is 0 for none.
	Limit Duration `json:"limit,omitzero"`
	// Cause is what it waits for, if that is known.
	Cause string `json:"cause,omitempty"`
}

// String is such as "the stop of app#1".
func (a Action) String() string {
	if a.Resource == "" {
		return "the " + a.Kind
	}
	return "the " + a.Kind + " of " + a.Resource
}

// Escalation answers an `abort --force`.
type Escalation struct {
	ID uint64 `json:"id"`
	// Hung is set if there was anything to end.
	Hung bool `json:"hung,omitempty"`
}
