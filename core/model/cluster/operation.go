package cluster

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Subject is the service, the node or the whole cluster that an operation acts on.
type Subject struct {
	Service spec.Path `json:"service,omitempty"`
	Node    string    `json:"node,omitempty"`
	Cluster bool      `json:"cluster,omitempty"`
}

// Name is that of the service or the node, or "cluster".
func (s Subject) Name() string {
	if s.Cluster {
		return "cluster"
	}
	return string(s.Service) + s.Node
}

// Operations are the latest on one subject, the oldest first. They have a key of their own,
// so that they outlast a deleted service, and no rewriting of an [Intent] can lose them.
type Operations struct {
	Subject
	Latest []Operation `json:"operations"`
}

// Find returns the operation with an id, if it is still kept. The receiver may be nil.
func (o *Operations) Find(id uint64) (Operation, bool) {
	if o != nil {
		for _, operation := range o.Latest {
			if operation.ID == id {
				return operation, true
			}
		}
	}
	return Operation{}, false
}

// Operation is one command that an operator has given, and what came of it.
type Operation struct {
	// ID rises from one operation on a subject to the next.
	ID uint64 `json:"id"`
	// Verb is the command, and Command that with its flags.
	Verb    string `json:"verb"`
	Command string `json:"command"`
	By      string `json:"by,omitempty"`
	// Began and Ended are by wall clocks. They are shown, never compared.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// Goal is dropped once the outcome is written.
	Goal *Goal `json:"goal,omitempty"`
	Progress
}

// Goal is what an operation waits for: the part of the [Intent] by which the nodes were asked.
type Goal struct {
	// ServiceID tells the service from a later one with its name.
	ServiceID string `json:"service_id,omitempty"`
	// Probe is the round of checks whose reports are fresh evidence.
	Probe uint64 `json:"probe,omitempty"`
	// Node is that of a `clear` of one instance, and Escalation is [Intent.Escalated].
	Node       string `json:"node,omitempty"`
	Escalation uint64 `json:"escalation,omitempty"`

	Request      *Request         `json:"request,omitempty"`
	Provisioning *Provisioning    `json:"provisioning,omitempty"`
	Snapshot     *SnapshotRequest `json:"snapshot,omitempty"`
	Audit        *AuditRequest    `json:"compliance,omitempty"`
	Drain        *Drain           `json:"drain,omitempty"`
}

// Drain says which services a drain waits for, once they have left its node.
type Drain struct {
	// Moving are to come up elsewhere. If they are too many to store, Many is set, and all that may run on the node count.
	Moving []spec.Path `json:"moving,omitempty"`
	Many   bool        `json:"many,omitempty"`
	// Stranded have nowhere to go, which the operator has accepted.
	Stranded []spec.Path `json:"stranded,omitempty"`
}

// Progress is how far an operation has got. Any state but [Waiting] is its outcome, and never changes.
type Progress struct {
	State   OperationState `json:"state"`
	Message string         `json:"message,omitempty"`
	// Remedy is the command that would help.
	Remedy string `json:"remedy,omitempty"`
	// Snapshot is the id of the one that has been made, or is being made.
	Snapshot string `json:"snapshot,omitempty"`
	// SupersededBy is the id of the operation that took this one's place.
	SupersededBy uint64 `json:"superseded_by,omitempty"`
}

// OperationState says whether an operation has ended, and how.
type OperationState string

// The states of an operation.
const (
	Waiting    OperationState = "waiting"
	Done       OperationState = "done"
	Failed     OperationState = "failed"
	Superseded OperationState = "superseded"
)

// MaxOutcome bounds, in bytes, the message of an outcome, which may quote several nodes.
const MaxOutcome = 4 * MaxMessage

// End writes the outcome.
func (o *Operation) End(outcome Progress) {
	outcome.Message = shortenTo(outcome.Message, MaxOutcome)
	o.Progress, o.Goal = outcome, nil
}
