package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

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
	mu   sync.Mutex
	last map[string]report.Result
}

func newReporter(send func([][]byte) error) *reporter {
	return &reporter{send: send, last: map[string]report.Result{}}
}

func (r *reporter) tell(results ...report.Result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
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

func actionOf(request *agentv1.ActRequest, by string) command.Action {
	return command.Action{
		Verb: command.Verb(strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(request.GetVerb().String(), "VERB_")), "_", " ")), By: by,
		To: strings.ToLower(request.GetTo()), ForceAffinity: request.GetForceAffinity(), Adopt: request.GetAdopt(),
		Parts:   command.Parts{IDs: request.GetResources(), Subsets: request.GetSubsets(), Tags: request.GetTags()},
		Standby: request.GetStandby(), AssumeStopped: request.GetAssumeStopped(), Confirmed: request.GetConfirmed(),
		Store: strings.ToLower(request.GetStore()), AcceptDataLoss: request.GetAcceptDataLoss(),
		Node: strings.ToLower(request.GetNode()), Force: request.GetForce(),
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
	operations, results := make([]begun, len(s.selected)), make([]report.Result, len(s.selected))
	positions := make(map[spec.Path]int, len(s.selected))
	for i, path := range s.selected {
		positions[path] = i
	}
	progress := newReporter(func(documents [][]byte) error { return stream.Send(&agentv1.ActResponse{Documents: documents}) })
	submit := func(path spec.Path) error {
		operation, err := a.beginAction(ctx, s.view, request, path, progress)
		switch i, name := positions[path], string(path); {
		case err != nil:
			results[i] = report.Result{Name: name, State: report.Failed, Message: strings.TrimPrefix(err.Error(), name+": ")}
		case request.GetNoWait():
			results[i] = operation.accepted()
		default:
			operations[i], results[i] = operation, report.Result{Name: name, State: report.Waiting, Operation: operation.operation.ID}
		}
		return ctx.Err()
	}
	for _, wave := range actionOf(request, "").Verb.Waves(s.view, s.selected) {
		var submissions errgroup.Group
		submissions.SetLimit(submitWindow)
		for _, path := range wave {
			submissions.Go(func() error { return submit(path) })
		}
		if err := submissions.Wait(); err != nil {
			return err
		}
	}
	if err := progress.tell(results...); err != nil {
		return err
	}
	return a.follow(ctx, slices.DeleteFunc(operations, func(b begun) bool { return b.subject.Service == "" }), progress, kills)
}

// beginAction stores the action on one service, unless the start that an apply has stored is to be followed.
func (a *api) beginAction(
	ctx context.Context, v *view.View, request *agentv1.ActRequest, path spec.Path, progress *reporter,
) (begun, error) {
	subject, action := cluster.Subject{Service: path}, actionOf(request, callerName(ctx))
	if id := request.GetAwaitRequest(); id != 0 && action.Verb == command.Start {
		if operation, kept := v.Operations(subject).Find(id); kept {
			return begun{subject, operation}, nil
		}
		return begun{}, noOperation(id)
	}
	if action.Verb == command.Snapshot {
		action.SnapshotID = uuid.NewString()
	}
	change, err := a.submit(ctx, action.On(path))
	operation := begun{subject, change.Operations[subject]}
	if joined := change.Intents[path] == nil; err != nil || !joined || action.Verb != command.Sync && action.Verb != command.Snapshot {
		return operation, err
	}
	// One that was under way may have read the data before its last change. Any that begins once it has ended will do.
	earlier := fmt.Sprintf("an earlier %s is under way as operation %d", action.Verb, operation.operation.ID)
	if request.GetNoWait() {
		return begun{}, errors.New(earlier + ", and may miss the latest changes; leave out --no-wait to have another follow it")
	}
	if err := progress.tell(report.Result{Name: string(path), State: report.Waiting, Message: "waiting: " + earlier}); err != nil {
		return begun{}, err
	}
	if done, err := a.awaitOutcome(ctx, operation); !done {
		return operation, err
	}
	return a.begin(ctx, subject, action.On(path))
}
