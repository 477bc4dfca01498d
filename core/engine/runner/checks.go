package runner

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// obstacleInterval is short, since an obstacle holds the service up everywhere.
	obstacleInterval = 2 * time.Second
	// rewatchDelay keeps a watch that ends at once from spinning.
	rewatchDelay     = 250 * time.Millisecond
	staleGrantDelay  = 20 * time.Millisecond
	timeoutPrecision = 100 * time.Millisecond
)

// Probe has every resource checked afresh.
func (r *Runner) Probe() {
	r.probeCopies()
	for _, c := range r.replicas {
		c.changes++
		c.probe = c.changes
	}
	for _, u := range r.units {
		u.check.abort()
		u.check, u.unchecked, u.checkAt = nil, true, 0
		if !u.lack.lasts() {
			u.lack = lack{}
		}
	}
}

// Probed reports whether every resource has been checked since the last [Runner.Probe].
func (r *Runner) Probed() bool {
	return r.incoming == nil && !r.provisions() && r.copiesProbed() && r.replicasProbed() &&
		!slices.ContainsFunc(r.units, func(u *unit) bool { return u.unchecked && !u.busyReplica() })
}

// look begins the checks and watches that are due.
func (r *Runner) look(now boottime.Time) {
	for _, u := range r.units {
		if r.beingDemoted(u) {
			u.stopLooking()
			continue
		}
		// While the instance starts or stops, only what has been started is worth a look.
		changing := r.phase == cluster.Stopping || r.phase == cluster.Starting && !u.started && r.wanted(u)
		if changing || u.action != nil || r.mustStop(u) {
			continue
		}
		if !u.checkable() {
			u.stopLooking()
			if u.unchecked {
				u.unchecked = false
				r.wake(now)
			}
			continue
		}
		if u.started && u.present && u.watch == nil && r.due(now, u.watchAt) {
			r.beginWatch(u)
		}
		if u.check == nil && r.due(now, u.checkAt) {
			r.beginCheck(now, u)
		}
		r.gatherInfo(now, u)
	}
}

func (r *Runner) due(now, at boottime.Time) bool {
	if now < at {
		r.wake(at)
	}
	return now >= at
}

func (r *Runner) beginCheck(now boottime.Time, u *unit) {
	// A program's check may live on the shared disk, or ask the service's address
	// and so another node. It says nothing until what it rests on is here.
	if !u.present && !u.Storage() && !u.Primary {
		for _, base := range r.units {
			switch {
			case !u.DependsOn(base.Resource) || !base.checkable() || base.Optional || base.IsReplica():
			case base.unchecked:
				return
			case base.status == spec.Down:
				u.lack, u.doubt = lack{}, noDoubt
				r.checked(now, u, spec.Down, "")
				r.wake(now)
				return
			}
		}
	}
	call := port.Call{Kind: port.CallStatus, Resource: u.Resource, Started: u.own, Timeout: r.spec.Timeouts.Status}
	check := &pending{kind: port.CallStatus}
	u.check, u.checkAt = check, never
	check.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		if u.check != check {
			return
		}
		u.check = nil
		again := u.checkAt // a watch may have fired meanwhile
		r.takeCheck(now, u, result.Status, describe(call, result.Err))
		u.checkAt = min(u.checkAt, again)
	})
}

func (r *Runner) takeCheck(now boottime.Time, u *unit, found sdk.Status, err error) {
	patience := leaveDelay
	if err != nil {
		// The resource may be working, and what keeps it from being checked would fail its stop too.
		found, patience = sdk.Status{State: sdk.Warn, Detail: "check failed: " + err.Error()}, r.spec.Timeouts.Status
		if sdk.IsCondition(err) {
			found.Condition = err.Error()
		}
	}
	u.own = u.own || u.started && u.present && found.State == sdk.Up && !found.Foreign
	r.keepNote(u, found.Note)
	if !u.present && !u.Standby && u.managed() {
		found = u.weighDoubt(found, err != nil || found.Doubtful && found.State == sdk.Warn)
	}
	r.noteReservation(now, u, found)
	if found.State != sdk.Down && found.State != sdk.Warn || u.counted { // a failure that came first stays one
		found.Condition = ""
	}
	if found.Condition != "" && u.lack.lasts() && spec.Status(found.State) == u.status {
		found.Detail = u.detail
	}
	r.noteLack(now, u, found.Condition, patience)
	r.checked(now, u, spec.Status(found.State), cmp.Or(found.Detail, found.Condition))
}

func (r *Runner) keepNote(u *unit, note string) {
	if u.own && r.active() && note != "" && len(note) <= sdk.MaxNote {
		r.notes[u.ID] = note
	}
}

// Notes returns a slot's notes, with those that the checks have made under it.
func (r *Runner) Notes(stored map[string]string) map[string]string {
	if len(r.notes) == 0 {
		return stored
	}
	notes := map[string]string{}
	maps.Copy(notes, stored)
	maps.Copy(notes, r.notes)
	return notes
}

// ForgetNotes is for a new slot, as other nodes may have made later ones since the last.
func (r *Runner) ForgetNotes() { clear(r.notes) }

func (r *Runner) checked(now boottime.Time, u *unit, status spec.Status, detail string) {
	if status != u.status && u.Standby {
		for _, c := range r.replicas {
			c.changes++
		}
	}
	// Why a start failed says more than that the resource is still down, or than what is found before that has been judged.
	if !u.faulty() || status != u.status && !u.unrestored && !u.unjudged {
		u.status, u.detail = status, cluster.Shorten(detail)
	}
	u.unchecked, u.checkedAt, u.checkAt = false, now, r.nextCheck(now, u)
	u.counted, u.disturbed = u.counted && u.faulty(), u.disturbed || u.custody == unattended && u.faulty()
	r.noteRecovery(now, u)
}

func (r *Runner) nextCheck(now boottime.Time, u *unit) boottime.Time {
	if r.obstructs(u) {
		return now.Add(obstacleInterval)
	}
	next := r.nextPoll(now, u)
	if u.hasOwnInterval() {
		return min(next, now.Add(u.CheckInterval))
	}
	schedules := []string{r.spec.StatusSchedule}
	if u.monitored() {
		schedules = append(schedules, r.spec.MonitorSchedule)
	}
	for _, schedule := range schedules {
		if wait, ever := r.env.UntilNext(schedule); ever {
			next = min(next, now.Add(wait))
		}
	}
	return next
}

// hasOwnInterval reports whether check_interval says when the unit is checked, and not the service's schedules.
func (u *unit) hasOwnInterval() bool { return u.started && u.CheckInterval > 0 }

// obstructs reports whether a resource that this node did not start may be running here.
func (r *Runner) obstructs(u *unit) bool {
	return !u.present && !u.Standby && u.managed() && u.checkable() && (u.status == spec.Up || u.status == spec.Warn)
}

func (r *Runner) beginWatch(u *unit) {
	watch := &pending{kind: port.CallWatch}
	u.watch = watch
	begun := false
	call := port.Call{Kind: port.CallWatch, Resource: u.Resource, Started: u.own}
	watch.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		switch {
		case u.watch != watch:
		case result.Ongoing:
			// A watch first tells of itself. After that, a program may be back before its check is.
			u.checkAt, u.disturbed, begun = now, u.disturbed || begun && u.custody == unattended, true
		case errors.Is(result.Err, sdk.ErrUnsupported), result.Err == nil:
			u.watch, u.watchAt = nil, never
		default:
			u.watch, u.watchAt = nil, now.Add(rewatchDelay)
		}
	})
}
