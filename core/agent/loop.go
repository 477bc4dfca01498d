package agent

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// longestSleep makes up for a suspend, which Go's timers do not count.
	longestSleep = time.Second
	// maxRequests is how many callers' requests may stand in the queue, ahead of the node's own work.
	maxRequests = 64
)

var errEnding = errors.New("the agent is ending")

// loop is the node's goroutine, which keeps the lease. It never waits for another: readers get the
// state that it publishes after each round, and callers with a request wait for a place in its queue.
type loop struct {
	// ctx ends with the agent.
	ctx    context.Context
	mu     sync.Mutex
	queue  []func()
	posted chan struct{}
	places *semaphore.Weighted
	wakeAt boottime.Time

	latest atomic.Pointer[publication]
}

// publication is the state that one round left.
type publication struct {
	state server.State
	// The state holds until the next round has begun, or is due.
	nextBegun atomic.Bool
	nextDue   boottime.Time
	replaced  chan struct{}
}

func newLoop(ctx context.Context) *loop {
	l := &loop{ctx: ctx, posted: make(chan struct{}, 1), places: semaphore.NewWeighted(maxRequests)}
	l.latest.Store(&publication{replaced: make(chan struct{})}) // the first round is overdue
	return l
}

func (l *loop) run(wake func(), capture func() server.State) {
	for timer := time.NewTimer(0); ; {
		var round []func()
		select {
		case <-l.ctx.Done():
			return
		case <-timer.C:
			l.wakeAt, round = boottime.Now().Add(longestSleep), []func(){wake}
		case <-l.posted:
			l.mu.Lock()
			round, l.queue = l.queue, nil
			l.mu.Unlock()
		}
		previous := l.latest.Load()
		previous.nextBegun.Store(true)
		for _, f := range round {
			f()
		}
		state, now := capture(), boottime.Now()
		sleep := min(l.wakeAt.Sub(now), longestSleep)
		l.latest.Store(&publication{state: state, nextDue: now.Add(sleep), replaced: make(chan struct{})})
		close(previous.replaced)
		timer.Reset(sleep)
	}
}

// state waits for a round that is under way or overdue, and for no other. So a caller sees all that the node has
// told anyone, such as that its command has landed, and a process that was frozen shows no lease that has ended.
func (l *loop) state(ctx context.Context) (server.State, error) {
	if l.ctx.Err() != nil {
		return server.State{}, errEnding
	}
	p := l.latest.Load()
	if !p.nextBegun.Load() && boottime.Now() < p.nextDue {
		return p.state, nil
	}
	select {
	case <-p.replaced:
		return l.latest.Load().state, nil
	case <-ctx.Done():
		return server.State{}, ctx.Err()
	case <-l.ctx.Done():
		return server.State{}, errEnding
	}
}

// post is for the node's own work. It never blocks.
func (l *loop) post(f func()) {
	l.mu.Lock()
	l.queue = append(l.queue, f)
	l.mu.Unlock()
	select {
	case l.posted <- struct{}{}:
	default:
	}
}

// call posts f and waits for it. After an error, f has not run and never will.
func (l *loop) call(ctx context.Context, f func()) error {
	// Whoever flips this first decides whether f runs.
	var decided atomic.Bool
	done := make(chan struct{})
	l.post(func() {
		if decided.CompareAndSwap(false, true) {
			f()
			close(done)
		}
	})
	err := errEnding
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-l.ctx.Done():
	}
	if decided.CompareAndSwap(false, true) {
		return err
	}
	<-done
	return nil
}

// request is call for what others ask of the node. It waits for a place in the queue.
func (l *loop) request(ctx context.Context, f func()) error {
	if err := l.places.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.places.Release(1)
	return l.call(ctx, f)
}

type clock struct{ loop *loop }

func (clock) Now() boottime.Time        { return boottime.Now() }
func (clock) Wall() time.Time           { return time.Now() }
func (clock) Random() uint64            { return rand.Uint64() }
func (c clock) WakeAt(at boottime.Time) { c.loop.wakeAt = at }

// async does work in the background, and gives its result to the node's goroutine.
func async[T any](a *Agent, timeout time.Duration, work func(context.Context) (T, error), done func(T, error)) {
	go func() {
		ctx, cancel := context.WithTimeout(a.ctx, timeout)
		defer cancel()
		result, err := work(ctx)
		a.loop.post(func() { done(result, err) })
	}()
}
