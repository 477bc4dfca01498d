package app

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

func (d *driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	if program.ContainerGone(r) {
		return program.Stranded(r)
	}
	s, err := look(r)
	if err != nil {
		return sdk.Status{}, err
	}
	if !s.ours() {
		if r.Type == typeSimple || !actionCheck.set(r) || siblingAbsent(r) {
			return sdk.Status{State: sdk.Down}, nil
		}
		return foreignStatus(ctx, r)
	}
	a := d.app(r)
	if s.unrecorded {
		a.restoreRecord(r)
	}
	status := a.presence(ctx, r, s)
	if (status.State == sdk.Up || status.State == sdk.NotApplicable) && health.set(r) {
		if err := a.health(ctx, r); err != nil {
			return sdk.Status{State: sdk.Warn, Detail: oneLine(err.Error())}, nil
		}
		status.State = sdk.Up
	}
	return status, nil
}

// presence judges an app that holdfast started by its processes and its check.
func (a *app) presence(ctx context.Context, r sdk.Resource, s sighting) sdk.Status {
	switch {
	case r.Type == typeSimple && !s.mainAlive:
		return sdk.Status{State: sdk.Down, Detail: a.exitOf(ctx, s.Main) + program.LastOutput(r)}
	case r.Type == typeForking && s.mainAlive:
		return sdk.Status{State: sdk.Warn, Detail: "the start command is still running"}
	case actionCheck.set(r):
		status := check(ctx, r).Status
		if status.State == sdk.Down && s.Daemon && len(s.pids) == 0 {
			status.Detail += program.LastOutput(r)
		}
		return status
	case s.Phase == phaseFailed && len(s.pids) > 0:
		return sdk.Status{State: sdk.Warn, Detail: "the start command failed and left processes"}
	case s.mainAlive || len(s.pids) > 0:
		return sdk.Status{State: sdk.Up}
	case s.Daemon:
		return sdk.Status{State: sdk.Down, Detail: "the daemon has exited" + program.LastOutput(r)}
	case s.Phase != phaseStarted:
		return sdk.Status{State: sdk.Down, Detail: "the start did not succeed"}
	default:
		return sdk.Status{State: sdk.NotApplicable}
	}
}

// health returns a watch's verdict, or else asks now.
func (a *app) health(ctx context.Context, r sdk.Resource) error {
	if current := a.run.Load(); current != nil {
		if known := current.health.Load(); known != nil {
			return known.failure
		}
	}
	ctx, cancel := delegate.MostOf(ctx, 0)
	defer cancel()
	err := health.try(ctx, r)
	for tries := r.Int("health_failures"); err != nil && tries > 1 && sleep.For(ctx, maxRetryPause) == nil; tries-- {
		err = health.try(ctx, r)
	}
	return err
}

// checkResult is Warn unless the check gave an exit status that retcodes lists.
type checkResult struct {
	sdk.Status
	listed bool
	// unanswered marks a check that began but was timed out or killed.
	unanswered bool
}

func (c checkResult) present() bool { return c.listed && (c.State == sdk.Up || c.State == sdk.Warn) }

func check(ctx context.Context, r sdk.Resource) checkResult {
	ctx, cancel := delegate.MostOf(ctx, 0) // so that a timeout is reported as one
	defer cancel()
	result := checkResult{Status: sdk.Status{State: sdk.Warn}}
	exit, output, err := actionCheck.command(r).Capture(ctx, string(actionCheck))
	if err != nil {
		result.Detail = oneLine(outcome(actionCheck, exit, err).Error())
		result.unanswered = !errors.Is(err, fs.ErrNotExist)
		return result
	}
	states, _ := program.Retcodes(r)
	if state, listed := states[exit.Code()]; listed {
		result.State, result.listed = state, true
	}
	result.unanswered = exit.Code() < 0
	if result.State != sdk.Up {
		result.Detail = "check command " + exit.String()
	}
	if !r.Bool("status_log") {
		return result
	}
	if output = oneLine(program.Mask(r, output)); output != "" {
		result.Detail = strings.TrimPrefix(result.Detail+": "+output, ": ")
	}
	return result
}

// foreignStatus asks the check about a forking app that holdfast has not started.
// A check that is missing or fails in some unlisted way is usual on a standby.
func foreignStatus(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	switch result := check(ctx, r); {
	case result.unanswered:
		return sdk.Status{}, errors.New(result.Detail)
	case result.present():
		result.Foreign = true
		return result.Status, nil
	default:
		return sdk.Status{State: sdk.Down}, nil
	}
}

// siblingAbsent reports whether the node lacks one of the service's addresses or
// mounts. A check would then reach the owner by the floating address, or hang.
func siblingAbsent(r sdk.Resource) bool {
	return slices.ContainsFunc(r.Siblings, func(sibling sdk.Resource) bool {
		switch {
		case sibling.Bool("optional") || sibling.Bool("disable"):
			return false
		case sibling.Group() == "ip":
			return addressAbsent(sibling.String("name"))
		case sibling.Group() == "fs" && sibling.Has("mnt"):
			return mountAbsent(sibling.String("mnt"))
		default:
			return false
		}
	})
}

func addressAbsent(name string) bool {
	name, _, _ = strings.Cut(name, "/")
	wanted, err := netip.ParseAddr(name)
	if err != nil {
		return false
	}
	local, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(local, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(wanted.AsSlice())
	})
}

func mountAbsent(dir string) bool {
	listed := func(dir string) bool {
		mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(dir))
		return err != nil || len(mounts) > 0
	}
	if listed(filepath.Clean(dir)) { // first, since a dead mount hangs whoever touches it
		return false
	}
	resolved, err := filepath.EvalSymlinks(dir)
	return err != nil || !listed(resolved)
}
