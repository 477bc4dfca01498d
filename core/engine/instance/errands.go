package instance

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// errandTurn names the node whose turn it is. If there is none, the errand is over.
func (s *Services) errandTurn(service *view.Service) (node, failure string) {
	errand := service.Intent.Errand
	for _, name := range errand.Nodes {
		report := service.Instances[name]
		switch answered := report != nil && report.Errand.Request == errand.ID; {
		case answered && report.Errand.Error != "":
			return "", name + ": " + report.Errand.Error
		case answered:
		case s.follower.IsLive(name):
			return name, ""
		default:
			return "", name + " has gone meanwhile"
		}
	}
	return "", ""
}

// errandReady is false until the leader has provisioned, or the service has stopped everywhere.
func errandReady(service *view.Service) bool {
	errand := service.Intent.Errand
	if errand == nil || service.Intent.Request != nil {
		return false
	}
	return errand.Kind == cluster.ErrandProvision || service.Intent.Stopped && !slices.ContainsFunc(service.Slots, (*cluster.Slot).Held)
}

func (in *instance) errandIsMine(service *view.Service) bool {
	if !errandReady(service) || in.errand.Request == service.Intent.Errand.ID || !in.upToDate(service) {
		return false
	}
	turn, _ := in.set.errandTurn(service)
	return turn == in.set.Config.Name
}

func (in *instance) dueErrand(service *view.Service) runner.Errand {
	s, errand := in.set, service.Intent.Errand
	if !in.errandIsMine(service) || in.unfit != "" {
		return runner.Errand{}
	}
	if errand.Kind == cluster.ErrandProvision {
		return runner.Errand{ID: errand.ID, Kind: errand.Kind}
	}
	// Nothing is destroyed until every node has looked again, and found nothing in use.
	for _, name := range errand.Nodes {
		if report := service.Instances[name]; report == nil || report.Probe != service.Intent.Probe || report.Phase != cluster.Idle {
			return runner.Errand{}
		}
	}
	if consented, _ := in.consented(service); !consented {
		return runner.Errand{}
	}
	return runner.Errand{ID: errand.ID, Kind: errand.Kind, Leader: slices.Contains(errand.Leaders, s.Config.Name)}
}

func (in *instance) answerErrand(service *view.Service, slot *cluster.Slot) {
	if in.findTargets(service); !in.errandIsMine(service) {
		return
	}
	switch outcome, ended := in.runner.ErrandOutcome(); {
	case slot != nil: // it has provisioned as it started
		in.errand = cluster.Outcome{Request: service.Intent.Errand.ID}
	case in.unfit != "":
		in.errand = cluster.Outcome{Request: service.Intent.Errand.ID, Error: in.unfit}
	case ended:
		in.errand = outcome
		if service.Intent.Errand.Kind == cluster.ErrandUnprovision && outcome.Error == "" {
			in.runner.Provisioned = false
		}
	case unprovisioning(service):
		if _, refusal := in.consented(service); refusal != "" {
			in.errand = cluster.Outcome{Request: service.Intent.Errand.ID, Error: cluster.Shorten(refusal)}
		}
	}
}

func (s *Services) proposeErrandEnds(b *writer.Batch) {
	for _, path := range s.errands {
		service := s.view().Service(path)
		turn, failure := s.errandTurn(service)
		if turn != "" || !errandReady(service) || !b.MyTurn("errand "+string(path)) {
			continue
		}
		intent, errand := service.Intent, service.Intent.Errand
		intent.Errand, intent.Outcome = nil, cluster.Outcome{Request: errand.ID, Error: cluster.Shorten(failure)}
		intent.Deleting = errand.Purge && failure == ""
		if failure == "" {
			intent.Restoring = 0
		}
		event := cluster.Event{Kind: cluster.EventCommand, Service: string(path), Message: string(errand.Kind) + "ed"}
		if failure != "" {
			event.Message = string(errand.Kind) + " failed: " + failure
		}
		b.Propose(&writer.Proposal{
			Subject: "intent " + string(path), Ops: []kv.Op{s.view().Entry(kv.IntentKey(path)).Replace(&intent)}, Events: []cluster.Event{event},
		})
	}
}
