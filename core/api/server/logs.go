package server

import (
	"context"
	"encoding/json"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// logReader sends one service's lines from several sources.
type logReader struct {
	agent   Agent
	service spec.Path

	mu     sync.Mutex
	stream grpc.ServerStreamingServer[agentv1.LogsResponse]
}

func (r *logReader) send(line report.LogLine) error {
	document, err := json.Marshal(line)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stream.Send(&agentv1.LogsResponse{Document: document})
}

func (r *logReader) sendEvents(events []report.Event) error {
	for _, event := range events {
		if err := r.send(report.LogLine{Node: event.Node, Resource: event.Resource, Event: &event}); err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) read(ctx context.Context, node string, options logs.Options) error {
	return r.agent.Logs(ctx, node, r.service, options, func(line logs.Line) error {
		return r.send(report.LogLine{Node: node, Resource: line.Resource, Text: line.Text})
	})
}

func (r *logReader) readOnce(ctx context.Context, node string, lines int) error {
	limited, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.read(limited, node, logs.Options{Lines: lines}); err != nil {
		return r.send(report.LogLine{Node: node, Error: "its output cannot be read: " + err.Error()})
	}
	return nil
}

// follow reads on through the node's restarts. It tells of the first break.
func (r *logReader) follow(ctx context.Context, node string, lines int) error {
	for told := false; ; lines, told = 0, true {
		err := r.read(ctx, node, logs.Options{Lines: lines, Follow: true})
		if err != nil && !told && ctx.Err() == nil {
			if err := r.send(report.LogLine{Node: node, Error: "its output cannot be read for now: " + err.Error()}); err != nil {
				return err
			}
		}
		if err := sleep.For(ctx, retryPause); err != nil {
			return err
		}
	}
}

func (a *api) Logs(request *agentv1.LogsRequest, stream grpc.ServerStreamingServer[agentv1.LogsResponse]) error {
	ctx, lines := stream.Context(), int(request.GetLast())
	s, path, err := a.lookAt(ctx, request.GetService())
	if err != nil {
		return err
	}
	r, h := &logReader{agent: a.Agent, service: path, stream: stream}, a.history(path)
	events, err := h.past(ctx, request.GetLast())
	if err != nil {
		err = r.send(report.LogLine{Node: a.Node, Error: err.Error()})
	} else {
		err = r.sendEvents(events)
	}
	if err != nil {
		return err
	}
	if !request.GetFollow() {
		for _, node := range report.Capture(s.view).Hosts(path) {
			if err := r.readOnce(ctx, node, lines); err != nil {
				return err
			}
		}
		return nil
	}
	sources, ctx := errgroup.WithContext(ctx)
	sources.Go(func() error { return h.follow(ctx, r.sendEvents) })
	sources.Go(func() error {
		followed := map[string]bool{}
		return a.watch(ctx, command.Selector{}, func(s moment) (bool, error) {
			for _, node := range report.Capture(s.view).Hosts(path) {
				if !followed[node] {
					followed[node] = true
					sources.Go(func() error { return r.follow(ctx, node, lines) })
				}
			}
			return false, nil
		})
	})
	return sources.Wait()
}
