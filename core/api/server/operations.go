package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) ListOperations(
	request *agentv1.ListOperationsRequest, stream grpc.ServerStreamingServer[agentv1.ListOperationsResponse],
) error {
	ctx := stream.Context()
	var awaited []begun
	var subjects []cluster.Subject
	return a.watch(ctx, command.Selector{}, func(s moment) (bool, error) {
		document, err := compute(ctx, func() (_ []byte, err error) {
			if subjects == nil {
				if subjects, err = subjectsOf(s.view, request); err != nil {
					return nil, err
				}
				if request.GetWait() {
					awaited = keptOperations(s.view, subjects, request.GetId())
				}
			}
			awaited = slices.DeleteFunc(awaited, func(b begun) bool { return b.in(s.view).State != report.Waiting })
			if len(awaited) > 0 {
				return nil, nil
			}
			list := report.Operations{Agent: s.agent, Operations: []report.Operation{}}
			for _, b := range keptOperations(s.view, subjects, request.GetId()) {
				list.Operations = append(list.Operations, b.in(s.view))
			}
			if len(list.Operations) == 0 && request.GetId() != 0 {
				return nil, noOperation(request.GetId())
			}
			return json.Marshal(list)
		})
		if document == nil {
			return false, err
		}
		return true, stream.Send(&agentv1.ListOperationsResponse{Document: document})
	})
}

func noOperation(id uint64) error {
	return fmt.Errorf("no operation %d is kept; `holdfast operations` lists those that are", id)
}

func subjectsOf(v *view.View, request *agentv1.ListOperationsRequest) (subjects []cluster.Subject, err error) {
	selector, node := selectorOf(request.GetSelector()), cluster.Subject{Node: strings.ToLower(request.GetNode())}
	if selector.Empty() && node.Node == "" {
		for record := range v.AllOperations() {
			subjects = append(subjects, record.Subject)
		}
	}
	if !selector.Empty() {
		subjects, err = selector.Subjects(v)
	}
	if err == nil && node.Node != "" {
		if subjects = append(subjects, node); v.Operations(node) == nil {
			err = command.CheckNode(v, node.Node)
		}
	}
	return subjects, err
}

// begun is an operation that has been stored.
type begun struct {
	subject   cluster.Subject
	operation cluster.Operation
}

func (b begun) in(v *view.View) report.Operation { return report.Follow(v, b.subject, b.operation) }

// keptOperations lists those on some subjects, the oldest first. An id other than 0 picks one of each.
func keptOperations(v *view.View, subjects []cluster.Subject, id uint64) (kept []begun) {
	for _, subject := range subjects {
		if record := v.Operations(subject); record != nil {
			for _, operation := range record.Latest {
				if id == 0 || operation.ID == id {
					kept = append(kept, begun{subject, operation})
				}
			}
		}
	}
	slices.SortStableFunc(kept, func(a, b begun) int { return cmp.Compare(a.operation.ID, b.operation.ID) })
	return kept
}

// begin stores a command on one subject.
func (a *api) begin(ctx context.Context, subject cluster.Subject, c command.Command) (begun, error) {
	change, err := a.submit(ctx, c)
	return begun{subject, change.Operations[subject]}, err
}

// accepted is the result for a caller who does not wait.
func (b begun) accepted() report.Result {
	operation := b.operation
	return report.Result{
		Name: b.subject.Name(), State: report.Accepted, Operation: operation.ID, Snapshot: operation.Snapshot,
		Message: fmt.Sprintf("%s is accepted as operation %d", operation.Command, operation.ID),
	}
}

// awaitOutcome reports whether an operation ends as done.
func (a *api) awaitOutcome(ctx context.Context, b begun) (done bool, err error) {
	err = a.watch(ctx, command.Selector{}, func(s moment) (bool, error) {
		state := b.in(s.view).State
		done = state == report.Done
		return state != report.Waiting, nil
	})
	return done, err
}

// follow tells how operations stand, until each has its outcome.
func (a *api) follow(ctx context.Context, operations []begun, progress *reporter, kills *killLog) error {
	// The stops of a service's subgroups are part of its own.
	leaders, nodes := map[string]string{}, map[string]bool{}
	return a.watch(ctx, command.Selector{}, func(s moment) (bool, error) {
		var results []report.Result
		operations = slices.DeleteFunc(operations, func(b begun) bool {
			if service := s.view.Service(b.subject.Service); service != nil && service.Policy != nil {
				for _, subgroup := range service.Policy.Subgroups {
					leaders[string(subgroup)] = string(service.Path)
				}
			}
			nodes[b.subject.Node] = true
			result := report.ResultOf(b.in(s.view))
			if result.State == report.Waiting && s.agent.Trouble != "" { // its view stands still
				result.Message, result.Remedy = "waiting: "+s.agent.Trouble, ""
			}
			results = append(results, result)
			return result.State != report.Waiting
		})
		kills.annotate(ctx, results, func(result report.Result, kill report.Event) bool {
			if nodes[result.Name] {
				return kill.Node == result.Name
			}
			return kill.Service == result.Name || leaders[kill.Service] == result.Name
		})
		return len(operations) == 0, progress.tell(results...)
	})
}
