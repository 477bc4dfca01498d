package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// proposeChores writes what the plan leaves to any member.
func (n *Node) proposeChores(b *batch) {
	for i := range n.plan.Decisions {
		decision := &n.plan.Decisions[i]
		if len(decision.Lost) == 0 && decision.Finish == nil && decision.Fail == "" && !decision.Remove {
			continue
		}
		if !n.myTurn(b, string(decision.Service)) || b.full() {
			continue
		}
		service := n.view.Service(decision.Service)
		if len(decision.Lost) == 0 || !n.mayStillHold(service.Path, service.Slot(decision.Lost[0])) {
			n.propose(b, n.conclusion(service, decision))
		}
	}
	n.proposeErrandEnds(b)
	for _, departure := range n.view.Departures() {
		key := kv.DepartureKey(departure.Node, departure.Epoch)
		if n.outlived(departure) && n.myTurn(b, string(key)) {
			n.propose(b, &proposal{subject: string(key), ops: n.view.Entry(key).Remove()})
		}
	}
}

// myTurn lets members try a shared task one after another, in the order of their
// names, so that they seldom spoil each other's batches.
func (n *Node) myTurn(b *batch, task string) bool {
	since, waiting := n.writer.chores[task]
	if !waiting {
		since = n.now
	}
	b.chores[task] = since
	ahead := 0
	for _, member := range n.view.Live.Members {
		if member.Live() && member.Node < n.config.Name {
			ahead++
		}
	}
	return !n.later(since.Add(time.Duration(min(ahead, 10)) * 2 * n.retry()))
}

func (n *Node) conclusion(service *view.Service, decision *placement.Decision) *proposal {
	if len(decision.Lost) > 0 {
		slot := service.Slot(decision.Lost[0])
		return n.release(service, slot, cluster.ReleaseLost, "released: "+slot.Owner+" is proved to run none of it")
	}
	p := &proposal{subject: "intent " + string(service.Path)}
	note := func(kind cluster.EventKind, message string) {
		p.events = append(p.events, cluster.Event{Kind: kind, Service: string(service.Path), Message: message})
	}
	entry := n.view.Entry(kv.IntentKey(service.Path))
	if decision.Remove {
		p.ops = []kv.Op{entry.Unchanged()}
		slots := service.Slots[:min(len(service.Slots), MaxOps/2-2)]
		for _, slot := range slots {
			p.ops = append(p.ops, n.view.Entry(kv.SlotKey(service.Path, slot.Number)).Remove()...)
		}
		if len(slots) == len(service.Slots) {
			p.ops = append(p.ops, kv.Delete(entry.Key), kv.Delete(kv.FileKey(service.Path)), kv.DeleteTree(kv.HistoryOf(service.Path)))
			note(cluster.EventCommand, "deleted")
		}
		return p
	}
	intent := service.Intent
	if outcome := decision.Finish; outcome != nil {
		if outcome.Error != "" {
			note(cluster.EventCommand, fmt.Sprintf("%s failed: %s", intent.Request.Kind, outcome.Error))
		}
		if intent.Request, intent.Outcome = nil, *outcome; outcome.Error != "" {
			intent.CancelErrand(outcome.Error)
		}
	}
	if decision.Fail != "" {
		intent.Failed = cluster.Shorten(decision.Fail)
		note(cluster.EventFailure, "failed until it is cleared: "+decision.Fail)
	}
	p.ops = append(command.SlotsUnchanged(n.view, service), entry.Replace(&intent))
	return p
}

// outlived reports whether a departure is of no more use: its node has moved on,
// and no slot is held in its epoch.
func (n *Node) outlived(departure *cluster.Departure) bool {
	member, known := n.view.Live.Member(departure.Node)
	return known && member.Epoch > departure.Epoch && !slices.ContainsFunc(n.planned.Services, func(service *placement.Service) bool {
		return slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
			return slot.Held() && slot.Owner == departure.Node && slot.Epoch == departure.Epoch
		})
	})
}
