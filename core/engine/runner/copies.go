package runner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a copy is promoted before anything that could write to it
// starts, so that a node's report never shows a copy as older than it is.

const (
	// copyOverdue is how long one node's disk may hold up a start on the others.
	copyOverdue = 10 * time.Second
	// copyInterval is how soon a copy is read again that is unreadable, or blank under a running service.
	copyInterval = 2 * time.Second

	notRead = "it has yet to be read"
)

// localCopy is what the runner knows of this node's copy of one resource's data.
type localCopy struct {
	sdk.Copy
	// changes counts what may have altered it, seen those that Copy reflects, and probe those that a probe waits for.
	changes, seen, probe uint64
	// footprint and storage are the runner's when changes last rose for them.
	footprint uint64
	storage   int
	// after is the latest [Want.Ended] before a read.
	after cluster.Token

	// A read or a promotion is under way, never two.
	call              *pending
	readAt, overdueAt boottime.Time
	promoteAt         boottime.Time
	// unpromoted is the token under which a backup's promotion has failed. That holds no start up.
	unpromoted uint64
	// unconfirmed is set from the beginning of a start until its promotion. A restart in place has one too, as files may have gone.
	unconfirmed bool
	// hadFiles is set if it had or lacked files when it was last readable, and foundAs is the resource as which it last did.
	hadFiles bool
	foundAs  *spec.Resource

	stale staleGrants
	first firstSync
}

func (c *localCopy) current() bool { return c.seen == c.changes }

func hasHistory(c sdk.Copy) bool { return !c.Version.IsZero() || !c.Ahead.IsZero() }

// vanished reports whether a read has found neither files nor a history, as on a new disk, though the paths are the same.
func (c *localCopy) vanished(u *unit, found sdk.Copy) bool {
	return found.State == sdk.CopyBlank && !hasHistory(found) && found.Mirror && !found.Shared &&
		(c.foundAs == nil || maps.Equal(c.foundAs.Keywords, u.Keywords))
}

func (u *unit) keepsCopy() bool { return u.Copies && u.runnable() }

// writes reports whether a resource that the owner starts could change the data.
func (u *unit) writes() bool { return !u.Storage() && u.Stage != sdk.StageAddress && !u.Standby }

func (r *Runner) copyOf(id string) *localCopy {
	if r.copies[id] == nil {
		if r.copies == nil {
			r.copies = map[string]*localCopy{}
		}
		r.copies[id] = &localCopy{Copy: sdk.Copy{State: sdk.CopyUnreadable, Detail: notRead}, changes: 1, probe: 1}
	}
	return r.copies[id]
}

// anyCopy reports whether a test holds for one of the copies that the version in force keeps.
func (r *Runner) anyCopy(test func(*unit, *localCopy) bool) bool {
	return slices.ContainsFunc(r.units, func(u *unit) bool { return u.keepsCopy() && test(u, r.copyOf(u.ID)) })
}

// RecallCopies takes back what an earlier run of the agent reported, which stands until the copies can be read.
func (r *Runner) RecallCopies(copies cluster.Copies) {
	for _, earlier := range copies {
		c := r.copyOf(earlier.Resource)
		// While Consul was away, a read may have failed, or have found nothing and not known that there was something.
		if c.seen != 0 && (c.hadFiles || hasHistory(c.Copy) || !hasHistory(earlier.Copy)) {
			continue
		}
		if c.State == sdk.CopyBlank {
			c.State, c.Detail = sdk.CopyUnreadable, notRead
			c.changes++
		}
		c.hadFiles = earlier.State != sdk.CopyBlank
		earlier.State, earlier.Detail = c.State, c.Detail
		c.Copy = earlier.Copy
	}
}

// CopyChanged has a copy read again, as after a receive.
func (r *Runner) CopyChanged(id string) {
	if c := r.copies[id]; c != nil {
		c.changes++
	}
}

func (r *Runner) rereadCopies() {
	for _, c := range r.copies {
		c.changes++
		c.unconfirmed = r.phase == cluster.Starting
	}
}

func (r *Runner) probeCopies() {
	for _, c := range r.copies {
		c.changes++
		c.probe = c.changes
	}
}

func (r *Runner) copiesProbed() bool {
	return !r.anyCopy(func(_ *unit, c *localCopy) bool { return c.seen < c.probe || c.footprint != r.footprint })
}

// Copies are the node's, and after is the latest [Want.Ended] that they were all read after.
func (r *Runner) Copies() (copies cluster.Copies, after cluster.Token) {
	for _, u := range r.units {
		if !u.keepsCopy() {
			continue
		}
		c := r.copyOf(u.ID)
		if copies == nil || c.after < after {
			after = c.after
		}
		copies = append(copies, cluster.Copy{Resource: u.ID, Copy: c.Copy})
	}
	return copies, after
}

// owesPromotion is true of a copy that this node is to write to, and that does not say so yet.
func (r *Runner) owesPromotion(u *unit, c *localCopy) bool {
	ownership := r.want.Ownership
	if !r.active() || ownership == nil {
		return r.phase == cluster.Starting
	}
	token := ownership.Grant.FencingToken
	promoted := c.Ahead.Token == token && c.Ahead.Cluster == ownership.Grant.Cluster && c.seen != 0
	return r.mayRun(u) && c.unpromoted != token && (!promoted || c.unconfirmed && r.phase == cluster.Starting)
}

// awaitsPromotion reports whether a resource's start has to wait. A copy that no sync has touched
// is promoted before all else, so that it stays the chosen one even if the start fails early.
func (r *Runner) awaitsPromotion(next *unit) bool {
	// An agent that has ended between a last sync and the release leaves a running instance whose copy is not promoted.
	restarting := r.phase == cluster.Running && next.writes() && !next.started
	return !next.Standby && (r.phase == cluster.Starting || restarting) && r.anyCopy(func(u *unit, c *localCopy) bool {
		return r.owesPromotion(u, c) && (next.writes() || c.unsynced())
	})
}

func (c *localCopy) unsynced() bool { return c.State == sdk.CopyWhole && c.Version.IsZero() }

// reconcileCopies reads and promotes the copies.
func (r *Runner) reconcileCopies(now boottime.Time) {
	if !slices.ContainsFunc(r.units, (*unit).keepsCopy) {
		return
	}
	// beneath is set while something has yet to start that comes before the first writer.
	storage, mounting, beneath, held := 0, false, false, false
	for _, u := range r.units {
		if u.Storage() && u.started && !u.faulty() {
			storage++
		}
		due := r.wanted(u) && !u.started && r.blocker(u) == nil
		mounting = mounting || u.Storage() && u.Standby && (u.action != nil || due && !r.want.Frozen)
		held = held || u.writes() && due
		beneath = beneath || !held && (u.action != nil || due)
	}
	for _, u := range r.units {
		if !u.keepsCopy() {
			continue
		}
		c := r.copyOf(u.ID)
		if c.footprint != r.footprint || c.storage != storage && r.phase == cluster.Idle {
			c.changes++
			c.probe, c.footprint, c.storage = c.changes, r.footprint, storage
		}
		promotable := r.owesPromotion(u, c) && r.want.Grant != nil && r.want.Ownership != nil &&
			r.givingUp == nil && r.phase != cluster.StartFailed
		switch {
		case c.call != nil && c.call.kind == port.CallReadCopy && r.due(now, c.overdueAt):
			c.State, c.Detail = sdk.CopyUnreadable, fmt.Sprintf("it has not been read after %s", copyOverdue)
			if !c.current() {
				r.wake(now) // a stop may be waiting for the read
			}
			c.seen, c.after = c.changes, max(c.after, r.want.Ended)
			// A start that depends on the read gives it as long as it would give a resource.
			if promotable && (!r.mayHaveLostFiles(u, c) || r.due(now, c.overdueAt.Add(r.spec.Timeouts.Start))) {
				c.call.abort()
			}
		case c.call != nil:
		case promotable && c.current() && (!beneath || c.unsynced()) && r.due(now, c.promoteAt):
			r.promote(now, u, c)
		case mounting && !r.active():
		case !c.current() || c.after < r.want.Ended || r.due(now, c.readAt):
			r.readCopy(now, u, c)
		}
	}
}

func (r *Runner) readCopy(now boottime.Time, u *unit, c *localCopy) {
	changes, ended := c.changes, r.want.Ended
	// A read may have to look at every file, as a sync does. Past copyOverdue, the other nodes do not wait for it.
	call := port.Call{Kind: port.CallReadCopy, Resource: u.Resource, Detach: c.after < ended, Timeout: r.spec.Timeouts.Sync}
	c.call, c.overdueAt = &pending{kind: port.CallReadCopy}, now.Add(copyOverdue)
	r.wake(c.overdueAt)
	c.call.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		c.call, c.seen, c.after = nil, max(c.seen, changes), max(c.after, ended)
		if result.Err != nil {
			result.Copy = c.Copy
			result.Copy.State, result.Copy.Detail = sdk.CopyUnreadable, describe(call, result.Err).Error()
		}
		r.takeCopy(now, u, c, result.Copy)
	})
}

// mayHaveLostFiles reports whether a copy has not been seen to be still what it was chosen as. A promotion
// takes whatever it finds, so only a read can tell that files have gone since.
func (r *Runner) mayHaveLostFiles(u *unit, c *localCopy) bool {
	chosen := r.want.Ownership.Chosen.Of(u.ID)
	if !c.Mirror || chosen == nil {
		return false
	}
	gone := c.State == sdk.CopyUnreadable || c.vanished(u, c.Copy) && r.phase == cluster.Starting
	return c.State == sdk.CopyPartial && chosen.State != sdk.CopyPartial || gone && chosen.State == sdk.CopyWhole
}

func (r *Runner) promote(now boottime.Time, u *unit, c *localCopy) {
	changes := c.changes
	call := port.Call{Kind: port.CallPromote, Resource: u.Resource, Grant: *r.want.Grant, Timeout: r.remaining(now, r.spec.Timeouts.Start)}
	if r.mayHaveLostFiles(u, c) {
		r.promotionFailed(now, u, c, call, errors.New(cmp.Or(c.Detail, "its files are gone")))
		r.wake(now)
		return
	}
	c.call = &pending{kind: port.CallPromote}
	c.call.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		owner := sdk.Version{Cluster: call.Grant.Cluster, Token: call.Grant.FencingToken}
		if result.Err == nil && result.Copy.State != sdk.CopyUnreadable && !result.Copy.Ahead.SameOwner(owner) {
			result.Err = errors.New("its driver has not recorded this owner")
		}
		if c.call, result.Err = nil, c.stale.judge(now, result.Err); result.Err == nil {
			c.seen, c.first, c.unconfirmed = max(c.seen, changes), firstSync{owed: true}, false
			c.promoteAt = now.Add(staleGrantDelay) // should a later read not show it
			r.takeCopy(now, u, c, result.Copy)
			return
		}
		c.changes++ // it may have had effect
		r.promotionFailed(now, u, c, call, describe(call, result.Err))
	})
}

func (r *Runner) promotionFailed(now boottime.Time, u *unit, c *localCopy, call port.Call, err error) {
	detail := cluster.Shorten("its copy cannot be put to use: " + err.Error())
	switch {
	case errors.Is(err, sdk.ErrLeaseEnded) || r.want.Ownership == nil || !r.active(),
		r.phase == cluster.StartFailed && (c.Mirror || c.seen == 0): // the next try of the start has to promote it
		c.promoteAt = now.Add(staleGrantDelay)
	case r.phase == cluster.Starting && (c.Mirror || c.seen == 0) && sdk.IsCondition(err):
		u.setback.begin(now, detail, 0)
		r.giveWay(u, detail)
	case r.phase == cluster.Starting && r.givingUp == nil && (c.Mirror || c.seen == 0):
		u.status, u.detail, u.counted = spec.Down, detail, false
		r.count(now, u)
		r.rollBack(u) // even with rollback = false, as no program has started
	default:
		// Each of its runs tries again.
		c.unpromoted = call.Grant.FencingToken
		r.env.Event(cluster.Event{Kind: cluster.EventFailure, Resource: u.ID, Message: detail})
	}
}

func (r *Runner) takeCopy(now boottime.Time, u *unit, c *localCopy, found sdk.Copy) {
	for _, path := range found.SetAside {
		if !slices.Contains(c.SetAside, path) {
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: "files that had diverged are set aside in " + path})
		}
	}
	found.Detail = cluster.Shorten(found.Detail)
	if c.hadFiles && hasHistory(c.Copy) && c.vanished(u, found) { // the driver cannot know
		found.State, found.Detail, found.Version, found.Ahead = sdk.CopyPartial, "its files and its history are gone", c.Version, c.Ahead
	}
	if found.State != sdk.CopyUnreadable {
		c.hadFiles = found.State != sdk.CopyBlank
	}
	if found.State == sdk.CopyWhole || found.State == sdk.CopyPartial {
		c.foundAs = u.Resource
	}
	c.Copy, c.readAt = found, r.nextCheck(now, u)
	if found.State == sdk.CopyUnreadable || found.State == sdk.CopyBlank && r.active() {
		c.readAt = now.Add(copyInterval)
	}
}
