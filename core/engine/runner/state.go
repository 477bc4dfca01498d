package runner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Progress changes whenever [Runner.Save] would give something worth writing.
type Progress struct {
	Footprint    uint64
	phase        cluster.Phase
	started, own int
	mounts       string
}

// Progress returns the runner's. Nothing may be started under a Footprint until
// what was saved with it has been recorded.
func (r *Runner) Progress() Progress {
	progress := Progress{Footprint: r.footprint, phase: r.phase, mounts: strings.Join(r.mounts.devices, " ")}
	if r.phase == cluster.Starting || r.phase == cluster.Stopping {
		progress.phase = cluster.Idle // all three are adopted by stopping everything
		return progress
	}
	for _, u := range r.units {
		if u.started && !u.unrestored && u.reloadTo == nil {
			progress.started++
		}
		if u.own {
			progress.own++
		}
	}
	return progress
}

// Save describes what may be running, now or before the footprint next changes.
func (r *Runner) Save() port.Saved {
	saved := port.Saved{Spec: *r.spec, Phase: r.phase, Mounts: r.mounts.devices, Began: r.mounts.began}
	saved.Spec.Resources = make([]spec.Resource, len(r.units))
	for i, u := range r.units {
		saved.Spec.Resources[i] = *u.Resource
		if u.started && !u.unrestored {
			saved.Started = append(saved.Started, u.Key())
		}
		if u.own {
			saved.Own = append(saved.Own, u.Key())
		}
	}
	return saved
}

// Adopt takes over from an earlier run of the agent, which held the slot if owner
// is set. A running instance is left running; one caught midway is stopped.
func (r *Runner) Adopt(now boottime.Time, saved port.Saved, owner bool) {
	r.Configure(&saved.Spec)
	r.mounts.add(saved.Mounts)
	if owner {
		r.mounts.began = saved.Began
	}
	for _, u := range r.units {
		u.started = slices.Contains(saved.Started, u.Key())
		u.present = u.started || u.managed() && (owner || u.Standby) || u.runnable() && owner
		u.own = u.present && slices.Contains(saved.Own, u.Key())
		u.unreserved = u.present // until a check has looked
	}
	switch {
	case !owner:
	case saved.Phase == cluster.Running:
		r.enter(now, cluster.Running)
	case saved.Phase == cluster.StartFailed:
		r.enter(now, cluster.StartFailed)
		r.failure = "left half started, as rollback is off"
	default:
		r.enter(now, cluster.Stopping)
	}
}

// RecallOwnership says that the node has held the service in this boot, and has lost its records of that.
// A check finds a resource that is left, but not what its triggers did, so those of the stop are run.
func (r *Runner) RecallOwnership(mounts []string) {
	r.forgotten = true
	r.mounts.add(mounts)
}

// Forgotten reports whether that has yet to begin, as the service's file cannot be used here.
func (r *Runner) Forgotten() bool { return r.forgotten }

func (r *Runner) stopForgotten(now boottime.Time) bool {
	if !r.forgotten {
		return false
	}
	r.forgotten = false
	for _, u := range r.units {
		undoes := u.managed() && u.Hooks[spec.ActionStop].HasTriggers() || u.runnable() && u.Hooks[spec.ActionRun].Surrounds()
		if undoes && !u.Standby {
			u.present, u.forgotten = true, true
		}
	}
	if len(r.mounts.devices) > 0 || slices.ContainsFunc(r.units, func(u *unit) bool { return u.forgotten }) {
		r.enter(now, cluster.Stopping)
	}
	return true
}

// Holdings is what an instance holds while it has the slot.
type Holdings struct {
	// Claims are sorted.
	Claims []sdk.Claim
	Cuts   []sdk.Cut
	Proof  spec.Proof
	// Mounts are the disks that the service's own commands have mounted.
	Mounts []string
}

// Holdings covers all that may be running, now or before the footprint next changes.
func (r *Runner) Holdings() Holdings {
	holdings := Holdings{Proof: r.spec.Proof, Mounts: r.mounts.devices}
	if r.outgrowsProof() || r.mayBeReplaced() {
		holdings.Proof = spec.ProofWatchdog
	}
	if r.outgrowsReservations() && !holdings.Proof.Covers(spec.ProofWatchdog) {
		holdings.Proof = spec.ProofWatchdog
	}
	for _, u := range r.units {
		if u.Standby || !u.managed() && !u.runnable() && !u.present {
			continue
		}
		holdings.Claims = append(holdings.Claims, u.Claims...)
		if u.reloadTo != nil {
			holdings.Claims = append(holdings.Claims, u.reloadTo.Claims...)
		}
		holdings.Cuts = append(holdings.Cuts, u.Cuts...)
		// The file's proof leaves out what was disabled, and trusts that a cut works.
		if (u.stopFailed || !u.managed() && !u.runnable() && !u.Contained) && !holdings.Proof.Covers(spec.ProofWatchdog) {
			holdings.Proof = spec.ProofWatchdog
		}
	}
	slices.Sort(holdings.Claims)
	holdings.Claims = slices.Compact(holdings.Claims)
	return holdings
}

// Report fills in the parts of an instance's report that the runner knows.
func (r *Runner) Report(report *cluster.Instance) {
	report.Phase, report.Error, report.Failures = r.phase, r.failure, r.History.Failures()
	report.Runs, report.Snapshot, report.Audit = r.reportRuns(), r.snapshot.answer, r.audit.latest
	report.Devices, report.Action = r.reportDevices(), r.slow
	report.Unattended = r.thaw.pending && r.phase != cluster.StopFailed
	report.Copies, report.CopiesAfter = r.Copies()
	report.Replicas, report.ReplicaStuck = r.Replicas(), r.replicaStuck()
	var required []spec.Status
	var obstacles []string
	for _, u := range r.units {
		status := cluster.ResourceStatus{
			ID: u.ID, Type: u.Type, Subset: u.Subset, Status: u.shown(), Detail: u.detail, Optional: u.Optional,
			Tags: u.Tags, Container: u.Container, Job: u.runnable(), Info: r.infoOf(u),
		}
		if r.excepted(u) && !u.present {
			status.Detail = "stopped by an operator"
		}
		if r.standsFor(u) {
			if report.Resources = append(report.Resources, status); !u.Optional && u.Stage != sdk.StageJob {
				required = append(required, status.Status)
			}
		}
		if r.phase == cluster.Running && u.faulty() && u.required() && !u.bounce && r.exhausted(r.now, u) != "" {
			report.Unrecovered = true
		}
		if r.phase == cluster.Idle && r.obstructs(u) {
			obstacles = append(obstacles, obstacle(u))
		}
	}
	report.Avail, report.Obstacle = spec.Merge(required...), cluster.Shorten(strings.Join(obstacles, "; "))
	report.Doubtful = r.doubtful()
}

// replicaStuck reports whether a failed stop has left a service with replicas nothing that needs the slot.
func (r *Runner) replicaStuck() bool {
	return r.phase == cluster.StopFailed && len(r.Promotable()) > 0 && r.unitsStopped() && len(r.mounts.devices) == 0 &&
		!slices.ContainsFunc(r.units, func(u *unit) bool { return r.obstructs(u) || !u.Standby && u.checkable() && u.status == spec.Undefined })
}

// standsFor picks the part of a promotable resource that is shown: its role where it is, or should be, the primary.
func (r *Runner) standsFor(u *unit) bool {
	if !u.Promotable() {
		return true
	}
	role := r.unit(u.ID)
	return u.Primary == (role != nil && (r.phase != cluster.Idle || r.obstructs(role)))
}

func obstacle(u *unit) string {
	if u.status == spec.Up {
		return u.ID + " is up, though holdfast did not start it"
	}
	if u.doubt == unsettled {
		return fmt.Sprintf("%s may be running, and could not be stopped: %s", u.ID, u.fault())
	}
	return fmt.Sprintf("%s may be running: %s", u.ID, u.fault())
}

// Trouble names the first required resource that has failed, if one has.
func (r *Runner) Trouble() string {
	if r.failure != "" {
		return r.failure
	}
	for _, u := range r.units {
		if u.faulty() && u.required() {
			return u.ID + ": " + u.fault()
		}
	}
	return ""
}
