package sdk

import (
	"context"
	"sync"

	"google.golang.org/grpc/status"
)

// turns lets one call at a time change a resource. Without it, a start that the
// agent has given up on could finish after the stop that was meant to undo it.
type turns struct {
	mu sync.Mutex
	// taken has a channel, closed at the end of the turn, for each busy resource.
	taken map[[2]string]chan struct{}
}

func (t *turns) take(ctx context.Context, r Resource, call func() error) error {
	key := [2]string{r.Service, r.ID}
	for {
		// Checked before every attempt: an abandoned call must not run late.
		if err := ctx.Err(); err != nil {
			return status.FromContextError(err).Err()
		}
		ended, mine := t.try(key)
		if mine {
			defer t.end(key)
			return call()
		}
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}

func (t *turns) try(key [2]string) (ended <-chan struct{}, mine bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if other, busy := t.taken[key]; busy {
		return other, false
	}
	if t.taken == nil {
		t.taken = map[[2]string]chan struct{}{}
	}
	t.taken[key] = make(chan struct{})
	return nil, true
}

func (t *turns) end(key [2]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.taken[key])
	delete(t.taken, key)
}
