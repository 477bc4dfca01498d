package task

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	// sweepGrace is the time between SIGTERM and SIGKILL for a run that is over, or has overrun.
	sweepGrace = 3 * time.Second
	// recordLimit is how long the keeper gets to record the result.
	recordLimit = time.Second
)

// Run joins a run that an earlier driver began. If ctx is cancelled, the run goes on until Stop.
func (d driver) Run(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	pids, err := keeperGroup(r).Pids()
	if err == nil && len(pids) == 0 {
		err = begin(ctx, r, grant)
	}
	if err == nil {
		err = keeperGroup(r).WaitEmpty(ctx)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	// The keeper may have been killed, or the deadline have passed.
	sweep, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepGrace)
	defer cancel()
	if err := errors.Join(err, d.Stop(sweep, r)); err != nil {
		return err
	}
	last, err := readResult(r)
	if err != nil || last.succeeded() {
		return err
	}
	return errors.New("the command " + last.Outcome)
}

func begin(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	if err := program.Clear(ctx, commandGroup(r)); err != nil {
		return fmt.Errorf("an earlier run is stuck: %w", err)
	}
	if err := program.SaveToken(r, grant); err != nil {
		return err
	}
	if err := (result{Began: time.Now(), State: sdk.Warn, Outcome: "was killed before its end"}).save(ctx, r); err != nil {
		return err
	}
	orders, err := json.Marshal(orders{r, r.Places})
	if err != nil {
		return err
	}
	keeper := &exec.Cmd{Path: "/proc/self/exe", Args: []string{keeperName, r.Service, r.ID}, Dir: "/", Stdin: bytes.NewReader(orders)}
	// What is tethered cannot tether again, as the keeper must its commands.
	if err := keeperGroup(r).Untethered().Start(keeper); err != nil {
		return err
	}
	go keeper.Wait() //nolint:errcheck // only reaps; the result is in a file
	return nil
}

// Stop has the keeper pass SIGTERM on. SIGKILL is the driver's, which can report it.
func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	keeper, began := keeperGroup(r), time.Now()
	if pids, err := keeper.Pids(); err == nil && len(pids) == 0 {
		return errors.Join(program.Clear(ctx, keeper), delegate.Terminate(ctx, commandGroup(r), sdk.StopGrace(ctx)))
	}
	grace, cancel := delegate.MostOf(ctx, sdk.StopGrace(ctx))
	defer cancel()
	_ = errors.Join(keeper.Signal(syscall.SIGTERM), keeper.Signal(syscall.SIGCONT), keeper.WaitEmpty(grace)) // SIGKILL follows either way
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err() // the caller left, which does not shorten the grace
	}
	err := delegate.Kill(ctx, commandGroup(r), delegate.SinceTerm(began))
	timeout, cancel := delegate.MostOf(ctx, recordLimit)
	defer cancel()
	_ = keeper.WaitEmpty(timeout)
	return errors.Join(err, program.Clear(ctx, keeper), program.Clear(ctx, commandGroup(r)))
}

func (driver) Status(_ context.Context, r sdk.Resource) (sdk.Status, error) {
	pids, err := keeperGroup(r).Pids()
	if err != nil {
		return sdk.Status{}, err
	}
	last, err := readResult(r)
	if err != nil {
		return sdk.Status{}, err
	}
	began := last.Began.UTC().Format(time.RFC3339)
	status := sdk.Status{State: last.State, Detail: "the run of " + began + " " + last.Outcome}
	switch {
	case last.Began.IsZero():
		status = sdk.Status{State: sdk.NotApplicable, Detail: "it has not run on this node"}
	case len(pids) > 0:
		status = sdk.Status{State: sdk.NotApplicable, Detail: "running since " + began}
	case !r.Has("check"):
		status.State = sdk.NotApplicable
	case r.String("check") == checkLastRunWarn && status.State == sdk.Down:
		status.State = sdk.Warn
	}
	return status, nil
}
