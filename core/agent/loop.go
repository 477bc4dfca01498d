package agent

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// longestSleep makes up for a suspend, which Go's timers do not count.
const longestSleep = time.Second

// loop is the node's goroutine.
type loop struct {
	mu     sync.Mutex
	queue  []func()
	posted chan struct{}
	wakeAt boottime.Time
}

func newLoop() *loop { return &loop{posted: make(chan struct{}, 1)} }

// post never blocks.
func (l *loop) post(f func()) {
	l.mu.Lock()
	l.queue = append(l.queue, f)
	l.mu.Unlock()
	select {
	case l.posted <- struct{}{}:
	default:
	}
}

func (l *loop) run(ctx context.Context, wake func()) {
	for timer := time.NewTimer(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			l.wakeAt = boottime.Now().Add(longestSleep)
			wake()
		case <-l.posted:
			l.mu.Lock()
			queue := l.queue
			l.queue = nil
			l.mu.Unlock()
			for _, f := range queue {
				f()
			}
		}
		timer.Reset(min(l.wakeAt.Sub(boottime.Now()), longestSleep))
	}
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
