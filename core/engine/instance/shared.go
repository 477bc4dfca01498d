package instance

import (
	"fmt"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// ProposeSharedWork writes what the plan leaves to any member.
func (s *Services) ProposeSharedWork(b *writer.Batch) {
	for i := range s.plan.Pending {
		decision := &s.plan.Pending[i]
		if len(decision.Lost) == 0 && decision.Finish == nil && decision.Fail == "" && !decision.Remove {
			continue
		}
		if !b.MyTurn(string(decision.Service)) || b.Full() {
			continue
		}
		service := s.view().Service(decision.Service)
		if len(decision.Lost) == 0 || !s.fencing.MayStillHold(service.Path, service.Slot(decision.Lost[0])) {
			b.Propose(s.conclusion(service, decision))
		}
	}
	s.proposeProvisioningEnds(b)
}

func (s *Services) conclusion(service *view.Service, decision *placement.Decision) *writer.Proposal {
	if len(decision.Lost) > 0 {
		slot := service.Slot(decision.Lost[0])
		return s.release(service, slot, cluster.ReleaseLost, "released: "+slot.Owner+" is known to have stopped it")
	}
	p := &writer.Proposal{Subject: "intent " + string(service.Path)}
	note := func(kind cluster.EventKind, message string) {
		p.Events = append(p.Events, cluster.Event{Kind: kind, Service: string(service.Path), Message: message})
	}
	entry := s.view().Entry(kv.IntentKey(service.Path))
	if decision.Remove {
		p.Ops = []kv.Op{entry.Unchanged()}
		slots := service.Slots[:min(len(service.Slots), writer.MaxOps/2-2)]
		for _, slot := range slots {
			p.Ops = append(p.Ops, s.view().Entry(kv.SlotKey(service.Path, slot.Number)).Remove()...)
		}
		if len(slots) == len(service.Slots) {
			p.Ops = append(p.Ops, kv.Delete(entry.Key), kv.Delete(kv.FileKey(service.Path)), kv.DeleteTree(kv.HistoryOf(service.Path)))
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
			intent.CancelProvisioning(outcome.Error)
		}
	}
	if decision.Fail != "" {
		intent.Failed, intent.Causes = cluster.Shorten(decision.Fail), causesOf(s.view(), service)
		note(cluster.EventFailure, "failed until it is cleared: "+decision.Fail)
	}
	p.Ops = append(command.SlotsUnchanged(s.view(), service), entry.Replace(&intent))
	return p
}
