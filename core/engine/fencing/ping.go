package fencing

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// silentRounds is how many pings an address that has answered must miss, since one may be lost.
const silentRounds = 3

// pinging is what this node has seen of the addresses of a node that is falling
// silent. No service is taken over on the lease alone while one of its addresses answers.
type pinging struct {
	pending         bool
	sentAt, endedAt boottime.Time
	// rounds is how many more pings each address must miss. One that is not there has not been asked.
	rounds map[netip.Addr]int
	// reported are the services whose wait has had its event.
	reported map[spec.Path]bool
}

// PingLatePeers looks while a lease runs out, so that a takeover after a power loss need not wait for it.
func (f *Fencer) PingLatePeers() {
	maps.DeleteFunc(f.pings, func(_ string, p *pinging) bool { return !p.pending && f.Now().Sub(p.endedAt) > f.Config.Lease })
	for _, name := range f.follower.Naming() {
		peer, _ := f.view().Live.Member(name)
		due, live := f.member.VoteDue(name)
		if !live || !f.Due(due.Add(-time.Duration(peer.Terms.Lease)/2)) {
			continue
		}
		pause := f.Retry()
		if f.Now().Sub(due) > 2*f.Config.Lease { // the votes may never come
			pause = f.Config.Lease / 2
		}
		if p := f.pingsOf(name); !p.pending && f.Due(p.sentAt.Add(pause)) {
			f.ping(name, p)
		}
	}
}

func (f *Fencer) pingsOf(owner string) *pinging {
	if f.pings[owner] == nil {
		f.pings[owner] = &pinging{reported: map[spec.Path]bool{}}
	}
	return f.pings[owner]
}

func (f *Fencer) leasedAddresses(service *view.Service, slot *cluster.Slot) (addrs []netip.Addr) {
	if !slot.Held() || !spec.ProofLease.Covers(slot.Proof) {
		return nil
	}
	for _, claim := range slot.Claims {
		for _, claim := range f.asNamedHere(service, claim) {
			if addr, ok := claim.Address(); ok && !slices.Contains(addrs, addr) {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// asNamedHere puts a link-local address on this node's interfaces for it, which the owner may call otherwise.
func (f *Fencer) asNamedHere(service *view.Service, claim sdk.Claim) (claims []sdk.Claim) {
	if service != nil && service.Instances[f.Config.Name] != nil {
		for _, own := range service.Instances[f.Config.Name].Claims {
			if wide := own.OnAllLinks(); wide != own && wide == claim.OnAllLinks() {
				claims = append(claims, own)
			}
		}
	}
	if claims == nil {
		return []sdk.Claim{claim}
	}
	return claims
}

func (f *Fencer) ping(owner string, p *pinging) {
	var addrs []netip.Addr
	for service := range f.view().Services {
		for _, slot := range service.Slots {
			if slot.Owner == owner {
				addrs = append(addrs, f.leasedAddresses(service, slot)...)
			}
		}
	}
	if p.sentAt, p.pending = f.Now(), len(addrs) > 0; !p.pending {
		p.endedAt = f.Now()
		return
	}
	sent := f.Now()
	f.Ports.Peers.Ping(addrs, f.Retry(), loop.Then(f.Loop, func(answered []netip.Addr, _ error) {
		// An agent that was held up meanwhile may have missed the answers, and knows nothing of the present.
		heldUp := f.Now().Sub(sent) > f.Retry()+f.Config.Lease
		rounds := map[netip.Addr]int{}
		for _, addr := range addrs {
			if rounds[addr] = max(p.rounds[addr]-1, 0); slices.Contains(answered, addr) {
				rounds[addr] = silentRounds
			} else if heldUp {
				rounds[addr] = max(p.rounds[addr], 1)
			}
		}
		p.pending, p.endedAt, p.rounds = false, f.Now(), rounds
		f.writer.Review()
	}))
}

// MayStillHold reports whether a slot's evicted owner, against which the lease is
// the only proof, has yet to be seen without the service's addresses.
func (f *Fencer) MayStillHold(path spec.Path, slot *cluster.Slot) bool {
	eviction := f.view().Eviction(slot.Owner, slot.Epoch)
	if eviction == nil || eviction.Proof != spec.ProofLease || slot.Owner == f.Config.Name {
		return false
	}
	for _, addr := range f.leasedAddresses(f.view().Service(path), slot) {
		p := f.pingsOf(slot.Owner)
		rounds, asked := p.rounds[addr]
		if asked && rounds == 0 && f.Now().Sub(p.endedAt) <= f.Config.Lease {
			continue
		}
		if !p.pending && !f.writer.Later(p.sentAt.Add(f.Retry())) {
			f.ping(slot.Owner, p)
		}
		if rounds == silentRounds && !p.reported[path] {
			p.reported[path] = true
			f.writer.Event(cluster.Event{Kind: cluster.EventPlace, Service: string(path), Message: fmt.Sprintf(
				"not taking over while %s still answers; if that lasts, run `holdfast node fence %s`, or remove it from the host that has it",
				addr, slot.Owner)})
		}
		return true
	}
	return false
}
