package runner

import (
	"errors"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// rereading is a `reload` under way. One that fails is no failure of the resource, which runs on as it was.
type rereading struct {
	// queue has the resources that are left, the present one first.
	queue    []string
	reloaded bool
	failures []string
}

// Reread has the named resources, or else all, read their own configuration again, in start order.
func (r *Runner) Reread(ids []string) {
	r.AbortReread()
	r.rereading = &rereading{}
	for _, u := range r.units {
		if !u.IsReplica() && (slices.Contains(ids, u.ID) || len(ids) == 0 && r.wanted(u) && (u.required() || !u.faulty())) {
			r.rereading.queue = append(r.rereading.queue, u.ID)
		}
	}
}

// AbortReread ends it.
func (r *Runner) AbortReread() {
	if r.rereading == nil {
		return
	}
	r.rereading = nil
	for _, u := range r.units {
		if u.action != nil && u.action.kind == port.CallReread {
			u.action.abort()
		}
	}
}

// RereadOutcome reports whether that has ended, and what has failed.
func (r *Runner) RereadOutcome() (ended bool, failure string) {
	switch s := r.rereading; {
	case s == nil:
		return true, errInterrupted.Error()
	case len(s.queue) > 0 || !r.Settled():
		return false, ""
	case len(s.failures) > 0:
		return true, strings.Join(s.failures, "; ")
	case !s.reloaded:
		return true, "it has nothing to reload; give its app or container a `reload` keyword, such as reload = HUP, or use `holdfast restart`"
	}
	return true, r.Trouble()
}

func (r *Runner) rereadNext() {
	s := r.rereading
	for s != nil && len(s.queue) > 0 && r.phase == cluster.Running && r.want.Grant != nil {
		switch u := r.unit(s.queue[0]); {
		case u == nil || !u.managed():
		case u.action != nil || u.bounce || u.reloadTo != nil:
			return
		case !u.started || u.faulty():
			s.failures = append(s.failures, u.ID+" is not up")
		default:
			r.reread(u, s)
			return
		}
		s.queue = s.queue[1:]
	}
}

func (r *Runner) reread(u *unit, s *rereading) {
	call := port.Call{Kind: port.CallReread, Resource: u.Resource, Grant: *r.want.Grant, Timeout: r.spec.Timeouts.Start}
	r.act(u, call, func(now boottime.Time, result port.Result, aborted bool) {
		s.queue, u.watchAt = s.queue[1:], now
		if errors.Is(result.Err, sdk.ErrUnsupported) {
			return
		}
		if u.unchecked, u.checkAt = true, now; result.Err == nil {
			s.reloaded = true
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "reloaded"})
			return
		}
		if aborted {
			result.Err = errInterrupted
		}
		s.failures = append(s.failures, u.ID+": "+result.Err.Error())
		r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: cluster.Shorten("reload failed: " + result.Err.Error())})
	})
}
