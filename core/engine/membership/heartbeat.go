package membership

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// maxBeats bounds how many unconfirmed heartbeats are remembered.
const maxBeats = 64

// epochState is the node's part in one epoch.
type epochState struct {
	// epoch is 0 between epochs.
	epoch cluster.Epoch
	// entry is the node's own member key, as last known.
	entry kv.Entry
	// holder is nil until this run has had a heartbeat confirmed, and voter until
	// it has read the members and votes after that (rule 7).
	holder   *lease.Holder
	voter    *lease.Voter
	recalled recalled
	pairing  pairing
	arrival  arrival

	session   kv.Session
	sessionAt boottime.Time
	retired   []retiredSession
	swept     bool

	counter uint64
	beats   []beat
	// confirmedSent is when the last confirmed heartbeat was sent, and seenSent
	// when the last one was that has come back in the view.
	confirmedSent, seenSent boottime.Time
	inTouchSince            boottime.Time
	askedAt                 boottime.Time
	// voteAt is when a vote against each peer may be sent again.
	voteAt map[string]boottime.Time
}

type beat struct {
	record  *cluster.Member
	session kv.Session
	sent    boottime.Time
}

func (m *epochState) record() *cluster.Member { return m.entry.Record.(*cluster.Member) }

// Informed reports whether the node knows what it owns: nothing that an earlier run sent can land
// any more, and the view shows all that did.
func (m *Member) Informed() bool { return m.voter != nil && m.follower.Current() }

func (m *Member) standing() lease.Standing {
	return lease.Standing{
		Lease: m.Config.Lease, HeartbeatSent: m.seenSent, InTouchSince: m.inTouchSince,
		HoldsLease: m.guarding.leased, Regained: m.guarding.regained, Reconnected: m.holder.Reconnected(),
	}
}

// InTouch reports whether the node's own heartbeats come back from Consul.
func (m *Member) InTouch() bool { return !m.follower.InSafeMode() && m.standing().InTouch(m.Now()) }

func (m *Member) wantedTerms() cluster.Terms {
	terms := cluster.Terms{Lease: cluster.Duration(m.Config.Lease), Watchdog: cluster.Duration(m.guarding.watchdog), Peers: m.follower.Named()}
	if terms.Partner = m.wantedPartner(); terms.Partner.Node != "" {
		terms.Peers = nil
	}
	if !m.hostsConsul() {
		terms.Vouches = m.follower.Vouches()
	}
	if m.Pausing() || m.awaitsHiddenPause() {
		terms.Lease = max(terms.Lease, cluster.Duration(lease.Restart))
	}
	return terms
}

// Renew sends the heartbeats and the requests for vouches that are due.
func (m *Member) Renew() {
	m.askPeers()
	// Without a guard the node can run nothing, and is better evicted.
	if m.epoch == 0 || m.follower.InSafeMode() || m.shutdown.silent || m.unanswered() || !m.guardAnswers() || !m.haveSession() {
		return
	}
	terms := m.record().Terms
	if m.holder != nil {
		m.holder.Propose(m.Now(), m.wantedTerms())
		terms = m.holder.Terms()
		if proposed, ok := m.holder.Proposed(); ok && m.guarding.latest <= m.holder.Deadline(m.Now()) && m.mayState(proposed) {
			terms = proposed // rule 4: the guard has the shorter deadline
		}
	}
	state := cluster.Active
	if m.shutdown.leaving || len(m.shutdown.failedStops) > 0 {
		state = cluster.Leaving
	}
	if m.Due(m.nextBeat(state, terms)) && m.mayState(terms) {
		m.sendBeat(state, terms)
		m.Due(m.nextBeat(state, terms))
	}
	if m.confirmedSent > m.seenSent && m.Due(m.seenSent.Add(2*m.Interval())) && m.Due(m.confirmedSent.Add(m.Retry())) {
		m.follower.VerifySoon() // the watch is stuck, or its server lags
	}
	if m.holder != nil && m.voter == nil {
		m.follower.VerifySoon()
	}
	if m.Informed() {
		m.sweepSessions()
	}
}

func (m *Member) nextBeat(state cluster.MemberState, terms cluster.Terms) boottime.Time {
	if len(m.beats) == 0 {
		return 0
	}
	last := m.beats[len(m.beats)-1]
	switch {
	case last.session != m.session:
		return 0
	case last.sent > m.confirmedSent && m.Now().Sub(m.confirmedSent) < lease.VouchLimit, m.holder == nil:
		return last.sent.Add(m.Resend())
	case last.sent <= m.confirmedSent && (last.record.State != state || !last.record.Terms.Equal(terms)):
		return 0
	}
	return last.sent.Add(m.Interval())
}

// sendBeat writes a heartbeat (rule 1). Of those sent on one index, one can land.
func (m *Member) sendBeat(state cluster.MemberState, terms cluster.Terms) {
	m.counter++
	record := *m.record()
	record.State, record.Terms, record.Heartbeat = state, terms, m.counter
	record.Address, record.Witness, record.Level = m.Config.Address, m.Config.Witness, spec.BuildLevel
	sent := beat{record: &record, session: m.session, sent: m.Now()}
	m.beats = append(m.beats[max(0, len(m.beats)-maxBeats):], sent)
	based, viewed := m.entry, m.view()
	ops := based.Lock(&record, m.session)
	if based.Session != "" && !m.InTouch() {
		ops = slices.Insert(ops, 0, kv.HeldBy(based.Key, based.Session)) // a restored Consul can give its eviction the same index
	}
	if !record.SameStanding(m.record()) {
		ops = slices.Insert(ops, len(ops)-1, append(memberChangeOps(&record), kv.LatestOp(record.Node, m.Ports.Clock.Random()))...)
	}
	m.Ports.Consul.Txn(ops, m.Timeout(), loop.Then(m.Loop, func(result kv.Result, err error) {
		if m.epoch != record.Epoch || viewed != m.view() || m.entry.Index != based.Index || m.follower.InSafeMode() {
			return
		}
		switch m.follower.NoteAnswer(err); {
		case err != nil:
		case result.Applied():
			m.entry = kv.Entry{Key: based.Key, Index: result.Index, Session: sent.session, Record: &record}
			m.confirm(sent)
			m.follower.PollSoon()
		case result.Failed[0] == len(ops)-1 && sent.session == m.session:
			m.dropSession()
		default:
			m.follower.Suspect()
		}
	}))
}

func (m *Member) confirm(b beat) {
	m.noteArrival(m.entry.Index)
	m.confirmedSent, m.recording.outdated = max(m.confirmedSent, b.sent), true
	// Those sent since were based on an older index, and cannot land.
	m.beats = slices.DeleteFunc(m.beats, func(other beat) bool { return other.record.Heartbeat > b.record.Heartbeat })
	m.writer.HeartbeatConfirmed(b.sent)
	if !m.guarding.leased && (m.holder == nil || m.deadlineOf(m.holder) <= m.Now()) {
		m.CheckQuorum() // it may have been evicted in what Consul has lost
	}
	if m.holder == nil {
		m.holder = lease.NewHolder(b.record.Terms, b.sent)
		m.holder.KeepVouches(m.recalled.holder)
		m.recalled.holder = nil
		m.follower.Suspect()
		return
	}
	m.holder.Confirmed(b.record.Terms, b.sent)
}

// Observe follows each reading of the members.
func (m *Member) Observe() {
	m.observeSelf()
	m.observePeers()
	m.observeHeartbeats()
}

// observeSelf learns from the view what became of the node's own record.
func (m *Member) observeSelf() {
	own, known := m.view().Live.Member(m.Config.Name)
	if m.epoch == 0 || !known {
		return
	}
	newer := own.Entry.Index > m.entry.Index
	switch {
	case !newer:
	case own.State == cluster.Left && own.Epoch == m.epoch && m.shutdown.leaving:
		m.left()
		return
	case own.Epoch != m.epoch:
		m.endEpoch(fmt.Sprintf("the machine at %s has taken this node's name", own.Address))
		return
	case !own.Live():
		m.endEpoch("this node was evicted from the cluster")
		return
	default:
		if m.entry.Session == m.session && own.Entry.Session != m.session {
			m.dropSession()
		}
		m.entry, m.counter = own.Entry, max(m.counter, own.Heartbeat)
	}
	i := slices.IndexFunc(m.beats, func(b beat) bool {
		return b.record.Epoch == own.Epoch && b.record.Heartbeat == own.Heartbeat && b.session == own.Entry.Session
	})
	if i < 0 {
		return
	}
	seen := m.beats[i]
	m.beats = m.beats[i:]
	if newer {
		m.confirm(seen)
	}
	if seen.sent > m.seenSent {
		if !m.InTouch() {
			m.inTouchSince = m.Now()
			m.writer.Review()
		}
		m.seenSent = seen.sent
	}
}

// memberChangeOps go into each transaction that changes more of a member than its heartbeat.
func memberChangeOps(member *cluster.Member) []kv.Op {
	change := &cluster.MemberChange{Node: member.Node, State: member.State, Epoch: member.Epoch, Heartbeat: member.Heartbeat}
	return []kv.Op{kv.Put(kv.MemberChangeKey(member.Node), change), kv.Put(kv.MemberShardVersionKey(member.Node), change)}
}
