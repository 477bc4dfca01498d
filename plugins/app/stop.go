package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

func (d *driver) Stop(ctx context.Context, r sdk.Resource) error {
	a := d.app(r)
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.turn.Release(1)
	s, err := look(r)
	if err == nil {
		s.group, err = s.group.WithDescendants(s.Main) // before the stop command makes orphans of them
	}
	if err != nil {
		return err
	}
	var commandErr error
	if s.ours() && actionStop.set(r) && !program.ContainerGone(r) {
		limited, cancel := delegate.MostOf(ctx, 0)
		exit, err := actionStop.command(r).Run(limited, string(actionStop))
		cancel()
		delegate.ReportOverrun(ctx, err)
		if commandErr = outcome(actionStop, exit, err); commandErr != nil {
			sdk.Logger(ctx).Warn("going on with signals", "error", commandErr)
		}
	}
	// The margin lets the reason for a failure reach the caller in time.
	ctx, cancel := withMargin(ctx)
	defer cancel()
	if err := terminate(ctx, r, s); err != nil {
		return err
	}
	// Nothing but the group can be left of what ran in a container that has ended.
	if s.ours() && r.Type == typeForking && !program.ContainerGone(r) {
		if err := confirmStopped(ctx, r, s, commandErr); err != nil && !program.ContainerGone(r) {
			return err
		}
	}
	if err := program.ClearErrands(ctx, r, string(actionStop), string(actionCheck), string(actionInfo)); err != nil {
		return err
	}
	return forget(r)
}

func withMargin(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/20, time.Second)))
}

func stopGrace(r sdk.Resource, fallback time.Duration) time.Duration {
	if r.Has("stop_grace") {
		return max(r.Duration("stop_grace"), 1)
	}
	return cmp.Or(actionStop.timeout(r), fallback)
}

// terminate empties and removes the app's group: TERM, then KILL.
func terminate(ctx context.Context, r sdk.Resource, s sighting) error {
	grace := stopGrace(r, sdk.StopGrace(ctx))
	switch {
	case !s.ours():
		return program.Clear(ctx, s.group)
	case r.String("kill") != "parent" || !s.mainAlive:
		return delegate.Terminate(ctx, s.group, grace)
	}
	began := time.Now()
	timeout, cancel := delegate.MostOf(ctx, grace)
	defer cancel()
	// A stopped process handles SIGTERM only once it continues.
	err := errors.Join(s.Main.Signal(syscall.SIGTERM), s.Main.Signal(syscall.SIGCONT), s.Main.Wait(timeout))
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err() // the caller left, which does not shorten the grace
	case err != nil:
		return delegate.Kill(ctx, s.group, delegate.SinceTerm(began))
	}
	return delegate.Kill(ctx, s.group, "left behind by the main process")
}

// confirmStopped looks beyond the empty group, since a forking app may have had
// its work started elsewhere, or have been adopted.
func confirmStopped(ctx context.Context, r sdk.Resource, s sighting, commandErr error) error {
	if !actionStart.set(r) && !actionStop.set(r) {
		return nil // holdfast only watches it
	}
	// A start that failed often fails the stop command for the same reason.
	doubtful := commandErr != nil && s.Phase != phaseFailed
	if !actionCheck.set(r) {
		if doubtful && !s.Daemon && len(s.pids) == 0 {
			return fmt.Errorf("%w, and the app has neither a check nor a process to show that it stopped", commandErr)
		}
		return nil
	}
	if s.Daemon && s.group.Confines() && siblingAbsent(r) {
		return nil // after a cut, the check may be answered by the next owner
	}
	vouched := actionStop.set(r) && commandErr == nil
	timeout, cancel := delegate.MostOf(ctx, stopGrace(r, delegate.CheckPatience))
	defer cancel()
	for {
		result := check(ctx, r)
		if result.State == sdk.Down || !result.present() && !doubtful && (vouched || !result.unanswered) {
			return nil
		}
		if sleep.For(timeout, maxRetryPause) != nil {
			err := fmt.Errorf("the app's processes are gone, but its check does not say down: %s", cmp.Or(result.Detail, "it says up"))
			if commandErr != nil {
				err = fmt.Errorf("%w; %w", commandErr, err)
			}
			return err
		}
	}
}
