package report

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Ownership is what `timeline` prints: who ran what, when, and why. Times are by the nodes' own clocks.
type Ownership struct {
	// Spans are in the order in which they began.
	Spans []Span `json:"spans"`
	// Events are those of the services, and those of the nodes, the oldest first.
	Events []Event `json:"events"`
}

// SpanPhase is what a node did with a service during a span.
type SpanPhase string

// The phases of a span.
const (
	SpanStarting SpanPhase = "starting"
	SpanRunning  SpanPhase = "running"
	SpanStopping SpanPhase = "stopping"
	// SpanSilent is the lease that passed before an owner's eviction. Nobody knows what the node did in it.
	SpanSilent SpanPhase = "silent"
)

// Span is a time in which one node had a service in one phase.
type Span struct {
	Service spec.Path `json:"service"`
	Node    string    `json:"node"`
	Phase   SpanPhase `json:"phase"`
	// From is absent if the span is older than the events, and To while it lasts.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// Reason is why it began.
	Reason string `json:"reason,omitempty"`
}

// ownershipReader follows each instance through the events. Those keep their facts in their messages,
// whose beginnings are part of what the cluster has stored, and so do not change.
type ownershipReader struct {
	spans []Span
	// open has the position of each span that lasts, by node and service.
	open map[string]map[spec.Path]int
	// seen are the services that have a span.
	seen map[spec.Path]bool
	// evictions has the latest of each node.
	evictions map[string]Event
}

// Ownership draws spans from the latest events. With a service, it leaves the other services out.
func (c Cluster) Ownership(events []Event, only spec.Path, last int) Ownership {
	events = slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return only != "" && e.Service != "" && e.Service != string(only) })
	r := ownershipReader{open: map[string]map[spec.Path]int{}, seen: map[spec.Path]bool{}, evictions: map[string]Event{}}
	for _, event := range events {
		r.read(event)
	}
	for _, service := range c.Services {
		for _, slot := range service.Slots {
			node := c.FindNode(slot.Owner)
			_, known := r.open[slot.Owner][service.Path]
			report := service.CurrentReport(node)
			if !known && slot.Held() && (only == "" || only == service.Path) && report != nil && report.Phase == cluster.Running {
				r.begin(Span{Service: service.Path, Node: slot.Owner, Phase: SpanRunning})
			}
		}
	}
	if len(events) > last {
		dropped := events[len(events)-last-1].Time
		r.spans = slices.DeleteFunc(r.spans, func(s Span) bool { return !s.To.IsZero() && !s.To.After(dropped) })
		events = events[len(events)-last:]
	}
	slices.SortStableFunc(r.spans, func(a, b Span) int { return a.From.Compare(b.From) })
	return Ownership{Spans: append([]Span{}, r.spans...), Events: append([]Event{}, events...)}
}

func (r *ownershipReader) read(e Event) {
	if e.Service == "" {
		r.readOfNode(e)
		return
	}
	span := Span{Service: spec.Path(e.Service), Node: e.Node, From: e.Time}
	what, reason, _ := strings.Cut(e.Message, ": ")
	position, open := r.open[e.Node][span.Service]
	switch {
	case e.Resource != "":
	case e.Kind == cluster.EventPlace && strings.HasPrefix(what, "starting with fencing token"):
		if lost, _, found := strings.Cut(reason, " was lost"); found && !r.seen[span.Service] && !r.evictions[lost].Time.IsZero() {
			r.begin(Span{Service: span.Service, Node: lost, Phase: SpanRunning}) // its start is older than the events
			r.lose(lost, span.Service)
		}
		span.Phase, span.Reason = SpanStarting, reason
		r.begin(span)
	case e.Kind == cluster.EventStart && what == "started":
		if !open { // a restart, or a lease that has come back
			r.begin(Span{Service: span.Service, Node: e.Node, Phase: SpanStarting, From: e.Time.Add(-time.Duration(e.Took))})
		}
		span.Phase = SpanRunning
		r.begin(span)
	case e.Kind == cluster.EventPlace && what == "stopping", e.Kind == cluster.EventFailure && what == "giving up here":
		if !open && r.seen[span.Service] {
			return // it has stopped already, and only the slot is given up
		} else if !open {
			r.begin(Span{Service: span.Service, Node: e.Node, Phase: SpanRunning})
		}
		span.Phase, span.Reason = SpanStopping, reason
		r.begin(span)
	case e.Kind == cluster.EventStop && what == "stopped":
		if began := e.Time.Add(-time.Duration(e.Took)); open && r.spans[position].Phase != SpanStopping && began.After(r.spans[position].From) {
			r.begin(Span{Service: span.Service, Node: e.Node, Phase: SpanStopping, From: began})
		}
		r.end(e.Node, span.Service, e.Time)
	}
}

func (r *ownershipReader) readOfNode(e Event) {
	what, _, _ := strings.Cut(e.Message, ": ")
	evicted, eviction := strings.CutPrefix(what, "evicted ")
	switch {
	case e.Kind == cluster.EventMember && eviction:
		r.evictions[evicted] = e
		for service := range r.open[evicted] {
			r.lose(evicted, service)
		}
	case e.Kind == cluster.EventLease && what == "the lease has ended":
		for service := range r.open[e.Node] {
			r.begin(Span{Service: service, Node: e.Node, Phase: SpanStopping, From: e.Time, Reason: "the node's lease ended"})
		}
	case e.Kind == cluster.EventMember && (what == "left the cluster" || strings.HasPrefix(what, "joined in epoch")):
		for service := range r.open[e.Node] {
			r.end(e.Node, service, e.Time)
		}
	}
}

// lose ends a span at its node's latest eviction.
func (r *ownershipReader) lose(node string, service spec.Path) {
	eviction := r.evictions[node]
	_, reason, _ := strings.Cut(eviction.Message, ": ")
	_, length, _ := strings.Cut(reason, "for its lease of ")
	if lease, err := time.ParseDuration(length); err == nil {
		from := slices.MaxFunc([]time.Time{eviction.Time.Add(-lease), r.spans[r.open[node][service]].From}, time.Time.Compare)
		r.begin(Span{Service: service, Node: node, Phase: SpanSilent, From: from, Reason: reason})
	}
	r.end(node, service, eviction.Time)
}

func (r *ownershipReader) begin(span Span) {
	if position, open := r.open[span.Node][span.Service]; open && span.Phase == SpanStopping && r.spans[position].Phase == SpanStopping {
		return
	}
	r.end(span.Node, span.Service, span.From)
	if r.open[span.Node] == nil {
		r.open[span.Node] = map[spec.Path]int{}
	}
	r.open[span.Node][span.Service], r.spans = len(r.spans), append(r.spans, span)
	r.seen[span.Service] = true
}

func (r *ownershipReader) end(node string, service spec.Path, at time.Time) {
	if position, open := r.open[node][service]; open {
		r.spans[position].To = at
		delete(r.open[node], service)
	}
}
