package instance

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// ProposeSlots gives up, amends and takes this node's slots, in that order.
func (s *Services) ProposeSlots(b *writer.Batch) {
	for _, path := range s.byPriority(s.unwritten) {
		if b.Full() {
			return
		}
		if p := s.instances[path].slotChange(); p != nil {
			b.Propose(p)
		}
	}
	if !s.member.Leased() || s.member.Leaving() || s.member.Pausing() || s.member.AwaitsFencing() {
		return
	}
	// A drain is done once the node holds no slot, so a node that has yet to see its drain must take none. One check covers the batch.
	undrained := []kv.Op{s.view().Entry(kv.NodeIntentKey(s.Config.Name)).Unchanged()}
	for _, decision := range s.plan.Pending {
		start, in := s.plannedStart(decision.Service), s.instances[decision.Service]
		if start == nil || in == nil {
			continue
		}
		p := in.take(start)
		if p == nil {
			continue
		}
		if p.Ops = append(p.Ops, undrained...); b.Propose(p) {
			undrained = nil
		} else if !b.Empty() {
			return // what follows was planned on the assumption that this is taken
		}
	}
}

// slotPending is also true while the instance waits for another service's claim.
func (in *instance) slotPending() bool {
	slot := in.slot()
	return in.slotChange() != nil || slot != nil && in.runner.Spec() != nil && !covers(slot, in.runner.Holdings())
}

// slotChange is what the instance has to write to a slot that names this node.
func (in *instance) slotChange() *writer.Proposal {
	s, service, slot := in.set, in.service(), in.slot()
	if service == nil {
		return nil
	}
	if p := cmp.Or(in.refreeze(service), in.newTry(service)); p != nil {
		return p
	}
	for _, old := range service.Slots {
		if old.Held() && old.Owner == s.Config.Name && old.Epoch < s.member.Epoch() && in.cleanedUp(service, old) {
			return s.release(service, old, cluster.ReleaseLost, "released: this node is back, and runs none of it")
		}
	}
	switch {
	case slot == nil || slot.Token != in.token:
		return nil
	case in.release != "" && in.runner.Refusal() != "":
		return in.callOff()
	case in.release != "" && in.idle():
		return in.giveUp(service, slot)
	}
	amended := *slot
	amended.Boot, amended.Notes = s.Config.Boot, in.runner.Notes(slot.Notes)
	if in.runner.Spec() != nil {
		holdings := in.runner.Holdings()
		amended.Claims, amended.Proof, amended.Mounts = towards(slot.Claims, holdings.Claims), holdings.Proof, holdings.Mounts
	}
	// What a copy holds changes with every sync, and is in the report.
	if copies, _ := in.runner.Copies(); !copies.RecordedBy(slot.Copies) {
		amended.Copies = copies.Brief()
	}
	amended.Primaries, _ = in.primaries(service, slot.Primaries, slot.Token)
	entry := s.view().Entry(kv.SlotKey(in.path, slot.Number))
	claims, free := s.claimOps(in.path, slot, amended.Claims)
	if !free || !covers(slot, in.runner.Holdings()) && in.awaitedMember(service) != "" {
		// The instance waits, but its proof must not, nor a service that waits for what it has given up.
		amended.Claims = slices.DeleteFunc(amended.Claims, func(claim sdk.Claim) bool { return !slices.Contains(slot.Claims, claim) })
		if claims, free = s.claimOps(in.path, slot, amended.Claims); !free {
			amended.Claims = slot.Claims
		}
	}
	// A mount or a registration waits for a write even if the slot seems to cover it, as a batch on its way may take that back.
	permit := in.runner.WaitingForSlot()
	if permit == nil && entry.Session == s.member.Session() && amended.Proof == slot.Proof && slices.Equal(amended.Claims, slot.Claims) &&
		amended.Copies.RecordedBy(slot.Copies) && amended.Boot == slot.Boot && reflect.DeepEqual(amended.Primaries, slot.Primaries) &&
		slices.Equal(amended.Mounts, slot.Mounts) && maps.Equal(amended.Notes, slot.Notes) {
		return nil
	}
	p := &writer.Proposal{Subject: "slot " + string(in.path), Ops: append(entry.Lock(&amended, s.member.Session()), claims...)}
	if permit != nil {
		p.Landed = func() {
			permit()
			in.touch()
		}
	}
	return p
}

// towards returns the claims that one transaction gets to, on the way from those held to those wanted.
func towards(held, wanted []sdk.Claim) []sdk.Claim {
	var next []sdk.Claim
	changes := 0
	for _, claim := range held {
		if changes == spec.MaxClaims || slices.Contains(wanted, claim) {
			next = append(next, claim)
		} else {
			changes++
		}
	}
	for _, claim := range wanted {
		if changes < spec.MaxClaims && !slices.Contains(held, claim) {
			next, changes = append(next, claim), changes+1
		}
	}
	slices.Sort(next)
	return next
}

// cleanedUp is the proof of a node's own return: the same machine has looked,
// in a later epoch, and found nothing of the service.
func (in *instance) cleanedUp(service *view.Service, old *cluster.Slot) bool {
	s := in.set
	eviction := s.view().Eviction(old.Owner, old.Epoch)
	return eviction != nil && eviction.Machine == s.Config.Machine && in.idle() && in.checked(service) &&
		in.report.Obstacle == "" && !in.runner.Forgotten()
}

// checked reports whether the report answers the present file, probe and epoch.
func (in *instance) checked(service *view.Service) bool {
	return in.upToDate(service) && in.report != nil && in.report.Epoch == in.set.member.Epoch() &&
		in.report.Probe == service.Intent.Probe && in.looked()
}

// giveUp releases the slot after a verified stop. The report goes with it, so that
// nobody sees the slot free without the failure that freed it.
func (in *instance) giveUp(service *view.Service, slot *cluster.Slot) *writer.Proposal {
	last := *slot
	copies, _ := in.runner.Copies()
	last.Copies, last.Notes, last.Mounts = copies.Brief(), in.runner.Notes(slot.Notes), nil
	p := in.set.release(service, &last, in.releaseCause(service), "")
	p.Ops = append(p.Ops, in.reportOps()...)
	if verdict, gaveUp := in.runner.GaveUp(); gaveUp && verdict.Action == spec.MonitorDisable && !verdict.Blameless {
		intent := service.Intent
		intent.Failed, intent.Causes = verdict.Reason, causesIn(in.path, in.set.Config.Name, in.runner.History.Failures())
		p.Ops = append(p.Ops, in.set.view().Entry(kv.IntentKey(in.path)).Replace(&intent))
	}
	return p
}

func (s *Services) release(service *view.Service, slot *cluster.Slot, cause cluster.ReleaseCause, message string) *writer.Proposal {
	released, entry := *slot, s.view().Entry(kv.SlotKey(service.Path, slot.Number))
	released.Claims = towards(slot.Claims, nil)
	claims, _ := s.claimOps(service.Path, slot, released.Claims)
	p := &writer.Proposal{Subject: "slot " + string(service.Path)}
	if len(released.Claims) > 0 { // it also has those of disabled resources, and the rest take another transaction
		p.Ops = append([]kv.Op{entry.Replace(&released)}, claims...)
		return p
	}
	released.Released = cause
	p.Ops = append(entry.Unlock(&released), claims...)
	if message != "" {
		p.Events = []cluster.Event{{Kind: cluster.EventPlace, Service: string(service.Path), Message: message}}
	}
	return p
}

// claimOps moves a slot from the claims that it has to others, unless another
// slot holds one of those. A claim's key changes only together with its slot's.
func (s *Services) claimOps(path spec.Path, slot *cluster.Slot, claims []sdk.Claim) (ops []kv.Op, free bool) {
	holder := cluster.ClaimHolder{Service: path, Slot: slot.Number}
	for _, claim := range claims {
		entry := s.view().Entry(kv.ClaimKey(claim))
		switch held, ok := entry.Record.(*cluster.ClaimHolder); {
		case !ok:
			if wide, ok := s.view().Entry(kv.ClaimKey(claim.OnAllLinks())).Record.(*cluster.ClaimHolder); ok && *wide != holder {
				return nil, false
			}
			ops = append(ops, entry.Replace(&holder))
		case *held != holder:
			return nil, false
		}
	}
	for _, claim := range slot.Claims {
		if !slices.Contains(claims, claim) {
			ops = append(ops, kv.Delete(kv.ClaimKey(claim)))
		}
	}
	return ops, true
}

// take takes a slot that placement has found free, or its owner proved harmless.
func (in *instance) take(start *placement.Start) *writer.Proposal {
	s, service := in.set, in.service()
	if !in.idle() || in.slot() != nil || in.unfit != "" || !in.checked(service) || in.report.Obstacle != "" && !in.askedToAdopt() {
		return nil
	}
	holdings := in.runner.Holdings()
	slot := &cluster.Slot{
		Number: start.Slot, Owner: s.Config.Name, Epoch: s.member.Epoch(), Token: s.view().Token(),
		Claims: holdings.Claims, Proof: holdings.Proof, Handover: len(service.Slots) > 0, Boot: s.Config.Boot, Forced: start.Forced,
	}
	copies, _ := in.runner.Copies()
	sameState := func(a, b cluster.Copy) bool { return a.State == b.State }
	if told := s.publishedReport(in.path); told != nil &&
		(!slices.EqualFunc(copies, told.Copies, sameState) || told.Condition == "" && in.report.Condition != "") {
		return nil // the plan rests on a report that this node knows to be out of date
	}
	slot.Copies = copies.Brief()
	previous := service.Slot(start.Slot)
	if previous == nil {
		previous = &cluster.Slot{Number: start.Slot}
	}
	var promotable bool
	if slot.Primaries, promotable = in.primaries(service, previous.Primaries, slot.Token); !promotable {
		return nil
	}
	slot.Notes = previous.Notes
	claims, free := s.claimOps(in.path, previous, slot.Claims)
	switch {
	case !free, s.fencing.MayStillHold(in.path, previous), in.awaitedMember(service) != "":
		return nil
	case len(claims) > spec.MaxClaims:
		return s.release(service, previous, cluster.ReleaseLost, "") // too much for one transaction
	}
	ops := append([]kv.Op{s.view().Entry(kv.IntentKey(in.path)).Unchanged()}, claims...)
	return &writer.Proposal{
		Subject: "slot " + string(in.path),
		Ops:     append(ops, s.view().Entry(kv.SlotKey(in.path, start.Slot)).Lock(slot, s.member.Session())...),
		Events: []cluster.Event{{
			Kind: cluster.EventPlace, Service: string(in.path),
			Message: fmt.Sprintf("starting with fencing token %d: %s", slot.Token, start.Reason),
		}},
	}
}
