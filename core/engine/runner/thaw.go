package runner

import (
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: an admin may have restarted by hand whatever ran during a freeze. So it
// is neither recovered nor taken for stopped until its driver has adopted what runs in its place.

// custody is how far a unit has been taken back after a freeze.
type custody int

const (
	inCustody custody = iota
	unattended
	// reclaimed units await a check, or their stop. adopted ones were found replaced, and await the same.
	reclaimed
	adopted
)

// thawing is the same for the whole instance.
type thawing struct {
	// pending is set from a freeze until every resource has been checked after it, and probed once those checks have begun.
	pending, probed bool
	// refusal is why the service has to be frozen again, and what to do before the next thaw.
	refusal string
	// stopRefused is set if the same has failed a stop.
	stopRefused bool
}

// RecallFreeze says that an earlier run of the agent had yet to finish a thaw, and which proof it had asked for.
func (r *Runner) RecallFreeze(proof spec.Proof) {
	r.leaveUnattended()
	for _, u := range r.units {
		u.disturbed = u.custody == unattended && proof != spec.ProofLease
	}
}

func (r *Runner) leaveUnattended() {
	r.thaw.pending, r.thaw.probed, r.thaw.refusal = true, false, ""
	for _, u := range r.units {
		if u.present && u.managed() && u.action == nil && (u.custody == inCustody && u.started || u.custody != inCustody && !r.mustStop(u)) {
			u.custody = unattended
		}
	}
}

// ThawRefusal says what was started by hand and cannot be adopted. Nothing is recovered until the next thaw.
func (r *Runner) ThawRefusal() string { return r.thaw.refusal }

// StopRefused reports whether a stop has failed only for such a thing, which is no reason to fence the node.
func (r *Runner) StopRefused() bool { return r.thaw.stopRefused }

// mayBeReplaced reports whether a program has ended during a freeze. The lease would not end one that was started by hand in its place.
func (r *Runner) mayBeReplaced() bool {
	return r.spec.LeaseByDefault() && slices.ContainsFunc(r.units, func(u *unit) bool {
		program := slices.ContainsFunc(u.Cuts, func(cut sdk.Cut) bool { return cut.ProcessGroup != "" })
		return u.custody == unattended && (u.disturbed || u.faulty()) && program && !u.Standby
	})
}

func (r *Runner) reclaiming() bool {
	return slices.ContainsFunc(r.units, func(u *unit) bool { return u.custody != inCustody })
}

// followFreeze takes the resources back after a freeze, one at a time in start order.
func (r *Runner) followFreeze(now boottime.Time) {
	t := &r.thaw
	switch {
	case r.want.Manual:
		r.leaveUnattended()
		return
	case !t.pending || t.refusal != "" || r.phase == cluster.StopFailed:
		return
	}
	for _, u := range r.units {
		switch {
		case u.custody == inCustody:
		case u.action != nil || r.mustStop(u) || u.custody != unattended && u.unchecked:
			return
		case u.custody == unattended:
			r.reclaim(u, func(_ boottime.Time, err error) { r.refuseThaw(u, err) })
			return
		case u.custody == adopted && u.faulty() && u.required():
			r.refuseThaw(u, errors.New("it was restarted by hand, and does not work: "+u.fault()))
			return
		default:
			u.custody, u.disturbed = inCustody, false
		}
	}
	if !t.probed { // for what was started by hand where nothing ran
		t.probed = true
		r.wake(now)
		for _, u := range r.units {
			if !u.present {
				u.check.abort()
				u.check, u.unchecked, u.checkAt = nil, true, 0
			}
		}
	}
	t.pending = slices.ContainsFunc(r.units, func(u *unit) bool { return u.unchecked })
}

func (r *Runner) refuseThaw(u *unit, err error) {
	remedy := "mend or stop that by hand"
	if errors.Is(err, errUnknowable) {
		remedy = fmt.Sprintf("if so, stop that; run `holdfast restart %s --rid %s --node %s`", u.Service, u.ID, u.Node)
	}
	u.custody, u.disturbed, r.thaw.refusal = unattended, true, cluster.Shorten(u.ID+": "+err.Error())+"; "+remedy
}

// reclaimForStop lets the stop end what was started by hand too. Without the lease, the stop goes on whatever is found.
func (r *Runner) reclaimForStop(u *unit) {
	r.reclaim(u, func(now boottime.Time, err error) {
		if u.custody = reclaimed; !r.want.Urgent {
			r.stopFailed(now, u, fmt.Errorf("%w; stop that by hand", err))
			u.custody, r.thaw.stopRefused = unattended, true
		}
	})
}

var (
	errUnconfined = errors.New("it was restarted by hand where the end of the lease would not stop it, and the service has no other proof")
	errUnknowable = errors.New("its program has ended, and no check tells whether another was started by hand")
)

func (r *Runner) reclaim(u *unit, refuse func(boottime.Time, error)) {
	call := port.Call{Kind: port.CallAdopt, Resource: u.Resource, Timeout: r.spec.Timeouts.Status, Urgent: r.want.Urgent}
	if call.Urgent {
		call.Timeout = min(call.Timeout, sdk.UrgentGrace/2)
	}
	if r.want.Ownership != nil {
		call.Grant = r.want.Ownership.Grant
	} else if r.want.Grant != nil {
		call.Grant = *r.want.Grant
	}
	r.act(u, call, func(now boottime.Time, result port.Result, aborted bool) {
		u.unchecked, u.checkAt, u.watchAt = true, now, now
		switch {
		case aborted:
		case result.Err != nil:
			refuse(now, result.Err)
		case result.Adoption == sdk.Unknowable && u.monitored() && !r.mustStop(u): // its recovery would be a second copy
			refuse(now, errUnknowable)
		case result.Adoption == sdk.NothingToAdopt, result.Adoption == sdk.Unknowable:
			u.custody = reclaimed
		case result.Adoption == sdk.Unconfined && !u.Standby && !r.mustStop(u) && !r.spec.Proof.Covers(spec.ProofFabric):
			refuse(now, errUnconfined)
		default:
			u.custody = adopted
			r.env.Event(cluster.Event{Kind: cluster.EventStart, Resource: u.ID, Message: "adopted, as it was restarted by hand"})
		}
	})
}
