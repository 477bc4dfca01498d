package lease

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Voter decides for which peers a node vouches, and against which it votes
// (rules 5 to 7). Its first observations must come from a consistent read made
// after the agent's new session locked its member key.
type Voter struct {
	peers map[string]*observed
}

type observed struct {
	member    *cluster.Member
	index     uint64
	firstSeen boottime.Time
	lastVouch boottime.Time
	// votedAgainst is the index of the last heartbeat that this node gave up on.
	votedAgainst uint64
}

// Standing is how the voter's own node is doing.
type Standing struct {
	// Lease is the length of its own lease.
	Lease time.Duration
	// HeartbeatSent is when it sent the last heartbeat that came back in its view.
	HeartbeatSent boottime.Time
	// InTouchSince is when its unbroken run of confirmed heartbeats began.
	InTouchSince boottime.Time
	HoldsLease   bool
	// Regained is when it last got back a lease that it had lost.
	Regained boottime.Time
	// Reconnected is [Holder.Reconnected].
	Reconnected boottime.Time
}

// InTouch reports whether the node's heartbeats are being confirmed.
func (s Standing) InTouch(now boottime.Time) bool {
	return s.HeartbeatSent != 0 && now.Sub(s.HeartbeatSent) < s.Lease
}

// NewVoter returns a voter that has seen nothing, and so vouches for nobody.
func NewVoter() *Voter { return &Voter{peers: map[string]*observed{}} }

// Observe notes a peer's member record. One older than the last is ignored.
func (v *Voter) Observe(now boottime.Time, member *cluster.Member, index uint64) {
	peer := v.peers[member.Node]
	if peer == nil {
		peer = &observed{}
		v.peers[member.Node] = peer
	}
	if index > peer.index {
		peer.member, peer.index, peer.firstSeen = member, index, now
	}
}

// Recall notes a vote of this node that is in Consul, perhaps from an earlier run.
func (v *Voter) Recall(vote *cluster.Vote) {
	if peer := v.peers[vote.Target]; peer != nil {
		peer.votedAgainst = max(peer.votedAgainst, vote.Heartbeat)
	}
}

// Vouch answers a peer's request. A yes is a promise not to vote against it for a lease.
func (v *Voter) Vouch(now boottime.Time, own Standing, node string, epoch cluster.Epoch) bool {
	peer := v.peers[node]
	if peer == nil || peer.member.Epoch != epoch || !peer.member.Live() {
		return false
	}
	if peer.votedAgainst >= peer.index {
		return false
	}
	if own.InTouch(now) && now.Sub(max(peer.firstSeen, own.InTouchSince)) > VouchLimit {
		return false
	}
	peer.lastVouch = now
	return true
}

// Vouchable is the peer's epoch, or 0 if that has ended or this node has given up on its latest heartbeat.
func (v *Voter) Vouchable(node string) cluster.Epoch {
	if peer := v.peers[node]; peer != nil && peer.member.Live() && peer.votedAgainst < peer.index {
		return peer.member.Epoch
	}
	return 0
}

// Due is when the peer's lease and margin will have passed unless it is heard from.
func (v *Voter) Due(node string) (boottime.Time, bool) {
	peer := v.peers[node]
	if peer == nil || !peer.member.Live() {
		return 0, false
	}
	length := time.Duration(peer.member.Terms.Lease)
	return max(peer.firstSeen, peer.lastVouch).Add(length + Margin(length)), true
}

// Judge returns the index of the peer's heartbeat if this node is to vote against
// it. From the first such answer it vouches no more, until it sees a newer one.
func (v *Voter) Judge(now boottime.Time, own Standing, node string) (heartbeat uint64, vote bool) {
	due, live := v.Due(node)
	if !live {
		return 0, false
	}
	peer := v.peers[node]
	if peer.votedAgainst < peer.index {
		// A heartbeat of its own from late in the peer's silence shows that the
		// silence is not this node's, or the whole network's.
		confirmed := own.HeartbeatSent >= due.Add(-2*Interval(min(own.Lease, time.Duration(peer.member.Terms.Lease))))
		settled := own.HoldsLease && (own.Regained == 0 || now.Sub(own.Regained) >= own.Lease)
		// When the whole network comes back, the peer needs a moment to try again too.
		settled = settled && (own.Reconnected == 0 || now.Sub(own.Reconnected) >= Interval(own.Lease))
		if now < due || !confirmed || !settled {
			return 0, false
		}
		peer.votedAgainst = peer.index
	}
	return peer.index, true
}

// Silence is for how long this node has neither seen a new heartbeat of the peer
// nor vouched for it.
func (v *Voter) Silence(now boottime.Time, node string) (time.Duration, bool) {
	peer := v.peers[node]
	if peer == nil {
		return 0, false
	}
	return now.Sub(max(peer.firstSeen, peer.lastVouch)), true
}
