package drivers

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-ha/holdfast/sdk"
)

// maxRepeats is how many new processes a call is given after losing its first.
const maxRepeats = 3

// requestKind is what the host must know of a call in order to route it.
type requestKind int

const (
	looking requestKind = iota
	validating
	watching
	// removing needs no lease, and so no guard.
	removing
	// raising is a change that the guard must be able to cut short.
	raising
)

type resourceKey struct{ service, id string }

func keyOf(r sdk.Resource) resourceKey { return resourceKey{r.Service, r.ID} }

// request is one call to a driver.
type request struct {
	kind requestKind
	key  resourceKey
	send func(context.Context, sdk.Client) error
}

func (r request) changes() bool { return r.kind == removing || r.kind == raising }

// isAnswer reports whether a change that ended with err has had its turn in the driver.
func isAnswer(err error) bool {
	return !errors.Is(err, sdk.ErrDriverGone) && !errors.Is(err, sdk.ErrUnsupported) &&
		!errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
}

// call makes a request, and makes it again if the process is lost under it.
func (d *driver) call(ctx context.Context, r request) error {
	for repeats := 0; ; repeats++ {
		err := d.attempt(ctx, r)
		if !errors.Is(err, sdk.ErrDriverGone) {
			return err
		}
		if repeats == maxRepeats {
			return fmt.Errorf("%w, %d times in a row (driver %s)", err, maxRepeats+1, d.name)
		}
		d.log.Warn("repeating a call on a new driver process", "service", r.key.service, "resource", r.key.id)
	}
}

func (d *driver) attempt(ctx context.Context, r request) error {
	p, err := d.acquire(ctx, r)
	if err != nil {
		return err
	}
	answered := false
	defer func() { d.release(p, r, answered) }()
	bound, cancel := context.WithCancel(ctx)
	defer cancel()
	// A process that is stuck in the kernel keeps its socket open even when killed.
	defer context.AfterFunc(p.life, cancel)()

	if r.changes() {
		err = d.awaitPredecessors(bound, r.key)
	}
	if err == nil && r.kind == raising {
		err = p.announce(bound, d.host.config.Launched)
	}
	if err == nil {
		if r.kind != watching {
			p.doubtUntil(bound)
		}
		err = r.send(bound, p.Client)
		answered = isAnswer(err) && (err == nil || bound.Err() == nil)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			p.doubt()
		}
		if !errors.Is(err, ctx.Err()) {
			return ctx.Err()
		}
	case p.life.Err() != nil:
		return context.Cause(p.life)
	case errors.Is(err, sdk.ErrDriverGone):
		d.lose(p, err)
	}
	return err
}
