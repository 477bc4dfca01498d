package membership

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a node acts on a write only once it is durable. That is when a restore of
// Consul that loses it is either noticed, or leaves this node unseen after a long absence by all who could evict it.

// SilentMajority tells an operator why a write is slow to become durable.
const SilentMajority = "most members are silent, so a start or a change of replicas waits for half a minute; " +
	"run `holdfast node confirm-down NODE` for each that is off"

// Durability follows all that the view held at one moment, until it is durable.
type Durability struct {
	began       boottime.Time
	quorumCheck uint64
	// round is the last round of requests for vouches that did not tell of it.
	round uint64
	later laterHeartbeats
	// saving is set until the view is on this node's disk.
	saving  bool
	reached bool
	done    func()
}

// Reached reports whether the node may act.
func (d *Durability) Reached() bool { return d.reached }

// durabilities are those that are not reached yet.
type durabilities struct {
	pending []*Durability
	// round counts the rounds of requests for vouches, and answered has the last that each peer has answered.
	round    uint64
	answered map[string]uint64
	warned   bool
}

// laterHeartbeats finds the members that would miss a heartbeat of their own in a snapshot from before an index.
type laterHeartbeats struct {
	index uint64
	first map[string]uint64
}

func heartbeatsAfter(index uint64) laterHeartbeats {
	return laterHeartbeats{index: index, first: map[string]uint64{}}
}

// hasWrittenSince takes two heartbeats, as a member may never learn that the first has landed.
func (m *Member) hasWrittenSince(later laterHeartbeats, peer cluster.Peer) bool {
	member, known := m.view().Live.Member(peer.Node)
	if !known || !member.BeatAfter(later.index) {
		return false
	}
	later.first[peer.Node] = cmp.Or(later.first[peer.Node], member.Entry.Index)
	return member.Entry.Index > later.first[peer.Node]
}

// AwaitDurability calls done when the view is durable. With save, it must also outlive a power loss of all nodes.
func (m *Member) AwaitDurability(save bool, done func()) *Durability {
	d := &Durability{
		began: m.Now(), quorumCheck: m.checkQuorumForStart(), round: m.durabilities.round, later: heartbeatsAfter(m.view().Index()),
		saving: save, done: done,
	}
	if save {
		m.Ports.Observer.SaveView(func() { m.Handle(func() { d.saving = false }) })
	}
	m.durabilities.pending = append(m.durabilities.pending, d)
	return d
}

// ReconcileDurability ends the waits that are over.
func (m *Member) ReconcileDurability() {
	all := &m.durabilities
	all.pending = slices.DeleteFunc(all.pending, func(d *Durability) bool {
		// A disk that hangs must not keep a service down.
		saved := !d.saving || m.Due(d.began.Add(m.Timeout()))
		if d.reached = m.quorumChecks.over >= d.quorumCheck && m.outlivesRestore(d) && saved; d.reached {
			d.done()
		}
		return d.reached
	})
	if len(all.pending) == 0 {
		all.warned = false
	} else if oldest := all.pending[0]; !all.warned && m.InTouch() && m.Due(oldest.began.Add(m.Timeout())) && m.AwaitsMajority(oldest) {
		all.warned = true
		m.writer.Event(cluster.Event{Kind: cluster.EventWarning, Message: SilentMajority})
	}
}

func (m *Member) outlivesRestore(d *Durability) bool {
	if m.hostsConsul() || m.confirmedSent >= d.began.Add(LongAbsence+lease.Margin(LongAbsence)) {
		return true
	}
	peers, knowing := m.follower.Named(), 1
	for _, peer := range peers {
		if m.hasWrittenSince(d.later, peer) || m.durabilities.answered[peer.Node] > d.round {
			knowing++
		}
	}
	return 2*knowing > len(peers)+1
}

// AwaitsMajority reports whether a wait goes on because most members are silent.
func (m *Member) AwaitsMajority(d *Durability) bool { return !d.reached && !m.outlivesRestore(d) }
