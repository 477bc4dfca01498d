package runner

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: what the node lacks is no failure of the service, nor of a program that
// rests on it. It counts nothing, and the node takes the service again by itself when it has passed.

const (
	// leaveDelay lets a fault that strikes all nodes reach them all before the owner asks for a move.
	leaveDelay = 500 * time.Millisecond
	// returnDelay lets the owner see such a fault end before another node offers itself.
	returnDelay = 3 * time.Second

	// A condition is checked the less often the longer it has lasted.
	shortestPoll, longestOwnerPoll, longestPoll = 250 * time.Millisecond, time.Second, 10 * time.Second
	// Where only a start can tell, the pause between two doubles.
	shortestPause, longestPause = 2 * time.Second, 2 * time.Minute

	// A grant is outdated now and then. That many in a row, over that long, are the node's condition.
	staleGrantLimit, staleGrantPatience = 5, 5 * time.Second
)

var errStaleGrants = sdk.Condition(errors.New("its driver finds the node's lease ended each time, though the agent has it"))

// lack is a condition that checks report. It keeps its first words, as each change is a write to Consul.
type lack struct {
	reason string
	// reportAt is when an owner asks for a move.
	since, reportAt boottime.Time
	// endedAt is set while it has passed, and is still reported for the owner's sake.
	endedAt boottime.Time
}

func (l *lack) lasts() bool { return l.reason != "" && l.endedAt == 0 }

// setback is a condition that has failed a start, or driven the service off. Only another start may show that it has passed.
type setback struct {
	reason  string
	retryAt boottime.Time
	pause   time.Duration
}

// begin makes the pause long beside a slow start, so that the other nodes get their turns.
func (s *setback) begin(now boottime.Time, reason string, took time.Duration) {
	if now.Sub(s.retryAt) > longestPause+took {
		s.pause = 0
	}
	s.pause = min(max(2*s.pause, shortestPause, 2*took), max(longestPause, 8*took))
	s.reason, s.retryAt = cluster.Shorten(reason), now.Add(s.pause)
}

// staleGrants counts the calls in a row that came after their grant's deadline.
type staleGrants struct {
	count int
	since boottime.Time
}

// judge passes a call's error on, unless it is one such call too many.
func (s *staleGrants) judge(now boottime.Time, err error) error {
	if !errors.Is(err, sdk.ErrLeaseEnded) {
		*s = staleGrants{}
		return err
	}
	if s.count++; s.count == 1 {
		s.since = now
	}
	if s.count < staleGrantLimit || now.Sub(s.since) < staleGrantPatience {
		return err
	}
	*s = staleGrants{}
	return errStaleGrants
}

// noteLack takes what a check has said of the node. An owner asks for a move after patience.
func (r *Runner) noteLack(now boottime.Time, u *unit, reason string, patience time.Duration) {
	switch {
	case reason != "" && !u.lack.lasts():
		u.lack = lack{reason: cluster.Shorten(reason), since: now, reportAt: now.Add(patience)}
		if u.started {
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: u.lack.reason + "; this counts as no failure"})
		}
	case reason == "" && u.lack.lasts():
		u.setback.reason, u.excused = "", u.started
		if u.started {
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "this has passed: " + u.lack.reason})
		}
		if u.lack.endedAt = now; u.started || u.unchecked { // a probe wants the truth at once
			u.lack = lack{}
		}
	}
}

// conditioned reports whether the node's condition, as last known, accounts for a fault of the unit.
func (u *unit) conditioned() bool { return u.lack.lasts() || u.setback.reason != "" }

// noteRecovery has what rests on a unit checked once that works again. What is then found failed is excused.
func (r *Runner) noteRecovery(now boottime.Time, base *unit) {
	if base.faulty() {
		base.ailingSince = cmp.Or(base.ailingSince, now)
		return
	}
	if base.excused = false; base.started {
		base.setback.reason = ""
	}
	since := base.ailingSince
	if base.ailingSince = 0; since == 0 || !base.required() {
		return
	}
	for _, u := range r.units {
		if u.DependsOn(base.Resource) && u.started && u.checkable() && !u.counted && u.action == nil && u.lastStart <= since {
			u.check.abort()
			u.excused, u.check, u.unchecked, u.checkAt = true, nil, true, now
		}
	}
}

// restsOn reports whether a fault of base would account for one of u.
func (u *unit) restsOn(base *unit) bool {
	return (base.required() && u.DependsOn(base.Resource) || u.Container == base.ID) && base.checkable() && base.started
}

// awaitBases has what a unit rests on checked before the unit is blamed for a failure.
func (r *Runner) awaitBases(u *unit) (waits bool) {
	for _, base := range r.units {
		if !u.counted && u.restsOn(base) && base.checkedAt < u.checkedAt {
			if waits = true; base.check == nil {
				base.checkAt = 0
			}
		}
	}
	return waits
}

// awaitsRecovery reports whether something that a unit rests on has yet to be seen to work again.
func (r *Runner) awaitsRecovery(u *unit) bool {
	return u.excused && u.unchecked ||
		slices.ContainsFunc(r.units, func(base *unit) bool { return base.ailingSince != 0 && base.required() && u.restsOn(base) })
}

// restartBlameless restarts a unit whose fault is not its own once that may help, and reports whether it did.
func (r *Runner) restartBlameless(now boottime.Time, u *unit) bool {
	switch {
	case r.want.Frozen || u.lack.lasts():
		return false
	case u.setback.reason != "" && !r.due(now, u.setback.retryAt):
		return false
	case u.own && !u.Monitor && u.Restart == 0: // its file asks for no recovery
		return false
	}
	r.restartFaulty(u)
	return true
}

// judgeStarts decides whose fault the failed starts were, and reports whether it did for any.
func (r *Runner) judgeStarts(now boottime.Time) (judged bool) {
	for _, u := range r.units {
		if !u.unjudged || u.setback.reason == "" && r.awaitBases(u) {
			continue
		}
		u.unjudged, judged = false, true
		beneath := slices.IndexFunc(r.units, func(base *unit) bool { return u.restsOn(base) && base.faulty() && base.lack.lasts() })
		switch {
		case u.setback.reason != "":
			r.giveWay(u, u.setback.reason)
		case beneath >= 0:
			r.giveWay(r.units[beneath], r.units[beneath].lack.reason)
		default:
			r.giveUpStart(now, u)
		}
	}
	return judged
}

func (r *Runner) judging() bool {
	return slices.ContainsFunc(r.units, func(u *unit) bool { return u.unjudged })
}

// giveWay rolls a start back, even with rollback = false: there is no failure to look into.
func (r *Runner) giveWay(u *unit, reason string) {
	if r.givingUp == nil && r.phase == cluster.Starting {
		r.rollBack(u)
		r.givingUp.reason, r.givingUp.blameless = cluster.Shorten(u.ID+": "+reason), true
	}
}

// resetsForMove begins a reboot or a crash in place of a stop that dead storage would hold up, if the file asks for one.
func (r *Runner) resetsForMove() bool {
	actions, ownership := r.spec.MonitorActions, r.want.Ownership
	if r.givingUp != nil || ownership == nil || ownership.Release != cluster.ReleaseMoved || r.want.Frozen ||
		len(actions) == 0 || actions[0] != spec.MonitorReboot && actions[0] != spec.MonitorCrash {
		return false
	}
	for _, u := range r.units {
		if u.Storage() && u.Monitor && u.faulty() && u.lack.lasts() {
			r.givingUp = &givingUp{
				failed: u, reason: cluster.Shorten(u.ID + ": " + u.lack.reason), blameless: true,
				actions: actions, preAction: r.spec.PreMonitorAction,
			}
			return true
		}
	}
	return false
}

// mayBeProvided reports whether something that comes before a unit's start could give it what it lacks, as a login does a disk.
func (r *Runner) mayBeProvided(u *unit) bool {
	hooks := u.Hooks[spec.ActionStart]
	return len(hooks.Pre)+len(hooks.BlockingPre) > 0 || r.want.Related && u.Stage != sdk.StageAddress ||
		slices.ContainsFunc(r.units, func(earlier *unit) bool {
			return earlier.Step < u.Step && earlier.managed() &&
				(earlier.Hooks[spec.ActionStart].HasTriggers() || u.DependsOn(earlier.Resource))
		})
}

// conditionOf says why a unit keeps the service off this node for now, if it does.
func (r *Runner) conditionOf(now boottime.Time, u *unit) string {
	switch {
	case u.keepsCopy() && u.Stage == sdk.StageJob: // its promotion has failed
		if !r.active() && !r.due(now, u.setback.retryAt) {
			return u.setback.reason
		}
	case !u.managed() || !u.required() || r.excepted(u):
	case r.active():
		leaves := r.phase == cluster.Running && u.Monitor && len(r.spec.MonitorActions) > 0
		if leaves && (u.setback.reason != "" || u.lack.lasts() && u.started && r.due(now, u.lack.reportAt)) {
			return cmp.Or(u.setback.reason, u.lack.reason)
		}
	case u.LocalDisk() && u.Provision && r.want.ProvisionAsked: // it may be missing because it has yet to be made
	case u.lack.reason != "" && (u.started || !r.mayBeProvided(u)) &&
		(u.lack.lasts() || r.want.Elsewhere && !r.due(now, u.lack.endedAt.Add(returnDelay))):
		return u.lack.reason
	case u.setback.reason != "" && (r.wanted(u) || !r.due(now, u.setback.retryAt)):
		return u.setback.reason
	}
	return ""
}

// noteCondition works out what [Runner.Condition] says.
func (r *Runner) noteCondition(now boottime.Time) {
	r.condition = ""
	for _, u := range r.units {
		if !u.conditioned() && u.lack.reason == "" {
			continue
		}
		if reason := r.conditionOf(now, u); reason != "" && r.condition == "" {
			r.condition = cluster.Shorten(u.ID + ": " + reason)
		}
	}
}

// TryAgain is for an operator's command. It ends the pauses between starts, and lets a stop try to settle a doubt once more.
func (r *Runner) TryAgain(now boottime.Time) {
	for _, u := range r.units {
		if u.setback.retryAt = min(u.setback.retryAt, now); u.doubt == unsettled {
			u.doubt = noDoubt
		}
	}
}

// Condition says what the node lacks for the service: to take it or, if it runs here, to keep it.
func (r *Runner) Condition() string { return r.condition }

// OwesStart reports whether a resource of a running instance waits to be started.
func (r *Runner) OwesStart() bool {
	return r.active() && slices.ContainsFunc(r.units, func(u *unit) bool { return r.wanted(u) && !u.started && r.blocker(u) == nil })
}

// nextPoll is when to look whether a unit's condition has passed.
func (r *Runner) nextPoll(now boottime.Time, u *unit) boottime.Time {
	longest := longestPoll
	switch {
	case !u.lack.lasts(), !u.started && u.setback.reason == "" && r.mayBeProvided(u):
		return never
	case u.started:
		longest = longestOwnerPoll
	}
	return now.Add(min(max(now.Sub(u.lack.since)/8, shortestPoll), longest))
}

// leaveCondition follows a unit's stop. A check there may not see what drove the service off, so it stays away for a while.
func (u *unit) leaveCondition(now boottime.Time) {
	if u.lack.lasts() && u.setback.reason == "" {
		u.setback.begin(now, u.lack.reason, 0)
	}
	if u.lack = (lack{}); u.setback.reason != "" {
		u.checkAt = now
	}
}
