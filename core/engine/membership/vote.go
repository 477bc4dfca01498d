package membership

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Verifying is called as a verification begins. Its result says, once the answer
// has come, whether that is the one for [Member.ArmVoter].
func (m *Member) Verifying() (armsVoter func() bool) {
	holder := m.holder
	return func() bool { return holder != nil && holder == m.holder && m.voter == nil }
}

// VoteDue is when this node may vote against a live peer, unless it hears from it first.
func (m *Member) VoteDue(peer string) (at boottime.Time, live bool) {
	if m.voter == nil {
		return 0, false
	}
	return m.voter.Due(peer)
}

// ArmVoter starts from a consistent read that began after this run's session
// locked the member key, so no vote of an earlier run can be missing (rule 7).
func (m *Member) ArmVoter(read view.Live) {
	if m.holder == nil { // the same read has shown that the epoch has ended
		return
	}
	m.voter, m.voteAt = lease.NewVoter(), map[string]boottime.Time{}
	m.recalled, m.recording.outdated = recalled{}, true
	for _, member := range read.Members {
		m.voter.Observe(m.Now(), member.Member, member.Entry.Index)
	}
	m.observePeers()
	for _, vote := range read.Votes {
		if vote.Voter.Node == m.Config.Name {
			m.voter.Recall(vote)
		}
	}
	m.writer.Event(cluster.Event{Kind: cluster.EventMember, Message: fmt.Sprintf("joined in epoch %d", m.epoch)})
	m.writer.Review()
}

func (m *Member) observePeers() {
	if m.voter == nil {
		return
	}
	for _, member := range m.view().Live.Members {
		m.voter.Observe(m.Now(), member.Member, member.Entry.Index)
	}
	if len(m.view().Live.Votes) > 0 {
		m.writer.Review()
	}
}

// Vote writes this node's votes against the peers that have gone silent (rule 5).
func (m *Member) Vote() {
	if m.voter == nil || m.follower.InSafeMode() || m.session == "" {
		return
	}
	self := m.record().Peer()
	for _, name := range m.follower.Naming() {
		peer, _ := m.view().Live.Member(name)
		due, live := m.voter.Due(peer.Node)
		if !live || !m.Due(max(due, m.hiddenPauseEnd(peer))) || !slices.Contains(peer.Terms.Peers, self) {
			continue
		}
		heartbeat, against := m.voter.Judge(m.Now(), m.standing(), peer.Node)
		vote := cluster.Vote{Voter: self, Target: peer.Node, Heartbeat: heartbeat, Unseen: m.longUnseen(peer.Node)}
		written := slices.ContainsFunc(m.view().Live.Votes, func(v *cluster.Vote) bool { return *v == vote })
		if !against || written || heartbeat != peer.Entry.Index || !m.Due(m.voteAt[peer.Node]) || !m.mayVoteAgainst(peer.Node) {
			continue
		}
		m.voteAt[peer.Node] = m.Now().Add(m.Retry())
		m.Due(m.voteAt[peer.Node])
		ops := []kv.Op{kv.HeldBy(m.entry.Key, m.session), peer.Entry.Unchanged(), kv.Put(kv.VoteKey(peer.Node, self.Node), &vote)}
		m.Ports.Consul.Txn(ops, m.Timeout(), loop.Then(m.Loop, func(kv.Result, error) {
			m.follower.PollSoon() // that, or the watch, shows whether it landed
		}))
	}
}

// ProposeEvictions ends the epochs that have been voted out (rule 8).
func (m *Member) ProposeEvictions(b *writer.Batch) {
	for _, peer := range m.view().Live.Members {
		if peer.Node != m.Config.Name && lease.VotedOut(peer.Member, peer.Entry.Index, m.view().Live.Votes) && m.mayEvict(peer) {
			eviction := cluster.Eviction{Proof: spec.ProofLease}
			eviction.Reason = fmt.Sprintf("its peers heard nothing from it for its lease of %s", peer.Terms.Lease)
			b.Propose(m.Evict(peer, eviction))
		}
	}
}

// Evict is the change that ends a member's epoch. It fills in whose eviction that is.
func (m *Member) Evict(member view.Member, eviction cluster.Eviction) *writer.Proposal {
	if eviction.Proof != spec.ProofOperator && m.mayHaveActed(member) {
		eviction.UnseenAt = m.view().Token()
	}
	evicted := *member.Member
	evicted.State = cluster.Evicted
	// A restore can bring back the heartbeat that a delayed copy of this is waiting for.
	notRestored := []kv.Op{kv.Entry{Key: kv.SafeModeKey}.Unchanged()}
	return &writer.Proposal{
		Subject: "evict " + member.Node,
		Ops:     slices.Concat(notRestored, member.Entry.Unlock(&evicted), memberChangeOps(&evicted), evictionOps(member.Member, eviction)),
		Events:  []cluster.Event{{Kind: cluster.EventMember, Message: fmt.Sprintf("evicted %s: %s", member.Node, eviction.Reason)}},
		Landed:  func() { m.retire(member.Entry.Session) },
	}
}

func evictionOps(member *cluster.Member, eviction cluster.Eviction) []kv.Op {
	eviction.Node, eviction.Epoch, eviction.Machine, eviction.Watchdog = member.Node, member.Epoch, member.Machine, member.Terms.Watchdog
	return []kv.Op{kv.Put(kv.EvictionKey(member.Node, member.Epoch), &eviction), kv.DeleteTree(kv.VotesAgainst(member.Node))}
}

// AmendEvictions writes those of a node's eviction records that amend changes.
func AmendEvictions(v *view.View, node string, amend func(*cluster.Eviction)) []kv.Op {
	var ops []kv.Op
	for _, eviction := range v.Evictions() {
		if amended := *eviction; eviction.Node == node && len(ops) < writer.MaxOps/2 {
			if amend(&amended); amended != *eviction {
				ops = append(ops, v.Entry(kv.EvictionKey(node, eviction.Epoch)).Replace(&amended))
			}
		}
	}
	return ops
}
