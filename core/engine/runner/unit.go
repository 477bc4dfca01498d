package runner

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// never is a time that does not come.
const never = boottime.Time(1<<63 - 1)

// unit is one resource, with the parameters that it was last started with.
type unit struct {
	*spec.Resource
	// disabled outlasts Resource, which keeps the old parameters while present.
	disabled bool
	// reloadTo is a version that differs only in live keywords.
	reloadTo *spec.Resource

	// present is set from before a start until a stop has succeeded.
	present bool
	// started is set once a start has been tried, whether or not it worked.
	started bool
	// own is set once it has been seen to run as holdfast's, until a stop has succeeded.
	own bool
	// forgotten is set if it may have been started by an agent whose records are lost.
	forgotten bool
	// bounce asks for a stop, after which the unit starts again if it is wanted.
	bounce     bool
	stopFailed bool
	// forced is set from `abort --force` until the stop that follows has ended.
	forced  bool
	custody custody
	// identified is set once its devices have been looked for since its start.
	identified bool
	// unrestored units stay failed until they are stopped, whatever a check finds.
	unrestored bool
	// unreserved is set while it may be running without its disks' reservation. reservation is as the last check found it.
	unreserved  bool
	reservation sdk.Reservation
	mendedAt    boottime.Time
	clearance   clearance
	lastStart   boottime.Time
	notBefore   boottime.Time
	action      *pending

	status spec.Status
	detail string
	// counted is set once the present fault is in the history.
	counted bool
	// unjudged is set from a failed start until it is known whose fault that was.
	unjudged bool
	// excused units have a fault that began while they, or what they rest on, could not work.
	excused bool
	// ailingSince is set from the check that found it faulty until one finds that it works, whatever restarts come between.
	ailingSince boottime.Time
	lack        lack
	setback     setback
	stale       staleGrants
	doubt       doubt
	// disturbed is set if it may have been replaced by hand, since a freeze left it unattended.
	disturbed bool
	// unchecked units owe a check before the runner counts as probed.
	unchecked bool
	checkAt   boottime.Time
	check     *pending
	watch     *pending
	watchAt   boottime.Time
	checkedAt boottime.Time

	info               map[string]string
	infoAt, informedAt boottime.Time
	// provisioned is the request for which it last was.
	provisioned uint64
	job         job
}

// pending is a call under way. A result counts only while its unit still points here.
type pending struct {
	kind      port.CallKind
	cancel    func()
	cancelled bool
	urgent    bool
	// forced calls were ended by `abort --force`. That fails them, unless they are superseded by a stop anyway.
	forced, superseded bool
	began              boottime.Time
	shown              cluster.Action
}

func (p *pending) abort() {
	if p != nil && !p.cancelled {
		p.cancelled = true
		p.cancel()
	}
}

func newUnit(resource *spec.Resource) *unit {
	return &unit{Resource: resource, disabled: resource.Disabled, status: spec.Undefined, unchecked: true}
}

// managed units are started and stopped with their service.
func (u *unit) managed() bool { return !u.disabled && !u.NoAction && u.Stage != sdk.StageJob }

// checkable units have a status of their own.
func (u *unit) checkable() bool { return !u.disabled && !u.NoStatus }

// monitored units are checked on monitor_schedule too.
func (u *unit) monitored() bool { return u.started && (u.Monitor || u.Restart > 0) }

// faulty units were started, and are not working.
func (u *unit) faulty() bool {
	return u.started && !u.disabled && (u.status == spec.Down || u.status == spec.Warn)
}

// required units hold up what rests on them. Nothing may use half a restore.
func (u *unit) required() bool { return !u.Optional || u.unrestored }

// shown is the status as users see it.
func (u *unit) shown() spec.Status {
	switch {
	case !u.checkable():
		return spec.NotApplicable
	case u.Standby && u.status == spec.Up:
		return spec.StandbyUp
	case u.Standby && u.status == spec.Down, u.IsReplica() && u.status == spec.Warn:
		return spec.StandbyDown
	}
	return u.status
}

// stopped notes that nothing of the unit is left.
func (u *unit) stopped(nextCheck boottime.Time) {
	u.present, u.started, u.bounce, u.stopFailed, u.counted, u.unchecked = false, false, false, false, false, false
	u.info, u.infoAt, u.job, u.unrestored, u.own = nil, 0, job{}, false, false
	u.identified, u.forgotten, u.excused, u.disturbed, u.doubt = false, false, false, false, noDoubt
	u.forced, u.custody = false, inCustody
	u.unreserved, u.reservation = false, ""
	if u.Stage != sdk.StageJob { // whose status tells of its last run
		u.status, u.detail, u.checkAt = spec.Down, "", nextCheck
	}
	if u.reloadTo != nil {
		u.Resource, u.reloadTo = u.reloadTo, nil
	}
}

// stopLooking drops the check and the watch, whose answers an action would outdate.
func (u *unit) stopLooking() {
	if u.check != nil {
		u.checkAt = 0 // it is still owed, even if the action comes to nothing
	}
	u.check.abort()
	u.watch.abort()
	u.check, u.watch = nil, nil
}

// unit returns the primary role for a promotable resource.
func (r *Runner) unit(id string) *unit {
	if i := slices.IndexFunc(r.units, func(u *unit) bool { return u.ID == id && !u.IsReplica() }); i >= 0 {
		return r.units[i]
	}
	return nil
}

// bounceWithDependents has a unit stopped and started again, and all that rests on it.
func (r *Runner) bounceWithDependents(base *unit) {
	base.bounce = true
	for _, u := range r.units {
		if u.DependsOn(base.Resource) && !u.bounce {
			r.bounceWithDependents(u)
		}
	}
}

// remaining is the time that a call may take: what the phase has left, or else all of limit.
func (r *Runner) remaining(now boottime.Time, limit time.Duration) time.Duration {
	if r.phaseEnds == 0 {
		return limit
	}
	return max(r.phaseEnds.Sub(now), time.Millisecond)
}
