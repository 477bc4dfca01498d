package report

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Timeline merges batches of events by time. With a service, it keeps only those of that service.
func Timeline(entries []kv.Entry, service spec.Path) []cluster.Event {
	var events []cluster.Event
	// Keys are a ring, so only the index tells in which order a node wrote events of one instant.
	for _, entry := range slices.SortedFunc(slices.Values(entries), func(a, b kv.Entry) int { return cmp.Compare(a.Index, b.Index) }) {
		if batch, ok := entry.Record.(*cluster.Events); ok {
			for _, event := range batch.Events {
				if service == "" || event.Service == string(service) {
					events = append(events, event)
				}
			}
		}
	}
	slices.SortStableFunc(events, func(a, b cluster.Event) int { return a.Time.Compare(b.Time) })
	return events
}

// LogLine is one line that `logs` prints: an event, a program's output, or why some are missing.
type LogLine struct {
	Node     string         `json:"node"`
	Resource string         `json:"resource,omitempty"`
	Text     string         `json:"text,omitempty"`
	Event    *cluster.Event `json:"event,omitempty"`
	Error    string         `json:"error,omitempty"`
}

// Simulation is what `simulate` prints. With invalid files it has no forecast.
type Simulation struct {
	Validation
	*placement.Forecast
}
