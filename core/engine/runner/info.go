package runner

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// gatherInfo asks a running resource's driver for its facts, on info_schedule.
func (r *Runner) gatherInfo(now boottime.Time, u *unit) {
	if r.phase != cluster.Running || !u.started || r.spec.InfoSchedule == "" || !r.due(now, u.infoAt) {
		return
	}
	if r.want.Busy && u.infoAt == 0 {
		u.infoAt = now.Add(time.Second)
		r.wake(u.infoAt)
		return
	}
	wait, ever := r.env.UntilNext(r.spec.InfoSchedule)
	if u.infoAt = never; !ever {
		return
	}
	call := port.Call{Kind: port.CallInfo, Resource: u.Resource, Timeout: r.spec.Timeouts.Status}
	r.env.Call(call, func(at boottime.Time, result port.Result) {
		if errors.Is(result.Err, sdk.ErrUnsupported) || !u.started {
			return
		}
		u.infoAt, u.informedAt, u.info = at.Add(wait), at, nil
		if result.Err != nil {
			result.Info = map[string]string{"error": result.Err.Error()}
		}
		size := 0
		for _, key := range slices.Sorted(maps.Keys(result.Info)) {
			if size += len(key) + len(result.Info[key]) + 16; size <= cluster.MaxMessage {
				if u.info == nil {
					u.info = map[string]string{}
				}
				u.info[cluster.Shorten(key)] = cluster.Shorten(result.Info[key])
			}
		}
	})
}

// Routine is something that the runner does by one of its service's schedules.
type Routine struct {
	// Keyword names the schedule.
	Keyword, Schedule string
	// Last and Next are zero for never.
	Last, Next time.Time
}

// Routines lists the checks and the gathering of facts. Jobs are in the report.
func (r *Runner) Routines(now boottime.Time) []Routine {
	if r.spec == nil {
		return nil
	}
	routine := func(keyword, schedule string, times func(*unit) (last, next boottime.Time)) Routine {
		last, next := boottime.Time(0), never
		for _, u := range r.units {
			if u.checkable() {
				l, n := times(u)
				last, next = max(last, l), min(next, max(n, now))
			}
		}
		wall := func(t boottime.Time) time.Time {
			if t == 0 || t == never {
				return time.Time{}
			}
			return shownTime(r.env.Wall().Add(t.Sub(now)))
		}
		return Routine{Keyword: keyword, Schedule: schedule, Last: wall(last), Next: wall(next)}
	}
	checks := func(applies func(*unit) bool) func(*unit) (last, next boottime.Time) {
		return func(u *unit) (last, next boottime.Time) {
			if !applies(u) || u.hasOwnInterval() {
				return 0, never
			}
			return u.checkedAt, u.checkAt
		}
	}
	return append([]Routine{
		routine("status_schedule", r.spec.StatusSchedule, checks(func(*unit) bool { return true })),
		routine("monitor_schedule", r.spec.MonitorSchedule, checks((*unit).monitored)),
		routine("info_schedule", r.spec.InfoSchedule, func(u *unit) (last, next boottime.Time) {
			if !u.started {
				return 0, never
			}
			return u.informedAt, u.infoAt
		}),
	}, r.auditRoutine()...)
}

// infoOf gives a primary role its replica's facts.
func (r *Runner) infoOf(u *unit) map[string]string {
	if u.Primary {
		for replica := range r.eachReplica {
			if replica.ID == u.ID {
				return replica.info
			}
		}
	}
	return u.info
}
