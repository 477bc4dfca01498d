package server

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// failurePatience is how long a failure has to last. It outlasts a node's next look at what a service lacked, such as a secret.
const failurePatience = 8 * time.Second

func (a *api) AwaitApplied(request *agentv1.AwaitAppliedRequest, stream grpc.ServerStreamingServer[agentv1.AwaitAppliedResponse]) error {
	ctx := stream.Context()
	v, err := a.caughtUp(ctx) // the files may have been applied through another node
	if err != nil {
		return err
	}
	// failingSince has the services that are awaited.
	failingSince := map[spec.Path]time.Time{}
	for _, selector := range []*agentv1.Selector{request.GetServices(), request.GetAffected()} {
		if selectorOf(selector).Empty() {
			continue
		}
		paths, err := selectorOf(selector).Resolve(v)
		if err != nil {
			return err
		}
		for _, path := range paths {
			if failingSince[path] = (time.Time{}); selector == request.GetAffected() {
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
			for _, path := range slices.Sorted(maps.Keys(failingSince)) {
				result := s.applied(path)
				switch {
				case result.State != report.Failed:
					failingSince[path] = time.Time{}
				case failingSince[path].IsZero():
					failingSince[path] = time.Now()
				}
				if result.State == report.Failed && time.Since(failingSince[path]) < failurePatience {
					result.State = report.Waiting
				}
				if results = append(results, result); result.State != report.Waiting {
					delete(failingSince, path)
				}
			}
			return results, nil
		})
		if err != nil {
			return false, err
		}
		return len(failingSince) == 0, progress.tell(results...)
	})
}

func (s moment) applied(path spec.Path) report.Result {
	if s.agent.Trouble != "" { // its view stands still
		return report.Result{Name: string(path), State: report.Waiting, Message: "waiting: " + s.agent.Trouble}
	}
	progress := command.Applied(s.view, path)
	return report.Result{Name: string(path), State: report.State(progress.State), Message: progress.Message, Remedy: progress.Remedy}
}
