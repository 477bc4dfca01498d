package runner

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// DeviceClaim is a resource's claim on its devices, by their identities. The node settles it.
type DeviceClaim struct {
	cluster.ResourceDevices
	// Withheld keeps Wanted out of the report, so that a rival can go ahead.
	Withheld bool
	// InUse says that the resource runs on the wanted devices already.
	InUse bool
	// Since is when they were found.
	Since boottime.Time

	refusal   error
	triggered bool
	// adds says that the resource runs, and so keeps what it holds.
	adds bool
}

// Grant turns the wanted devices into those held.
func (c *DeviceClaim) Grant() {
	if c.adds {
		c.Wanted = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Held, c.Wanted))))
	}
	c.Held, c.Wanted = c.Wanted, nil
}

// Refuse fails the call that waits for the devices.
func (c *DeviceClaim) Refuse(why error) { c.Wanted, c.refusal = nil, why }

func (c *DeviceClaim) waiting() bool { return len(c.Wanted) > 0 }

// prepare fills in a call, unless the claim was refused.
func (c *DeviceClaim) prepare(call *port.Call) (refusal error) {
	call.Devices, call.Triggered = c.Held, c.triggered
	refusal, c.refusal, c.triggered = c.refusal, nil, false
	return refusal
}

// ask reports whether a call ended for want of devices, and asks for them.
func (c *DeviceClaim) ask(now boottime.Time, err error) bool {
	var unclaimed *port.UnclaimedError
	if !errors.As(err, &unclaimed) {
		return false
	}
	c.Wanted, c.Since, c.triggered = unclaimed.Devices, now, unclaimed.Triggered
	c.Withheld, c.InUse, c.adds = true, false, false
	return true
}

// claimOf outlasts a stop under the same slot, so that a restart in place needs no Consul.
func (r *Runner) claimOf(u *unit) *DeviceClaim {
	if u.IsReplica() {
		return &DeviceClaim{} // its devices are its role's
	}
	if r.devices[u.ID] == nil {
		r.devices[u.ID] = &DeviceClaim{ResourceDevices: cluster.ResourceDevices{Resource: u.ID}}
	}
	r.devices[u.ID].Standby = u.Standby
	return r.devices[u.ID]
}

func (r *Runner) deviceClaims() (claims []*DeviceClaim) {
	for _, u := range r.units {
		if claim := r.devices[u.ID]; claim != nil && !u.IsReplica() {
			claims = append(claims, claim)
		}
	}
	if e := r.provisioning; e != nil {
		claims = append(claims, &e.claim)
	}
	return claims
}

// AwaitedDevices lists the claims that are to be settled.
func (r *Runner) AwaitedDevices() []*DeviceClaim {
	return slices.DeleteFunc(r.deviceClaims(), func(c *DeviceClaim) bool { return !c.waiting() })
}

func (r *Runner) reportDevices() (report []cluster.ResourceDevices) {
	for _, claim := range r.deviceClaims() {
		shown := claim.ResourceDevices
		if claim.Withheld {
			shown.Wanted = nil
		}
		if len(shown.Held)+len(shown.Wanted) > 0 {
			report = append(report, shown)
		}
	}
	return report
}

// RecallDevices takes back what an earlier run of the agent held for the resources that it left.
func (r *Runner) RecallDevices(earlier []cluster.ResourceDevices) {
	for _, devices := range earlier {
		if u := r.unit(devices.Resource); u != nil && u.present && u.Standby == devices.Standby {
			claim := r.claimOf(u)
			claim.ResourceDevices, claim.adds = devices, true
		}
	}
}

// dropUnwantedClaims ends the waits of starts that have been called off.
func (r *Runner) dropUnwantedClaims() {
	for _, u := range r.units {
		if claim := r.devices[u.ID]; claim != nil && !u.IsReplica() && (r.mustStop(u) || !u.present && (!r.wanted(u) || r.incoming != nil)) {
			if claim.Wanted, claim.refusal, claim.triggered = nil, nil, false; claim.Standby && !u.present {
				claim.Held = nil
			}
		}
	}
}

// dropRemovedClaims is for resources that have left the file, and so the report.
func (r *Runner) dropRemovedClaims() {
	maps.DeleteFunc(r.devices, func(id string, _ *DeviceClaim) bool { return r.unit(id) == nil })
}

// awaitsDevices does not count the wait against the start, since Consul may be electing a leader.
func (r *Runner) awaitsDevices(now boottime.Time, u *unit) bool {
	claim := r.devices[u.ID]
	if claim == nil || u.IsReplica() {
		return false
	}
	if r.phase == cluster.Starting && r.awaitedAt != 0 {
		r.phaseEnds = r.phaseEnds.Add(now.Sub(r.awaitedAt))
	}
	if r.awaitedAt = 0; claim.waiting() {
		r.awaitedAt = now
	}
	return claim.waiting()
}

// owesIdentity is true of a resource that runs on devices which had no identity before
// its start, as it has made them appear or an earlier release has started it.
func (r *Runner) owesIdentity(u *unit) bool {
	if !u.started || !u.present || u.Standby || !r.active() {
		return false
	}
	if claim := r.devices[u.ID]; claim != nil && (claim.waiting() || claim.refusal != nil || len(claim.Held) > 0) {
		return claim.waiting() || claim.refusal != nil
	}
	return !u.identified && !u.faulty() && len(u.StartedDevices()) > 0
}

func (r *Runner) identify(now boottime.Time, u *unit) {
	claim := r.claimOf(u)
	failed := func(at boottime.Time, err error) {
		if r.phase == cluster.Starting {
			r.startFailed(at, u, err)
			return
		}
		message := fmt.Sprintf("it runs without a claim on its devices: %v", err)
		r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: message})
	}
	call := port.Call{Kind: port.CallIdentify, Resource: u.Resource, Timeout: r.spec.Timeouts.Status}
	if refusal := claim.prepare(&call); refusal != nil {
		u.identified = true
		failed(now, refusal)
		r.wake(now)
		return
	}
	r.act(u, call, func(at boottime.Time, result port.Result, aborted bool) {
		switch u.identified = !aborted; {
		case aborted:
		case claim.ask(at, result.Err):
			claim.InUse = true
		case result.Err != nil:
			failed(at, result.Err)
		}
	})
}
