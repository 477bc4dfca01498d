package runner

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Runner brings one service's resources to what is wanted, a step at a time.
type Runner struct {
	env     Env
	History History
	// Provisioned is set once the node has made something as the leader.
	Provisioned bool

	spec *spec.Instance
	// incoming replaces spec once what it changes has been stopped.
	incoming *spec.Instance
	units    []*unit
	// footprint rises whenever there may be more to start than was recorded.
	footprint uint64

	want       Want
	phase      cluster.Phase
	phaseBegan boottime.Time
	phaseEnds  boottime.Time
	// failure is the cause of the phases StartFailed and StopFailed.
	failure  string
	givingUp *givingUp
	wakeAt   boottime.Time
	// condition is as of the last Advance.
	condition string

	// devices are by resource. awaitedAt is when a start was last found waiting for some.
	devices   map[string]*DeviceClaim
	awaitedAt boottime.Time

	mounts ownMounts
	// notes are the latest [sdk.Status.Note] of each resource.
	notes map[string]string
	// forgotten is set from [Runner.RecallOwnership] until the stop begins.
	forgotten bool

	provisioning *provisioning
	runs         map[string]cluster.Run
	copies       map[string]*localCopy
	replicas     map[string]*replica
	// waitingSince is when a planned stop began to wait for syncs.
	waitingSince boottime.Time
	last         lastSyncs
	// syncedUnder is the token under which the last syncs have been tried, since the last start.
	syncedUnder uint64
	refusal     string

	// now and slow are as of the last Advance.
	now  boottime.Time
	slow cluster.Action
	thaw thawing
	// definitions are those of spec so far. failedAs has those of the resources behind a failed phase.
	definitions, failedAs map[string]string
	rereading             *rereading

	snapshot snapshot
	audit    audit
}

// New returns an idle runner. boot names the clock that it will be given.
func New(env Env, boot string) *Runner {
	return &Runner{
		env: env, History: History{boot: boot}, phase: cluster.Idle, devices: map[string]*DeviceClaim{}, notes: map[string]string{},
	}
}

// Phase is what the runner is doing.
func (r *Runner) Phase() cluster.Phase { return r.phase }

// Spec is the version in force, or nil before the first.
func (r *Runner) Spec() *spec.Instance { return r.spec }

// Advance does what can be done now, and returns when it next has to be called
// if nothing happens before.
func (r *Runner) Advance(now boottime.Time, want Want) boottime.Time {
	r.now, r.want, r.wakeAt = now, want, never
	r.wake(r.History.expire(now))
	if r.spec == nil {
		return r.wakeAt
	}
	if !want.Ownership.planned() {
		r.refusal = ""
	}
	r.takeTopologies()
	r.followFreeze(now)
	for r.transition(now) {
	}
	r.takeTopologies() // for a version that has just come into force
	r.dropUnwantedClaims()
	r.dropSpentClearances()
	r.runSnapshot(now)
	r.runAudit(now)
	if r.phase == cluster.StopFailed {
		r.reconcileCopies(now)
		if r.reconcileReplicas(now); len(r.replicas) > 0 && r.unitsStopped() {
			r.look(now) // other nodes go by what it finds
		}
		r.noteSlowCall(now)
		return r.wakeAt
	}
	if !r.lastSync(now) && !r.stopNext(now) && r.incoming == nil {
		r.startNext(now)
	}
	r.rereadNext()
	r.runJobs(now)
	r.reconcileCopies(now)
	r.reconcileReplicas(now)
	r.reconcileMounts()
	r.runProvisioning()
	r.settleDoubts()
	r.look(now)
	r.noteSlowCall(now)
	r.noteCondition(now)
	return r.wakeAt
}

func (r *Runner) wake(at boottime.Time) { r.wakeAt = min(r.wakeAt, at) }

// transition makes one change of state that needs no call, and reports whether it did.
func (r *Runner) transition(now boottime.Time) bool {
	r.forgetAmended()
	if r.takeIncoming() || r.retryAmended(now) || r.stopForgotten(now) || r.judgeStarts(now) || r.advanceGivingUp(now) || r.recoverNext(now) {
		return true
	}
	switch r.phase {
	case cluster.Idle:
		if r.want.Mode == Active && !r.want.Hold && r.want.Grant != nil && r.givingUp == nil && r.incoming == nil && !r.provisions() {
			r.enter(now, cluster.Starting)
			return true
		}
		if r.owesLateSync() {
			r.enter(now, cluster.Stopping)
			return true
		}
	case cluster.Starting, cluster.Running, cluster.StartFailed:
		if r.want.Mode != Active {
			if r.resetsForMove() {
				return true
			}
			if r.awaitSyncs(now) {
				return false
			}
			r.enter(now, cluster.Stopping)
			return true
		}
		r.waitingSince = 0
		if r.phase == cluster.Starting && !r.judging() && r.Settled() && !r.anyCopy(r.owesPromotion) {
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Message: "started", Took: cluster.Duration(now.Sub(r.phaseBegan))})
			r.enter(now, cluster.Running)
			return true
		}
	case cluster.Stopping:
		if r.unitsStopped() && len(r.mounts.devices) == 0 {
			r.env.Event(cluster.Event{Kind: cluster.EventStop, Message: "stopped", Took: cluster.Duration(now.Sub(r.phaseBegan))})
			r.enter(now, cluster.Idle)
			return true
		}
	}
	return false
}

// unitsStopped reports whether nothing is left to do for the resources that need the slot.
func (r *Runner) unitsStopped() bool {
	return !r.last.owed && !slices.ContainsFunc(r.units, func(u *unit) bool { return u.present && !u.Standby })
}

func (r *Runner) enter(now boottime.Time, phase cluster.Phase) {
	ran := r.phase == cluster.Running
	if phase == cluster.Idle {
		r.mounts.began = 0
	} else if r.mounts.began == 0 {
		r.mounts.began = now
	}
	r.phase, r.phaseBegan, r.phaseEnds, r.failure = phase, now, 0, ""
	r.last, r.waitingSince = lastSyncs{}, 0
	r.awaitedAt, r.failedAs, r.thaw.stopRefused = 0, nil, false
	for _, u := range r.units {
		u.unjudged = u.unjudged && phase == cluster.StartFailed
		if phase == cluster.Starting && u.IsReplica() && u.faulty() {
			u.bounce, u.started = true, u.present
		}
		if phase == cluster.Starting && !u.started {
			u.lack, u.setback.reason, u.ailingSince = lack{}, "", 0
		}
	}
	switch phase {
	case cluster.Starting:
		r.phaseEnds, r.syncedUnder = now.Add(r.spec.Timeouts.Start), 0
		r.rereadCopies()
	case cluster.Stopping:
		r.thaw.refusal = "" // the stop looks again
		r.phaseEnds = now.Add(r.spec.Timeouts.Stop)
		r.last = lastSyncs{ran: ran, owed: slices.ContainsFunc(r.units, func(u *unit) bool { return u.Syncs() && u.runnable() })}
	case cluster.Idle:
		for _, u := range r.units {
			u.started = u.started && u.Standby
		}
	}
}

// active reports whether the resources that need the slot should be running.
func (r *Runner) active() bool {
	return r.phase == cluster.Starting || r.phase == cluster.Running || r.phase == cluster.StartFailed
}

func (r *Runner) wanted(u *unit) bool {
	if !u.managed() || r.excepted(u) {
		return false
	}
	return r.active() || u.Standby && r.want.Mode != Off
}

// excepted units were stopped by an operator, or rest on one that was.
func (r *Runner) excepted(u *unit) bool {
	if len(r.want.Except) == 0 {
		return false
	}
	return slices.Contains(r.want.Except, u.ID) ||
		slices.ContainsFunc(r.units, func(base *unit) bool { return u.DependsOn(base.Resource) && r.excepted(base) })
}

func (r *Runner) mustStop(u *unit) bool {
	// A resource that was disabled while it ran is left alone until its service stops.
	kept := r.wanted(u) || !u.managed() && r.active()
	return u.present && (u.bounce || !kept)
}

// Settled reports whether every resource has been brought to what is wanted and
// checked since, whatever the check found.
func (r *Runner) Settled() bool {
	return r.incoming == nil && !slices.ContainsFunc(r.units, func(u *unit) bool {
		return u.action != nil || u.reloadTo != nil || r.mustStop(u) || r.wanted(u) && r.owesProvision(u) && r.blocker(u) == nil ||
			r.phase == cluster.Starting && r.owesIdentity(u) ||
			r.wanted(u) && (u.started && u.unchecked || !u.started && r.blocker(u) == nil)
	})
}

// Acting reports whether anything but a check is under way.
func (r *Runner) Acting() bool {
	return r.phase == cluster.Starting || r.phase == cluster.Stopping || r.provisions() ||
		slices.ContainsFunc(r.units, func(u *unit) bool { return u.action != nil && !u.catchingUp() || u.job.running != nil })
}

// Empty reports whether nothing at all may be running, standby resources included.
func (r *Runner) Empty() bool {
	return r.phase == cluster.Idle && !r.provisions() && !slices.ContainsFunc(r.units, func(u *unit) bool { return u.present })
}

// Interrupt stops the instance in order after the guard's cut. It is no failure:
// the instance starts again if it is still wanted.
func (r *Runner) Interrupt(now boottime.Time) {
	if r.active() || r.phase == cluster.StopFailed {
		r.enter(now, cluster.Stopping)
	}
}

// Retry takes up a start or a stop that failed.
func (r *Runner) Retry(now boottime.Time) {
	switch r.phase {
	case cluster.StopFailed:
		r.enter(now, cluster.Stopping)
	case cluster.StartFailed:
		r.Revive()
		r.enter(now, cluster.Starting)
	}
}

// Abandon takes an operator's word that what failed to stop is harmless, and
// goes on to stop the rest.
func (r *Runner) Abandon(now boottime.Time) {
	if r.phase != cluster.StopFailed {
		return
	}
	if r.unitsStopped() {
		r.mounts.devices = nil
	}
	for _, u := range r.units {
		if u.stopFailed && u.action == nil {
			u.stopped(never)
		}
	}
	r.enter(now, cluster.Stopping)
}

// Restart stops and starts the named resources and those that rest on them.
// With no names it restarts all but the standby resources.
func (r *Runner) Restart(ids []string) {
	for _, u := range r.units {
		if u.managed() && (len(ids) == 0 && (!u.Standby || u.IsReplica() && r.replicaOf(u.ID).RestartPending) || slices.Contains(ids, u.ID)) {
			r.bounceWithDependents(u)
		}
	}
}

// Revive restarts the resources that have failed, whatever their restart policy.
func (r *Runner) Revive() {
	for _, u := range r.units {
		if u.faulty() {
			r.restartFaulty(u)
		}
	}
}

// Close cancels the checks and watches of a runner that is about to be dropped.
func (r *Runner) Close() {
	r.audit.running.abort()
	r.mounts.endWatch()
	for _, c := range r.replicas {
		c.close()
	}
	for _, u := range r.units {
		if u.keepsCopy() {
			r.copyOf(u.ID).call.abort()
		}
	}
	for _, u := range r.units {
		u.stopLooking()
	}
}
