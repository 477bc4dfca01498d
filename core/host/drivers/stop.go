package drivers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// startFile is there from a resource's start to its stop. If it has gone in between,
// so has what the driver kept in the run directory.
func (s subject) startFile() string {
	return beneath(s.host.config.RunDir, "started", spec.Path(s.resource.Service).Flat()+"@"+s.resource.ID)
}

// noteStart may fail, which only costs the stop a check.
func (s subject) noteStart() {
	if file := s.startFile(); file != "" && os.MkdirAll(filepath.Dir(file), 0o700) == nil {
		_ = os.WriteFile(file, nil, 0o600)
	}
}

// stop checks afterwards that the resource has gone, if the driver may have lost its record of the start.
func (s subject) stop(ctx context.Context, call port.Call) (kills []string, err error) {
	ctx, killed := sdk.WithStop(ctx, call.Urgent)
	s.cause = call.Cause
	file, job := s.startFile(), call.Resource.Stage == sdk.StageJob
	err = s.actThen(ctx, spec.ActionStop, nil, func(ctx context.Context, c sdk.Client) error {
		if err := c.Stop(ctx, s.resource); err != nil || job || file == "" || call.Settling {
			return err
		}
		if _, err := os.Lstat(file); err == nil {
			return nil
		}
		status, err := c.Status(ctx, s.resource)
		if err == nil && status.Foreign {
			return fmt.Errorf("it is still there, and the record of who started it is gone from %s: stop it by hand", s.host.config.RunDir)
		}
		return err
	}, func(ctx context.Context) (context.Context, error) { return ctx, s.finishRun(ctx, call.Forgotten) })
	if err == nil && file != "" {
		_ = os.Remove(file) // it may be gone
	}
	return killed(), err
}

// kill ends the resource's processes without a word to its driver, which may be what hangs.
func (s subject) kill(ctx context.Context) (kills []string, err error) {
	ctx, killed := sdk.WithStop(hclog.WithContext(ctx, hclog.NewNullLogger()), true) // each kill becomes an event
	group, err := procgroup.Open(s.resource.Places.ProcessGroup).WithDescendants()
	if err == nil {
		err = delegate.Kill(ctx, group, "`abort --force` was given")
	}
	return killed(), err
}
