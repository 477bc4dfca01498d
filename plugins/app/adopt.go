package app

import (
	"context"
	"errors"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

var errUnfound = errors.New("its program has ended, and something that holdfast did not start, and cannot find, answers in its place")

func (d *driver) Adopt(ctx context.Context, r sdk.Resource) (sdk.Adoption, error) {
	s, err := look(r)
	if err != nil || !s.ours() || s.mainAlive || program.ContainerGone(r) {
		return sdk.NothingToAdopt, err
	}
	found, doubt := delegate.Reclaim(r)
	if found.Process.Pid != 0 {
		defer d.app(r).renew(r)
		if r.Type == typeSimple {
			return sdk.Adopted, record{Phase: phaseStarted, Main: found.Process}.save(r)
		}
		return sdk.Adopted, record{Phase: phaseStarted, Daemon: true}.save(r)
	}
	if r.Type == typeForking && doubt == nil && (len(s.pids) > 0 || !s.Daemon && !found.Ended) {
		return sdk.NothingToAdopt, nil
	}
	checked := actionCheck.set(r) && check(ctx, r).State == sdk.Up
	switch {
	case checked && r.Type == typeForking && actionStop.set(r):
		return sdk.Unconfined, record{Phase: phaseStarted}.save(r)
	case doubt != nil:
		return sdk.NothingToAdopt, doubt
	case !actionCheck.set(r) && !readiness.set(r) && !health.set(r):
		return sdk.Unknowable, nil
	case !checked && !readiness.answered(ctx, r) && !health.answered(ctx, r):
		return sdk.NothingToAdopt, nil
	case len(s.pids) > 0: // what the program has left behind may be what answers
		return sdk.Unknowable, nil
	}
	return sdk.NothingToAdopt, errUnfound
}

func (p probes) answered(ctx context.Context, r sdk.Resource) bool {
	return p.set(r) && p.try(ctx, r) == nil
}
