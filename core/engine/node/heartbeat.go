package node

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// maxBeats bounds how many unconfirmed heartbeats are remembered.
const maxBeats = 64

// membership is the node's part in one epoch.
type membership struct {
	// epoch is 0 between epochs.
	epoch cluster.Epoch
	// entry is the node's own member key, as last known.
	entry kv.Entry
	// holder is nil until this run has had a heartbeat confirmed, and voter until
	// it has read the members and votes after that (rule 7).
	holder *lease.Holder
	voter  *lease.Voter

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

func (m *membership) record() *cluster.Member { return m.entry.Record.(*cluster.Member) }

// informed nodes know what they own: nothing that an earlier run sent can land
// any more, and the view shows all that did.
func (n *Node) informed() bool { return n.member.voter != nil && n.current() }

func (n *Node) standing() lease.Standing {
	return lease.Standing{
		Lease: n.config.Lease, HeartbeatSent: n.member.seenSent, InTouchSince: n.member.inTouchSince,
		HoldsLease: n.guarding.leased, Regained: n.guarding.regained,
	}
}

func (n *Node) inTouch() bool { return !n.halted() && n.standing().InTouch(n.now) }

func (n *Node) wantedTerms() cluster.Terms {
	terms := cluster.Terms{Lease: cluster.Duration(n.config.Lease), Watchdog: cluster.Duration(n.guarding.watchdog), Peers: n.circle.named}
	if n.parting.paused != nil {
		terms.Lease = max(terms.Lease, cluster.Duration(lease.Restart))
	}
	return terms
}

// renew sends the heartbeats and the requests for vouches that are due.
func (n *Node) renew() {
	m := &n.member
	n.askPeers()
	// Without a guard the node can run nothing, and is better evicted.
	if m.epoch == 0 || n.halted() || n.parting.silent || n.unanswered() || !n.guardAnswers() || !n.haveSession() {
		return
	}
	terms := m.record().Terms
	if m.holder != nil {
		m.holder.Propose(n.now, n.wantedTerms())
		terms = m.holder.Terms()
		if proposed, ok := m.holder.Proposed(); ok && n.guarding.latest <= m.holder.Deadline(n.now) {
			terms = proposed // rule 4: the guard has the shorter deadline
		}
	}
	state := cluster.Active
	if n.parting.leaving || len(n.parting.doomed) > 0 {
		state = cluster.Leaving
	}
	if n.due(n.nextBeat(state, terms)) {
		n.sendBeat(state, terms)
		n.due(n.nextBeat(state, terms))
	}
	if m.confirmedSent > m.seenSent && n.due(m.seenSent.Add(2*n.interval())) && n.due(m.confirmedSent.Add(n.retry())) {
		n.following.wantVerify = true // the watch is stuck, or its server lags
		n.due(max(n.following.verifyAt, n.now+1))
	}
	if m.holder != nil && m.voter == nil {
		n.following.wantVerify = true
		n.due(max(n.following.verifyAt, n.now+1))
	}
	if n.informed() {
		n.sweepSessions()
	}
}

func (n *Node) nextBeat(state cluster.MemberState, terms cluster.Terms) boottime.Time {
	m := &n.member
	if len(m.beats) == 0 {
		return 0
	}
	last := m.beats[len(m.beats)-1]
	switch {
	case last.session != m.session:
		return 0
	case last.sent > m.confirmedSent && n.now.Sub(m.confirmedSent) < lease.Patience, m.holder == nil:
		return last.sent.Add(n.retry())
	case last.sent <= m.confirmedSent && (last.record.State != state || !last.record.Terms.Equal(terms)):
		return 0
	}
	return last.sent.Add(n.interval())
}

// sendBeat writes a heartbeat (rule 1). Of those sent on one index, one can land.
func (n *Node) sendBeat(state cluster.MemberState, terms cluster.Terms) {
	m := &n.member
	m.counter++
	record := *m.record()
	record.State, record.Terms, record.Heartbeat = state, terms, m.counter
	record.Address, record.Witness = n.config.Address, n.config.Witness
	sent := beat{record: &record, session: m.session, sent: n.now}
	m.beats = append(m.beats[max(0, len(m.beats)-maxBeats):], sent)
	based, viewed := m.entry, n.view
	ops := based.Lock(&record, m.session)
	if !record.SameStanding(m.record()) {
		ops = slices.Insert(ops, len(ops)-1, append(noticeOps(&record), kv.LatestOp(record.Node, n.ports.Clock.Random()))...)
	}
	n.ports.Consul.Txn(ops, n.patience(), then(n, func(result kv.Result, err error) {
		if m.epoch != record.Epoch || viewed != n.view || m.entry.Index != based.Index || n.halted() {
			return
		}
		switch n.following.lastError = err; {
		case err != nil:
		case result.Applied():
			m.entry = kv.Entry{Key: based.Key, Index: result.Index, Session: sent.session, Record: &record}
			n.confirm(sent)
			n.following.glancing.wanted = true
		case result.Failed[0] == len(ops)-1 && sent.session == m.session:
			n.dropSession()
		default:
			n.suspect()
		}
	}))
}

func (n *Node) confirm(b beat) {
	m := &n.member
	m.confirmedSent = max(m.confirmedSent, b.sent)
	// Those sent since were based on an older index, and cannot land.
	m.beats = slices.DeleteFunc(m.beats, func(other beat) bool { return other.record.Heartbeat > b.record.Heartbeat })
	n.writer.hurry(n.now.Add(-n.retry()))
	if !n.guarding.leased && (m.holder == nil || m.holder.Deadline(n.now) <= n.now) {
		n.callRoll() // it may have been evicted in what Consul has lost
	}
	if m.holder == nil {
		m.holder = lease.NewHolder(b.record.Terms, b.sent)
		n.suspect()
		return
	}
	m.holder.Confirmed(b.record.Terms, b.sent)
}

// observeSelf learns from the view what became of the node's own record.
func (n *Node) observeSelf() {
	m := &n.member
	own, known := n.view.Live.Member(n.config.Name)
	if m.epoch == 0 || !known {
		return
	}
	newer := own.Entry.Index > m.entry.Index
	switch {
	case !newer:
	case own.State == cluster.Left && own.Epoch == m.epoch && n.parting.leaving:
		n.left()
		return
	case own.Epoch != m.epoch:
		n.endEpoch(fmt.Sprintf("the machine at %s has taken this node's name", own.Address))
		return
	case !own.Live():
		n.endEpoch("this node was evicted")
		return
	default:
		if m.entry.Session == m.session && own.Entry.Session != m.session {
			n.dropSession()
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
		n.confirm(seen)
	}
	if seen.sent > m.seenSent {
		if !n.inTouch() {
			m.inTouchSince, n.writer.stale = n.now, true
		}
		m.seenSent = seen.sent
	}
}
