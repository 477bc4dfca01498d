package instance

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// provisioningTurn names the node whose turn it is. If there is none, the provisioning is over.
func (s *Services) provisioningTurn(service *view.Service) (node, failure string) {
	provisioning := service.Intent.Provisioning
	for _, name := range provisioning.Nodes {
		report := service.Instances[name]
		switch answered := report != nil && report.Provisioning.Request == provisioning.ID; {
		case answered && report.Provisioning.Error != "":
			return "", name + ": " + report.Provisioning.Error
		case answered:
		case s.follower.IsLive(name):
			return name, ""
		default:
			return "", name + " has gone meanwhile"
		}
	}
	return "", ""
}

// provisioningReady is false until the leader has provisioned, or the service has stopped everywhere.
func provisioningReady(service *view.Service) bool {
	provisioning := service.Intent.Provisioning
	if provisioning == nil || service.Intent.Request != nil {
		return false
	}
	return provisioning.Kind == cluster.Provision || service.Intent.Stopped && !slices.ContainsFunc(service.Slots, (*cluster.Slot).Held)
}

func (in *instance) provisionsNext(service *view.Service) bool {
	if !provisioningReady(service) || in.provisioning.Request == service.Intent.Provisioning.ID || !in.upToDate(service) {
		return false
	}
	turn, _ := in.set.provisioningTurn(service)
	return turn == in.set.Config.Name
}

func (in *instance) dueProvisioning(service *view.Service) runner.Provisioning {
	s, provisioning := in.set, service.Intent.Provisioning
	if !in.provisionsNext(service) || in.unfit != "" {
		return runner.Provisioning{}
	}
	if provisioning.Kind == cluster.Provision {
		return runner.Provisioning{ID: provisioning.ID, Kind: provisioning.Kind}
	}
	// Nothing is destroyed until every node has looked again, and found nothing in use.
	for _, name := range provisioning.Nodes {
		if report := service.Instances[name]; report == nil || report.Probe != service.Intent.Probe || report.Phase != cluster.Idle {
			return runner.Provisioning{}
		}
	}
	if consented, _ := in.consented(service); !consented {
		return runner.Provisioning{}
	}
	return runner.Provisioning{ID: provisioning.ID, Kind: provisioning.Kind, Leader: slices.Contains(provisioning.Leaders, s.Config.Name)}
}

func (in *instance) answerProvisioning(service *view.Service, slot *cluster.Slot) {
	if in.findTargets(service); !in.provisionsNext(service) {
		return
	}
	switch outcome, ended := in.runner.ProvisioningOutcome(); {
	case slot != nil: // it has provisioned as it started
		in.provisioning = cluster.Outcome{Request: service.Intent.Provisioning.ID}
	case in.unfit != "":
		in.provisioning = cluster.Outcome{Request: service.Intent.Provisioning.ID, Error: in.unfit}
	case ended:
		in.provisioning = outcome
		if service.Intent.Provisioning.Kind == cluster.Unprovision && outcome.Error == "" {
			in.runner.Provisioned = false
		}
	case unprovisioning(service):
		if _, refusal := in.consented(service); refusal != "" {
			in.provisioning = cluster.Outcome{Request: service.Intent.Provisioning.ID, Error: cluster.Shorten(refusal)}
		}
	}
}

func (s *Services) proposeProvisioningEnds(b *writer.Batch) {
	for _, path := range s.provisionings {
		service := s.view().Service(path)
		turn, failure := s.provisioningTurn(service)
		if turn != "" || !provisioningReady(service) || !b.MyTurn("provisioning "+string(path)) {
			continue
		}
		intent, provisioning := service.Intent, service.Intent.Provisioning
		intent.Provisioning, intent.Outcome = nil, cluster.Outcome{Request: provisioning.ID, Error: cluster.Shorten(failure)}
		intent.Deleting = provisioning.Purge && failure == ""
		if failure == "" {
			intent.Restoring = 0
		}
		event := cluster.Event{Kind: cluster.EventCommand, Service: string(path), Message: string(provisioning.Kind) + "ed"}
		if failure != "" {
			event.Message = string(provisioning.Kind) + " failed: " + failure
		}
		b.Propose(&writer.Proposal{
			Subject: "intent " + string(path), Ops: []kv.Op{s.view().Entry(kv.IntentKey(path)).Replace(&intent)},
			Events: []cluster.Event{event},
		})
	}
}
