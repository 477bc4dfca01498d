package server

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// submitWindow is enough commands to fill a transaction. The node works each
// waiting one out again for every batch.
const submitWindow = node.MaxOps

// reporter sends the results that have changed.
type reporter struct {
	send func(documents [][]byte) error
	last map[string]report.Result
}

func newReporter(send func([][]byte) error) reporter {
	return reporter{send: send, last: map[string]report.Result{}}
}

func (r reporter) tell(results ...report.Result) error {
	var documents [][]byte
	for _, result := range results {
		if reflect.DeepEqual(r.last[result.Name], result) {
			continue
		}
		document, err := json.Marshal(result)
		if err != nil {
			return err
		}
		r.last[result.Name], documents = result, append(documents, document)
	}
	if len(documents) == 0 {
		return nil
	}
	return r.send(documents)
}

// troubled blames a wait on the agent's trouble, since its view stands still.
func (s sight) troubled(result report.Result) report.Result {
	if result.State == report.Waiting && s.agent.Trouble != "" {
		result.Message, result.Remedy = "waiting: "+s.agent.Trouble, ""
	}
	return result
}

func actionOf(request *agentv1.ActRequest, by string) command.Action {
	return command.Action{
		Verb: command.Verb(strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(request.GetVerb().String(), "VERB_")), "_", " ")), By: by,
		To: strings.ToLower(request.GetTo()), ForceAffinity: request.GetForceAffinity(), Adopt: request.GetAdopt(),
		Parts:   command.Parts{IDs: request.GetResources(), Subsets: request.GetSubsets(), Tags: request.GetTags()},
		Standby: request.GetStandby(), AssumeStopped: request.GetAssumeStopped(), Confirmed: request.GetConfirmed(),
		Store: strings.ToLower(request.GetStore()), AcceptDataLoss: request.GetAcceptDataLoss(),
	}
}

func (a *api) Act(request *agentv1.ActRequest, stream grpc.ServerStreamingServer[agentv1.ActResponse]) error {
	ctx, selector := stream.Context(), selectorOf(request.GetSelector())
	if selector.Empty() {
		return errors.New("no service is selected")
	}
	s, err := a.look(ctx, selector)
	if err != nil {
		return err
	}
	kills, err := a.newKillLog(ctx)
	if err != nil {
		return err
	}
	goals, results := make([]report.Goal, len(s.selected)), make([]report.Result, len(s.selected))
	action := actionOf(request, callerName(ctx))
	var submissions errgroup.Group
	submissions.SetLimit(submitWindow)
	for i, path := range s.selected {
		submissions.Go(func() error {
			goal, err := a.begin(ctx, action, path, request.GetAwaitRequest())
			switch name := string(path); {
			case err != nil:
				results[i] = report.Result{Name: name, State: report.Failed, Message: strings.TrimPrefix(err.Error(), name+": ")}
			case request.GetNoWait():
				results[i] = report.Result{Name: name, State: report.Accepted, Message: action.String() + " is accepted"}
				if action.Verb == command.Snapshot {
					results[i].Snapshot = goal.Intent.Snapshot.Name
				}
			default:
				goals[i], results[i] = goal, report.Result{Name: name, State: report.Waiting}
			}
			return ctx.Err()
		})
	}
	if err := submissions.Wait(); err != nil {
		return err
	}
	progress := newReporter(func(documents [][]byte) error { return stream.Send(&agentv1.ActResponse{Documents: documents}) })
	if err := progress.tell(results...); err != nil {
		return err
	}
	return a.follow(ctx, slices.DeleteFunc(goals, func(goal report.Goal) bool { return goal.Service == "" }), progress, kills)
}

// begin stores an action, unless a request that is already made is to be followed.
func (a *api) begin(ctx context.Context, action command.Action, path spec.Path, made uint64) (report.Goal, error) {
	var found cluster.Intent
	if action.Verb == command.Snapshot {
		action.SnapshotID = uuid.NewString()
	}
	change, err := a.submit(ctx, func(v *view.View) (command.Change, error) {
		service, err := command.Find(v, path)
		if err != nil {
			return command.Change{}, err
		}
		if found = service.Intent; made != 0 && action.Verb == command.Start {
			found.Request = &cluster.Request{ID: made}
			return command.Change{}, nil
		}
		return action.On(path)(v)
	})
	if err != nil {
		return report.Goal{}, err
	}
	if written := change.Intents[path]; written != nil {
		found = *written
	}
	return report.Goal{Service: path, Verb: action.Verb, Intent: found}, nil
}

func (a *api) follow(ctx context.Context, goals []report.Goal, progress reporter, kills *killLog) error {
	// The stops of a service's subgroups are part of its own.
	leaders := map[string]string{}
	return a.watch(ctx, command.Selector{}, func(s sight) (bool, error) {
		decisions := a.decisions.of(s.Snapshot)
		var results []report.Result
		for _, service := range s.Services {
			if service.Policy != nil {
				for _, subgroup := range service.Policy.Subgroups {
					leaders[string(subgroup)] = string(service.Path)
				}
			}
		}
		goals = slices.DeleteFunc(goals, func(goal report.Goal) bool {
			result := s.troubled(s.Progress(goal, decisions))
			results = append(results, result)
			return result.State != report.Waiting
		})
		kills.annotate(ctx, results, func(result report.Result, kill cluster.Event) bool {
			return kill.Service == result.Name || leaders[kill.Service] == result.Name
		})
		return len(goals) == 0, progress.tell(results...)
	})
}
