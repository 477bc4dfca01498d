package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Recheck has the nodes report on a service again, so that [Applied] can tell when they have taken a change of cluster.conf.
func Recheck(path spec.Path) Command {
	return func(v *view.View) (Change, error) {
		service, err := Find(v, path)
		if err != nil {
			return Change{}, err
		}
		intent := service.Intent
		intent.Probe = fresh(v)
		return Change{Ops: []kv.Op{v.Entry(kv.IntentKey(path)).Replace(&intent)}}, nil
	}
}

// Applied says how far a service is from what its stored file asks for. It is done once the live
// nodes have taken the file, and the service is up or is not meant to run.
func Applied(v *view.View, path spec.Path) cluster.Progress {
	stored := v.Service(path)
	switch {
	case stored == nil || stored.Intent.Deleting:
		return failed("it has been deleted", "")
	case stored.Policy == nil:
		return failed(stored.Unreadable, "")
	}
	j := judge{v.InputOf(append([]spec.Path{path}, stored.Policy.Subgroups...)...), v.Plan()}
	service := j.FindService(path)
	if progress, taken := j.taken(service); !taken {
		return progress
	}
	intent, explain := service.Intent, "holdfast explain "+string(path)
	decision, owners := cmp.Or(j.plan.Of(path), &placement.Decision{}), j.Owners(path)
	disabled := !slices.ContainsFunc(service.Policy.Nodes, func(node string) bool { return !slices.Contains(service.Policy.DisabledOn, node) })
	switch {
	case intent.Failed != "":
		return failed(intent.Failed, explain)
	case len(decision.Starts)+len(decision.Stops) > 0:
		return j.underWay(service)
	case intent.Frozen:
		return done(j.whereabouts(service) + ", and frozen")
	case len(owners) == 0 && intent.Stopped:
		return done("stopped")
	case disabled:
		return done(j.whereabouts(service) + ", and disabled")
	case len(owners) > 0 && j.isUp(service):
		return done(j.whereabouts(service))
	case decision.Wait != nil && decision.Wait.Stuck:
		return failed(decision.Wait.Reason, cmp.Or(decision.Wait.Remedy, explain))
	case len(owners) == 0 && decision.Wait == nil && intent.Request == nil && !slices.ContainsFunc(service.Slots, (*cluster.Slot).Held):
		return done("not running")
	}
	return j.underWay(service)
}

// taken looks for each live node's report on the present file.
func (j judge) taken(service *placement.Service) (progress cluster.Progress, taken bool) {
	var silent []string
	look := "holdfast status " + string(service.Path)
	for _, node := range j.Nodes {
		report, holds := service.CurrentReport(node), service.HeldBy(node.Name) != nil
		switch {
		case !node.Live() || !service.Lists(node) && !holds:
		case report != nil && report.Phase == cluster.StopFailed:
			return stopFailure(service, node, report), false
		case report == nil || report.Revision < service.Intent.Revision || report.Probe < service.Intent.Probe:
			silent = append(silent, node.Name)
		case report.Phase == cluster.StartFailed:
			return failed(fmt.Sprintf("its start failed on %s: %s", node.Name, report.Error), look), false
		case holds && report.Unfit != "":
			return failed(fmt.Sprintf("%s goes on with an earlier file: %s", node.Name, report.Unfit), ""), false
		case holds && report.Unrecovered && !service.Intent.Frozen:
			return failed("a resource has failed on "+node.Name, look), false
		}
	}
	return waiting("being checked on " + strings.Join(silent, ", ")), len(silent) == 0
}

// isUp does not ask for the resources that an operator has stopped.
func (j judge) isUp(service *placement.Service) bool {
	owners := j.Owners(service.Path)
	for _, name := range owners {
		report := service.CurrentReport(j.FindNode(name))
		if report == nil || report.Phase != cluster.Running {
			return false
		}
		if report.Avail != spec.Up && report.Avail != spec.NotApplicable && len(service.Intent.StoppedResources) == 0 {
			return false
		}
	}
	return service.Policy.Topology != spec.Flex || j.wait(service) == nil || len(owners) >= service.Policy.FlexTarget
}
