package sim

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Each service has a name of its own for a disk, so only identities keep services apart.

func diskName(r sdk.Resource) sdk.Claim { return sdk.DeviceClaim(r.Service + "-" + r.String("name")) }

// diskOf is empty for a resource that is no disk.
func diskOf(r *spec.Resource) sdk.Claim {
	if r == nil || r.Group() != "disk" {
		return ""
	}
	return sdk.Claim("disk:" + r.String("name"))
}

// lookAtDisks answers the calls that end without a driver's action. Its survey finds
// no name, so that only what is held keeps a disk from being destroyed.
func lookAtDisks(call port.Call) (result port.Result, answered bool) {
	disk := diskOf(call.Resource)
	uses := call.Kind == port.CallStart || call.Kind == port.CallIdentify || call.Kind == port.CallProvision && call.Leader
	switch {
	case disk != "" && uses && !slices.Contains(call.Devices, disk):
		result.Err = &port.UnclaimedError{Devices: []sdk.Claim{disk}}
	case disk != "" && call.Kind == port.CallTargets:
		result.Targets = []cluster.Target{{Resource: call.Resource.ID, Name: string(disk), Identities: []sdk.Claim{disk}}}
	case call.Kind != port.CallSurvey:
		return result, false
	}
	return result, true
}

// reserve locks every other machine out of a disk that has scsireserv.
func (m *machine) reserve(r *resource, call port.Call) {
	if r.reserved = call.Resource.WantsReservation(); r.reserved {
		m.world.reservations[diskOf(r.spec)] = m
	}
}

// release holds that no machine gets a disk back which it was locked out of, and still has in use.
func (m *machine) release(r *resource, call port.Call) {
	w, disk := m.world, diskOf(r.spec)
	if !r.reserved || w.reservations[disk] != m {
		return
	}
	if call.Unfenced {
		w.note("%s keeps its reservation of %s", m.name, disk)
		return
	}
	delete(w.reservations, disk)
	for _, other := range w.machines {
		if other != m && other.on() && other.find(r.service, r.spec) >= 0 {
			w.fail(OneHolder, "two holders: %s releases %s, to which %s can then write again", m.name, disk, other.name)
		}
	}
}

func (m *machine) checkReservation(r *resource) sdk.Status {
	if m.world.reservations[diskOf(r.spec)] != m {
		return sdk.Status{State: sdk.Warn, Reservation: sdk.ReservationIncomplete}
	}
	return sdk.Status{State: sdk.Up, Reservation: sdk.ReservationHeld}
}

// contendForDisk gives every failover service one new disk, at the same moment.
func (w *world) contendForDisk() {
	w.setup.failuresExpected = true
	for _, s := range w.setup.services {
		if edited := *s; !s.flex {
			edited.disk = "contended"
			w.apply(&edited)
		}
	}
}

// checkDiskUse holds that a disk which is started, made or destroyed is in no other service's use.
func (w *world) checkDiskUse(m *machine, service spec.Path, call port.Call) {
	disk := diskOf(call.Resource)
	if disk == "" || call.Kind != port.CallStart && call.Kind != port.CallUnprovision &&
		(call.Kind != port.CallProvision || !call.Leader) {
		return
	}
	broken := NoDestruction
	if call.Kind == port.CallStart {
		broken = OneHolder
	}
	for _, other := range w.machines {
		if !other.on() {
			continue
		}
		for _, r := range other.running {
			if r.service != service && diskOf(r.spec) == disk {
				w.fail(broken, "two holders: %s has a %s of %s for %s while %s runs it for %s",
					m.name, call.Kind, disk, service, other.name, r.service)
			}
		}
	}
}
