package command

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// judge has the part of a view that bears on one subject.
type judge struct {
	*placement.Input
	plan *placement.Decisions
}

// takenBack is the outcome of an operation that an agent has displaced without saying so, as one at feature level 1 does.
var takenBack = cluster.Progress{State: cluster.Superseded, Message: "another command took its place; `holdfast events` says whose"}

func waiting(message string) cluster.Progress {
	return cluster.Progress{State: cluster.Waiting, Message: message}
}

func done(message string) cluster.Progress {
	return cluster.Progress{State: cluster.Done, Message: message}
}

func failed(message, remedy string) cluster.Progress {
	return cluster.Progress{State: cluster.Failed, Message: message, Remedy: remedy}
}

// Progress is the outcome of an operation, written or due, or else what it waits for.
//
// An operation is done only on evidence that cannot predate it: a node's answer that names its request, a report
// of its round of checks, or a slot taken since. That a node holds no slot is evidence too, since the transaction
// that takes one fails if the service was stopped or the node drained meanwhile.
func Progress(v *view.View, subject cluster.Subject, operation cluster.Operation) cluster.Progress {
	goal, verb := operation.Goal, Verb(operation.Verb)
	switch {
	case goal == nil:
		return operation.Progress
	case subject.Service == "" && verb == Thaw:
		return judge{v.Input(), v.Plan()}.thawNodes(subject.Node, operation.ID)
	case subject.Service == "":
		return judge{v.Input(), v.Plan()}.drain(subject.Node, cmp.Or(goal.Drain, &cluster.Drain{}))
	}
	group := []spec.Path{subject.Service}
	if leader := v.Service(subject.Service); leader != nil && leader.Policy != nil {
		group = append(group, leader.Policy.Subgroups...)
	}
	j := judge{v.InputOf(group...), v.Plan()}
	service := j.FindService(subject.Service)
	switch gone := service == nil || service.Intent.ID != goal.ServiceID; {
	case gone && (verb == Delete || verb == Purge):
		return done(past[verb])
	case gone:
		return failed("it has been deleted", "")
	case goal.Request != nil:
		return j.request(service, verb, goal)
	case goal.Provisioning != nil:
		return j.provisioning(service, operation)
	case goal.Snapshot != nil:
		return j.snapshot(service, goal.Snapshot)
	case goal.Audit != nil:
		return j.audit(service, goal.Audit)
	case verb == Abort:
		return j.escalation(service, goal.Escalation)
	case verb == Thaw:
		return j.thaw(service, operation)
	case verb == Clear:
		return j.probe(service, verb, goal)
	}
	return j.stop(service, operation)
}

var past = map[Verb]string{
	Start: "started", Stop: "stopped", Restart: "restarted", Reload: "reloaded", Run: "ran", Sync: "ran",
	Thaw: "thawed", Clear: "cleared", Delete: "deleted", Purge: "purged",
}

func (j judge) wait(service *placement.Service) *placement.Wait {
	if decision := j.plan.Of(service.Path); decision != nil {
		return decision.Wait
	}
	return nil
}

// answer is the progress of a request that is not known to have ended well. The intent keeps only the last
// outcome, and a command on an agent at feature level 1 has it overwritten whether or not it has been kept.
func (j judge) answer(service *placement.Service, id uint64) (progress cluster.Progress, succeeded bool) {
	switch outcome := service.Intent.Outcome; {
	case outcome.Request != id:
		const lost = "another command has followed it, and its own outcome is lost; the service is "
		return failed(lost+j.whereabouts(service), "holdfast events"), false
	case outcome.Error != "":
		return failed(outcome.Error, ""), false
	}
	return cluster.Progress{}, true
}

func (j judge) request(service *placement.Service, verb Verb, goal *cluster.Goal) cluster.Progress {
	request := goal.Request
	if pending := service.Intent.Request; pending != nil && pending.ID == request.ID {
		return j.underWay(service)
	}
	if progress, succeeded := j.answer(service, request.ID); !succeeded {
		return progress
	}
	if len(request.Resources) > 0 || request.Node != "" || verb == Reload {
		words := []string{past[verb], strings.Join(request.Resources, ", ")}
		if request.Node != "" || verb == Reload {
			words = append(words, "on", cmp.Or(request.Node, strings.Join(j.Owners(service.Path), ", ")))
		}
		return done(strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " "))
	}
	if progress, confirmed := j.confirm(service, goal); !confirmed {
		return progress
	}
	if request.Loss != "" {
		return done(j.whereabouts(service) + "; it was accepted that " + request.Loss)
	}
	return done(j.whereabouts(service))
}

// confirm looks for the owners' own word that the service runs. An agent at feature level 1 ends
// a request without it, if the last report of a dead owner says what was asked for.
func (j judge) confirm(service *placement.Service, goal *cluster.Goal) (progress cluster.Progress, confirmed bool) {
	request, owners, look := goal.Request, j.Owners(service.Path), "holdfast status "+string(service.Path)
	wantsNone := service.Policy != nil && service.Policy.Topology == spec.Flex && service.Policy.FlexTarget == 0
	switch {
	case request.Kind == cluster.RequestRestart || wantsNone: // each owner has answered a restart
		return progress, true
	case len(owners) == 0 || request.To != "" && !slices.Contains(owners, request.To):
		return failed("it has not stayed where it was to run, and is "+j.whereabouts(service), look), false
	}
	for _, name := range owners {
		report, slot := service.CurrentReport(j.FindNode(name)), service.HeldBy(name)
		switch {
		case report == nil || report.Token != slot.Token || report.Phase != cluster.Running:
			return failed("it has not stayed up on "+name, look), false
		case slot.Token <= request.Before && report.Probe < goal.Probe:
			return waiting("being checked on " + name), false
		}
	}
	return progress, true
}

func (j judge) provisioning(service *placement.Service, operation cluster.Operation) cluster.Progress {
	work := operation.Goal.Provisioning
	if pending := service.Intent.Provisioning; pending != nil && pending.ID == work.ID {
		if work.Kind == cluster.Unprovision {
			if stop := j.stop(service, operation); stop.State == cluster.Failed {
				stop.State = cluster.Waiting // an unprovision stays until it is aborted
				return stop
			}
		}
		return j.underWay(service)
	}
	switch progress, succeeded := j.answer(service, work.ID); {
	case !succeeded:
		return progress
	case work.Purge && service.Intent.Deleting:
		return waiting("being deleted")
	case work.Purge:
		return takenBack
	}
	return done(fmt.Sprintf("%sed on %s; %s", work.Kind, strings.Join(work.Nodes, ", "), j.whereabouts(service)))
}

func (j judge) whereabouts(service *placement.Service) string {
	if owners := j.Owners(service.Path); len(owners) > 0 {
		return "running on " + strings.Join(owners, ", ")
	}
	return "not running"
}

// underWay tells what the nodes are doing, and what the service waits for.
func (j judge) underWay(service *placement.Service) cluster.Progress {
	var parts []string
	for _, node := range j.Nodes {
		if report := service.CurrentReport(node); report != nil && report.Phase != cluster.Idle && report.Phase != cluster.Running {
			part := fmt.Sprintf("%s on %s", report.Phase, node.Name)
			if note := placement.ForegroundHint(report); note != "" {
				part += ", where " + note
			}
			parts = append(parts, part)
		}
	}
	for _, node := range j.Nodes {
		if report := service.CurrentReport(node); report != nil && report.Action.Kind != "" {
			parts = append(parts, fmt.Sprintf("waiting for %s on %s", report.Action, node.Name))
		}
	}
	progress := waiting("")
	// A wait that ends the request is about to be its outcome.
	if wait := j.wait(service); wait != nil && j.plan.Of(service.Path).Finish == nil {
		parts, progress.Remedy = append(parts, "waiting: "+wait.Reason), wait.Remedy
	}
	progress.Message = strings.Join(parts, "; ")
	return progress
}

func (j judge) probe(service *placement.Service, verb Verb, goal *cluster.Goal) cluster.Progress {
	var silent []string
	for _, node := range j.Nodes {
		report := service.CurrentReport(node)
		switch {
		case !node.Live() || !service.Lists(node) && service.HeldBy(node.Name) == nil:
		case goal.Node != "" && goal.Node != node.Name:
		case report == nil, report.Probe < goal.Probe && report.Unfit == "", report.Phase == cluster.Stopping:
			silent = append(silent, node.Name)
		case report.Phase == cluster.StopFailed && verb == Clear:
			failure := stopFailure(service, node, report)
			if failure.Remedy += " --assume-stopped"; goal.Node != "" {
				failure.Remedy += " --node " + goal.Node
			}
			return failure
		}
	}
	if len(silent) > 0 {
		return waiting("being checked on " + strings.Join(silent, ", "))
	}
	if goal.Node != "" {
		return done(past[verb] + " on " + goal.Node)
	}
	return done(past[verb])
}

func (j judge) snapshot(service *placement.Service, asked *cluster.SnapshotRequest) cluster.Progress {
	report, latest, node := service.Instances[asked.Node], service.Intent.Snapshot, j.FindNode(asked.Node)
	progress := waiting("being made on " + asked.Node)
	switch answered := report != nil && report.Snapshot.Request == asked.ID; {
	case answered && report.Snapshot.Error != "":
		return failed(asked.Node+": "+report.Snapshot.Error, "")
	case answered:
		progress = done(fmt.Sprintf("made on %s; restore_from = %s %s %s", asked.Node, asked.Store, service.Path, asked.Name))
	case latest == nil || latest.ID != asked.ID:
		return takenBack
	case !asked.Stands(service.Slots) || !node.Live():
		return failed(asked.Node+" no longer runs the service", "")
	case report != nil && report.Unfit != "":
		return failed(asked.Node+": "+report.Unfit, "")
	}
	progress.Snapshot = asked.Name
	return progress
}

func (j judge) audit(service *placement.Service, asked *cluster.AuditRequest) cluster.Progress {
	var silent, faults, fixed []string
	var remedy string
	nodes, latest := slices.Sorted(maps.Keys(asked.Nodes)), service.Intent.Audit
	for _, name := range nodes {
		node := j.FindNode(name)
		switch report := service.CurrentReport(node); {
		case report != nil && report.Audit != nil && report.Audit.Request >= asked.ID:
			for _, module := range report.Audit.Faults() {
				if faults = append(faults, name+": "+module.String()); module.Fixable && !asked.Fix {
					remedy = "holdfast compliance fix " + string(service.Path)
				}
			}
			for _, module := range report.Audit.Modules {
				if module.Fixed {
					fixed = append(fixed, module.Module+" on "+name)
				}
			}
		case latest == nil:
			return takenBack
		case service.Intent.Revision != asked.Revision:
			return failed("its file has changed meanwhile; run the command again", "")
		case !node.Live() || node.Epoch != asked.Nodes[name] || !service.Lists(node) || latest.Nodes[name] == 0:
			faults = append(faults, name+" has gone meanwhile")
		case report != nil && report.Unfit != "":
			faults = append(faults, name+": "+report.Unfit)
		default:
			silent = append(silent, name)
		}
	}
	var parts []string
	if len(fixed) > 0 {
		parts = []string{"fixed " + strings.Join(fixed, ", ")}
	}
	switch {
	case len(silent) > 0:
		return waiting("its modules run on " + strings.Join(silent, ", "))
	case len(faults) > 0:
		return failed(strings.Join(append(parts, faults...), "; "), remedy)
	}
	return done(strings.Join(append(parts, "compliant on "+strings.Join(nodes, ", ")), "; "))
}
