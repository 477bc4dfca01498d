package runner

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a replica is reported as read after a primary only if it was detached from that before
// the read began, and it follows only a primary that has not ended. So what placement compares can no longer grow.

const (
	// replicaInterval is how old a reported position or lag may be.
	replicaInterval = 5 * time.Second
	// The pause between a replica's restarts, and between its tries to follow, doubles between these.
	shortestReplicaPause, longestReplicaPause = 250 * time.Millisecond, 30 * time.Second
)

// Replication is how the cluster stands for one promotable resource.
type Replication struct {
	Topology sdk.Topology
	// Ended is the token of the last primary, once that is proved to have ended.
	Ended cluster.Token
	// MayFollow is set while the node can trust that the topology's primary has not, and is another node.
	MayFollow bool
	// Record is set on the owner, once it names this node in a slot that no earlier run of the agent can still change.
	// Refusal says why it will not name this node.
	Record  *cluster.Primary
	Refusal string
	Adopt   bool
	// Durable is set once no restore of Consul can lose Record unnoticed. The driver is told of it only then.
	Durable bool
	// Grant is set with Record while the node has its lease, even as it gives the service up.
	Grant *sdk.Grant
	// Others are the service's other nodes. Available are those that are to keep a replica,
	// and Following those whose replicas name this primary.
	Others, Available, Following []string
	// Heirs are the available nodes that nothing but their replicas could keep from taking over.
	Heirs []string
	// DataElsewhere is set if another node has data, so that none is to be made here.
	DataElsewhere bool
}

// replica is what the runner knows of this node's copy of one promotable resource.
type replica struct {
	cluster.Replica
	// changes counts what may have altered it, and seen those that Replica reflects.
	// probe are those that a probe waits for, and started those up to its last start.
	changes, seen, probe, started uint64
	footprint                     uint64
	reading, watching, informing  *pending
	readAt, watchAt, informAt     boottime.Time
	// topology is the latest, and told is set once the driver has it.
	topology sdk.Topology
	told     bool
	// detached is the latest [Replication.Ended] from which it is, and tried the latest for which that has been tried.
	detached, tried cluster.Token
	detachFailure   string
	// endedAt is when a read after an end became due, and startingAt when a start did.
	endedAt, startingAt boottime.Time
	// following is the token of the primary that it follows, or is being made to.
	following       uint64
	attach, restart backoff
	confirmation    confirmation
}

// backoff spaces out the tries of something that keeps failing. The first is made at once.
type backoff struct {
	at    boottime.Time
	pause time.Duration
}

func (b *backoff) fail(now boottime.Time) {
	if now.Sub(b.at) > 2*longestReplicaPause {
		b.pause = 0
	}
	b.at, b.pause = now.Add(b.pause), min(max(2*b.pause, shortestReplicaPause), longestReplicaPause)
}

func (c *replica) current() bool { return c.seen == c.changes }

func (r *Runner) replicaOf(id string) *replica {
	if r.replicas[id] == nil {
		if r.replicas == nil {
			r.replicas = map[string]*replica{}
		}
		unread := sdk.Replica{State: sdk.CopyUnreadable, Detail: "it has yet to be read", Role: sdk.RoleStopped}
		r.replicas[id] = &replica{Replica: cluster.Replica{Resource: id, Replica: unread}, changes: 1, probe: 1}
	}
	return r.replicas[id]
}

// eachReplica yields those that the version in force has the node keep.
func (r *Runner) eachReplica(yield func(*unit, *replica) bool) {
	for _, u := range r.units {
		if u.IsReplica() && u.managed() && !yield(u, r.replicaOf(u.ID)) {
			return
		}
	}
}

// Promotable lists the resources for which [Want.Replications] is needed.
func (r *Runner) Promotable() (ids []string) {
	for u := range r.eachReplica {
		ids = append(ids, u.ID)
	}
	return ids
}

// Topology is for each call of a promotable resource.
func (r *Runner) Topology(id string) sdk.Topology { return r.replicaOf(id).topology }

// RecallReplicas takes back what an earlier run of the agent reported, which stands until the replicas can be read.
func (r *Runner) RecallReplicas(earlier cluster.Replicas) {
	for _, reported := range earlier {
		if c := r.replicaOf(reported.Resource); c.seen == 0 || c.State == sdk.CopyUnreadable && c.Version.IsZero() {
			c.Version, c.Facts, c.SetAside = reported.Version, reported.Facts, reported.SetAside
		}
	}
}

// Replicas are for the report.
func (r *Runner) Replicas() (replicas cluster.Replicas) {
	for u, c := range r.eachReplica {
		reported := c.Replica
		reported.Replication = u.Replication
		if role := r.unit(u.ID); role != nil && r.promoted(role) {
			reported.Promoted = c.confirmation.token
		}
		replicas = append(replicas, reported)
	}
	return replicas
}

func (r *Runner) replicasProbed() bool {
	for _, c := range r.eachReplica {
		if c.seen < c.probe || c.footprint != r.footprint {
			return false
		}
	}
	return true
}

// takeTopologies comes before any call of an Advance.
func (r *Runner) takeTopologies() {
	for u, c := range r.eachReplica {
		if want := r.want.Replications[u.ID]; want != nil {
			c.topology.Serial = want.Topology.Serial
			c.topology, c.told = want.Topology, c.told && reflect.DeepEqual(c.topology, want.Topology)
		}
	}
}

// reconcileReplicas keeps each replica read, informed, and attached to the primary or to nobody.
func (r *Runner) reconcileReplicas(now boottime.Time) {
	for id, c := range r.replicas {
		if !slices.ContainsFunc(r.units, func(u *unit) bool { return u.ID == id && u.IsReplica() && u.managed() }) {
			c.close()
		}
	}
	for u, c := range r.eachReplica {
		if c.footprint != r.footprint {
			c.changes++
			c.probe, c.footprint, c.told = c.changes, r.footprint, false
			c.watching.abort()
		}
		if want := r.want.Replications[u.ID]; want != nil {
			r.attach(now, u, c, want)
			r.confirm(now, u, c, want)
			r.inform(now, u, c)
			r.noteOverdue(now, c, want)
		}
		r.watchReplica(now, u, c)
		if c.reading == nil && (!c.current() || r.due(now, c.readAt)) {
			r.readReplica(now, u, c)
		}
		r.noteStarting(now, u, c)
	}
}

func (c *replica) close() {
	c.reading.abort()
	c.watching.abort()
	c.informing.abort()
}

// missingStorage names what a replica lies on, and is not up. Its copy would look blank.
func (r *Runner) missingStorage(u *unit) error {
	for _, base := range r.units {
		if u.DependsOn(base.Resource) && base.managed() && base.required() && base.status != spec.Up && base.status != spec.NotApplicable {
			return fmt.Errorf("%s is not up", base.ID)
		}
	}
	return nil
}

func (r *Runner) readReplica(now boottime.Time, u *unit, c *replica) {
	changes, after, failure := c.changes, c.tried, ""
	if c.detached < c.tried {
		failure = "it cannot be detached from the last primary: " + c.detachFailure
	}
	take := func(now boottime.Time, result port.Result) {
		found := result.Replica
		if result.Err != nil {
			found, failure = c.Replica.Replica, cmp.Or(failure, result.Err.Error())
			found.Streaming = false
		}
		if after < c.After { // it was overdue, and has ended before it could be cancelled
			failure = cmp.Or(failure, "it has yet to be read again")
		}
		if failure != "" {
			found.State, found.Detail = sdk.CopyUnreadable, failure
		}
		for _, path := range found.SetAside {
			if !slices.Contains(c.SetAside, path) {
				r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: "data that had diverged is set aside in " + path})
			}
		}
		found.Detail, found.Unfit = cluster.Shorten(found.Detail), cluster.Shorten(found.Unfit)
		c.Replica.Replica, c.After, c.seen, c.readAt = found, max(c.After, after), max(c.seen, changes), now.Add(replicaInterval)
		if found.State == sdk.CopyUnreadable {
			c.readAt = now.Add(copyInterval)
		}
	}
	if err := r.missingStorage(u); err != nil {
		take(now, port.Result{Err: err})
		r.wake(now)
		return
	}
	call := port.Call{Kind: port.CallReadReplica, Resource: u.Resource, Started: u.own, Timeout: copyOverdue}
	c.reading = &pending{kind: call.Kind}
	c.reading.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		c.reading, result.Err = nil, describe(call, result.Err)
		take(now, result)
	})
}

// noteOverdue keeps one node's slow replica from holding up a promotion on the others.
func (r *Runner) noteOverdue(now boottime.Time, c *replica, want *Replication) {
	if c.After >= want.Ended {
		c.endedAt = 0
		return
	}
	if c.endedAt = cmp.Or(c.endedAt, now); r.due(now, c.endedAt.Add(copyOverdue)) {
		c.reading.abort() // it may have begun before the detach
		if c.After = want.Ended; c.tried < want.Ended {
			c.tried, c.detachFailure = want.Ended, "it is busy"
		}
		c.State, c.Detail = sdk.CopyUnreadable, fmt.Sprintf("it has not been detached and read after %s", copyOverdue)
		c.changes++
	}
}

func (r *Runner) noteStarting(now boottime.Time, u *unit, c *replica) {
	if u.started && !u.faulty() && !u.unchecked {
		c.Failed = ""
	}
	if !r.wanted(u) || c.Failed != "" || u.started && c.seen >= c.started {
		c.Starting, c.Slow, c.startingAt = false, false, 0
		return
	}
	c.startingAt = cmp.Or(c.startingAt, now)
	c.Starting = !r.due(now, c.startingAt.Add(copyOverdue))
	c.Slow = !c.Starting && (u.started || u.action != nil && u.action.kind == port.CallStart)
}

func (r *Runner) watchReplica(now boottime.Time, u *unit, c *replica) {
	if c.watching != nil || !r.due(now, c.watchAt) {
		return
	}
	c.watching = &pending{kind: port.CallWatchReplica}
	c.watching.cancel = r.env.Call(port.Call{Kind: port.CallWatchReplica, Resource: u.Resource}, func(now boottime.Time, result port.Result) {
		switch {
		case result.Ongoing:
			c.readAt = now
			if c.reading != nil {
				c.changes++
			}
		case result.Err == nil:
			c.watching, c.watchAt = nil, now.Add(replicaInterval)
		default:
			c.watching, c.watchAt = nil, now.Add(rewatchDelay)
		}
	})
}

func (r *Runner) inform(now boottime.Time, u *unit, c *replica) {
	if c.told || c.informing != nil || !r.due(now, c.informAt) {
		return
	}
	c.told, c.informing = true, &pending{kind: port.CallInform}
	// It may land after a reload that is under way, and must not undo it.
	call := port.Call{Kind: port.CallInform, Resource: cmp.Or(u.reloadTo, u.Resource), Started: u.own, Timeout: copyOverdue}
	c.informing.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		if c.informing, c.readAt = nil, now; result.Err != nil {
			c.told, c.informAt = false, now.Add(copyInterval)
		}
	})
}

// attach detaches a replica from a primary that has ended, or has it follow one that has been promoted.
func (r *Runner) attach(now boottime.Time, u *unit, c *replica, want *Replication) {
	t := c.topology
	if c.following != t.Token {
		if c.following, c.Unattached = 0, ""; u.action != nil && u.action.kind == port.CallFollow {
			u.action.abort()
		}
	}
	if t.Token != 0 && uint64(max(c.tried, c.After)) >= t.Token { // a recovery has taken that primary's end back
		c.detached, c.tried, c.After = 0, 0, 0
	}
	// A replica with no data passes its checks, so only the read tells that it has to be filled again.
	if c.following != 0 && c.Unattached == "" && u.action == nil && c.current() && c.State == sdk.CopyBlank && !r.want.Frozen {
		c.Unattached = "its data is gone"
		c.attach.fail(now)
	}
	switch role := r.unit(u.ID); {
	case u.action != nil || role != nil && role.present || r.provisions():
	case c.detached < want.Ended:
		if c.tried < want.Ended || r.due(now, c.attach.at) {
			r.detach(now, u, c, want.Ended)
		}
	case !want.MayFollow || !t.Promoted || c.following == t.Token && c.Unattached == "":
	case !u.started || u.faulty() || u.unchecked || u.reloadTo != nil || r.mustStop(u) || r.incoming != nil:
	case c.Version.Cluster == t.Cluster && c.Version.Token > t.Token: // the view is older than the copy
	case c.following != t.Token || r.due(now, c.attach.at):
		r.follow(u, c)
	}
}

func (r *Runner) detach(now boottime.Time, u *unit, c *replica, ended cluster.Token) {
	done := func(now boottime.Time, result port.Result, _ bool) {
		if c.tried = max(c.tried, ended); result.Err == nil {
			c.detached = ended
			return
		}
		c.detachFailure = result.Err.Error()
		c.attach.fail(now)
	}
	if err := r.missingStorage(u); err != nil {
		done(now, port.Result{Err: err}, false)
		c.attach.at = now.Add(shortestReplicaPause)
		c.changes++
		r.wake(c.attach.at)
		return
	}
	r.act(u, port.Call{Kind: port.CallDetach, Resource: u.Resource, Timeout: r.spec.Timeouts.Status}, done)
}

func (r *Runner) follow(u *unit, c *replica) {
	t := c.topology
	if c.following != t.Token {
		c.following, c.attach = t.Token, backoff{}
	}
	call := port.Call{Kind: port.CallFollow, Resource: u.Resource, Timeout: r.spec.Timeouts.Sync}
	r.act(u, call, func(now boottime.Time, result port.Result, aborted bool) {
		u.unchecked, u.checkAt = true, now
		switch {
		case aborted || c.following != t.Token:
			c.following = 0
		case result.Err != nil:
			reason := cluster.Shorten("it cannot follow " + t.Primary + ": " + result.Err.Error())
			if reason != c.Unattached {
				r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: reason})
			}
			c.Unattached = reason
			c.attach.fail(now)
		default:
			if c.Unattached = ""; uint64(c.tried) < t.Token {
				c.detached = c.tried // it has left that primary for a later one
			}
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "follows " + t.Primary})
		}
	})
}
