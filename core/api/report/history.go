package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Event is one line that `events` prints, and what a hook reads.
type Event struct {
	// Time is by the node's wall clock.
	Time     time.Time         `json:"time"`
	Node     string            `json:"node"`
	Service  string            `json:"service,omitempty"`
	Resource string            `json:"resource,omitempty"`
	Kind     cluster.EventKind `json:"kind"`
	Message  string            `json:"message"`
	// Took is how long the action lasted.
	Took cluster.Duration `json:"took,omitzero"`
	// By is the user who asked for it.
	By string `json:"by,omitempty"`
}

// Timeline merges batches of events by time. With a service, it keeps only those of that service.
func Timeline(entries []kv.Entry, service spec.Path) []Event {
	var events []Event
	// Keys are a ring, so only the index tells in which order a node wrote events of one instant.
	for _, entry := range slices.SortedFunc(slices.Values(entries), func(a, b kv.Entry) int { return cmp.Compare(a.Index, b.Index) }) {
		if batch, ok := entry.Record.(*cluster.Events); ok {
			for _, event := range batch.Events {
				if service == "" || event.Service == string(service) {
					events = append(events, Event(event))
				}
			}
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return events
}

// LogLine is one line that `logs` prints: an event, a program's output, or why some are missing.
type LogLine struct {
	Node     string `json:"node"`
	Resource string `json:"resource,omitempty"`
	Text     string `json:"text,omitempty"`
	Event    *Event `json:"event,omitempty"`
	Error    string `json:"error,omitempty"`
}

// Revisions is what `config history` prints. The last is the present one.
type Revisions struct {
	Name      string     `json:"name"`
	Revisions []Revision `json:"revisions"`
}

// Revision is one version of a file.
type Revision struct {
	Number    uint64    `json:"revision"`
	AppliedBy string    `json:"applied_by,omitempty"`
	AppliedAt time.Time `json:"applied_at,omitzero"`
}
