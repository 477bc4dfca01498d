package follower

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// peerSet is who the node deals with. It follows from the members' standing.
type peerSet struct {
	// large clusters are followed by polls.
	large bool
	// named are the peers for the node's terms, and naming are the members whose terms name it.
	named  []cluster.Peer
	naming []string
	// vouches is [cluster.Terms.Vouches].
	vouches int
	// endedAt is the index at which a member's epoch last ended.
	endedAt uint64
}

func (f *Follower) choosePeers() {
	c, others := peerSet{}, []cluster.Peer{}
	for _, member := range f.LivePeers() {
		others = append(others, member.Peer())
		if slices.ContainsFunc(member.Terms.Peers, func(peer cluster.Peer) bool { return peer.Node == f.Config.Name }) {
			c.naming = append(c.naming, member.Node)
		}
	}
	for _, member := range f.view.Live.Members {
		if !member.Live() {
			c.endedAt = max(c.endedAt, member.Entry.Index)
		}
	}
	c.named = lease.Choose(f.Config.Name, others, f.Config.MaxPeers)
	c.large = len(others) >= maxWatched || len(others) > len(c.named)
	c.vouches = f.vouchesNeeded(c.named)
	f.peers = c
}

// vouchesNeeded allows for evicted members, which a restore of Consul would make voters again. With the node itself,
// its vouches must then be a majority of those that it would name if no epoch had ended. One of two needs none,
// as the other gets no lease without its answer. A node that was added after an eviction may be missing
// from the snapshot, and does not count.
func (f *Follower) vouchesNeeded(named []cluster.Peer) int {
	others := slices.DeleteFunc(slices.Clone(f.view.Live.Members), func(member view.Member) bool {
		removed := !member.Live() && f.view.Entry(kv.AllowedKey(member.Node)).Record == nil
		return removed || member.Node == f.Config.Name
	})
	var evictedAt []uint64
	for _, member := range others {
		if member.State == cluster.Evicted {
			evictedAt = append(evictedAt, max(member.Entry.Index, f.view.Live.IdentityIndex()))
		}
	}
	if evictedAt == nil {
		return 0
	}
	var all []cluster.Peer
	first := slices.Min(evictedAt)
	for _, member := range others {
		if !member.Live() || f.view.Entry(kv.AllowedKey(member.Node)).Index <= first {
			all = append(all, member.Peer())
		}
	}
	if len(all) == 1 {
		return 0
	}
	all = lease.Choose(f.Config.Name, all, f.Config.MaxPeers)
	needed := (len(all) + 1) / 2
	for _, peer := range named {
		if !slices.Contains(all, peer) {
			needed++
		}
	}
	if needed <= (len(named)+1)/2 {
		return 0
	}
	return needed
}

// Vouches is how many of [Follower.Named] must vouch if Consul may be restored behind a majority's back, or 0 if a majority will do.
func (f *Follower) Vouches() int { return f.peers.vouches }

// LivePeers are the other live members.
func (f *Follower) LivePeers() []*cluster.Member {
	var peers []*cluster.Member
	for _, member := range f.view.Live.Members {
		if member.Live() && member.Node != f.Config.Name {
			peers = append(peers, member.Member)
		}
	}
	return peers
}

// Named are the peers for the node's terms. One whose epoch has ended stays among them until the view has the batch
// that ended it. Only then can this node tell that peer of the batch, should a restore bring its epoch back.
func (f *Follower) Named() []cluster.Peer {
	if f.peers.endedAt <= f.view.Index() {
		return f.peers.named
	}
	var others []cluster.Peer
	for _, member := range f.view.Live.Members {
		if member.Node != f.Config.Name && (member.Live() || member.Entry.Index > f.view.Index()) {
			others = append(others, member.Peer())
		}
	}
	return lease.Choose(f.Config.Name, others, f.Config.MaxPeers)
}

// Naming are the members whose terms name this node.
func (f *Follower) Naming() []string { return f.peers.naming }

// IsLive reports whether a node is a member whose epoch has not ended.
func (f *Follower) IsLive(name string) bool {
	member, known := f.view.Live.Member(name)
	return known && member.Live()
}

// FenceLock returns the lock on a target, unless its holder's epoch has ended.
func (f *Follower) FenceLock(target string) *cluster.FenceLock {
	lock, locked := f.view.Entry(kv.FenceLockKey(target)).Record.(*cluster.FenceLock)
	if !locked {
		return nil
	}
	if holder, known := f.view.Live.Member(lock.By); known && (holder.Epoch > lock.ByEpoch || holder.Epoch == lock.ByEpoch && !holder.Live()) {
		return nil
	}
	return lock
}
