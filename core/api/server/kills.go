package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// killLog collects the kills since a command began. A node writes the event of a
// kill no later than the report or the release that ends the command.
type killLog struct {
	api *api
	// sequences are those of the nodes' change logs, as far as their events have been read.
	sequences map[string]uint64
	// since is the view's index when the command began, and seen has those of the batches read.
	since uint64
	seen  map[kv.Key]uint64
	kills []report.Event
}

func changeLogSequences(state State) map[string]uint64 {
	sequences := map[string]uint64{}
	for _, member := range state.View.Live.Members {
		if changeLog, ok := state.View.Entry(kv.ChangeLogKey(member.Node)).Record.(*cluster.ChangeLog); ok {
			sequences[member.Node] = changeLog.Sequence
		}
	}
	return sequences
}

func (a *api) newKillLog(ctx context.Context) (*killLog, error) {
	return read(ctx, a, func(state State) (*killLog, error) {
		return &killLog{api: a, sequences: changeLogSequences(state), since: state.View.Index(), seen: map[kv.Key]uint64{}}, nil
	})
}

// catchUp reads the batches that the view has gained.
func (l *killLog) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	sequences, err := read(ctx, l.api, func(state State) (map[string]uint64, error) { return changeLogSequences(state), nil })
	if err != nil {
		return err
	}
	var keys []kv.Key
	for name, now := range sequences {
		for back := range min(now-min(l.sequences[name], now), kv.EventBatches) {
			keys = append(keys, kv.EventsKey(name, now-back))
		}
	}
	var entries []kv.Entry
	for chunk := range slices.Chunk(keys, kv.MaxOps-1) {
		batches, err := l.api.Consul.Read(ctx, chunk, kv.Logged)
		if err != nil {
			return err
		}
		entries = append(entries, batches...)
	}
	// A batch without events leaves its place in the ring to an old one.
	entries = slices.DeleteFunc(entries, func(entry kv.Entry) bool { return entry.Index <= l.since || l.seen[entry.Key] == entry.Index })
	for _, entry := range entries {
		l.seen[entry.Key] = entry.Index
	}
	for _, event := range report.Timeline(entries, "") {
		if event.Kind == cluster.EventKill {
			l.kills = append(l.kills, event)
		}
	}
	l.sequences = sequences
	return nil
}

// annotate adds to each result that is final the kills that concern it.
func (l *killLog) annotate(ctx context.Context, results []report.Result, concerns func(report.Result, report.Event) bool) {
	if !slices.ContainsFunc(results, func(result report.Result) bool { return result.State != report.Waiting }) {
		return
	}
	err := l.catchUp(ctx)
	for i := range results {
		result := &results[i]
		if result.State == report.Waiting {
			continue
		}
		parts := []string{result.Message}
		for _, kill := range l.kills {
			if !concerns(*result, kill) {
				continue
			}
			result.Kills = append(result.Kills, kill)
			parts = append(parts, fmt.Sprintf("%s of %s on %s: %s", kill.Resource, kill.Service, kill.Node, kill.Message))
		}
		if err != nil {
			parts = append(parts, "Consul did not answer whether a stop had to kill anything: see `holdfast events`")
		}
		result.Message = strings.Join(parts, "; ")
	}
}
