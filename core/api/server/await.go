package server

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// How long an outcome has to last.
const (
	// failurePatience outlasts a node's next look at what a service lacked, such as a secret.
	failurePatience = 8 * time.Second
	// steadyTime lets a program be seen to end that does so as soon as it has read its settings.
	steadyTime = 3 * time.Second
)

// outcome is a service's result, with what tells one run of it from the next.
type outcome struct {
	report.Result
	// run is empty unless the service has an owner.
	run string
}

// awaited is the latest outcome of a service, and when it was first seen.
type awaited struct {
	last  outcome
	since time.Time
}

// see turns an outcome that has yet to last into a wait.
func (w *awaited) see(o outcome, now time.Time) report.Result {
	if o.State != w.last.State || o.State == report.Done && o.run != w.last.run {
		w.since = now
	}
	w.last = o
	switch lasted := now.Sub(w.since); {
	case o.State == report.Failed && lasted < failurePatience:
		o.State = report.Waiting
	case o.State == report.Done && o.run != "" && lasted < steadyTime:
		o.State, o.Message = report.Waiting, "waiting to see that it stays up"
	}
	return o.Result
}

func (a *api) AwaitApplied(request *agentv1.AwaitAppliedRequest, stream grpc.ServerStreamingServer[agentv1.AwaitAppliedResponse]) error {
	ctx := stream.Context()
	v, err := a.caughtUp(ctx) // the files may have been applied through another node
	if err != nil {
		return err
	}
	pending := map[spec.Path]*awaited{}
	for _, selector := range []*agentv1.Selector{request.GetServices(), request.GetAffected()} {
		if selectorOf(selector).Empty() {
			continue
		}
		paths, err := selectorOf(selector).Resolve(v)
		if err != nil {
			return err
		}
		for _, path := range paths {
			if pending[path] = new(awaited); selector == request.GetAffected() {
				if _, err := a.submit(ctx, command.Recheck(path)); err != nil {
					return err
				}
			}
		}
	}
	progress := newReporter(func(documents [][]byte) error {
		return stream.Send(&agentv1.AwaitAppliedResponse{Documents: documents})
	})
	return a.watch(ctx, command.Selector{}, func(s moment) (bool, error) {
		results, err := compute(ctx, func() (results []report.Result, _ error) {
			for _, path := range slices.Sorted(maps.Keys(pending)) {
				result := pending[path].see(s.applied(path), time.Now())
				if results = append(results, result); result.State != report.Waiting {
					delete(pending, path)
				}
			}
			return results, nil
		})
		if err != nil {
			return false, err
		}
		return len(pending) == 0, progress.tell(results...)
	})
}

func (s moment) applied(path spec.Path) outcome {
	if s.agent.Trouble != "" { // its view stands still
		return outcome{Result: report.Result{Name: string(path), State: report.Waiting, Message: "waiting: " + s.agent.Trouble}}
	}
	p := command.Applied(s.view, path)
	o := outcome{Result: report.Result{Name: string(path), State: report.State(p.State), Message: p.Message, Remedy: p.Remedy}}
	if p.State != cluster.Done {
		return o
	}
	input := s.view.InputOf(path)
	for _, owner := range input.Owners(path) {
		if instance := input.FindService(path).CurrentReport(input.FindNode(owner)); instance != nil {
			o.run += fmt.Sprint(instance.Token, instance.Failures)
		}
	}
	return o
}
