package server

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	readTimeout = 10 * time.Second
	watchWait   = 30 * time.Second
	retryPause  = time.Second
)

// ConsulReader reads the events and the history of files, and asks for Consul's own servers. None of that is in a view.
type ConsulReader interface {
	Servers(ctx context.Context) ([]string, error)
	Gossiping(ctx context.Context) (map[string]bool, error)
	Read(ctx context.Context, prefixes []kv.Key, consistency kv.Consistency) ([]kv.Entry, error)
	Watch(ctx context.Context, prefix kv.Key, cursor uint64, wait time.Duration) (kv.Listing, error)
}

// history reads the events in Consul. It follows them through the change logs, since
// a watch of the events themselves would fetch them all at each change.
type history struct {
	consul  ConsulReader
	service spec.Path
	// sequences are those of the nodes' change logs, and seen the batches' indexes, as last read.
	sequences map[string]uint64
	seen      map[kv.Key]uint64
}

func (a *api) history(service spec.Path) *history {
	return &history{consul: a.Consul, service: service, sequences: map[string]uint64{}, seen: map[kv.Key]uint64{}}
}

// past returns the last events so far.
func (h *history) past(ctx context.Context, last uint32) ([]report.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	entries, err := h.consul.Read(ctx, []kv.Key{kv.Events, kv.ChangeLogs}, kv.Stale)
	if err != nil {
		return nil, fmt.Errorf("the events are in Consul, which does not answer: %w\nEach agent's log has those of its own node", err)
	}
	events := h.take(entries)
	return events[max(0, len(events)-int(last)):], nil
}

func (h *history) take(entries []kv.Entry) []report.Event {
	var fresh []kv.Entry
	for _, entry := range entries {
		if changeLog, ok := entry.Record.(*cluster.ChangeLog); ok {
			h.sequences[entry.Key.Leaf()] = changeLog.Sequence
		} else if h.seen[entry.Key] != entry.Index {
			h.seen[entry.Key], fresh = entry.Index, append(fresh, entry)
		}
	}
	return report.Timeline(fresh, h.service)
}

// follow hands on the events after those of past. It outlasts an outage of Consul.
func (h *history) follow(ctx context.Context, emit func([]report.Event) error) error {
	for cursor := uint64(0); ctx.Err() == nil; {
		entries, next, err := h.next(ctx, cursor)
		if cursor = next; err != nil {
			_ = sleep.For(ctx, retryPause) // the loop's condition sees the end
		} else if err := emit(h.take(entries)); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// next waits for the change logs to change, and returns them with the batches that may be new.
func (h *history) next(ctx context.Context, cursor uint64) ([]kv.Entry, uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, watchWait+readTimeout)
	defer cancel()
	listing, err := h.consul.Watch(ctx, kv.ChangeLogs, cursor, watchWait)
	if err != nil {
		return nil, 0, err
	}
	var keys []kv.Key
	for _, entry := range listing.Entries {
		name, now := entry.Key.Leaf(), entry.Record.(*cluster.ChangeLog).Sequence
		// A sequence that has fallen wraps round, and has the whole ring read.
		for back := range min(now-h.sequences[name], kv.EventBatches) {
			keys = append(keys, kv.EventsKey(name, now-back))
		}
	}
	entries := listing.Entries
	for chunk := range slices.Chunk(keys, kv.MaxOps-1) {
		// Any other read may be older than the watch, and a batch is asked for only once.
		batches, err := h.consul.Read(ctx, chunk, kv.Logged)
		if err != nil {
			return nil, 0, err
		}
		entries = append(entries, batches...)
	}
	return entries, listing.Cursor, nil
}

func (a *api) Events(request *agentv1.EventsRequest, stream grpc.ServerStreamingServer[agentv1.EventsResponse]) (err error) {
	var service spec.Path
	if request.GetService() != "" { // it may have been deleted, or be yet to come
		if service, err = spec.ParsePath(request.GetService()); err != nil {
			return err
		}
	}
	send := func(events []report.Event) error {
		documents := make([][]byte, len(events))
		for i, event := range events {
			if documents[i], err = json.Marshal(event); err != nil {
				return err
			}
		}
		return stream.Send(&agentv1.EventsResponse{Documents: documents})
	}
	h := a.history(service)
	events, err := h.past(stream.Context(), request.GetLast())
	if err != nil {
		return err
	}
	if err := send(events); err != nil || !request.GetFollow() {
		return err
	}
	return h.follow(stream.Context(), send)
}
