package agent

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// startLoop runs a loop that publishes a condition, which only the loop may then touch.
func startLoop(t *testing.T, condition *node.Condition, wake func()) *loop {
	l := newLoop(t.Context())
	go l.run(wake, func() server.State { return server.State{Condition: *condition} })
	synctest.Wait()
	return l
}

func TestAReaderSeesWhatARoundHasToldItBeforeThatRoundEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var condition node.Condition
		l := startLoop(t, &condition, func() {})
		told, goOn := make(chan struct{}), make(chan struct{})
		l.post(func() {
			condition.Leased = true
			close(told)
			<-goOn
		})
		<-told
		go func() {
			synctest.Wait() // the reader waits by then, or has read too early
			close(goOn)
		}()
		state, err := l.state(t.Context())
		require.NoError(t, err)
		require.True(t, state.Condition.Leased)
	})
}

func TestAReaderGetsNoStateWhoseNextRoundIsOverdue(t *testing.T) {
	l := newLoop(t.Context())
	frozen := &publication{
		state: server.State{Condition: node.Condition{Leased: true}}, nextDue: boottime.Now(), replaced: make(chan struct{}),
	}
	l.latest.Store(frozen)
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := l.state(impatient)
	require.ErrorIs(t, err, context.Canceled)

	go l.run(func() {}, func() server.State { return server.State{} })
	state, err := l.state(t.Context())
	require.NoError(t, err)
	require.False(t, state.Condition.Leased)
}

func TestFewOfManyRequestsStandAheadOfTheNodesOwnWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := startLoop(t, &node.Condition{}, func() {})
		busy := make(chan struct{})
		l.post(func() { <-busy })
		synctest.Wait()
		var callers sync.WaitGroup
		served, ahead := 0, 0
		for range 1000 {
			callers.Go(func() { require.NoError(t, l.request(t.Context(), func() { served++ })) })
		}
		synctest.Wait()
		l.post(func() { ahead = served })
		close(busy)
		callers.Wait()
		require.Equal(t, maxRequests, ahead)
		require.Equal(t, 1000, served)
	})
}
