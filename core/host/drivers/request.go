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
	// reading changes nothing.
	reading requestKind = iota
	validating
	watching
	// changingUnleased is a change that needs no lease, such as a stop.
	changingUnleased
	// changingLeased is a change that needs the lease, such as a start. The guard must be able to cut it short.
	changingLeased
)

type resourceKey struct{ service, id string }

func keyOf(r sdk.Resource) resourceKey { return resourceKey{r.Service, r.ID} }

// request is one call to a driver.
type request struct {
	kind requestKind
	key  resourceKey
	send func(context.Context, sdk.Client) error
}

func (r request) changes() bool { return r.kind == changingUnleased || r.kind == changingLeased }

// isAnswer reports whether err came from the driver after it had finished the change, and not from losing or giving up the call.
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
	if err != nil && ctx.Err() == nil {
		return sdk.Condition(err) // the driver cannot be launched
	} else if err != nil {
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
	if err == nil && r.kind == changingLeased {
		err = p.register(bound, d.host.config.Launched)
	}
	if err == nil {
		if r.kind != watching {
			p.probeUntil(bound)
		}
		err = r.send(bound, p.Client)
		answered = isAnswer(err) && (err == nil || bound.Err() == nil)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			p.requestProbe()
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
