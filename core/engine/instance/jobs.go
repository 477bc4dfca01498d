package instance

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// moveRetry is how long a drain or a failback waits after its last sync has failed.
const moveRetry = 10 * time.Minute

// wantOfJobs fills in what tasks, syncs and provisioning need. The node holds the lease.
func (in *instance) wantOfJobs(want *runner.Want, service *view.Service, slot *cluster.Slot) {
	s := in.set
	in.wantOfRequests(want, service, slot)
	if slot == nil {
		want.Provisioning = in.dueProvisioning(service)
		return
	}
	policy := service.Policy
	want.Leads = policy == nil || policy.Topology != spec.Flex || policy.FlexPrimary == s.Config.Name
	if request := in.request(service); request != nil && request.Provision {
		want.Provision = request.ID
	}
	for name, report := range service.Instances {
		for _, run := range report.Runs {
			if name != s.Config.Name && want.Leads && run.Began.After(want.RunsElsewhere[run.Resource]) {
				if want.RunsElsewhere == nil {
					want.RunsElsewhere = map[string]time.Time{}
				}
				want.RunsElsewhere[run.Resource] = run.Began
			}
		}
	}
	if slot.Token == in.token {
		request := in.request(service)
		want.Ownership = &runner.Ownership{
			Grant: *in.grant(slot), Chosen: slot.Copies, Recorded: in.recordedAs(true), Release: in.release,
			Forced: s.member.Leaving() || s.member.AwaitsFencing() || request != nil && request.AcceptDataLoss,
		}
	}
}

// request is the service's own, or else that of its leader.
func (in *instance) request(service *view.Service) *cluster.Request {
	if service.Intent.Request != nil || in.runner.Phase() == cluster.Running {
		return service.Intent.Request
	}
	path, _ := in.set.plan.LeaderOf(service.Path)
	if leader := in.set.view().Service(path); leader != nil {
		return leader.Intent.Request
	}
	return nil
}

func (in *instance) askedToAdopt() bool {
	request := in.request(in.service())
	return request != nil && request.Adopt
}

func (in *instance) answerRun(request *cluster.Request, slot *cluster.Slot) {
	answer := func(failure string) {
		in.handled, in.running = cluster.Outcome{Request: request.ID, Error: cluster.Shorten(failure)}, nil
	}
	switch {
	case slot.Token > request.Before:
		answer("the service has moved meanwhile")
	case in.runner.Phase() != cluster.Running:
		answer("the service is " + string(in.runner.Phase()))
	case !in.upToDate(in.service()) || in.runner.Changing():
	case in.handling != request.ID:
		in.handling, in.running = request.ID, request.Resources
		if err := in.runner.Run(request.Resources, request.Confirmed); err != nil {
			answer(err.Error())
		}
		in.touch()
	default:
		if ended, failures := in.runner.Ran(request.Resources); ended {
			answer(failures)
		}
	}
}

// staying reports whether a stop that nobody waits for is being put off.
func (in *instance) staying(stop placement.Stop) bool {
	s := in.set
	return stop.Cause != cluster.ReleaseStopped && !s.member.Leaving() && !s.member.AwaitsFencing() && !in.due(in.stayUntil) &&
		in.head().Intent.Request == nil
}

// head is the service that takes the commands for this one: a subgroup's leader, or else itself.
func (in *instance) head() *view.Service {
	if leader, led := in.set.view().Plan().LeaderOf(in.path); led {
		return in.set.view().Service(leader)
	}
	return in.service()
}

// callOff fails the command behind a stop that the syncs refuse. The release has
// not been proposed, so the instance may run on under its slot.
func (in *instance) callOff() *writer.Proposal {
	s, asked, who := in.set, in.service(), "it"
	if head := in.head(); head.Path != in.path && head.Intent.Request != nil {
		asked, who = head, "subgroup "+string(in.path)
	}
	intent := asked.Intent
	reason := cluster.Shorten(who + " stays on " + s.Config.Name + ", as " + in.runner.Refusal())
	if intent.Request != nil {
		intent.Request, intent.Outcome = nil, cluster.Outcome{Request: intent.Request.ID, Error: reason}
	} else if intent.Stopped {
		intent.Stopped, intent.StandbyStopped, intent.Deleting = false, false, false
		intent.Outcome = cluster.Outcome{Request: uint64(s.view().Token()), Error: reason}
	}
	intent.CancelProvisioning(reason)
	return &writer.Proposal{
		Subject: "intent " + string(asked.Path), Ops: []kv.Op{s.view().Entry(kv.IntentKey(asked.Path)).Replace(&intent)},
		Events: []cluster.Event{{Kind: cluster.EventFailure, Service: string(in.path), Message: reason}},
		Landed: func() {
			if in.runner.Refusal() != "" {
				in.release, in.stayUntil = "", s.Now().Add(moveRetry)
				in.touch()
			}
		},
	}
}

// Routine is one line of a service's timetable on this node.
type Routine struct {
	Service spec.Path
	// Resource is set for a task or a sync, whose times are in the reports.
	Resource string
	runner.Routine
}

// Routines lists what the node does on a schedule for the given services.
func (s *Services) Routines(paths []spec.Path) []Routine {
	var routines []Routine
	for _, path := range paths {
		in := s.instances[path]
		if in == nil || in.runner.Spec() == nil {
			continue
		}
		for _, routine := range in.runner.Routines(s.Ports.Clock.Now()) {
			routines = append(routines, Routine{Service: path, Routine: routine})
		}
		for _, r := range in.runner.Spec().Resources {
			if r.Runs() && !r.Disabled {
				routine := runner.Routine{Keyword: "schedule", Schedule: r.String("schedule")}
				routines = append(routines, Routine{Service: path, Resource: r.ID, Routine: routine})
			}
		}
	}
	return routines
}
