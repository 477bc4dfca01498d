package delegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Action is what a script is asked to do.
type Action string

// The actions. A probe is a check of a resource that is not expected to run.
const (
	ActionStart Action = "start"
	ActionStop  Action = "stop"
	ActionCheck Action = "check"
	ActionProbe Action = "probe"
)

// CheckPatience is how long, by default, a check may go on finding what has been stopped.
const CheckPatience = 10 * time.Second

// Dialect is a convention for calling scripts and reading their answers.
type Dialect interface {
	// Command builds an action's command, with its [Timeout].
	Command(ctx context.Context, r sdk.Resource, action Action) program.Command
	// Failure is nil for a start or a stop that succeeded.
	Failure(r sdk.Resource, action Action, exit program.Exit, output string) error
	// Verdict reads the answer to a check or a probe.
	Verdict(r sdk.Resource, action Action, exit program.Exit, output string) sdk.Status
}

// Script is the [Manager] of a program that takes an action as its argument.
// The daemons that it starts stay in the resource's process group.
type Script struct {
	Dialect Dialect
	// StrictStop makes a failed stop final, whatever a check says afterwards.
	StrictStop bool
}

// ScriptKeywords declares the keywords that a [Script] obeys.
func ScriptKeywords(defaultLimit string) []keyword.Keyword {
	return slices.Concat([]keyword.Keyword{
		{
			Name: "timeout", Kind: keyword.Duration, Live: true, Example: "2m",
			Help: "The limit for each action that has none of its own. " + defaultLimit,
		},
		{Name: "start_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for the start action."},
		{Name: "stop_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for the stop action."},
		{Name: "check_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for a check. Overrunning it is a failed check."},
		{Name: "stop_grace", Kind: keyword.Duration, Live: true,
			Help: "The time between SIGTERM and SIGKILL for the processes that the stop action leaves. By default 90s."},
	}, program.Keywords())
}

// Timeout is the limit that a resource's keywords set for an action, or zero.
func Timeout(r sdk.Resource, action Action) time.Duration {
	if action == ActionProbe {
		action = ActionCheck
	}
	return cmp.Or(r.Duration(string(action)+"_timeout"), r.Duration("timeout"))
}

// Start implements [Manager].
func (s Script) Start(ctx context.Context, r sdk.Resource) error {
	// Whatever is in the group is left from a start that did not bring the resource up.
	if err := Sweep(ctx, r); err != nil {
		return err
	}
	printed := LogFrom(r)
	child, err := s.Dialect.Command(ctx, r, ActionStart).Spawn(ctx)
	if err != nil {
		return fmt.Errorf("the start action: %w", err)
	}
	if err := (record{Phase: phaseStarting, Starter: child.Process}).save(r); err != nil {
		return err
	}
	exit, err := child.Wait(ctx)
	if err != nil {
		return fmt.Errorf("the start action: %w", err)
	}
	return s.Dialect.Failure(r, ActionStart, exit, printed())
}

// Status implements [Manager].
func (s Script) Status(ctx context.Context, r sdk.Resource, probe bool) (sdk.Status, error) {
	action := ActionCheck
	if probe {
		action = ActionProbe
	}
	exit, output, err := s.Dialect.Command(ctx, r, action).Capture(ctx, string(ActionCheck))
	switch {
	case (err != nil || exit.Code() < 0) && program.ContainerGone(r):
		return program.Stranded(r)
	case probe && errors.Is(err, fs.ErrNotExist): // it may be on the service's own disk
		return sdk.Status{State: sdk.Down}, nil
	case err != nil:
		return sdk.Status{}, err
	case exit.Code() < 0:
		return sdk.Status{}, fmt.Errorf("the check %s", exit)
	}
	return s.Dialect.Verdict(r, action, exit, output), nil
}

// Stop implements [Manager].
func (s Script) Stop(ctx context.Context, r sdk.Resource) error {
	rec, err := load(r)
	if err != nil {
		return err
	}
	if rec.Phase == phaseStarting {
		// An abandoned start action must not finish after the stop.
		if err := program.Clear(ctx, procgroup.Open(r.Places.ProcessGroup)); err != nil {
			return err
		}
	}
	failure := s.runStop(ctx, r)
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	if failure != nil {
		sdk.Logger(ctx).Warn("ending the resource's processes and checking it", "error", failure)
	}
	if err := Sweep(ctx, r); err != nil {
		return errors.Join(failure, err)
	}
	// A start that failed often fails the stop for the same reason.
	neverRan := rec.Phase == phaseFailed
	if failure != nil && s.StrictStop && !neverRan {
		return failure
	}
	if err := s.confirmStopped(ctx, r, neverRan, failure); err != nil {
		return err
	}
	return program.ClearErrands(ctx, r, string(ActionStop), string(ActionCheck))
}

func (s Script) runStop(ctx context.Context, r sdk.Resource) error {
	ctx, cancel := MostOf(ctx, 0)
	defer cancel()
	printed := LogFrom(r)
	exit, err := s.Dialect.Command(ctx, r, ActionStop).Run(ctx, string(ActionStop))
	if err != nil {
		ReportOverrun(ctx, err)
		return fmt.Errorf("the stop action: %w", err)
	}
	return s.Dialect.Failure(r, ActionStop, exit, printed())
}

// confirmStopped looks beyond the empty group, since a script may have had its
// work done elsewhere. Only a stop that succeeded gets the benefit of a doubt.
func (s Script) confirmStopped(ctx context.Context, r sdk.Resource, probe bool, failure error) error {
	timeout, cancel := MostOf(ctx, cmp.Or(r.Duration("stop_grace"), CheckPatience))
	defer cancel()
	return Retry(timeout, func() error {
		status, err := s.Status(ctx, r, probe)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case status.State == sdk.Down || failure == nil && status.State != sdk.Up:
			return nil
		case err == nil:
			err = fmt.Errorf("the check does not say down: %s", cmp.Or(status.Detail, "it says "+string(status.State)))
		}
		if failure != nil {
			return fmt.Errorf("%w, and %w", failure, err)
		}
		return fmt.Errorf("the stop action succeeded, but %w", err)
	})
}

// Sweep empties and removes the resource's process group: TERM, then KILL.
func Sweep(ctx context.Context, r sdk.Resource) error {
	grace := sdk.StopGrace(ctx)
	if r.Has("stop_grace") {
		grace = r.Duration("stop_grace")
	}
	return Terminate(ctx, procgroup.Open(r.Places.ProcessGroup), grace)
}

// Watch is [sdk.Watcher.Watch] for a [Script]: it tells when the daemons have gone.
func Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	group := procgroup.Open(r.Places.ProcessGroup)
	pids, err := group.Pids()
	if err != nil {
		return err
	}
	changed()
	if len(pids) > 0 {
		go RememberDaemons(ctx, r)
		go func() {
			if group.WaitEmpty(ctx) == nil {
				changed()
			}
		}()
	}
	program.KeepLogBounded(ctx, r)
	return nil
}

// LogFrom returns a function that reads the end of what the resource's log has
// gained since. Actions cannot be given a pipe, which their daemons would inherit.
func LogFrom(r sdk.Resource) func() string {
	const limit = 64 << 10
	var before int64
	if info, err := os.Stat(r.Places.LogFile); err == nil {
		before = info.Size()
	}
	return func() string {
		log, err := os.Open(r.Places.LogFile)
		if err != nil {
			return ""
		}
		defer log.Close()
		size, _ := log.Seek(0, io.SeekEnd)
		if size < before { // it was trimmed
			before = 0
		}
		tail, _ := io.ReadAll(io.NewSectionReader(log, max(before, size-limit), limit))
		return string(tail)
	}
}
