package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

const (
	maxCapture = 64 << 10
	// sweepLimit is how long killed processes get to go before a run returns.
	sweepLimit = time.Second
)

// turns holds a *semaphore.Weighted for each errand group.
var turns sync.Map

// errandGroup lies beside the resource's group, because the guard keeps killing
// that one while there is no lease, and stop and status must work then.
func errandGroup(r sdk.Resource, purpose string) procgroup.Group {
	return procgroup.Open(r.Places.ProcessGroup + "@" + purpose)
}

// Run runs a command that must leave nothing behind, such as a stop or a check,
// with its output in the resource's log. Its process tree is killed when it ends
// or overruns, and with the driver. A resource's runs of one purpose take turns.
// An error means that the command did not run to its end.
func (c Command) Run(ctx context.Context, purpose string) (Exit, error) {
	return c.run(ctx, purpose, nil)
}

// Capture is like Run, but returns the first 64 KiB of output instead of logging it.
func (c Command) Capture(ctx context.Context, purpose string) (Exit, string, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, "", err
	}
	defer reader.Close()
	output := make(chan []byte, 1)
	go func() {
		head, _ := io.ReadAll(io.LimitReader(reader, maxCapture))
		output <- head
		_, _ = io.Copy(io.Discard, reader)
	}()
	exit, err := c.run(ctx, purpose, writer)
	_ = writer.Close()
	_ = reader.SetReadDeadline(time.Now().Add(sweepLimit)) // an unkillable process may hold the pipe
	return exit, string(<-output), err
}

func (c Command) run(ctx context.Context, purpose string, output *os.File) (Exit, error) {
	group := errandGroup(c.Resource, purpose)
	turn := turnOf(group)
	if err := turn.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer turn.Release(1)
	ctx, cancel := withTimeout(ctx, c.Timeout)
	defer cancel()
	if err := Clear(ctx, group); err != nil {
		return 0, fmt.Errorf("an earlier run is stuck: %w", err)
	}

	cmd, steps, err := c.prepare()
	if err != nil {
		return 0, err
	}
	if output == nil {
		if output, err = openLog(ctx, c.Resource, cmd.SysProcAttr.Credential); err != nil {
			return 0, err
		}
		defer output.Close()
	} else if owner := cmd.SysProcAttr.Credential; owner != nil {
		_ = output.Chown(int(owner.Uid), int(owner.Gid)) // as for the log
	}
	cmd.Stdout, cmd.Stderr = output, output

	defer func() {
		sweep, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepLimit)
		defer cancel()
		_ = Clear(sweep, group) // the next run tries again, and reports it
	}()
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := prelude.Start(ctx, cmd, steps, func() error { return group.StartAttached(cmd) }); err != nil {
		return 0, err
	}
	child, err := follow(cmd, group, 0)
	if err != nil {
		return 0, err
	}
	return child.Wait(ctx)
}

// Clear kills a group, waits until it is empty and removes it.
func Clear(ctx context.Context, group procgroup.Group) error {
	if group = group.Settled(); group.Discard() {
		return nil
	}
	if err := group.Kill(); err != nil {
		return err
	}
	if err := group.WaitEmpty(ctx); errors.Is(err, context.DeadlineExceeded) {
		pids, _ := group.Pids()
		return fmt.Errorf("the processes %v are still there after SIGKILL", pids)
	} else if err != nil {
		return err
	}
	return group.Remove()
}

// ClearErrands ends what runs of these purposes left when a driver died under
// them. It leaves alone a run that is under way.
func ClearErrands(ctx context.Context, r sdk.Resource, purposes ...string) error {
	for _, purpose := range purposes {
		group := errandGroup(r, purpose)
		if group.Absent() { // what has left it was killed with its driver
			continue
		}
		if turn := turnOf(group); turn.TryAcquire(1) {
			err := Clear(ctx, group)
			turn.Release(1)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func turnOf(group procgroup.Group) *semaphore.Weighted {
	turn, _ := turns.LoadOrStore(group.Path(), semaphore.NewWeighted(1))
	return turn.(*semaphore.Weighted)
}
