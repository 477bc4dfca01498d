package membership

import (
	"cmp"
	"math"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// A Consul that others run takes the writes of a minority too. Once it is restored, a majority that was away meanwhile
// finds nothing wrong with it. The rule that this file keeps: such a majority and that minority never both run a service.

// LongAbsence is the least age of a snapshot that is taken into account. A node that was away from Consul
// for less has had a heartbeat in what a restore loses, and so notices the restore by itself.
const LongAbsence = 30 * time.Second

// arrival is the node's first heartbeat in an epoch or a run, or after a long absence.
type arrival struct {
	at    boottime.Time
	index uint64
	// seen are the members that have had a heartbeat since, or have answered with nothing that the view lacks.
	seen map[string]bool
	// awaited is [Member.obstacles] as of when a start began to wait, or 0.
	awaited int
}

// hostsConsul is true of the managed Consul. Most of its servers have any write, and their agents tell of a restore.
func (m *Member) hostsConsul() bool { return m.Ports.Server != nil }

// noteArrival begins afresh if the node has been away. Heartbeats above index count as new.
func (m *Member) noteArrival(index uint64) {
	if m.holder == nil || m.Now().Sub(m.confirmedSent) >= max(LongAbsence, m.Config.Lease) {
		m.arrival = arrival{at: m.Now(), index: index, seen: map[string]bool{}, awaited: m.arrival.awaited}
	}
}

func (m *Member) see(name string) {
	if m.arrival.at != 0 {
		m.arrival.seen[name] = true
	}
}

func (m *Member) observeHeartbeats() {
	for _, member := range m.view().Live.Members {
		// The end of its session changes a member's key too.
		if member.Entry.Index > m.arrival.index && member.Entry.Session != "" {
			m.see(member.Node)
		}
	}
}

func (m *Member) unseen(name string) bool { return !m.hostsConsul() && !m.arrival.seen[name] }

// latestLeaseEnd allows for heartbeats of an unseen member that a restore has lost.
func (m *Member) latestLeaseEnd(member view.Member) boottime.Time {
	length := time.Duration(member.Terms.Lease)
	return m.arrival.at.Add(length + lease.Margin(length))
}

// mayEvict gives the first turn to those who have seen a member, as their eviction asks for nothing more.
func (m *Member) mayEvict(member view.Member) bool {
	return !m.unseen(member.Node) || member.Terms.Names(m.Config.Name) && !m.writer.Later(m.latestLeaseEnd(member).Add(m.Interval()))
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

// obstacles counts the unseen members, and once more those that may have a lease.
func (m *Member) obstacles() (count int) {
	for member := range m.unseenMembers {
		if count++; !m.Due(m.latestLeaseEnd(member)) {
			count++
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
	if m.arrival.awaited != 0 && m.arrival.awaited != m.obstacles() {
		m.arrival.awaited = 0
		m.services.ReviewAll()
		m.writer.Review()
	}
}
