package runner

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// givingUp is the node's decision to give a service up, and how far it has got.
type givingUp struct {
	failed *unit
	reason string
	// actions are those left to try, the current one first.
	actions []spec.MonitorAction
	// preAction is the pre_monitor_action, until it has been run.
	preAction []string
	// calling is set while the pre_monitor_action or a reset is under way.
	calling bool
	// stopBegun is set once the current action has begun its stop.
	stopBegun bool
	atStart   bool
	// blameless is set if the cause is the node's condition.
	blameless bool
}

// Verdict says why a node gave a service up, and by which action.
type Verdict struct {
	Action spec.MonitorAction
	Reason string
	// AtStart is set if the instance never came up.
	AtStart bool
	// Blameless is set if the cause is the node's condition, and no failure.
	Blameless bool
}

// GaveUp returns the verdict once the instance is stopping, or has stopped, for a
// failure. It will not start again before [Runner.ForgetVerdict].
func (r *Runner) GaveUp() (Verdict, bool) {
	if r.givingUp == nil || !r.givingUp.stopBegun {
		return Verdict{}, false
	}
	s := r.givingUp
	return Verdict{Action: s.actions[0], Reason: s.reason, AtStart: s.atStart, Blameless: s.blameless}, true
}

// ForgetVerdict forgets the verdict and the devices, once the slot that they were about is gone.
func (r *Runner) ForgetVerdict() {
	r.givingUp = nil
	maps.DeleteFunc(r.devices, func(_ string, claim *DeviceClaim) bool { return !claim.Standby })
}

// recoverNext deals with one failed resource, and reports whether anything changed.
func (r *Runner) recoverNext(now boottime.Time) bool {
	if r.givingUp != nil && r.phase != cluster.Idle || r.phase != cluster.Running && r.phase != cluster.Idle || r.reclaiming() {
		return false
	}
	for _, u := range r.units {
		if !u.faulty() || u.bounce || u.action != nil || !r.wanted(u) || r.blocker(u) != nil || r.awaitsRecovery(u) {
			continue
		}
		if u.IsReplica() && r.phase == cluster.Idle {
			if r.restartReplica(now, u) {
				return true
			}
			continue
		}
		if u.conditioned() || u.excused {
			if r.restartBlameless(now, u) {
				return true
			}
			continue
		}
		if r.awaitBases(u) {
			continue
		}
		if !u.counted {
			r.count(now, u)
		}
		if r.want.Frozen {
			continue
		}
		exhausted := r.exhausted(now, u)
		if exhausted == "" {
			r.restartFaulty(u)
			return true
		}
		if u.Monitor && r.phase == cluster.Running && len(r.spec.MonitorActions) > 0 {
			r.givingUp = &givingUp{
				failed: u, reason: cluster.Shorten(fmt.Sprintf("%s: %s; %s", u.ID, u.fault(), exhausted)),
				actions: r.spec.MonitorActions, preAction: r.spec.PreMonitorAction,
			}
			return true
		}
	}
	return false
}

func (u *unit) fault() string { return cmp.Or(u.detail, "found "+string(u.status)) }

func (r *Runner) count(now boottime.Time, u *unit) {
	u.counted = true
	r.History.add(now, r.env.Wall(), u.ID, u.fault(), max(r.spec.FailureWindow, u.RestartWindow))
	r.wake(r.History.expire(now))
	r.env.Event(cluster.Event{Kind: cluster.EventFailure, Resource: u.ID, Message: u.fault()})
}

// exhausted says why a resource may not be restarted in place, if it may not.
func (r *Runner) exhausted(now boottime.Time, u *unit) string {
	failures := r.want.FailuresElsewhere + r.History.count(now, "", r.spec.FailureWindow)
	switch {
	case u.Restart == 0:
		return "it is not restarted in place"
	case r.History.count(now, u.ID, u.RestartWindow) > u.Restart:
		return fmt.Sprintf("its %d restarts in %s are used up", u.Restart, u.RestartWindow)
	case u.Monitor && r.phase == cluster.Running && r.spec.FailureLimit > 0 && failures > r.spec.FailureLimit:
		return fmt.Sprintf("the service has failed more than %d times in %s", r.spec.FailureLimit, r.spec.FailureWindow)
	}
	return ""
}

func (r *Runner) restartFaulty(u *unit) {
	r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "restarting in place"})
	u.notBefore = u.lastStart.Add(u.RestartDelay)
	if u.Stage == sdk.StageAddress {
		u.bounce = true // sockets that are bound to an address outlive its absence
	} else {
		r.bounceWithDependents(u)
	}
	u.started = u.present
}

func (r *Runner) giveUpStart(now boottime.Time, u *unit) {
	r.count(now, u)
	if r.spec.Rollback {
		r.rollBack(u)
		return
	}
	r.enter(now, cluster.StartFailed)
	r.failure = cluster.Shorten(u.ID + ": " + u.fault())
}

func (r *Runner) rollBack(u *unit) {
	reason := cluster.Shorten(u.ID + ": " + u.fault())
	r.givingUp = &givingUp{failed: u, reason: reason, actions: []spec.MonitorAction{spec.MonitorSwitch}, atStart: true}
}

// advanceGivingUp takes the next step of a monitor action, and reports whether it took one.
func (r *Runner) advanceGivingUp(now boottime.Time) bool {
	s := r.givingUp
	switch {
	case s == nil || s.calling:
		return false
	case s.stopBegun:
		if r.phase != cluster.StopFailed || len(s.actions) < 2 {
			return false
		}
		s.actions, s.stopBegun = s.actions[1:], false
	case s.preAction != nil:
		call := port.Call{Kind: port.CallCommand, Resource: s.failed.Resource, Command: s.preAction, Timeout: r.spec.Timeouts.Status}
		s.preAction = nil
		r.callFor(s, call, "pre_monitor_action")
	case s.actions[0] == spec.MonitorReboot || s.actions[0] == spec.MonitorCrash:
		reset := s.actions[0]
		r.env.Event(cluster.Event{Kind: cluster.EventFailure, Message: fmt.Sprintf("monitor action %s: %s", reset, s.reason)})
		// If the node cannot be reset, the service must still not stay here.
		if s.actions = s.actions[1:]; len(s.actions) == 0 {
			s.actions = []spec.MonitorAction{spec.MonitorSwitch}
		}
		call := port.Call{Kind: port.CallReset, Resource: s.failed.Resource, Reset: reset, Reason: s.reason, Blameless: s.blameless}
		r.callFor(s, call, string(reset))
	case s.blameless:
		s.stopBegun = true
		r.env.Event(cluster.Event{Kind: cluster.EventWarning, Message: "it cannot run here for now: " + s.reason})
		r.Interrupt(now)
	default:
		s.stopBegun = true
		r.History.ruleOutHere(now, s.failed.ID, s.reason, s.actions[0] == spec.MonitorFreezeStop)
		r.env.Event(cluster.Event{Kind: cluster.EventFailure, Message: "giving up here: " + s.reason})
		r.Interrupt(now)
	}
	return true
}

func (r *Runner) callFor(s *givingUp, call port.Call, what string) {
	s.calling = true
	r.env.Call(call, func(_ boottime.Time, result port.Result) {
		s.calling = false
		if result.Err != nil {
			r.env.Event(cluster.Event{Kind: cluster.EventFailure, Message: fmt.Sprintf("%s failed: %v", what, describe(call, result.Err))})
		}
	})
}
