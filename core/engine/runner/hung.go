package runner

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// slowAfter keeps the usual starts and stops out of the reports.
	slowAfter = time.Second
	// forcedLimit is for the kill, and for the stop that has to verify it.
	forcedLimit = 15 * time.Second
)

var errForced = errors.New("it was ended by `abort --force`")

// track returns the record of a call that an operator may come to wait for.
func (r *Runner) track(call port.Call) *pending {
	p := &pending{kind: call.Kind, urgent: call.Urgent, began: r.now}
	p.shown = cluster.Action{
		Kind: string(call.Kind), Began: r.env.Wall().UTC().Truncate(time.Millisecond), Limit: cluster.Duration(call.Timeout),
	}
	if call.Resource != nil {
		p.shown.Resource = call.Resource.ID
	}
	switch { // a phase's calls share one limit
	case call.Kind == port.CallStart:
		p.shown.Limit = cluster.Duration(r.spec.Timeouts.Start)
	case call.Kind == port.CallStop && call.Timeout != forcedLimit:
		p.shown.Limit = cluster.Duration(r.spec.Timeouts.Stop)
	case call.Kind == port.CallReread:
		p.shown.Kind = string(port.CallReload)
	}
	return p
}

// awaited lists the calls that hold the instance up.
func (r *Runner) awaited() (calls []*pending) {
	for _, u := range r.units {
		if u.action != nil {
			calls = append(calls, u.action)
		} else if u.job.running != nil && (r.phase == cluster.Stopping || r.waitingSince != 0) {
			calls = append(calls, u.job.running)
		}
	}
	if r.mounts.unmounting != nil {
		calls = append(calls, r.mounts.unmounting)
	}
	return calls
}

// noteSlowCall finds the first of them that is taking long.
func (r *Runner) noteSlowCall(now boottime.Time) {
	r.slow = cluster.Action{}
	for _, call := range r.awaited() {
		if r.due(now, call.began.Add(slowAfter)) {
			r.slow = call.shown
			return
		}
	}
}

// Escalate ends the calls that hold the instance up as if their time had run out, and reports whether there
// were any. The processes of a resource that starts or stops are killed. Its stop is then verified like any other.
func (r *Runner) Escalate() bool {
	calls := r.awaited()
	for _, u := range r.units {
		if a := u.action; a != nil && (a.kind == port.CallStart || a.kind == port.CallStop) {
			a.forced, a.superseded, u.forced = true, a.cancelled || a.kind == port.CallStop, true
		}
	}
	for _, call := range calls {
		call.abort()
	}
	return len(calls) > 0
}

// Escalating reports whether what [Runner.Escalate] has ended has yet to be stopped.
func (r *Runner) Escalating() bool {
	return r.phase != cluster.StopFailed &&
		slices.ContainsFunc(r.units, func(u *unit) bool { return u.forced && (u.action != nil || u.unjudged || r.mustStop(u)) })
}

// kill follows a forced call, and passes its failure on afterwards.
func (r *Runner) kill(u *unit, forced *pending, done func(boottime.Time, port.Result, bool)) {
	// Nothing aborts this, as it counts as the most urgent of stops.
	action := &pending{kind: port.CallStop, urgent: true, began: forced.began, shown: forced.shown}
	u.action = action
	action.cancel = r.call(port.Call{Kind: port.CallKill, Resource: u.Resource, Timeout: forcedLimit}, func(now boottime.Time, _ port.Result) {
		u.action = nil // the stop finds what has survived
		done(now, port.Result{Err: errForced}, forced.superseded)
	})
}
