package instance

import (
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// following is how far an instance has followed its service's intent.
type following struct {
	met     bool
	cleared uint64
	except  []string
	// manual is set while the service, the node or the cluster is frozen.
	manual     bool
	escalation cluster.Escalation
	// asked is the probe under way, and probed the last one finished.
	asked, probed probe
	// revision is that of the file behind the last finished probe.
	revision uint64
	// handling is the request being carried out in place.
	handling uint64
	handled  cluster.Outcome
	// running are the jobs of the request being handled.
	running      []string
	provisioning cluster.Outcome
	targeting
	freshBoot bool
	// inherited and restored are values of [cluster.Intent.Restoring]: one under which
	// another node has held the service, and one under which it has come up here.
	inherited, restored cluster.Token
	// snapshot and audit are the latest requests that the runner was given.
	snapshot, audit uint64
}

// probe is one round of checks. Each epoch has its own.
type probe struct {
	number uint64
	epoch  cluster.Epoch
}

func (in *instance) carryOut(service *view.Service) {
	s, intent := in.set, &service.Intent
	if !in.met {
		in.meet(service)
	}
	in.except, in.manual = intent.StoppedResources, s.state.frozen || intent.Frozen
	in.followEscalation(intent)
	if latest := intent.ClearedFor(s.Config.Name); latest.Cleared != in.cleared {
		in.cleared = latest.Cleared
		in.runner.History.Clear(latest.Cleared)
		in.runner.TryAgain(s.Now())
		if latest.AssumeStopped {
			in.runner.Abandon(s.Now())
		}
		if !latest.AssumeStopped || in.runner.Phase() == cluster.StartFailed {
			in.runner.Retry(s.Now())
		}
	}
	if wanted := (probe{intent.Probe, s.member.Epoch()}); wanted != in.asked {
		in.asked = wanted
		if in.runner.Probe(); intent.Request != nil {
			in.runner.TryAgain(s.Now())
		}
	}
	in.reconcileReset()
	in.followRestore(service)
	in.settleDevices(service)
}

// meet takes back what an earlier run of the agent reported.
func (in *instance) meet(service *view.Service) {
	s := in.set
	in.met, in.cleared, in.escalation.ID = true, service.Intent.ClearedFor(s.Config.Name).Cleared, service.Intent.Escalated
	in.freshBoot = s.Config.FreshBoot && !s.booted
	if earlier := s.publishedReport(in.path); earlier != nil {
		in.runner.History.Recall(s.Now(), in.Wall(), earlier.Failures)
		in.runner.RecallDevices(earlier.Devices)
		in.runner.RecallRuns(earlier.Runs)
		in.runner.RecallCopies(earlier.Copies)
		in.runner.RecallReplicas(earlier.Replicas)
		in.runner.RecallAnswers(earlier.Snapshot, earlier.Audit)
		in.restored = earlier.Restored
		if earlier.Unattended {
			in.runner.RecallFreeze(earlier.Proof)
		}
		in.handled, in.provisioning, in.runner.Provisioned = earlier.Handled, earlier.Provisioning, earlier.Provisioned
		if in.token == 0 {
			in.token = earlier.Token
		}
	}
	for _, slot := range service.Slots {
		if slot.Held() && slot.Owner == s.Config.Name && slot.Forgotten(s.Config.Boot) {
			in.runner.RecallOwnership(slot.Mounts)
		}
	}
	in.runner.History.Clear(in.cleared)
	request := service.Intent.Request
	if request != nil && request.Kind == cluster.RequestRun && !in.idle() && in.handled.Request != request.ID {
		in.handled = cluster.Outcome{Request: request.ID, Error: "the agent was restarted meanwhile"} // it may have run
	}
}

// reconcileReset keeps a service off the node that it had reset, for its failure window.
func (in *instance) reconcileReset() {
	s := in.set
	if reset := s.Config.LastReset; reset != nil && reset.Service == in.path && !s.resetCounted && in.runner.Spec() != nil {
		s.resetCounted = true
		in.runner.History.RuleOut(s.Now(), in.Wall(), reset.Resource, cluster.Shorten(reset.Reason), in.runner.Spec().FailureWindow)
	}
}

// looked reports whether every check that can be made has been.
func (in *instance) looked() bool {
	return in.runner.Spec() == nil || in.runner.Probed() || in.runner.Phase() == cluster.StopFailed
}

// answer notes what the runner has achieved, and carries out a request in place.
func (in *instance) answer(service *view.Service, slot *cluster.Slot, want runner.Want) {
	if in.upToDate(service) && in.looked() {
		in.probed, in.revision = in.asked, service.Intent.Revision
	}
	in.answerProvisioning(service, slot)
	if slot != nil && (slot.Token > service.Intent.Restoring || service.Intent.Request == nil) && in.runner.Phase() == cluster.Running {
		in.restored = service.Intent.Restoring
	}
	request := service.Intent.Request
	if in.running != nil && (request == nil || request.ID != in.handling) {
		in.runner.AbortRuns(in.running)
		in.running = nil
	}
	if request == nil || request.ID != in.handling {
		in.runner.AbortReread()
	}
	if request != nil && request.ID != in.handled.Request && slot == nil {
		in.answerAsReplica(service, request)
	}
	if request == nil || request.ID == in.handled.Request || slot == nil || want.Mode != runner.Active ||
		request.Node != "" && request.Node != in.set.Config.Name {
		return
	}
	if request.Kind == cluster.RequestReload {
		in.answerReload(request, slot)
		return
	}
	if request.Kind == cluster.RequestRun {
		in.answerRun(request, slot)
		return
	}
	if request.Kind != cluster.RequestRestart && request.Kind != cluster.RequestResume && request.Kind != cluster.RequestStart {
		return
	}
	phase := in.runner.Phase()
	next, failure := in.restartsBefore(service, request)
	switch {
	case failure != "":
		in.handled = cluster.Outcome{Request: request.ID, Error: cluster.Shorten(failure)}
	case in.handling != request.ID && next != "":
	case slot.Token > request.Before && request.Kind == cluster.RequestStart:
		// Placement judges the start that it made.
	case phase != cluster.Running && phase != cluster.StartFailed || !in.upToDate(service):
	case in.handling != request.ID:
		in.handling = request.ID
		switch {
		case slot.Token > request.Before:
		case request.Kind == cluster.RequestRestart:
			in.runner.Restart(request.Resources)
		default:
			in.runner.Revive()
		}
		in.runner.Retry(in.set.Now())
		in.touch()
	case phase == cluster.StartFailed || in.runner.Settled():
		in.handled = cluster.Outcome{Request: request.ID, Error: cluster.Shorten(in.runner.Trouble())}
	}
}
