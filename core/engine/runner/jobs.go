package runner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

var errInterrupted = errors.New("it was interrupted")

// clockCheck is how soon a step of the wall clock is noticed.
const clockCheck = 15 * time.Second

// job is the state of a resource that is run: a task or a sync.
type job struct {
	running *pending
	asked   bool
	// planned is the schedule and the last run from which due was worked out.
	planned plan
	due     port.Due
	// dueAt stands in for the wall clock where the schedule is a plain interval.
	dueAt boottime.Time
}

type plan struct {
	schedule string
	last     time.Time
}

func (u *unit) runnable() bool { return u.Runs() && !u.disabled && !u.NoAction }

// mayRun is false for a sync on all but the leading instance of a flex service.
func (r *Runner) mayRun(u *unit) bool { return u.runnable() && (!u.Syncs() || r.want.Leads) }

// Run has jobs run once, as soon as may be.
func (r *Runner) Run(ids []string, confirmed bool) error {
	var chosen []*unit
	for _, u := range r.units {
		switch {
		case !slices.Contains(ids, u.ID) || !r.mayRun(u):
		case u.Bool("confirmation") && !confirmed:
			return fmt.Errorf("%s asks for a confirmation: give --confirm", u.ID)
		case u.job.running != nil && !u.Syncs():
			return fmt.Errorf("%s is running already", u.ID)
		default:
			chosen = append(chosen, u) // a sync under way may have missed the latest changes
		}
	}
	for _, u := range chosen {
		u.job.asked = true
	}
	return nil
}

// Ran reports whether the jobs that were asked for have ended, and which failed.
func (r *Runner) Ran(ids []string) (ended bool, failures string) {
	var failed []string
	for _, u := range r.units {
		switch {
		case !slices.Contains(ids, u.ID) || !r.mayRun(u):
		case u.job.asked || u.job.running != nil:
			return false, ""
		case r.lastRun(u.ID).Error != "":
			failed = append(failed, u.ID+": "+r.lastRun(u.ID).Error)
		}
	}
	return true, strings.Join(failed, "; ")
}

// AbortRuns ends the named jobs.
func (r *Runner) AbortRuns(ids []string) {
	for _, u := range r.units {
		if slices.Contains(ids, u.ID) {
			u.job.asked = false
			u.job.running.abort()
		}
	}
}

// RecallRuns takes back what an earlier run of the agent reported.
func (r *Runner) RecallRuns(runs []cluster.Run) {
	for _, run := range runs {
		if run.Running {
			run.Running, run.Error = false, "its agent ended meanwhile"
		}
		r.noteRun(run)
	}
}

func (r *Runner) lastRun(id string) cluster.Run {
	run := r.runs[id]
	run.Resource = id
	return run
}

func (r *Runner) noteRun(run cluster.Run) {
	if r.runs == nil {
		r.runs = map[string]cluster.Run{}
	}
	r.runs[run.Resource] = run
}

func (r *Runner) reportRuns() []cluster.Run {
	var runs []cluster.Run
	for _, u := range r.units {
		run := r.lastRun(u.ID)
		if run.Next = (time.Time{}); r.phase == cluster.Running && r.mayRun(u) && !u.job.due.At.IsZero() && !run.Running {
			run.Next = shownTime(u.job.due.At)
		}
		if u.Runs() && (!run.Began.IsZero() || !run.Next.IsZero()) {
			runs = append(runs, run)
		}
	}
	return runs
}

// runJobs begins the jobs that were asked for or are due. A job never overlaps itself.
func (r *Runner) runJobs(now boottime.Time) {
	if r.phase != cluster.Running || r.want.Grant == nil || r.givingUp != nil || r.incoming != nil {
		return
	}
	for _, u := range r.units {
		if !r.mayRun(u) || u.job.running != nil || u.action != nil || u.bounce {
			continue
		}
		if u.job.asked || r.scheduled(now, u) || r.owesFirstSync(now, u) {
			r.run(now, u, *r.want.Grant)
		}
	}
}

// scheduled goes by the latest run on any node, so that a move neither skips nor doubles one.
func (r *Runner) scheduled(now boottime.Time, u *unit) bool {
	if !u.Has("schedule") || u.Bool("confirmation") {
		u.job.due = port.Due{}
		return false
	}
	wanted := plan{u.String("schedule"), r.lastRun(u.ID).Began}
	if elsewhere := r.want.RunsElsewhere[u.ID]; elsewhere.After(wanted.last) {
		wanted.last = elsewhere
	}
	return r.comesDue(now, &u.job, wanted)
}

func (r *Runner) comesDue(now boottime.Time, j *job, wanted plan) bool {
	if wanted != j.planned {
		j.planned, j.due = wanted, r.env.NextRun(wanted.schedule, wanted.last)
		j.dueAt = now.Add(j.due.At.Sub(r.env.Wall()))
	}
	switch wait := j.due.At.Sub(r.env.Wall()); {
	case j.due.At.IsZero():
		return false
	case j.due.Plain:
		return r.due(now, j.dueAt)
	default:
		return r.due(now, now.Add(min(wait, clockCheck)))
	}
}

func (r *Runner) run(now boottime.Time, u *unit, grant sdk.Grant) {
	run := cluster.Run{Resource: u.ID, Began: r.env.Wall().UTC().Truncate(time.Millisecond), Running: true}
	// Routine runs would soon crowd everything else out of the history.
	news := u.job.asked || r.phase == cluster.Stopping
	synced := r.beginSync(u)
	ended := func(at boottime.Time, err error) {
		synced(at, err)
		run.Running, run.Took = false, cluster.Duration(at.Sub(now).Round(time.Millisecond))
		if err != nil {
			run.Error = cluster.Shorten(err.Error())
			r.env.Event(cluster.Event{Kind: cluster.EventFailure, Resource: u.ID, Message: "run failed: " + run.Error, Took: run.Took})
		} else if news {
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "ran", Took: run.Took})
		}
		r.noteRun(run)
		u.checkAt = at
	}
	u.job.asked, u.job.planned = false, plan{}
	if err := cmp.Or(r.unmet(u, spec.ActionRun), r.missingBase(u)); err != nil {
		ended(now, err)
		r.wake(now)
		return
	}
	call := port.Call{Kind: port.CallRun, Resource: u.Resource, Grant: grant}
	if u.Syncs() {
		call.Timeout = r.spec.Timeouts.Sync
	}
	r.noteRun(run)
	running := r.track(call)
	u.job.running, u.present = running, true
	running.cancel = r.call(call, func(at boottime.Time, result port.Result) {
		u.job.running = nil
		if running.cancelled && result.Err != nil {
			result.Err = errInterrupted
		}
		ended(at, describe(call, result.Err))
	})
}
