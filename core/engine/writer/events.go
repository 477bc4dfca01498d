package writer

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func (w *Writer) stamp(event cluster.Event) cluster.Event {
	event.Time, event.Node, event.Message = w.Ports.Clock.Wall().UTC(), w.Config.Name, cluster.Shorten(event.Message)
	return event
}

// Event adds to the cluster's history. If Consul is away for long, the log alone has the rest.
func (w *Writer) Event(event cluster.Event) {
	event = w.stamp(event)
	w.Ports.Observer.Event(event)
	if len(w.events) < maxEvents {
		w.events, w.stale = append(w.events, event), true
	}
}

// Backlog reports whether more events wait than one batch takes.
func (w *Writer) Backlog() bool { return len(w.events) > eventsPerBatch }
