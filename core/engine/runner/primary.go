package runner

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: the slot's record of a primary is true at every instant. It never leaves out a node
// that may confirm a commit, nor promises a second copy that the driver may not be waiting for. So a change has three
// steps: the record is widened to cover both sets, the driver is told, and the record is narrowed, with the driver's
// version as its new base.

// absencePatience lets a replica reconnect before the primary goes on without it.
const absencePatience = 2 * time.Second

type stage int

const (
	unchanging stage = iota
	widening
	enforcing
	narrowing
)

// confirmation is how far the primary has got with changing the nodes that confirm its commits.
type confirmation struct {
	// token is that of the slot which all this is about.
	token cluster.Token
	stage stage
	// target is the record to arrive at. Only its replication, lists of nodes and base are set.
	target cluster.Primary
	// serial tells one step from the next.
	serial uint64
	// enforced is set while the driver is known to do what the record says.
	enforced bool
	// absent has the time since which each recorded node has not been in sync.
	absent map[string]boottime.Time
	retry  backoff
}

func (c *confirmation) enter(next stage) {
	c.stage = next
	c.serial++
}

func awaited(record *cluster.Primary) []string {
	if record.Promises() {
		return record.Confirming
	}
	return nil
}

// Amend returns the owner's record of a primary as it is to be written now.
func (r *Runner) Amend(record cluster.Primary) cluster.Primary {
	switch c := &r.replicaOf(record.Resource).confirmation; {
	case c.token != record.Token:
	case c.stage == narrowing:
		record.Base = c.target.Base
		c.arrive(&record)
	case c.stage != widening:
	case !c.target.Promises():
		c.arrive(&record)
	case record.Promises():
		record.Confirming = sorted(record.Confirming, c.target.Confirming)
	}
	for u := range r.eachReplica {
		if u.ID == record.Resource && outdatedBy(u, &record) {
			record.Replication, record.Confirming, record.Spare = u.Replication, nil, sorted(record.Confirming, record.Spare)
		}
	}
	return record
}

func (c *confirmation) arrive(record *cluster.Primary) {
	record.Replication, record.Confirming, record.Spare, record.Rebuilt = c.target.Replication, c.target.Confirming, c.target.Spare, false
}

// outdatedBy is true of a record that would let a failover lose what the resource's file now asks to keep.
func outdatedBy(u *unit, record *cluster.Primary) bool {
	return u.Replication.Waits() && !record.Replication.Waits()
}

func sorted(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// waitingPrimaries is [Runner.WaitingForSlot] for the steps that are writes. One is needed even if the view has it, as
// a batch on its way may say otherwise.
func (r *Runner) waitingPrimaries() (permits []func()) {
	for _, replica := range r.eachReplica {
		c := &replica.confirmation
		if want := r.want.Replications[replica.Resource]; want == nil || want.Record == nil || want.Record.Token != c.token {
			continue
		}
		if serial := c.serial; c.stage == widening || c.stage == narrowing {
			permits = append(permits, func() {
				if c.serial == serial {
					c.enter(map[stage]stage{widening: enforcing, narrowing: unchanging}[c.stage])
				}
			})
		}
	}
	return permits
}

func (r *Runner) promoted(role *unit) bool {
	return r.active() && role.started && role.present && !role.faulty() && !role.bounce
}

// holdsUpStop is true of a disk's primary while what lies on it is being stopped. That writes, and so may wait for a lost replica.
func (r *Runner) holdsUpStop(role *unit) bool {
	return role.Storage() && role.started && role.present && !role.faulty() && r.mustStop(role) &&
		slices.ContainsFunc(r.units, func(u *unit) bool { return u.Step > role.Step && r.mustStop(u) })
}

// confirm takes the next step towards having the replicas that are in sync confirm the commits.
func (r *Runner) confirm(now boottime.Time, u *unit, replica *replica, want *Replication) {
	c, role := &replica.confirmation, r.unit(u.ID)
	if want.Record == nil || role == nil {
		return
	}
	c.follow(want.Record)
	grant, stopping := r.want.Grant, r.holdsUpStop(role)
	if stopping {
		grant = want.Grant
	} else if !r.promoted(role) {
		if clear(c.absent); c.stage == enforcing && role.action == nil {
			c.enter(unchanging) // a promotion goes by the record
		}
		return
	}
	switch {
	case u.Replication == sdk.Scored || role.action != nil || grant == nil:
	case c.stage == enforcing && !want.Durable:
	case c.stage == enforcing:
		r.enforce(role, c, *grant)
	case c.stage == unchanging && replica.seen != 0 && r.due(now, c.retry.at):
		target := cluster.Primary{Replication: u.Replication}
		target.Confirming, target.Spare = r.divide(r.inSync(now, u, replica, want), replica, want)
		if stopping && len(target.Confirming) > 0 {
			return
		}
		if !c.enforced || want.Record.Rebuilt || target.Replication != want.Record.Replication ||
			!slices.Equal(target.Confirming, want.Record.Confirming) || !slices.Equal(target.Spare, want.Record.Spare) {
			c.target = target
			c.enter(widening)
			r.tellOfConfirming(u, want.Record, &target)
		}
	}
}

// follow begins afresh under a new slot.
func (c *confirmation) follow(record *cluster.Primary) {
	if c.token != record.Token {
		*c = confirmation{token: record.Token, serial: c.serial + 1, absent: map[string]boottime.Time{}}
	}
}

// keepsUp reports whether a node is in sync at this moment.
func (c *replica) keepsUp(node string, want *Replication) bool {
	return want != nil && want.Record != nil && (want.Record.InSync(node) || slices.Contains(want.Following, node)) &&
		slices.ContainsFunc(c.Followers, func(f sdk.Follower) bool { return f.Node == node && f.InSync })
}

// divide picks the confirming nodes among those in sync. Any of them may be the only one with the last commit, so
// each should be able to take over. Of several resources, one node confirms all, or none might be the furthest in each.
func (r *Runner) divide(nodes []string, own *replica, want *Replication) (confirming, spare []string) {
	chosen := func(node string) bool { return slices.Contains(want.Heirs, node) }
	if !slices.ContainsFunc(want.Heirs, func(node string) bool { return own.keepsUp(node, want) }) {
		chosen = func(string) bool { return true }
	}
	common, resources := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return !chosen(node) }), 0
	for u, c := range r.eachReplica {
		if u.Replication != sdk.Scored {
			common = slices.DeleteFunc(common, func(node string) bool { return !c.keepsUp(node, r.want.Replications[u.ID]) })
			resources++
		}
	}
	if resources > 1 && len(common) > 0 {
		chosen = func(node string) bool { return node == common[0] }
	}
	for _, node := range nodes {
		if chosen(node) {
			confirming = append(confirming, node)
		} else {
			spare = append(spare, node)
		}
	}
	return confirming, spare
}

// inSync lists the nodes that keep up, or did until a moment ago.
func (r *Runner) inSync(now boottime.Time, u *unit, replica *replica, want *Replication) (nodes []string) {
	c := &replica.confirmation
	for _, node := range want.Available {
		switch {
		case replica.keepsUp(node, want):
			delete(c.absent, node)
			nodes = append(nodes, node)
		case want.Record.InSync(node):
			if c.absent[node] = cmp.Or(c.absent[node], now); !r.due(now, c.absent[node].Add(absencePatience)) {
				nodes = append(nodes, node)
			}
		default:
			delete(c.absent, node)
		}
	}
	if len(nodes) == 0 && u.Replication == sdk.Strict {
		if nodes = awaited(want.Record); nodes == nil {
			nodes = want.Others
		}
	}
	return slices.Sorted(slices.Values(nodes))
}

func (r *Runner) tellOfConfirming(u *unit, record, target *cluster.Primary) {
	switch nodes := sorted(target.Confirming, target.Spare); {
	case slices.Equal(sorted(record.Confirming, record.Spare), nodes):
	case len(target.Confirming) == 0:
		r.env.Event(cluster.Event{
			Kind: cluster.EventWarning, Resource: u.ID, Message: "no replica is in sync: it goes on alone, and no other node can take over",
		})
	default:
		r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "in sync: " + strings.Join(nodes, ", ")})
	}
}

func (r *Runner) enforce(role *unit, c *confirmation, grant sdk.Grant) {
	call := port.Call{
		Kind: port.CallConfirm, Resource: role.Resource, Grant: grant, Confirming: awaited(&c.target), Timeout: r.spec.Timeouts.Status,
	}
	serial := c.serial
	c.enforced = false
	r.act(role, call, func(now boottime.Time, result port.Result, aborted bool) {
		if c.serial != serial {
			return
		}
		base := result.Replica.Version
		if result.Err == nil && c.target.Promises() && (base.Cluster != call.Grant.Cluster || base.Token != call.Grant.FencingToken) {
			result.Err = errors.New("its driver has not recorded this primary")
		}
		c.enter(unchanging)
		switch c.enforced = result.Err == nil; {
		case !c.enforced:
			if c.retry.fail(now); !aborted && !errors.Is(result.Err, sdk.ErrLeaseEnded) {
				message := cluster.Shorten("cannot change the replicas that confirm commits: " + result.Err.Error())
				r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: role.ID, Message: message})
			}
		case c.target.Promises():
			c.target.Base = sdk.Version{Cluster: base.Cluster, Token: base.Token, Position: base.Position}
			c.enter(narrowing)
		}
	})
}

// preparePromotion fills in the start of a primary role, unless the copy is not what it was chosen as.
func (r *Runner) preparePromotion(role *unit, call *port.Call) error {
	replica, want := r.replicaOf(role.ID), r.want.Replications[role.ID]
	if want.Record == nil {
		return sdk.Condition(errors.New(want.Refusal))
	}
	c := &replica.confirmation
	c.follow(want.Record)
	if c.enforced = false; c.stage == enforcing {
		c.enter(unchanging)
	}
	record := r.Amend(*want.Record)
	call.Confirming, call.Grant.Adopt = awaited(&record), want.Adopt
	switch {
	case role.Replication == sdk.Scored || replica.State == sdk.CopyUnreadable && replica.Version.Includes(record.Base, call.Grant.Cluster):
	case replica.State != sdk.CopyWhole:
		return sdk.Condition(errors.New("its copy is " + string(replica.State) + ": " + cmp.Or(replica.Detail, "the data is gone")))
	case !replica.Version.Includes(record.Base, call.Grant.Cluster):
		return sdk.Condition(errors.New("its copy lacks commits that it had when it was chosen"))
	}
	return nil
}

// notePromotion takes the result of such a start, and reports whether it is to be made again.
func (r *Runner) notePromotion(role *unit, call port.Call, err error) (again bool) {
	c := &r.replicaOf(role.ID).confirmation
	if c.enforced = err == nil; !errors.Is(err, sdk.ErrNoReplica) || role.Replication != sdk.Synchronous || len(call.Confirming) == 0 {
		return false
	}
	c.target = cluster.Primary{Replication: role.Replication}
	c.enter(widening)
	r.tellOfConfirming(role, &cluster.Primary{Confirming: call.Confirming}, &c.target)
	return true
}
