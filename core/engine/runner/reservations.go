package runner

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: the lease is enough for a disk only while a taker's reservation is sure to lock this node out.
// A start reserves before it uses the disk. But what runs unreserved needs a stronger proof, and so does a call that could
// wake after a takeover and write: a reload, which registers a disk in use, and a provisioning, which comes before the reservation.

// mendPause keeps a reservation that a reload does not complete from spinning.
const mendPause = 5 * time.Second

// clearance is how far such a call has got in having the slot ask for that proof.
type clearance int

const (
	notAsked clearance = iota
	asked
	cleared
)

func (u *unit) touchesReservation() bool {
	return u.WantsReservation() || u.reloadTo != nil && u.reloadTo.WantsReservation()
}

// outgrowsReservations reports whether the slot has to ask for more than the lease, whatever the file's proof.
func (r *Runner) outgrowsReservations() bool {
	return slices.ContainsFunc(r.units, func(u *unit) bool {
		return u.clearance != notAsked || r.spec.LeaseByDefault() && u.touchesReservation() && (u.unreserved || u.reloadTo != nil)
	})
}

// awaitsClearance holds a reload or a provisioning up until the slot has been written.
func (r *Runner) awaitsClearance(u *unit) bool {
	if !u.touchesReservation() || u.reloadTo == nil && !r.owesProvision(u) {
		return false
	}
	u.clearance = max(u.clearance, asked)
	return u.clearance == asked
}

func (r *Runner) dropSpentClearances() {
	for _, u := range r.units {
		if u.action == nil && u.reloadTo == nil && !r.owesProvision(u) {
			u.clearance = notAsked
		}
	}
}

// WaitingForSlot returns nil, or what lets a mount or a call go on once the slot has been written with the present [Runner.Holdings].
func (r *Runner) WaitingForSlot() (permit func()) {
	permits := r.waitingPrimaries()
	for _, u := range r.units {
		if u.clearance == asked {
			permits = append(permits, func() {
				if u.clearance == asked {
					u.clearance = cleared
				}
			})
		}
	}
	if permitMount := r.waitingMount(); permitMount != nil {
		permits = append(permits, permitMount)
	}
	if permits == nil {
		return nil
	}
	return func() {
		for _, permit := range permits {
			permit()
		}
	}
}

// noteReservation takes what a check has found.
func (r *Runner) noteReservation(now boottime.Time, u *unit, found sdk.Status) {
	switch {
	case !u.WantsReservation():
		return
	case !u.present: // it may be adopted as it runs
		u.unreserved = found.State == sdk.Up || found.State == sdk.Warn
		return
	case found.Reservation == "":
		return
	case found.Reservation == sdk.ReservationIncomplete && found.State == sdk.Up && u.started && u.managed() && u.reloadTo == nil:
		u.reloadTo, u.notBefore, u.mendedAt = u.Resource, u.mendedAt.Add(mendPause), now
		r.env.Event(cluster.Event{Kind: cluster.EventWarning, Resource: u.ID, Message: "reserving again: " + found.Detail})
	case found.Reservation == sdk.ReservationUnreliable && u.reservation != found.Reservation && r.spec.LeaseByDefault():
		r.env.Event(cluster.Event{
			Kind: cluster.EventWarning, Resource: u.ID, Message: found.Detail + "; a takeover needs a watchdog or a fence device",
		})
	}
	u.reservation, u.unreserved = found.Reservation, found.Reservation != sdk.ReservationHeld
}
