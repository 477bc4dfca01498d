package instance

import (
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// refreeze takes a thaw back for a service that has something in place which cannot be adopted.
func (in *instance) refreeze(service *view.Service) *writer.Proposal {
	s, intent := in.set, service.Intent
	if in.runner.ThawRefusal() == "" || intent.Frozen {
		return nil
	}
	intent.Frozen = true
	intent.Refrozen = cluster.Refusal{Node: s.Config.Name, Reason: in.runner.ThawRefusal(), At: s.view().Token()}
	return s.rewrite(in.path, &intent, cluster.EventWarning, "it stays frozen: "+intent.Refrozen.Reason+", and thaw it again")
}

// followEscalation carries out the latest `abort --force`.
func (in *instance) followEscalation(intent *cluster.Intent) {
	if intent.Escalated != in.escalation.ID {
		in.escalation = cluster.Escalation{ID: intent.Escalated, Hung: intent.Escalated != 0 && in.runner.Escalate()}
	}
}

func (in *instance) answerReload(request *cluster.Request, slot *cluster.Slot) {
	answer := func(failure string) {
		in.handled = cluster.Outcome{Request: request.ID, Error: cluster.Shorten(failure)}
		in.runner.AbortReread()
	}
	switch phase := in.runner.Phase(); {
	case slot.Token > request.Before: // it has read its configuration since
		if phase == cluster.Running || phase == cluster.StartFailed {
			answer(in.runner.Trouble())
		}
	case phase != cluster.Running:
		answer("the service is " + string(phase))
	case !in.upToDate(in.service()) || in.runner.Changing():
	case in.handling != request.ID:
		in.handling = request.ID
		in.runner.Reread(request.Resources)
		in.touch()
	default:
		if ended, failure := in.runner.RereadOutcome(); ended {
			answer(failure)
		}
	}
}
