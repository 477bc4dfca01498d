package server

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// busyLeader has yet to apply a batch of events that the watched follower shows.
type busyLeader struct {
	absentAgent
	event cluster.Event
}

func (busyLeader) Watch(context.Context, kv.Key, uint64, time.Duration) (kv.Listing, error) {
	return kv.Listing{Cursor: 7, Entries: []kv.Entry{{Key: kv.ChangeLogKey("n1"), Index: 7, Record: &cluster.ChangeLog{Sequence: 1}}}}, nil
}

func (l busyLeader) Read(_ context.Context, keys []kv.Key, consistency kv.Consistency) ([]kv.Entry, error) {
	if consistency != kv.Logged {
		return nil, nil
	}
	return []kv.Entry{{Key: keys[0], Index: 7, Record: &cluster.Events{Events: []cluster.Event{l.event}}}}, nil
}

func TestFollowingMissesNoEventThatTheLeaderAppliesLate(t *testing.T) {
	event := cluster.Event{Node: "n1", Kind: cluster.EventMember, Message: "joined in epoch 1"}
	h := &history{consul: busyLeader{event: event}, sequences: map[string]uint64{}, seen: map[kv.Key]uint64{}}
	entries, _, err := h.next(t.Context(), 0)
	require.NoError(t, err)
	require.Equal(t, []report.Event{report.Event(event)}, h.take(entries))
}
