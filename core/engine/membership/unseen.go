package membership

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// A Consul that others run takes the writes of a minority too. Once it is restored, a majority that was away meanwhile
// finds nothing wrong with it. The rule that this file keeps: such a majority and that minority never both run a service.

const (
	// ShortestAbsence is the least time in which a snapshot is taken and restored. It outlasts a quick
	// election, which thus delays no eviction.
	ShortestAbsence = 5 * time.Second
	// LongAbsence is how long a minority waits before it acts on a write, as [Durability] has it.
	// So a node that was away for less, and kept its lease, has missed no start and no commit.
	LongAbsence = 30 * time.Second
)

// arrival is the node's first heartbeat in an epoch or a run, or after an absence from Consul.
type arrival struct {
	at    boottime.Time
	index uint64
	// longAt is when the node last arrived after a long absence, or one in which it may have been evicted.
	longAt boottime.Time
	// seen has the last arrival after which each member has had a heartbeat, or has answered with nothing that the view lacks.
	seen map[string]boottime.Time
	// awaited is as of when a start began to wait.
	awaited obstacles
}

// obstacles counts the unseen members, and those of them that may have a lease.
type obstacles struct{ unseen, leased int }

// hostsConsul is true of the managed Consul. Most of its servers have any write, and their agents tell of a restore.
func (m *Member) hostsConsul() bool { return m.Ports.Server != nil }

func (m *Member) shortestAbsence() time.Duration { return max(ShortestAbsence, m.Config.Lease) }

// noteArrival begins afresh if the node has been away. Heartbeats above index count as new.
func (m *Member) noteArrival(index uint64) {
	a, away := &m.arrival, m.Now().Sub(m.confirmedSent)
	if m.hostsConsul() || m.holder != nil && away < m.shortestAbsence() {
		return
	}
	if m.epoch != 0 {
		m.noteReturn(m.record().Terms)
	}
	if a.at, a.index = m.Now(), index; m.holder == nil || away >= LongAbsence || !m.guarding.leased || m.guarding.regained > m.confirmedSent {
		a.longAt, a.seen = a.at, map[string]boottime.Time{}
	}
}

func (m *Member) see(name string) {
	if m.arrival.at != 0 {
		m.arrival.seen[name] = m.arrival.at
	}
}

func (m *Member) observeHeartbeats() {
	for _, member := range m.view().Live.Members {
		if member.BeatAfter(m.arrival.index) {
			m.see(member.Node)
		}
	}
}

func (m *Member) unseen(name string) bool { return m.arrival.seen[name] != m.arrival.at }

func (m *Member) longUnseen(name string) bool { return m.arrival.seen[name] < m.arrival.longAt }

// mayHaveActed reports whether a member that is to be evicted may have acted on writes that a restore has lost. If this node's absence
// was short, that takes a majority which knew of them, and so a voter that has forgotten.
func (m *Member) mayHaveActed(member view.Member) bool {
	if m.longUnseen(member.Node) || !m.unseen(member.Node) {
		return m.longUnseen(member.Node)
	}
	votes := slices.DeleteFunc(slices.Clone(m.view().Live.Votes), func(vote *cluster.Vote) bool { return vote.Unseen })
	return !lease.VotedOut(member.Member, member.Entry.Index, votes)
}

// latestLeaseEnd allows for a member's heartbeats that a restore has lost.
func (m *Member) latestLeaseEnd(member view.Member) boottime.Time {
	length := time.Duration(member.Terms.Lease)
	return max(m.arrival.at.Add(length+lease.Margin(length)), m.hiddenPauseEnd(member))
}

// mayEvict gives the first turn to those who have seen a member, as their eviction asks for nothing more.
func (m *Member) mayEvict(member view.Member) bool {
	if m.mayHaveActed(member) {
		return member.Terms.Names(m.Config.Name) && !m.writer.Later(m.latestLeaseEnd(member).Add(m.Interval()))
	}
	return m.hostsConsul() || !m.writer.Later(m.latestLeaseEnd(member))
}

// unseenMembers has one whose epoch has ended until the view shows the batch that ended it.
func (m *Member) unseenMembers(yield func(view.Member) bool) {
	for _, member := range m.view().Live.Members {
		counts := member.Live() || member.Entry.Index > m.view().Index()
		if counts && member.Node != m.Config.Name && m.unseen(member.Node) && !yield(member) {
			return
		}
	}
}

// AwaitedMember names an unseen member that a start must wait for, if there is one: any until its lease
// is over, and one of the service's nodes until its eviction, whose record then says what else it takes.
func (m *Member) AwaitedMember(ofService func(name string) bool) string {
	for member := range m.unseenMembers {
		if !m.Due(m.latestLeaseEnd(member)) || ofService(member.Node) {
			m.arrival.awaited = cmp.Or(m.arrival.awaited, m.obstacles())
			return member.Node
		}
	}
	return ""
}

func (m *Member) obstacles() (count obstacles) {
	for member := range m.unseenMembers {
		if count.unseen++; !m.Due(m.latestLeaseEnd(member)) {
			count.leased++
		}
	}
	return count
}

// ReconcileUnseen has the starts looked at again when a wait for an unseen member may be over.
func (m *Member) ReconcileUnseen() {
	// A batch may get through before a heartbeat does, so until one has, only recent answers count.
	if m.Now().Sub(m.arrival.at) >= m.Config.Lease {
		m.noteArrival(math.MaxUint64)
	}
	if m.arrival.awaited.unseen > 0 && m.arrival.awaited != m.obstacles() {
		m.arrival.awaited = obstacles{}
		m.services.ReviewAll()
		m.writer.Review()
	}
}
