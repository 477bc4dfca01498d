package membership

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps (rule 9): whatever lease record the next run finds holds all terms that may be
// in Consul, and lets it vouch for no peer that this node may have voted against. So the record comes first.

// recalled stands in for the holder and the voter until Consul has answered this run.
type recalled struct {
	record *port.LeaseRecord
	// holder is nil once the inherited lease has lapsed: a new one takes a quorum check.
	holder    *lease.Holder
	vouchedAt map[string]boottime.Time
}

// recording tracks the lease record.
type recording struct {
	// possible are the records that the next run might find. It may always find none.
	possible []*port.LeaseRecord
	// outdated is set if the record may have to change.
	outdated, pending, failed bool
	retryAt                   boottime.Time
}

func (m *Member) recall(record *port.LeaseRecord) {
	if record == nil {
		return
	}
	m.recording.possible = []*port.LeaseRecord{record}
	m.recalled = recalled{record: record, vouchedAt: map[string]boottime.Time{}}
	if m.guarding.leased {
		m.recalled.holder = lease.RecallHolder(record.Terms)
	}
}

func vouchFor(record *port.LeaseRecord, node string) cluster.Epoch {
	if i := slices.IndexFunc(record.Peers, func(peer port.RecordedPeer) bool { return peer.Node == node }); i >= 0 {
		return record.Peers[i].VouchFor
	}
	return 0
}

// vouchByRecord answers a peer before the voter is armed. That counts each peer's silence from later on, and so keeps the promise.
func (m *Member) vouchByRecord(from string, epoch cluster.Epoch) port.VouchAnswer {
	member, known := m.view().Live.Member(from)
	ended := known && (member.Epoch > epoch || member.Epoch == epoch && !member.Live())
	if vouchFor(m.recalled.record, from) != epoch || ended {
		return port.VouchAnswer{}
	}
	m.recalled.vouchedAt[from] = m.Now()
	return port.VouchAnswer{Granted: true, Since: m.recalled.record.Since}
}

// leasedByRecord reports whether such a vouch may still give a peer its lease.
func (m *Member) leasedByRecord(peer string) bool {
	at, vouched := m.recalled.vouchedAt[peer]
	length := m.Config.Lease
	if member, known := m.view().Live.Member(peer); known {
		length = max(length, time.Duration(member.Terms.Lease))
	}
	return vouched && m.Now() < at.Add(length+lease.Margin(length))
}

// recalledAudience does without the saved view, which may be older than the record.
func (m *Member) recalledAudience() (members []*cluster.Member) {
	for _, peer := range m.recalled.record.Peers {
		if m.recalled.holder.CountsOn(peer.Node) {
			members = append(members, &cluster.Member{Node: peer.Node, Address: peer.Address})
		}
	}
	return members
}

// recordedAll reports whether a test holds of whichever record the next run finds. If not, a new one is written.
func (m *Member) recordedAll(test func(*port.LeaseRecord) bool) bool {
	lacking := slices.ContainsFunc(m.recording.possible, func(record *port.LeaseRecord) bool { return !test(record) })
	m.recording.outdated = m.recording.outdated || lacking
	return !lacking
}

// mayState reports whether a heartbeat may carry these terms.
func (m *Member) mayState(terms cluster.Terms) bool {
	covers := func(record *port.LeaseRecord) bool {
		return record.Epoch == m.epoch && slices.ContainsFunc(record.Terms, terms.Equal)
	}
	if m.holder == nil && m.recalled.record != nil && !covers(m.recalled.record) {
		m.recalled = recalled{} // Consul knows better
	}
	return m.recordedAll(covers)
}

// mayVoteAgainst reports whether a vote may be sent.
func (m *Member) mayVoteAgainst(peer string) bool {
	return m.recordedAll(func(record *port.LeaseRecord) bool { return vouchFor(record, peer) == 0 })
}

func (m *Member) wantedRecord() *port.LeaseRecord {
	if m.holder == nil {
		return m.recalled.record
	}
	record := &port.LeaseRecord{Epoch: m.epoch, Since: m.record().Since, Terms: m.possibleTerms()}
	names := slices.Clone(m.follower.Naming())
	for _, terms := range record.Terms {
		names = append(names, terms.Partner.Node)
		for _, peer := range terms.Peers {
			names = append(names, peer.Node)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		member, known := m.view().Live.Member(name)
		if !known {
			continue
		}
		peer := port.RecordedPeer{Node: name, Address: member.Address}
		if m.voter != nil {
			peer.VouchFor = m.voter.Vouchable(name)
		} else if m.recalled.record != nil {
			peer.VouchFor = vouchFor(m.recalled.record, name)
		}
		record.Peers = append(record.Peers, peer)
	}
	return record
}

// ReconcileRecord keeps the lease record up with the terms and the votes.
func (m *Member) ReconcileRecord() {
	r := &m.recording
	if !r.outdated || r.pending || !m.Due(r.retryAt) {
		return
	}
	r.outdated = false
	var wanted []*port.LeaseRecord
	record := m.wantedRecord()
	if record != nil {
		wanted = append(wanted, record)
	}
	if !r.failed && slices.EqualFunc(r.possible, wanted, sameRecord) {
		return
	}
	r.pending, r.possible = true, append(r.possible, wanted...)
	m.Ports.Guard.RecordLease(record, func(err error) {
		m.Handle(func() {
			if err != nil && !r.failed {
				m.Log.Error("cannot write or remove the lease's record; this node casts no vote meanwhile", "error", err)
			}
			if r.pending, r.failed = false, err != nil; err == nil {
				r.possible = wanted
				return
			}
			r.possible, r.outdated, r.retryAt = slices.CompactFunc(r.possible, sameRecord), true, m.Now().Add(m.Retry())
		})
	})
}

func sameRecord(a, b *port.LeaseRecord) bool {
	return a.Epoch == b.Epoch && slices.EqualFunc(a.Terms, b.Terms, cluster.Terms.Equal) && slices.Equal(a.Peers, b.Peers)
}
