package runner

import (
	"cmp"
	"errors"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// busyReplica is in a call that may take hours, and says nothing about who holds the service.
func (u *unit) busyReplica() bool {
	return u.IsReplica() && (u.action != nil || u.bounce)
}

// beingDemoted is true of a replica while its primary role is stopped. That may stop the replica too, which is no failure.
func (r *Runner) beingDemoted(u *unit) bool {
	if !u.IsReplica() {
		return false
	}
	role := r.unit(u.ID)
	return role != nil && role.Primary && role.action != nil && role.action.kind == port.CallStop
}

func (u *unit) catchingUp() bool { return u.action != nil && u.action.kind == port.CallFollow }

// awaitsReplica holds up a start. A replica that has been the primary is read before it starts again, as the next primary waits for that.
func (r *Runner) awaitsReplica(u *unit) bool {
	if !u.Promotable() {
		return false
	}
	c, want := r.replicaOf(u.ID), r.want.Replications[u.ID]
	switch undecided := want == nil || want.Record == nil && want.Refusal == ""; {
	case u.started && !r.owesProvision(u):
		return false
	case u.Primary:
		return undecided || !c.current() ||
			want.Record != nil && (!want.Durable || c.confirmation.stage == widening || outdatedBy(u, want.Record))
	case r.owesProvision(u):
		return undecided
	}
	return want == nil || r.phase == cluster.Stopping || c.After < want.Ended ||
		r.phase == cluster.Idle && r.want.Ownership != nil && r.want.Ownership.Release != ""
}

// noteReplicaAction follows each action of a promotable resource.
func (r *Runner) noteReplicaAction(u *unit, kind port.CallKind, result port.Result) {
	c := r.replicaOf(u.ID)
	c.changes++
	switch {
	case kind == port.CallStart && !u.Primary:
		c.following, c.Unattached, c.started = 0, "", c.changes
	case kind == port.CallStop && u.Primary, kind == port.CallProvision && result.Created:
		r.startReplicaAgain(u.ID)
	}
}

// startReplicaAgain is for after a call that may have left it stopped.
func (r *Runner) startReplicaAgain(id string) {
	for u, c := range r.eachReplica {
		if u.ID == id {
			u.stopLooking()
			u.started, u.counted, c.following, c.Unattached = false, false, 0, ""
		}
	}
}

// restartReplica recovers one that is not the primary's, and reports whether it has begun to. That counts
// nothing and never gives up: the service does not depend on it, but its next failover does.
func (r *Runner) restartReplica(now boottime.Time, u *unit) bool {
	c := r.replicaOf(u.ID)
	if !u.counted {
		if reason := cluster.Shorten(u.fault()); reason != c.Failed {
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: "its replica has failed: " + reason})
			c.Failed = reason
		}
		u.counted = true
		c.restart.fail(now)
	}
	if r.want.Frozen || u.lack.lasts() || !r.due(now, c.restart.at) {
		return false
	}
	u.bounce, u.started = true, u.present
	return true
}

// RestartReplicas restarts those that are named or, with no names, those with a setting that waits for it.
func (r *Runner) RestartReplicas(ids []string) (some bool) {
	for u, c := range r.eachReplica {
		if slices.Contains(ids, u.ID) || len(ids) == 0 && c.RestartPending {
			u.bounce, c.Failed, c.Unattached, some = true, "", "", true
		}
	}
	return some
}

// ReplicasSettled reports whether each replica follows the primary, if there is one, or has been found unable to.
func (r *Runner) ReplicasSettled() (settled bool, err error) {
	for u, c := range r.eachReplica {
		switch t := c.topology; {
		case !r.wanted(u) || r.want.Frozen:
		case cmp.Or(c.Failed, c.Unattached) != "":
			return true, errors.New(u.ID + ": " + cmp.Or(c.Failed, c.Unattached))
		case r.blocker(u) != nil:
			return true, errors.New(u.ID + ": " + r.blocker(u).ID + " is not up")
		case !u.started || u.busyReplica() || !c.current() || t.Promoted && c.following != t.Token:
			return false, nil
		}
	}
	return true, nil
}
