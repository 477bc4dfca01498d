package runner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// owesProvision is true of a resource that the leader has yet to provision. It does
// so just before the start, when all that the resource rests on is up.
func (r *Runner) owesProvision(u *unit) bool {
	return r.want.Provision != 0 && r.active() && u.Provision && u.provisioned != r.want.Provision
}

func (r *Runner) provision(now boottime.Time, u *unit) {
	u.provisioned = r.want.Provision
	failed := func(at boottime.Time, err error) { r.startFailed(at, u, fmt.Errorf("provisioning: %w", err)) }
	call := port.Call{Kind: port.CallProvision, Resource: u.Resource, Leader: r.want.Leads || !u.Shared, Timeout: r.spec.Timeouts.Provision}
	if u.Promotable() {
		want := r.want.Replications[u.ID]
		call.Leader = want.Record != nil && (!want.DataElsewhere || u.Replication == sdk.Scored)
	}
	claim, wasPresent := r.claimOf(u), u.present
	if err := cmp.Or(claim.prepare(&call), r.unmet(u, spec.ActionProvision)); err != nil {
		failed(now, err)
		r.wake(now)
		return
	}
	u.present = true
	r.act(u, call, func(at boottime.Time, result port.Result, aborted bool) {
		if r.phase == cluster.Starting {
			r.phaseEnds = at.Add(r.spec.Timeouts.Start)
		}
		u.retryProvisioned(result)
		switch {
		case aborted:
			u.bounce, u.provisioned = true, 0
		case claim.ask(at, result.Err):
			u.present, u.provisioned, claim.adds = wasPresent || claim.triggered, 0, u.started
		case result.Err != nil:
			failed(at, result.Err)
		case result.Created:
			r.Provisioned = r.Provisioned || r.want.Leads
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "provisioned", Took: cluster.Duration(at.Sub(now))})
		}
	})
}

// retryProvisioned starts a standby disk again, which could not start before it was made.
func (u *unit) retryProvisioned(result port.Result) {
	if result.Err == nil && u.LocalDisk() && u.faulty() {
		u.bounce, u.setback.reason = true, ""
	}
}

// awaitsLocalDisk holds up the provisioning of a unit while it, or a standby disk beneath it, is on its way up.
func (r *Runner) awaitsLocalDisk(u *unit) bool {
	return slices.ContainsFunc(r.units, func(disk *unit) bool {
		return disk.LocalDisk() && (disk == u || u.DependsOn(disk.Resource)) &&
			(disk.action != nil || disk.bounce || !disk.started && r.wanted(disk) && r.want.Grant != nil && r.blocker(disk) == nil)
	})
}

// Provisioning is the part of a provision or an unprovision on a node that does not run the service. It starts nothing.
type Provisioning struct {
	ID   uint64
	Kind cluster.ProvisioningKind
	// Leader is set on the node that destroys what is shared.
	Leader bool
}

// provisioning is how far one has got.
type provisioning struct {
	Provisioning
	left    []*unit
	calling *pending
	// claim is that of the resource whose turn it is.
	claim DeviceClaim
	err   error
}

// ProvisioningOutcome returns the answer to the wanted provisioning, once it has ended.
func (r *Runner) ProvisioningOutcome() (cluster.Outcome, bool) {
	e := r.provisioning
	if e == nil || e.Provisioning != r.want.Provisioning || e.calling != nil || len(e.left) > 0 {
		return cluster.Outcome{}, false
	}
	ended, err := true, e.err
	if err == nil && e.Kind == cluster.Provision {
		ended, err = r.ReplicasSettled()
	}
	if err != nil {
		return cluster.Outcome{Request: e.ID, Error: cluster.Shorten(err.Error())}, true
	}
	return cluster.Outcome{Request: e.ID}, ended
}

// provisions reports whether a call for that is under way.
func (r *Runner) provisions() bool {
	return r.provisioning != nil && r.provisioning.calling != nil
}

func (r *Runner) runProvisioning() {
	if e := r.provisioning; e != nil && e.Provisioning != r.want.Provisioning {
		if e.calling.abort(); e.calling != nil {
			return
		}
		r.provisioning = nil
	}
	if r.want.Provisioning.ID == 0 || r.phase != cluster.Idle || !r.Probed() {
		return
	}
	if r.provisioning == nil {
		r.provisioning = r.newProvisioning(r.want.Provisioning)
	}
	for e := r.provisioning; e.calling == nil && len(e.left) > 0 && !e.claim.waiting(); {
		u := e.left[0]
		if u.IsReplica() && u.action != nil || r.awaitsLocalDisk(u) {
			return
		}
		e.left = e.left[1:]
		r.callProvisioning(e, u)
	}
}

func (r *Runner) newProvisioning(wanted Provisioning) *provisioning {
	destroying := wanted.Kind == cluster.Unprovision
	e := &provisioning{Provisioning: wanted, left: slices.DeleteFunc(slices.Clone(r.units), func(u *unit) bool {
		if destroying {
			return !u.Unprovision || !u.managed() && !u.keepsCopy()
		}
		return !u.Provision || !u.managed()
	})}
	if destroying {
		slices.Reverse(e.left)
	}
	if i := slices.IndexFunc(r.units, func(u *unit) bool { return r.obstructs(u) || u.present }); destroying && i >= 0 {
		e.left, e.err = nil, fmt.Errorf("%s is still in use here", r.units[i].ID)
	}
	return e
}

func (r *Runner) callProvisioning(e *provisioning, u *unit) {
	call := port.Call{Kind: port.CallUnprovision, Resource: u.Resource, Leader: e.Leader || !u.Shared, Timeout: r.spec.Timeouts.Unprovision}
	action := spec.ActionUnprovision
	if e.Kind == cluster.Provision {
		call.Kind, call.Timeout, action = port.CallProvision, r.spec.Timeouts.Provision, spec.ActionProvision
		call.Leader = call.Leader && !u.Promotable()
		// What it would be made on may be shared, and is not this node's to start.
		beneath := slices.IndexFunc(r.units, func(base *unit) bool {
			return base.Storage() && base.managed() && u.DependsOn(base.Resource) && base.status == spec.Down
		})
		if beneath >= 0 && !u.Shared && u.Storage() {
			r.env.Event(cluster.Event{
				Kind: cluster.EventStart, Resource: u.ID, Message: "not provisioned here, as " + r.units[beneath].ID + " is not up",
			})
		}
		if beneath >= 0 && !u.Shared || r.unmet(u, action) != nil {
			return
		}
	}
	fail := func(err error) { e.left, e.err = nil, fmt.Errorf("%s: %w", u.ID, err) }
	e.claim.Resource, e.claim.Standby = u.ID, u.Standby
	if err := cmp.Or(e.claim.prepare(&call), r.unmet(u, action)); err != nil {
		fail(err)
		return
	}
	e.calling = &pending{kind: call.Kind}
	e.calling.cancel = r.call(call, func(now boottime.Time, result port.Result) {
		if u.Promotable() {
			r.noteReplicaAction(u, call.Kind, result)
			c := r.replicaOf(u.ID)
			c.following, c.Unattached, c.Failed = 0, "", "" // they may have been for want of what has been made
		}
		u.retryProvisioned(result)
		switch e.calling, u.checkAt = nil, 0; {
		case e.claim.ask(now, result.Err):
			e.left = slices.Insert(e.left, 0, u)
		case result.Err != nil:
			fail(describe(call, result.Err))
		case result.Created:
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "provisioned"})
		}
	})
}

// restored gives a start back the time that a restore took.
func (r *Runner) restored(now boottime.Time, u *unit, took time.Duration) {
	if r.phase == cluster.Starting {
		r.phaseEnds = now.Add(r.spec.Timeouts.Start)
	}
	r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "restored from its snapshot", Took: cluster.Duration(took)})
}
