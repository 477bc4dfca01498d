package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// stopNext stops the last step that has anything to stop, and reports whether any has.
func (r *Runner) stopNext(now boottime.Time) bool {
	var last *unit
	for _, u := range slices.Backward(r.units) {
		u.bounce = u.bounce && u.present
		if !r.mustStop(u) {
			continue
		}
		if last == nil {
			last = u
		}
		if u.Storage() {
			r.snapshot.calling.abort()
		}
		switch {
		case u.Storage() && r.snapshot.calling != nil:
		case u.job.running != nil:
			u.job.running.abort()
		case u.action != nil && u.action.kind == port.CallConfirm && r.holdsUpStop(u) && !r.want.Urgent:
		case u.action != nil && (u.action.kind != port.CallStop && u.action.kind != port.CallAdopt || r.want.Urgent && !u.action.urgent):
			u.action.abort()
		case u.action != nil || u.Step != last.Step || r.phase == cluster.StopFailed:
		case u.custody == unattended:
			r.reclaimForStop(u)
		default:
			r.stop(now, u)
		}
	}
	return last != nil
}

// startNext starts the first step that has anything to start.
func (r *Runner) startNext(now boottime.Time) {
	if r.want.Grant == nil || r.phase == cluster.StartFailed || r.judging() || r.givingUp != nil && r.phase != cluster.Idle {
		return
	}
	var first *unit
	for _, u := range r.units {
		waiting := r.wanted(u) && ((!u.started || r.owesProvision(u)) && r.blocker(u) == nil || u.reloadTo != nil || r.owesIdentity(u))
		if !waiting && (u.action == nil || u.catchingUp()) {
			continue
		}
		if first == nil {
			first = u
		}
		switch {
		case u.Step != first.Step:
			return
		case u.action != nil, r.awaitsPromotion(u), r.awaitsReplica(u), r.awaitsDevices(now, u):
		case now < u.notBefore:
			r.wake(u.notBefore)
		case r.awaitsClearance(u):
		case r.owesProvision(u):
			r.provision(now, u)
		case r.owesIdentity(u) && u.reloadTo == nil:
			r.identify(now, u)
		case u.started:
			r.reload(now, u)
		default:
			r.start(now, u)
		}
	}
}

// blocker returns the failed resource that keeps u from starting, if one does.
func (r *Runner) blocker(u *unit) *unit {
	for _, base := range r.units {
		if u.DependsOn(base.Resource) && base.required() && base.faulty() && !base.bounce {
			return base
		}
	}
	return nil
}

// act makes a call that changes a unit. The stop that follows an aborted call
// waits for its result, so that the two never overlap.
func (r *Runner) act(u *unit, call port.Call, done func(now boottime.Time, result port.Result, aborted bool)) {
	u.stopLooking()
	call.Started = u.own || call.Settling
	action := r.track(call)
	u.action = action
	action.cancel = r.call(call, func(now boottime.Time, result port.Result) {
		if action.forced && result.Err != nil {
			r.kill(u, action, done)
			return
		}
		if u.action, result.Err = nil, describe(call, result.Err); u.Promotable() {
			r.noteReplicaAction(u, call.Kind, result)
		}
		done(now, result, action.cancelled)
	})
}

// call is for the calls that have triggers. What they had to kill, and the triggers that failed, become events.
func (r *Runner) call(call port.Call, done func(boottime.Time, port.Result)) (cancel func()) {
	return r.env.Call(call, func(now boottime.Time, result port.Result) {
		for _, kill := range result.Kills {
			r.env.Event(cluster.Event{Kind: cluster.EventKill, Resource: call.Resource.ID, Message: kill})
		}
		for _, warning := range result.Warnings {
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: call.Resource.ID, Message: cluster.Shorten(warning)})
		}
		done(now, result)
	})
}

func describe(call port.Call, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %s", call.Timeout.Round(timeoutPrecision))
	}
	return err
}

func (r *Runner) start(now boottime.Time, u *unit) {
	u.lastStart, u.forced = now, false
	call := port.Call{Kind: port.CallStart, Resource: u.Resource, Grant: *r.want.Grant, Timeout: r.remaining(now, r.spec.Timeouts.Start)}
	claim, wasPresent := r.claimOf(u), u.present
	err := cmp.Or(claim.prepare(&call), r.unmet(u, spec.ActionStart))
	if err == nil && u.Primary {
		err = r.preparePromotion(u, &call)
	}
	if err != nil {
		r.startFailed(now, u, err)
		r.wake(now)
		return
	}
	u.present = true
	call.Leader, call.Inherited = r.want.Leads || !u.Shared, r.want.Inherited
	call.Grant.Note = r.Notes(r.want.Notes)[u.ID]
	began := now
	r.act(u, call, func(now boottime.Time, result port.Result, aborted bool) {
		if u.unrestored = errors.Is(result.Err, port.ErrUnrestored); result.Restored {
			r.restored(now, u, now.Sub(began))
		}
		switch err := u.stale.judge(now, result.Err); {
		case !aborted && claim.ask(now, err):
			u.present = wasPresent || claim.triggered
		case !aborted && u.Primary && r.notePromotion(u, call, err):
		case aborted, err != nil && r.owesProvision(u): // what it lacked may be about to be made
			u.bounce = true
		case errors.Is(err, sdk.ErrLeaseEnded):
			// The grant was outdated, not the lease, or the unit would have been aborted.
			u.notBefore = now.Add(staleGrantDelay)
		case err != nil:
			r.startFailed(now, u, err)
		default:
			u.started, u.counted, u.status, u.detail = true, false, spec.Up, ""
			u.own, u.unchecked, u.checkAt, u.watchAt, u.forced = true, true, now, now, false
			u.lack, u.setback.reason = lack{}, ""
		}
	})
}

func (r *Runner) startFailed(now boottime.Time, u *unit, err error) {
	u.started, u.counted, u.unchecked = true, false, false
	u.status, u.detail = spec.Down, cluster.Shorten("start failed: "+err.Error())
	u.checkedAt, u.checkAt, u.excused = now, r.nextCheck(now, u), false
	if u.setback.reason = ""; sdk.IsCondition(err) {
		u.setback.begin(now, err.Error(), now.Sub(u.lastStart))
	}
	u.unjudged = r.phase == cluster.Starting && u.required()
}

func (r *Runner) reload(now boottime.Time, u *unit) {
	next := u.reloadTo
	call := port.Call{Kind: port.CallReload, Resource: next, Previous: u.Resource, Grant: *r.want.Grant, Timeout: r.spec.Timeouts.Start}
	restart := func(err error) {
		r.env.Event(cluster.Event{
			Kind: cluster.EventFailure, Resource: u.ID, Message: fmt.Sprintf("restarting, as the change could not be applied live: %v", err),
		})
		r.bounceWithDependents(u)
	}
	var claim *DeviceClaim
	if next.WantsReservation() { // which takes whole disks
		claim = r.claimOf(u)
		if refusal := claim.prepare(&call); refusal != nil {
			restart(refusal)
			r.wake(now)
			return
		}
	}
	r.act(u, call, func(now boottime.Time, result port.Result, aborted bool) {
		switch err := u.stale.judge(now, result.Err); {
		case !aborted && claim != nil && claim.ask(now, err):
			claim.adds = true
		case !aborted && errors.Is(err, sdk.ErrLeaseEnded):
			u.notBefore = now.Add(staleGrantDelay)
		case aborted || err != nil:
			restart(err)
		default:
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "reloaded"})
			u.Resource, u.reloadTo, u.unchecked, u.checkAt, u.unreserved = next, nil, true, now, true
		}
	})
}

func (r *Runner) stop(now boottime.Time, u *unit) {
	if err := r.unmet(u, spec.ActionStop); err != nil {
		r.stopFailed(now, u, err)
		return
	}
	call := port.Call{Kind: port.CallStop, Resource: u.Resource, Timeout: r.remaining(now, r.spec.Timeouts.Stop), Urgent: r.want.Urgent}
	if call.Cause = r.want.Cause; r.givingUp != nil {
		call.Cause = port.StopFault
	}
	if call.Forgotten = u.forgotten; u.forced {
		call.Timeout, call.Urgent = forcedLimit, true
	}
	r.act(u, call, func(now boottime.Time, result port.Result, aborted bool) {
		r.mounts.add(result.Mounts)
		switch {
		case result.Err == nil:
			u.stopped(r.nextCheck(now, u))
			u.leaveCondition(now)
		case aborted: // an urgent stop follows
			u.bounce = true
		case u.IsReplica() && r.phase == cluster.Idle && r.wanted(u) && r.incoming == nil: // it is tried again, and holds no other node up
			u.bounce, u.started, u.counted, u.status = false, true, false, spec.Warn
			u.detail = cluster.Shorten("stop failed: " + result.Err.Error())
		default:
			r.stopFailed(now, u, result.Err)
		}
	})
}

func (r *Runner) stopFailed(now boottime.Time, u *unit, err error) {
	u.forced = false
	u.stopFailed, u.status, u.detail = true, spec.Warn, cluster.Shorten("stop failed: "+err.Error())
	r.env.Event(cluster.Event{Kind: cluster.EventFailure, Resource: u.ID, Message: u.detail})
	r.enter(now, cluster.StopFailed)
	r.failure = u.ID + ": " + u.detail
	r.wake(now)
}

// unmet checks an action's *_requires keyword.
func (r *Runner) unmet(u *unit, action spec.Action) error {
	for _, requirement := range u.Hooks[action].Requires {
		status := spec.Undefined
		if other := r.unit(requirement.Resource); other != nil {
			status = other.shown()
		}
		if !slices.Contains(requirement.Statuses, status) {
			return fmt.Errorf("%s_requires: %s is %s", action, requirement.Resource, status)
		}
	}
	return nil
}
