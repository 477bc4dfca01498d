package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/holdfast-ha/holdfast/plugins/internal/shutdown"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	// flushLimit is how long the monitor and the copier of the log get to end by themselves.
	flushLimit = 2 * time.Second
	// killedStatus is the exit status that the engines give for SIGKILL.
	killedStatus = 128 + 9
)

func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	c, err := open(r)
	if err != nil {
		return err
	}
	s, err := c.look(ctx)
	switch {
	case errors.Is(err, errNoEngine) && !c.started:
		return nil
	case err != nil:
		return err
	}
	if err := c.halt(ctx, s); err != nil {
		return err
	}
	shutdown.Release(ctx, r)
	if c.owns(s) && disposable(r) {
		if err := c.remove(ctx, s.ID); err != nil {
			// It runs no more, and the next start tries again.
			sdk.Logger(ctx).Warn("the container is stopped, but not removed", "error", err)
		}
	}
	if err := os.Remove(startedLink(r)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// halt returns nil once the engine says that the resource's container does not
// run, and no start of it is under way.
func (c container) halt(ctx context.Context, s sighting) error {
	group := procgroup.Open(c.Places.ProcessGroup)
	signalled, began := c.owns(s) && s.active(), time.Now()
	if signalled {
		if err := c.signal(ctx, s); errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		} else if err != nil {
			sdk.Logger(ctx).Warn("the container did not stop in order", "error", err)
		}
		flush, cancel := delegate.MostOf(ctx, flushLimit)
		_ = group.WaitEmpty(flush) // what is left is killed
		cancel()
	}
	if err := errors.Join(program.Clear(ctx, group), program.ClearErrands(ctx, c.Resource, looking, changing)); err != nil {
		return err
	}
	if !c.started && (!c.owns(s) || !s.active()) {
		return nil
	}
	s, err := c.look(ctx)
	if signalled && c.owns(s) && (s.active() || s.State.ExitCode == killedStatus) {
		sdk.ReportKill(ctx, "killed the container %s: still running %s after its stop signal",
			containerName(c.Resource), time.Since(began).Round(time.Second))
	}
	switch {
	case err != nil:
		return err
	case !s.exists() && c.engine == podman:
		// A killed create leaves the name taken in podman's storage alone.
		_, _ = c.run(ctx, changing, "rm", "--force", "--ignore", containerName(c.Resource))
		return nil
	case !c.owns(s) || s.State.Status == "exited" && !c.booting():
		return nil
	}
	// It is stuck, or its start was cut short and the engine may not know how far that got.
	failure := c.remove(ctx, s.ID)
	if s, err = c.look(ctx); err == nil && c.owns(s) && s.active() {
		return errors.Join(fmt.Errorf("the container is still %s", s.State.Status), failure)
	}
	return err
}

func (c container) booting() bool {
	_, err := os.Lstat(bootingLink(c.Resource))
	return err == nil
}

func (c container) signal(ctx context.Context, s sighting) error {
	ctx, cancel := delegate.MostOf(ctx, 0)
	defer cancel()
	if s.State.Status == "paused" {
		if _, err := c.run(ctx, changing, "unpause", s.ID); err != nil {
			return err
		}
	}
	if process, alive := s.process(); alive {
		// Any sooner, a shutdown would send its own signal. Any later, runc would wait for the scope to be stopped.
		go func() {
			if process.Wait(ctx) == nil {
				shutdown.Release(ctx, c.Resource)
			}
		}()
	}
	grace := sdk.StopGrace(ctx).Seconds()
	if c.Has("stop_timeout") {
		grace = math.Ceil(c.Duration("stop_timeout").Seconds())
	}
	if deadline, bounded := ctx.Deadline(); bounded {
		grace = min(grace, max(time.Until(deadline).Seconds()-1, 0))
	}
	_, err := c.run(ctx, changing, "stop", "-t", strconv.Itoa(int(grace)), s.ID)
	return err
}

// remove first removes the service's stopped containers that were joined to this one.
func (c container) remove(ctx context.Context, id string) error {
	for _, other := range c.Siblings {
		if other.Group() != "container" || !joins(other, c.ID) {
			continue
		}
		other.Places = c.Places
		joiner := container{Resource: other, engine: c.engine}
		if s, err := joiner.look(ctx); err == nil && s.Labels[ownerLabel] == ownerOf(other) && !s.active() {
			_, _ = c.run(ctx, changing, "rm", s.ID) // if it stays, the next command says so
		}
	}
	args := []string{"rm", "--force", id}
	if c.engine == podman {
		args = append(args, "--time=0", "--ignore")
	}
	_, err := c.run(ctx, changing, args...)
	return err
}
