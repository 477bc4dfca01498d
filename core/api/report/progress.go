package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Results is what the commands on services and nodes print.
type Results struct {
	Results []Result `json:"results"`
}

// State is how far a command has got.
type State string

// The states of a command.
const (
	// Accepted commands are stored, and nobody waits for them.
	Accepted State = "accepted"
	Waiting  State = "waiting"
	Done     State = "done"
	Failed   State = "failed"
)

// Result is how a command on one service or node stands.
type Result struct {
	Name    string `json:"name"`
	State   State  `json:"state"`
	Message string `json:"message"`
	// Remedy is the command that would help.
	Remedy string `json:"remedy,omitempty"`
	// Snapshot is the id of the one that has been made, or is being made.
	Snapshot string `json:"snapshot,omitempty"`
	// Kills are the events of what its stops had to kill.
	Kills []cluster.Event `json:"kills,omitempty"`
}

// Goal is a stored command on a service.
type Goal struct {
	Service spec.Path
	Verb    command.Verb
	// Intent is as the command left it.
	Intent cluster.Intent
}

// Progress says how a goal stands in a cluster that includes its command.
func (c Cluster) Progress(goal Goal, decisions Decisions) Result {
	result := c.progress(goal, decisions)
	result.Name = string(goal.Service)
	return result
}

func (c Cluster) progress(goal Goal, decisions Decisions) Result {
	service := c.FindService(goal.Service)
	gone := service == nil || service.Intent.ID != goal.Intent.ID
	switch {
	case gone && goal.Verb == command.Delete:
		return Result{State: Done, Message: "deleted"}
	case gone && goal.Verb == command.Purge:
		return Result{State: Done, Message: "purged"}
	case gone:
		return Result{State: Failed, Message: "it has been deleted"}
	case goal.Verb == command.Freeze:
		return Result{State: Done, Message: "frozen"}
	case goal.Verb == command.Abort:
		return Result{State: Done, Message: "no command is under way now"}
	case goal.Verb == command.Thaw:
		return c.probeProgress(goal, service, "thawed")
	case goal.Verb == command.Clear:
		return c.probeProgress(goal, service, "cleared")
	case goal.Verb == command.Snapshot:
		return c.snapshotProgress(goal.Intent.Snapshot, service)
	case goal.Verb == command.ComplianceCheck, goal.Verb == command.ComplianceFix:
		return c.auditProgress(goal.Intent.Audit, service)
	case goal.Intent.Errand != nil:
		return c.errandProgress(goal, service, decisions)
	case goal.Intent.Request != nil:
		return c.requestProgress(goal, service, decisions)
	}
	return c.stopProgress(goal, service, decisions)
}

func (c Cluster) requestProgress(goal Goal, service *placement.Service, decisions Decisions) Result {
	request, outcome := goal.Intent.Request, service.Intent.Outcome
	switch {
	case outcome.Request < request.ID:
		return c.underWay(service, decisions[service.Path].Wait)
	case outcome.Request > request.ID:
		return Result{State: Done, Message: "over, and another command has followed it; " + c.whereabouts(service)}
	case outcome.Error != "":
		return Result{State: Failed, Message: outcome.Error}
	case request.Loss != "":
		return Result{State: Done, Message: c.whereabouts(service) + "; it was accepted that " + request.Loss}
	case len(request.Resources) > 0:
		past := map[command.Verb]string{command.Start: "started", command.Stop: "stopped", command.Restart: "restarted", command.Run: "ran", command.Sync: "ran"}[goal.Verb]
		return Result{State: Done, Message: past + " " + strings.Join(request.Resources, ", ")}
	}
	return Result{State: Done, Message: c.whereabouts(service)}
}

func (c Cluster) errandProgress(goal Goal, service *placement.Service, decisions Decisions) Result {
	errand, outcome := goal.Intent.Errand, service.Intent.Outcome
	switch pending := service.Intent.Errand; {
	case pending != nil && pending.ID == errand.ID:
		if errand.Kind == cluster.ErrandUnprovision {
			if stop := c.stopProgress(goal, service, decisions); stop.State == Failed {
				stop.State = Waiting // the errand stays, until it is aborted
				return stop
			}
		}
		return c.underWay(service, decisions[service.Path].Wait)
	case outcome.Request == errand.ID && outcome.Error != "":
		return Result{State: Failed, Message: outcome.Error}
	case service.Intent.Deleting:
		return Result{State: Waiting, Message: "being deleted"}
	}
	return Result{State: Done, Message: fmt.Sprintf("%sed on %s; %s", errand.Kind, strings.Join(errand.Nodes, ", "), c.whereabouts(service))}
}

func (c Cluster) whereabouts(service *placement.Service) string {
	if owners := c.Owners(service.Path); len(owners) > 0 {
		return "running on " + strings.Join(owners, ", ")
	}
	return "not running"
}

// underWay tells what the nodes are doing, and what the service waits for.
func (c Cluster) underWay(service *placement.Service, wait *placement.Wait) Result {
	var parts []string
	for _, node := range c.Nodes {
		if report := service.CurrentReport(node); report != nil && report.Phase != cluster.Idle && report.Phase != cluster.Running {
			parts = append(parts, fmt.Sprintf("%s on %s", report.Phase, node.Name))
		}
	}
	result := Result{State: Waiting}
	if wait != nil {
		parts, result.Remedy = append(parts, "waiting: "+wait.Reason), wait.Remedy
	}
	result.Message = strings.Join(parts, "; ")
	return result
}

func (c Cluster) probeProgress(goal Goal, service *placement.Service, done string) Result {
	var silent []string
	for _, node := range c.Nodes {
		report := service.CurrentReport(node)
		switch {
		case !node.Live() || !service.Lists(node) && service.HeldBy(node.Name) == nil:
		case report == nil, report.Probe < goal.Intent.Probe && report.Unfit == "", report.Phase == cluster.Stopping:
			silent = append(silent, node.Name)
		case report.Phase == cluster.StopFailed && goal.Verb == command.Clear:
			failure := stopFailure(service, node, report)
			failure.Remedy += " --assume-stopped"
			return failure
		}
	}
	if len(silent) > 0 {
		return Result{State: Waiting, Message: "being checked on " + strings.Join(silent, ", ")}
	}
	return Result{State: Done, Message: done}
}

func stopFailure(service *placement.Service, node placement.Node, report *cluster.Instance) Result {
	return Result{State: Failed, Message: fmt.Sprintf("its stop failed on %s: %s", node.Name, report.Error), Remedy: "holdfast clear " + string(service.Path)}
}

func (c Cluster) stopProgress(goal Goal, service *placement.Service, decisions Decisions) Result {
	switch {
	case !service.Intent.Stopped && service.Intent.Request == nil && service.Intent.Outcome != goal.Intent.Outcome && service.Intent.Outcome.Error != "":
		return Result{State: Failed, Message: service.Intent.Outcome.Error}
	case goal.Verb == command.Delete && !service.Intent.Deleting:
		return Result{State: Failed, Message: "it was aborted"}
	case !service.Intent.Stopped:
		return Result{State: Failed, Message: "a start took its place"}
	}
	over := goal.Verb != command.Delete
	for _, member := range c.withSubgroups(service) {
		for _, node := range c.Nodes {
			if failure, stuck := c.stuckOn(member, node, decisions); stuck {
				return failure
			}
			over = over && member.HeldBy(node.Name) == nil && quiet(member.CurrentReport(node), member.Intent.StandbyStopped)
		}
	}
	wait := decisions[service.Path].Wait
	switch {
	case over:
		return Result{State: Done, Message: "stopped"}
	case wait != nil && wait.Stuck:
		return Result{State: Failed, Message: wait.Reason, Remedy: wait.Remedy}
	}
	return c.underWay(service, wait)
}

func (c Cluster) withSubgroups(service *placement.Service) []*placement.Service {
	group := []*placement.Service{service}
	if service.Policy != nil {
		for _, path := range service.Policy.Subgroups {
			if member := c.FindService(path); member != nil {
				group = append(group, member)
			}
		}
	}
	return group
}

func quiet(report *cluster.Instance, standbyToo bool) bool {
	return report == nil || report.Phase == cluster.Idle &&
		!(standbyToo && slices.ContainsFunc(report.Resources, func(r cluster.ResourceStatus) bool { return r.Status == spec.StandbyUp }))
}

// stuckOn says why a node will not give a service up without an operator.
func (c Cluster) stuckOn(service *placement.Service, node placement.Node, decisions Decisions) (Result, bool) {
	if report := service.CurrentReport(node); report != nil && report.Phase == cluster.StopFailed {
		return stopFailure(service, node, report), true
	}
	slot, decision := service.HeldBy(node.Name), decisions[service.Path]
	switch {
	case slot == nil:
	case decision.Wait != nil && decision.Wait.Stuck:
		return Result{State: Failed, Message: decision.Wait.Reason, Remedy: decision.Wait.Remedy}, true
	case !node.Live() && node.Watchdog == 0 && decision.Wait == nil && len(decision.Lost)+len(decision.Unproved)+len(decision.Starts) == 0:
		return Result{State: Failed, Message: node.Name + " is gone, and may still run it", Remedy: "holdfast node confirm-down " + node.Name}, true
	}
	return Result{}, false
}

// DrainProgress says how the drain of a node stands. It fails once all that is left is stuck.
func (c Cluster) DrainProgress(name string, decisions Decisions) Result {
	const listed = 5
	node := c.FindNode(name)
	if !node.Drained {
		return Result{Name: name, State: Failed, Message: "it was thawed meanwhile"}
	}
	var moving []string
	var failure *Result
	for _, service := range c.Services {
		if service.HeldBy(name) == nil {
			continue
		}
		result, stuck := c.stuckOn(service, node, decisions)
		if service.Policy == nil && !stuck {
			result, stuck = Result{Message: "its file cannot be read", Remedy: "holdfast config edit " + string(service.Path)}, true
		}
		if !stuck {
			moving = append(moving, string(service.Path))
		} else if failure == nil {
			failure = &Result{Name: name, State: Failed, Message: fmt.Sprintf("it still holds %s: %s", service.Path, result.Message), Remedy: result.Remedy}
		}
	}
	switch {
	case len(moving) > listed:
		return Result{Name: name, State: Waiting, Message: fmt.Sprintf("giving up %d services", len(moving))}
	case len(moving) > 0:
		return Result{Name: name, State: Waiting, Message: "giving up " + strings.Join(moving, ", ")}
	case failure != nil:
		return *failure
	}
	return Result{Name: name, State: Done, Message: "drained"}
}
