package node

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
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

// pingLatePeers looks while a lease runs out, so that a takeover after a power loss need not wait for it.
func (n *Node) pingLatePeers() {
	maps.DeleteFunc(n.fencing.pings, func(_ string, p *pinging) bool { return !p.pending && n.now.Sub(p.endedAt) > n.config.Lease })
	if n.member.voter == nil {
		return
	}
	for _, name := range n.circle.naming {
		peer, _ := n.view.Live.Member(name)
		due, live := n.member.voter.Due(name)
		if !live || !n.due(due.Add(-time.Duration(peer.Terms.Lease)/2)) {
			continue
		}
		pause := n.retry()
		if n.now.Sub(due) > 2*n.config.Lease { // the votes may never come
			pause = n.config.Lease / 2
		}
		if p := n.pingsOf(name); !p.pending && n.due(p.sentAt.Add(pause)) {
			n.ping(name, p)
		}
	}
}

func (n *Node) pingsOf(owner string) *pinging {
	if n.fencing.pings[owner] == nil {
		n.fencing.pings[owner] = &pinging{reported: map[spec.Path]bool{}}
	}
	return n.fencing.pings[owner]
}

func leasedAddresses(slot *cluster.Slot) (addrs []netip.Addr) {
	if !slot.Held() || !spec.ProofLease.Covers(slot.Proof) {
		return nil
	}
	for _, claim := range slot.Claims {
		if addr, ok := claim.Address(); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (n *Node) ping(owner string, p *pinging) {
	var addrs []netip.Addr
	for _, path := range n.view.Paths() {
		for _, slot := range n.view.Service(path).Slots {
			if slot.Owner == owner {
				addrs = append(addrs, leasedAddresses(slot)...)
			}
		}
	}
	if p.sentAt, p.pending = n.now, len(addrs) > 0; !p.pending {
		p.endedAt = n.now
		return
	}
	sent := n.now
	n.ports.Peers.Ping(addrs, n.retry(), then(n, func(answered []netip.Addr, _ error) {
		// An agent that was held up meanwhile may have missed the answers, and knows nothing of the present.
		heldUp := n.now.Sub(sent) > n.retry()+n.config.Lease
		rounds := map[netip.Addr]int{}
		for _, addr := range addrs {
			if rounds[addr] = max(p.rounds[addr]-1, 0); slices.Contains(answered, addr) {
				rounds[addr] = silentRounds
			} else if heldUp {
				rounds[addr] = max(p.rounds[addr], 1)
			}
		}
		p.pending, p.endedAt, p.rounds, n.writer.stale = false, n.now, rounds, true
	}))
}

// mayStillHold reports whether a slot's evicted owner, against which the lease is
// the only proof, has yet to be seen without the service's addresses.
func (n *Node) mayStillHold(path spec.Path, slot *cluster.Slot) bool {
	departure := n.view.Departure(slot.Owner, slot.Epoch)
	if departure == nil || departure.Proof != spec.ProofLease || slot.Owner == n.config.Name {
		return false
	}
	for _, addr := range leasedAddresses(slot) {
		p := n.pingsOf(slot.Owner)
		rounds, asked := p.rounds[addr]
		if asked && rounds == 0 && n.now.Sub(p.endedAt) <= n.config.Lease {
			continue
		}
		if !p.pending && !n.later(p.sentAt.Add(n.retry())) {
			n.ping(slot.Owner, p)
		}
		if rounds == silentRounds && !p.reported[path] {
			p.reported[path] = true
			n.event(cluster.Event{Kind: cluster.EventPlace, Service: string(path), Message: fmt.Sprintf(
				"not taking over while %s still answers; if that lasts, run `holdfast node fence %s`, or remove it from the host that has it",
				addr, slot.Owner)})
		}
		return true
	}
	return false
}
