package runner

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Configure gives the runner the next version of its service. What that changes or
// removes is first stopped with its old parameters; the rest is not touched.
func (r *Runner) Configure(next *spec.Instance) {
	r.incoming = next.WithRoles()
	if r.spec == nil {
		r.takeIncoming()
	}
}

// Changing reports whether a version waits to be put in force. That changes the
// footprint, so the runner must be given no grant meanwhile.
func (r *Runner) Changing() bool { return r.incoming != nil }

// outdated reports whether a unit has to stop before the incoming version is in force.
func (r *Runner) outdated(u *unit) bool {
	i := slices.IndexFunc(r.incoming.Resources, func(next spec.Resource) bool { return next.Key() == u.Key() })
	if i < 0 {
		return true
	}
	next := &r.incoming.Resources[i]
	if u.Promotable() != next.Promotable() {
		return true // as when it is disabled: a primary must not run on without its record
	}
	sameJob := u.Stage == sdk.StageJob && u.Driver == next.Driver && u.Type == next.Type && slices.Equal(u.Cuts, next.Cuts)
	if next.Disabled || sameJob && !u.LosesUndo(next) {
		return false
	}
	// A new disk or mount must go beneath what is to use it.
	return u.ChangeTo(next) == spec.NeedsRestart || slices.ContainsFunc(r.incoming.Resources, func(base spec.Resource) bool {
		return base.Storage() && !base.Disabled && r.unit(base.ID) == nil && next.DependsOn(&base)
	})
}

// takeIncoming puts the incoming version in force, and reports whether it could.
func (r *Runner) takeIncoming() bool {
	if r.incoming == nil {
		return false
	}
	ready := true
	for _, u := range r.units {
		if u.present && r.outdated(u) {
			r.bounceWithDependents(u)
			ready = false
		}
		ready = ready && !r.provisions() && (u.action == nil || u.action.kind == port.CallStart || u.catchingUp())
	}
	if !ready {
		return false
	}
	units := make([]*unit, len(r.incoming.Resources))
	for i := range r.incoming.Resources {
		units[i] = r.carryOver(&r.incoming.Resources[i])
	}
	for _, u := range r.units {
		if !slices.Contains(units, u) {
			u.stopLooking()
		}
	}
	r.spec, r.incoming, r.units, r.definitions = r.incoming, nil, units, nil
	r.dropRemovedClaims()
	r.footprint++
	return true
}

// carryOver returns the unit for a resource's next version.
func (r *Runner) carryOver(next *spec.Resource) *unit {
	i := slices.IndexFunc(r.units, func(u *unit) bool { return u.Key() == next.Key() })
	if i < 0 || !r.units[i].present {
		return newUnit(next)
	}
	u := r.units[i]
	if next.Stage == sdk.StageJob && !next.Disabled { // the next run takes the new parameters
		// Its receivers would take what a sync still sends for a copy of the new paths.
		if u.Syncs() && (!slices.Equal(u.DataPaths, next.DataPaths) || !slices.Equal(u.Overwrites, next.Overwrites)) && u.job.running != nil {
			u.job.running.abort()
			u.job.asked = true
		}
		u.Resource, u.disabled, u.checkAt = next, false, 0
		return u
	}
	u.disabled, u.reloadTo, u.checkAt = next.Disabled, nil, 0
	// A stop that has failed is tried with the mended command or limit.
	if next.Disabled || u.ChangeTo(next) == spec.NeedsReload && (!u.stopFailed || !slices.Equal(u.Claims, next.Claims)) {
		old := *u.Resource
		old.Step, old.Disabled = next.Step, next.Disabled
		u.Resource = &old
		if !next.Disabled {
			u.reloadTo = next
		}
		return u
	}
	u.Resource = next
	return u
}
