package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// askPeers asks the members to vouch (rule 2), or only makes the node heard.
func (n *Node) askPeers() {
	m := &n.member
	holder, pause := m.holder, n.interval()
	if n.parting.silent || !n.guardAnswers() {
		holder = nil
	}
	if holder != nil {
		// Once a round has renewed nothing, rounds come quickly until the lease is lost.
		end := holder.Deadline(n.now)
		if end < m.askedAt.Add(n.config.Lease-pause/2) && n.now < end {
			pause = n.retry()
		}
	}
	roll := n.rollCalls.open
	if roll != nil && n.guarding.leased {
		pause = n.retry()
	} else if roll != nil {
		pause = min(pause, n.patience()/3)
	}
	next := m.askedAt.Add(pause)
	if m.confirmedSent > m.askedAt {
		// Peers count from the later of a heartbeat's arrival and a round, so rounds
		// that fell between heartbeats would only put a takeover off.
		next = min(next, m.confirmedSent.Add(n.interval()/5))
	}
	if roll != nil && !roll.sent && n.current() {
		roll.sent = true
	} else if !n.due(next) {
		return
	}
	m.askedAt = n.now
	n.due(n.now.Add(n.retry()))
	request, asked := port.VouchRequest{Machine: n.config.Machine, Returning: n.returning(), Seen: n.seen()}, n.now
	if holder != nil {
		request.Epoch = m.epoch
	}
	for _, peer := range n.audience(holder != nil && n.guarding.leased) {
		n.ports.Peers.Vouch(peer, request, n.patience(), then(n, func(answer port.VouchAnswer, err error) {
			n.hear(peer.Node, answer.Seen)
			roll.note(peer.Node, err == nil)
			if err == nil && answer.Granted && holder != nil {
				holder.Vouched(cluster.Peer{Node: peer.Node, Since: answer.Since}, asked)
			}
		}))
	}
}

// returning reports whether fencing this node would be a waste.
func (n *Node) returning() bool {
	j := &n.joining
	switch {
	case n.guarding.leased:
		j.cleanAt = 0
		return false
	case n.parting.silent || n.services.stuck():
		return false
	case n.services.armed() || j.cleanAt == 0 || n.current() && n.fenceLock(n.config.Name) != nil:
		j.cleanAt = n.now
	}
	return n.now.Sub(j.cleanAt) < 3*n.config.Lease
}

// Vouch answers a peer's request.
func (n *Node) Vouch(from string, request port.VouchRequest) (answer port.VouchAnswer) {
	n.handle(func() {
		if member, known := n.view.Live.Member(from); known && member.Machine == request.Machine {
			n.fencing.heard[from] = call{at: n.now, returning: request.Returning}
		}
		if m := &n.member; m.voter != nil && request.Epoch != 0 {
			standing := n.standing()
			// Patience with a node is counted from its last heartbeat, which only those that it names follow.
			if n.halted() || !slices.Contains(n.circle.naming, from) {
				standing.HeartbeatSent = 0
			}
			answer = port.VouchAnswer{Granted: m.voter.Vouch(n.now, standing, from, request.Epoch), Since: m.record().Since}
		}
		n.hear(from, request.Seen)
		answer.Seen = n.seen()
	})
	return answer
}

// Hearsay answers a peer's inquiry.
func (n *Node) Hearsay(about string) (hearsay port.Hearsay) {
	n.handle(func() { hearsay = n.hearsay(about) })
	return hearsay
}

func (n *Node) hearsay(about string) port.Hearsay {
	hearsay := port.Hearsay{Halted: n.halted()}
	if member, known := n.view.Live.Member(about); known {
		call, heard := n.fencing.heard[about]
		hearsay.Heard = heard && n.now.Sub(call.at) < min(time.Duration(member.Terms.Lease), lease.Default)
	}
	if voter := n.member.voter; voter != nil {
		due, live := voter.Due(about)
		hearsay.Leased = live && n.now < due
	}
	return hearsay
}

// armVoter starts from a consistent read that began after this run's session
// locked the member key, so no vote of an earlier run can be missing (rule 7).
func (n *Node) armVoter(read view.Live) {
	m := &n.member
	m.voter, m.voteAt = lease.NewVoter(), map[string]boottime.Time{}
	for _, member := range read.Members {
		m.voter.Observe(n.now, member.Member, member.Entry.Index)
	}
	n.observePeers()
	for _, vote := range read.Votes {
		if vote.Voter.Node == n.config.Name {
			m.voter.Recall(vote)
		}
	}
	n.event(cluster.Event{Kind: cluster.EventMember, Message: fmt.Sprintf("joined in epoch %d", m.epoch)})
	n.writer.stale = true
}

func (n *Node) observePeers() {
	if n.member.voter == nil {
		return
	}
	for _, member := range n.view.Live.Members {
		n.member.voter.Observe(n.now, member.Member, member.Entry.Index)
	}
	n.writer.stale = n.writer.stale || len(n.view.Live.Votes) > 0
}

// vote writes this node's votes against the peers that have gone silent (rule 5).
func (n *Node) vote() {
	m := &n.member
	if m.voter == nil || n.halted() || m.session == "" {
		return
	}
	self := m.record().Peer()
	for _, name := range n.circle.naming {
		peer, _ := n.view.Live.Member(name)
		due, live := m.voter.Due(peer.Node)
		if !live || !n.due(due) || !slices.Contains(peer.Terms.Peers, self) {
			continue
		}
		heartbeat, against := m.voter.Judge(n.now, n.standing(), peer.Node)
		vote := cluster.Vote{Voter: self, Target: peer.Node, Heartbeat: heartbeat}
		written := slices.ContainsFunc(n.view.Live.Votes, func(v *cluster.Vote) bool { return *v == vote })
		if !against || written || heartbeat != peer.Entry.Index || !n.due(m.voteAt[peer.Node]) {
			continue
		}
		m.voteAt[peer.Node] = n.now.Add(n.retry())
		n.due(m.voteAt[peer.Node])
		ops := []kv.Op{kv.HeldBy(m.entry.Key, m.session), peer.Entry.Unchanged(), kv.Put(kv.VoteKey(peer.Node, self.Node), &vote)}
		n.ports.Consul.Txn(ops, n.patience(), then(n, func(kv.Result, error) {
			n.following.glancing.wanted = true // that, or the watch, shows whether it landed
		}))
	}
}

// proposeEvictions ends the epochs that have been voted out (rule 8).
func (n *Node) proposeEvictions(b *batch) {
	for _, peer := range n.view.Live.Members {
		if peer.Node != n.config.Name && lease.VotedOut(peer.Member, peer.Entry.Index, n.view.Live.Votes) {
			n.propose(b, n.eviction(peer, fmt.Sprintf("its peers heard nothing from it for its lease of %s", peer.Terms.Lease), spec.ProofLease))
		}
	}
}

func (n *Node) eviction(member view.Member, reason string, proof spec.Proof) *proposal {
	evicted := *member.Member
	evicted.State = cluster.Evicted
	return &proposal{
		subject: "evict " + member.Node,
		ops:     slices.Concat(member.Entry.Unlock(&evicted), noticeOps(&evicted), departureOps(member.Member, reason, proof)),
		events:  []cluster.Event{{Kind: cluster.EventMember, Message: fmt.Sprintf("evicted %s: %s", member.Node, reason)}},
		landed:  func() { n.retire(member.Entry.Session) },
	}
}

func departureOps(member *cluster.Member, reason string, proof spec.Proof) []kv.Op {
	departure := &cluster.Departure{
		Node: member.Node, Epoch: member.Epoch, Machine: member.Machine,
		Reason: reason, Watchdog: member.Terms.Watchdog, Proof: proof,
	}
	return []kv.Op{kv.Put(kv.DepartureKey(member.Node, member.Epoch), departure), kv.DeleteTree(kv.VotesAgainst(member.Node))}
}
