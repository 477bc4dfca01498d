package runner

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// snapshot is the one under way, and the answer to the latest.
type snapshot struct {
	request uint64
	calling *pending
	answer  cluster.Outcome
}

// audit is the state of the compliance modules.
type audit struct {
	job
	// request is 0 during a scheduled run.
	request uint64
	// latest is replaced, never changed, since reports share it.
	latest *cluster.Audit
}

// RecallAnswers takes back what an earlier run of the agent reported. A request
// that it left unanswered is carried out again.
func (r *Runner) RecallAnswers(snapshot cluster.Outcome, audit *cluster.Audit) {
	r.snapshot.answer, r.audit.latest = snapshot, audit
}

func (r *Runner) runSnapshot(now boottime.Time) {
	s, request := &r.snapshot, r.want.Snapshot
	if s.calling != nil && (request == nil || request.ID != s.request) {
		s.calling.abort()
	}
	if s.calling != nil || request == nil || request.ID == s.answer.Request || r.incoming != nil {
		return
	}
	answer := func(at boottime.Time, err error) {
		s.answer = cluster.Outcome{Request: request.ID}
		event := cluster.Event{
			Kind: cluster.EventCommand, Message: "made the snapshot " + request.Name + " in " + request.Store,
			Took: cluster.Duration(at.Sub(now)),
		}
		if err != nil {
			s.answer.Error = cluster.Shorten(err.Error())
			event.Kind, event.Message = cluster.EventFailure, "a snapshot failed: "+s.answer.Error
		}
		r.env.Event(event)
	}
	if err := r.unfitForSnapshot(); err != nil {
		answer(now, err)
		return
	}
	calling := &pending{kind: port.CallSnapshot}
	s.request, s.calling = request.ID, calling
	calling.cancel = r.env.Call(port.Call{Kind: port.CallSnapshot, Snapshot: request}, func(at boottime.Time, result port.Result) {
		if s.calling = nil; calling.cancelled && result.Err != nil {
			result.Err = errInterrupted
		}
		answer(at, result.Err)
	})
}

// unfitForSnapshot refuses one that would save the empty directory beneath a mount.
func (r *Runner) unfitForSnapshot() error {
	if r.phase != cluster.Running {
		return errors.New("the service is " + string(r.phase))
	}
	if i := slices.IndexFunc(r.units, func(u *unit) bool {
		return u.DataDir != "" && u.managed() && (!u.started || u.faulty() || r.mustStop(u))
	}); i >= 0 {
		return fmt.Errorf("%s is not up", r.units[i].ID)
	}
	return nil
}

// runAudit runs the compliance modules, whether or not the service runs here.
func (r *Runner) runAudit(now boottime.Time) {
	a, request, modules := &r.audit, r.want.Audit, r.spec.Compliance
	if request == nil && modules == nil && a.running == nil && a.latest.Size() == 0 {
		return
	}
	var last cluster.Audit
	if a.latest != nil {
		last = *a.latest
	}
	switch asked := request != nil && request.ID != last.Request; {
	case a.running != nil:
		if modules == nil || a.request != 0 && (request == nil || request.ID != a.request) {
			a.running.abort()
		}
	case r.incoming != nil:
	case modules == nil && asked:
		a.latest = &cluster.Audit{Request: request.ID}
	case modules == nil && len(last.Modules) > 0:
		a.latest = &cluster.Audit{Request: last.Request}
	case modules == nil || r.phase == cluster.Starting || r.phase == cluster.Stopping:
	case asked:
		r.beginAudit(*request, last)
	case r.want.Mode != Off && r.comesDue(now, &a.job, plan{modules.Schedule, last.Began}):
		r.beginAudit(cluster.AuditRequest{}, last)
	}
}

func (r *Runner) beginAudit(request cluster.AuditRequest, last cluster.Audit) {
	a, running := &r.audit, &pending{kind: port.CallAudit}
	next := &cluster.Audit{Request: last.Request, Began: r.env.Wall().UTC().Truncate(time.Millisecond)}
	if request.ID != 0 {
		next.Request = request.ID
	}
	a.running, a.request = running, request.ID
	call := port.Call{Kind: port.CallAudit, Fix: request.Fix, Active: r.active()}
	running.cancel = r.env.Call(call, func(_ boottime.Time, result port.Result) {
		if a.running = nil; running.cancelled {
			return
		}
		next.Modules, a.latest = result.Modules, next
		// Only changes are news: a nightly repeat would crowd the history.
		for _, fault := range next.Faults() {
			if !slices.ContainsFunc(last.Modules, func(m cluster.ModuleResult) bool {
				return m.Module == fault.Module && m.Verdict == fault.Verdict
			}) {
				r.env.Event(cluster.Event{Kind: cluster.EventWarning, Message: "compliance: " + fault.String()})
			}
		}
		for _, module := range next.Modules {
			if module.Fixed {
				r.env.Event(cluster.Event{Kind: cluster.EventCommand, Message: "compliance: " + module.String()})
			}
		}
	})
}

func (r *Runner) auditRoutine() []Routine {
	if r.spec.Compliance == nil {
		return nil
	}
	routine := Routine{Keyword: "comp_schedule", Schedule: r.spec.Compliance.Schedule}
	if r.audit.latest != nil {
		routine.Last = r.audit.latest.Began
	}
	if r.audit.running == nil && !r.audit.due.At.IsZero() {
		routine.Next = shownTime(r.audit.due.At)
	}
	return []Routine{routine}
}
