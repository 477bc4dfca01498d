package report

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Operations is what `operations` prints, the oldest first.
type Operations struct {
	Agent      Agent       `json:"agent"`
	Operations []Operation `json:"operations"`
}

// Operation is one command on a service or a node, and what came of it.
type Operation struct {
	// ID is unique among the operations on one service or node.
	ID      uint64    `json:"id"`
	Service string    `json:"service,omitempty"`
	Node    string    `json:"node,omitempty"`
	Cluster bool      `json:"cluster,omitempty"`
	Command string    `json:"command"`
	By      string    `json:"by,omitempty"`
	Began   time.Time `json:"began,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	State   State     `json:"state"`
	// Message is the outcome, or what it waits for.
	Message      string `json:"message,omitempty"`
	Remedy       string `json:"remedy,omitempty"`
	SupersededBy uint64 `json:"superseded_by,omitempty"`
	Snapshot     string `json:"snapshot,omitempty"`
}

// Subject names what it acts on.
func (o Operation) Subject() string {
	return cluster.Subject{Service: spec.Path(o.Service), Node: o.Node, Cluster: o.Cluster}.Name()
}

// Follow says how an operation stands that the cluster is known to have stored. It tells of no outcome before that is
// written, so that the caller and the list say the same. Only one that is no longer kept is judged here.
func Follow(v *view.View, subject cluster.Subject, operation cluster.Operation) Operation {
	stored, kept := v.Operations(subject).Find(operation.ID)
	if kept {
		operation = stored
	}
	progress := command.Progress(v, subject, operation)
	if kept && progress.State != stored.State {
		progress = stored.Progress
	}
	return Operation{
		ID: operation.ID, Service: string(subject.Service), Node: subject.Node, Cluster: subject.Cluster,
		Command: operation.Command, By: operation.By,
		Began: operation.Began, Ended: operation.Ended, State: State(progress.State), Message: progress.Message,
		Remedy: progress.Remedy, SupersededBy: progress.SupersededBy, Snapshot: progress.Snapshot,
	}
}
