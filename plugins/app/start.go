package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	minRetryPause = 2 * time.Millisecond
	maxRetryPause = 100 * time.Millisecond
	// emptyReadyTimeout is for a forking app with no process in its group: it
	// has most likely died, though another manager may be starting it.
	emptyReadyTimeout = 5 * time.Second
)

func (d *driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	a := d.app(r)
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.turn.Release(1)
	defer a.renew(r)
	ctx, cancel := delegate.MostOf(ctx, actionStart.timeout(r))
	defer cancel()
	if err := program.SaveToken(r, grant); err != nil {
		return err
	}
	running, err := a.resume(ctx, r, grant)
	if err == nil && !running {
		err = a.launch(ctx, r)
	}
	if err != nil {
		return err
	}
	return a.awaitReady(ctx, r)
}

// resume reports whether the app runs already. If not, it clears what is left.
func (a *app) resume(ctx context.Context, r sdk.Resource, grant sdk.Grant) (bool, error) {
	s, err := look(r)
	switch {
	case err != nil:
		return false, err
	case r.Type == typeSimple && s.mainAlive:
		return true, nil
	case r.Type == typeSimple:
		return false, terminate(ctx, r, s)
	case !s.ours():
		return adopt(ctx, r, grant)
	case s.mainAlive: // an earlier call ended before the start command did
		if err := s.Main.Wait(ctx); err != nil {
			return false, fmt.Errorf("waiting for an earlier start command: %w", err)
		}
		return a.resume(ctx, r, grant)
	case s.Phase == phaseStarting && len(s.pids) > 0:
		return true, record{Phase: phaseStarted, Daemon: true}.save(r)
	}
	switch state := a.presence(ctx, r, s).State; {
	case s.Phase != phaseStarted && state == sdk.Up:
		return true, record{Phase: phaseStarted, Daemon: len(s.pids) > 0}.save(r)
	case s.Phase == phaseStarted && (state == sdk.Up || state == sdk.NotApplicable || len(s.pids) > 0):
		return true, nil // a daemon that is not ready yet is waited for, not replaced
	default:
		return false, terminate(ctx, r, s)
	}
}

// adopt reports whether it found a foreign app and took it over.
func adopt(ctx context.Context, r sdk.Resource, grant sdk.Grant) (bool, error) {
	if !actionCheck.set(r) || !actionStart.set(r) && !actionStop.set(r) {
		return false, nil
	}
	status, err := foreignStatus(ctx, r)
	switch {
	case err != nil || !status.Foreign:
		return false, err
	case !grant.Adopt:
		return false, errors.New("the check finds the app running, though holdfast did not start it; stop it or adopt it")
	case !actionStop.set(r):
		return false, errors.New("the app cannot be adopted without a stop command, since its processes are unknown")
	default:
		return true, record{Phase: phaseStarted}.save(r)
	}
}

func (a *app) launch(ctx context.Context, r sdk.Resource) error {
	if !actionStart.set(r) {
		return record{Phase: phaseStarted}.save(r)
	}
	rec := record{Phase: phaseStarting}
	if err := rec.save(r); err != nil {
		return err
	}
	child, err := actionStart.command(r).Spawn(ctx)
	if err != nil {
		return errors.Join(outcome(actionStart, 0, err), program.Clear(ctx, procgroup.Open(r.Places.ProcessGroup)), forget(r))
	}
	a.child.Store(child)
	rec.Main = child.Process
	if r.Type == typeSimple {
		rec.Phase = phaseStarted
		return rec.save(r)
	}
	if err := rec.save(r); err != nil {
		return err
	}
	exit, err := child.Wait(ctx)
	if errors.Is(err, context.Canceled) {
		return err
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w; if it stays in the foreground, set `type = simple`", err)
	}
	if err := outcome(actionStart, exit, err); err != nil {
		return errors.Join(fmt.Errorf("%w%s", err, program.LastOutput(r)), record{Phase: phaseFailed}.save(r))
	}
	s, err := look(r)
	if err != nil {
		return err
	}
	return record{Phase: phaseStarted, Daemon: len(s.pids) > 0}.save(r)
}

// awaitReady returns once the check and every probe succeed.
func (a *app) awaitReady(ctx context.Context, r sdk.Resource) error {
	if !actionCheck.set(r) && !readiness.set(r) && !health.set(r) {
		return nil
	}
	chosen := cmp.Or(r.Duration("ready_timeout"), actionStart.timeout(r))
	limit := cmp.Or(chosen, defaultReadyTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, program.TimeoutError(limit))
	defer cancel()
	var obstacle error
	for began := time.Now(); ; {
		s, err := look(r)
		if err != nil {
			return err
		}
		status := a.presence(ctx, r, s)
		if status.State == sdk.Down && (!actionCheck.set(r) || r.Type == typeSimple && !s.mainAlive) {
			return fmt.Errorf("the app ended before it was ready: %s", status.Detail)
		}
		if status.State == sdk.Down || status.State == sdk.Warn {
			err = errors.New(status.Detail)
		} else if err = readiness.try(ctx, r); err == nil {
			err = health.try(ctx, r)
		}
		if err == nil {
			return nil
		}
		if obstacle == nil || ctx.Err() == nil { // an attempt that was cut short says less
			obstacle = err
		}
		waited := time.Since(began)
		if chosen == 0 && len(s.pids) == 0 && waited > emptyReadyTimeout {
			return fmt.Errorf("the app is not ready and has no process: %w", obstacle)
		}
		if sleep.For(ctx, min(minRetryPause+waited/10, maxRetryPause)) != nil {
			return fmt.Errorf("waiting for the app to be ready: %w: %w", context.Cause(ctx), obstacle)
		}
	}
}
