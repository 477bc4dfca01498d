package container

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

func find(ctx context.Context, r sdk.Resource) (container, sighting, error) {
	c, err := open(r)
	if err != nil {
		return c, sighting{}, err
	}
	s, err := c.look(ctx)
	return c, s, err
}

func (driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	c, s, err := find(ctx, r)
	switch {
	case errors.Is(err, errNoEngine) && !c.started:
		return sdk.Status{State: sdk.Down, Detail: err.Error(), Condition: err.Error()}, nil
	case err != nil:
		return sdk.Status{}, err
	case c.finished(s):
		return sdk.Status{State: sdk.NotApplicable}, nil
	case !s.active() && !c.started:
		return sdk.Status{State: sdk.Down}, nil
	case !s.active():
		return sdk.Status{State: sdk.Down, Detail: s.ending() + c.lastOutput(ctx, s)}, nil
	}
	// The engine may have restarted it.
	if err := c.showEntrance(s); err != nil {
		sdk.Logger(ctx).Warn("encapsulated resources cannot find the container", "error", err)
	}
	status := sdk.Status{State: sdk.Warn, Foreign: !c.owns(s)}
	switch _, alive := s.process(); {
	case s.State.Status != "running":
		status.Detail = "the container is " + s.State.Status
	case !alive:
		return sdk.Status{State: sdk.Down, Detail: "the container's process has ended"}, nil
	case s.State.Health.Status == "unhealthy":
		status.Detail = "the container's health check fails"
	default:
		status.State = sdk.Up
	}
	return status, nil
}

// lastOutput gives the engine a moment to pass on what a container printed before it ended.
func (c container) lastOutput(ctx context.Context, s sighting) string {
	if !s.exists() {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = procgroup.Open(c.Places.ProcessGroup).WaitEmpty(ctx)
	return program.LastOutput(c.Resource)
}

func (s sighting) ending() string {
	switch {
	case !s.exists():
		return "there is no container"
	case s.State.OOMKilled:
		return "the container ran out of memory"
	case s.State.Status == "exited" || s.State.Status == "stopped":
		return fmt.Sprintf("the container exited with status %d", s.State.ExitCode)
	}
	return "the container has not started"
}

func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	c, s, err := find(ctx, r)
	if err != nil {
		return err
	}
	c.outlastAgent(ctx, s) // it may have been adopted
	if process, alive := s.process(); alive {
		go func() {
			if process.Wait(ctx) == nil {
				changed()
			}
		}()
	}
	changed() // only now, or an exit just after the check that this causes would be missed
	program.KeepLogBounded(ctx, r)
	return nil
}

func (driver) Info(ctx context.Context, r sdk.Resource) (map[string]string, error) {
	c, s, err := find(ctx, r)
	if err != nil {
		return nil, err
	}
	facts := map[string]string{"engine": string(c.engine), "name": containerName(r)}
	if s.active() {
		facts["id"], facts["pid"] = s.ID, strconv.Itoa(s.State.Pid)
		// The engine would take a frozen container for unhealthy.
		if group, found := procgroup.Around(s.State.Pid, s.ID); found && s.State.Health.Status == "" {
			facts[sdk.InfoProcessGroup] = group.Path()
		}
	}
	return facts, nil
}
