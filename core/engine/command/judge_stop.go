package command

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// stop judges an operation that has to stop the whole service first, with its subgroups.
func (j judge) stop(service *placement.Service, operation cluster.Operation) cluster.Progress {
	switch intent := &service.Intent; {
	case !intent.Stopped && intent.Request == nil && intent.Outcome.Request > operation.ID && intent.Outcome.Error != "":
		return failed(intent.Outcome.Error, "") // the owner has called it off
	case !asks(intent, operation):
		return takenBack
	}
	over := Verb(operation.Verb) != Delete
	for _, member := range j.Services {
		for _, node := range j.Nodes {
			if failure, stuck := j.stuckOn(member, node); stuck {
				return failure
			}
			over = over && member.HeldBy(node.Name) == nil && quiet(member.CurrentReport(node), member.Intent.StandbyStopped)
		}
	}
	switch wait := j.wait(service); {
	case over && service.Intent.StandbyStopped:
		return j.probe(service, Stop, operation.Goal)
	case over:
		return done(past[Stop])
	case wait != nil && wait.Stuck:
		return failed(wait.Reason, wait.Remedy)
	}
	return j.underWay(service)
}

func quiet(report *cluster.Instance, standbyToo bool) bool {
	standbyUp := func(r cluster.ResourceStatus) bool { return r.Status == spec.StandbyUp }
	return report == nil || report.Phase == cluster.Idle && (!standbyToo || !slices.ContainsFunc(report.Resources, standbyUp))
}

func stopFailure(service *placement.Service, node placement.Node, report *cluster.Instance) cluster.Progress {
	return failed(fmt.Sprintf("its stop failed on %s: %s", node.Name, report.Error), "holdfast clear "+string(service.Path))
}

// stuckOn says why a node will not give a service up without an operator.
func (j judge) stuckOn(service *placement.Service, node placement.Node) (failure cluster.Progress, stuck bool) {
	if report := service.CurrentReport(node); report != nil && report.Phase == cluster.StopFailed {
		return stopFailure(service, node, report), true
	}
	if service.HeldBy(node.Name) == nil {
		return failure, false
	}
	switch decision := cmp.Or(j.plan.Of(service.Path), &placement.Decision{}); {
	case decision.Wait != nil && decision.Wait.Stuck:
		return failed(decision.Wait.Reason, decision.Wait.Remedy), true
	case !node.Live() && node.Watchdog == 0 && decision.Wait == nil && len(decision.Lost)+len(decision.Unproved)+len(decision.Starts) == 0:
		return failed(node.Name+" is gone, and may still run it", "holdfast node confirm-down "+node.Name), true
	}
	return failure, false
}
