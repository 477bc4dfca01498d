package runner

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The pause after a first sync that has failed doubles between these.
const (
	firstSyncRetry = 5 * time.Second
	longestRetry   = 10 * time.Minute
)

// firstSync is how far an owner has got with giving each other node a copy of its own data.
type firstSync struct {
	// owed is set from a promotion until the next run.
	owed bool
	// tried are the nodes that lacked a copy when the last run began.
	tried   []cluster.Peer
	failed  bool
	pause   time.Duration
	retryAt boottime.Time
	// reportedBy is when the receivers should have told of the last run.
	reportedBy boottime.Time
}

// owesFirstSync reports whether a sync is to run now, whatever its schedule: until
// one has, the loss of this node would leave the service nowhere to go.
func (r *Runner) owesFirstSync(now boottime.Time, u *unit) bool {
	if !u.keepsCopy() {
		return false
	}
	c, lacking := r.copyOf(u.ID), r.want.Lacking[u.ID]
	f := &c.first
	f.tried = slices.DeleteFunc(f.tried, func(peer cluster.Peer) bool { return !slices.Contains(lacking, peer) })
	if c.State != sdk.CopyWhole || !c.current() || r.owesPromotion(u, c) {
		return false
	}
	// The other nodes of a flex service lack each sync until their reports of it have come.
	newcomer := len(lacking) > len(f.tried) && (!r.want.Flex || r.due(now, f.reportedBy))
	return f.owed || newcomer || f.failed && len(lacking) > 0 && r.due(now, f.retryAt)
}

// beginSync returns what is to be told how a run ended.
func (r *Runner) beginSync(u *unit) func(boottime.Time, error) {
	if !u.keepsCopy() {
		return func(boottime.Time, error) {}
	}
	c := r.copyOf(u.ID)
	c.first.owed, c.first.tried = false, slices.Clone(r.want.Lacking[u.ID])
	return func(now boottime.Time, err error) {
		c.changes++
		f := &c.first
		if f.failed, f.pause = err != nil, min(max(2*f.pause, firstSyncRetry), longestRetry); err == nil {
			f.pause = 0
		}
		f.retryAt, f.reportedBy = now.Add(f.pause), now.Add(firstSyncRetry)
	}
}

// missingBase refuses a sync whose storage is not up: a mirror of nothing would wipe its target.
func (r *Runner) missingBase(u *unit) error {
	// What has just been found whole is there, even if its service could not start.
	if u.keepsCopy() && r.phase == cluster.Stopping && r.copyOf(u.ID).Mirror && r.copyOf(u.ID).State == sdk.CopyWhole {
		return nil
	}
	for _, base := range r.units {
		if u.Syncs() && base.Storage() && base != u && base.managed() && base.required() && (!base.started || base.faulty()) {
			return fmt.Errorf("%s is not up", base.ID)
		}
	}
	return nil
}

func (r *Runner) syncing() bool {
	return slices.ContainsFunc(r.units, func(u *unit) bool { return u.job.running != nil && u.Syncs() })
}

// awaitSyncs reports whether a planned stop has to wait, or has been refused.
func (r *Runner) awaitSyncs(now boottime.Time) bool {
	ownership := r.want.Ownership
	if !ownership.planned() || r.phase != cluster.Running || !r.syncing() && r.refusal == "" {
		r.waitingSince = 0
		return false
	}
	if r.waitingSince == 0 {
		r.waitingSince = now
		r.env.Event(cluster.Event{Kind: cluster.EventStop, Message: "waiting for the syncs under way"})
	}
	if !r.due(now, r.waitingSince.Add(r.spec.Timeouts.WaitSyncs)) {
		return true
	}
	if !ownership.Forced {
		r.refusal = fmt.Sprintf("a sync is still running after wait_syncs_timeout, %s", r.spec.Timeouts.WaitSyncs)
	}
	return !ownership.Forced
}

// lastSyncs is how far a stop has got with them.
type lastSyncs struct {
	owed bool
	// ran is set if the instance had come up, and read once the copies were asked for after its programs.
	ran, read bool
	// waited is set while the guard lacks the record. That can take long, so the copies are read again afterwards.
	waited bool
	begun  []*unit
}

// owesLateSync is true of an instance that stopped while it could make no last sync, and is now to be given up.
func (r *Runner) owesLateSync() bool {
	ownership := r.want.Ownership
	return ownership != nil && ownership.Release != "" && r.syncedUnder != ownership.Grant.FencingToken &&
		r.anyCopy(func(u *unit, c *localCopy) bool { return r.mayRun(u) && c.Mirror && !c.Ahead.IsZero() })
}

// hasNews reports whether a sync may have anything for the other nodes.
func (r *Runner) hasNews(u *unit) bool {
	if !u.keepsCopy() {
		return r.last.ran
	}
	switch c := r.copyOf(u.ID); c.State {
	case sdk.CopyBlank:
		return r.last.ran && r.want.Ownership.moving()
	case sdk.CopyPartial:
		// Under a healthy service it may be an emptied spool. Otherwise its loss may be what failed.
		return r.last.ran && r.want.Ownership.planned()
	case sdk.CopyUnreadable:
		return r.last.ran // no program vouches for what is there otherwise
	default:
		return r.last.ran || !c.Ahead.IsZero()
	}
}

// lastSync runs the syncs of an instance that is being given up, once its programs have
// stopped and before its storage does. It reports whether the stop has to wait.
func (r *Runner) lastSync(now boottime.Time) bool {
	ownership, last := r.want.Ownership, &r.last
	if r.phase != cluster.Stopping || !last.owed {
		return false
	}
	done := func() bool {
		if last.owed = false; last.read {
			r.phaseEnds = now.Add(r.spec.Timeouts.Stop)
		}
		r.wake(now)
		return false
	}
	if ownership == nil || r.want.Mode == Active && r.givingUp == nil {
		return done() // the lease has ended, or the instance is to start again here
	}
	if !last.read {
		if slices.ContainsFunc(r.units, func(u *unit) bool { return r.mustStop(u) && !u.Storage() && u.Stage != sdk.StageAddress }) {
			return false
		}
		last.read = true
		r.rereadCopies()
	}
	unread := func(_ *unit, c *localCopy) bool { return !c.current() }
	if last.waited && ownership.Recorded {
		r.rereadCopies()
	}
	if last.waited = !ownership.Recorded; last.waited || r.anyCopy(unread) {
		return true
	}
	grant := ownership.Grant
	if grant.Last = sdk.BeforeMove; ownership.Release == cluster.ReleaseStopped {
		grant.Last = sdk.BeforeStop
	}
	for _, u := range r.units {
		if u.Syncs() && r.mayRun(u) && !slices.Contains(last.begun, u) && r.hasNews(u) {
			last.begun = append(last.begun, u)
			r.run(now, u, grant)
		}
	}
	if r.syncing() || r.anyCopy(unread) {
		return true
	}
	for _, u := range last.begun {
		// Data that moves with the service needs no sync to get there.
		shared := u.keepsCopy() && r.copyOf(u.ID).Shared
		if failure := r.lastRun(u.ID).Error; failure != "" && ownership.moving() && !ownership.Forced && !shared {
			r.refusal = fmt.Sprintf("the last sync, %s, failed: %s", u.ID, failure)
		}
	}
	r.syncedUnder = grant.FencingToken
	return done()
}

// Refusal says why a planned stop must be called off, so as not to leave the
// next owner an old copy. It lasts until the instance is wanted again, or the stop is forced.
func (r *Runner) Refusal() string {
	if ownership := r.want.Ownership; ownership != nil && ownership.Forced {
		return ""
	}
	return r.refusal
}
