package node

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// maxWatched is the most members whose heartbeats are watched. A watch returns all
// of them for each one, to every node, so its cost rises with the cube of their number.
const maxWatched = 7

// glancing follows the membership of a larger cluster. After each heartbeat of its
// own the node reads those that it has to judge. Of the other members it learns
// only what their notices announce.
type glancing struct {
	notices watch
	// groups are by the prefix of their notices.
	groups map[kv.Key]noticeGroup
	// announced holds, by member, the index that the view has yet to reach.
	announced map[string]uint64
	sentAt    boottime.Time
	// wanted is set when there is something new to see.
	wanted  bool
	pending int

	// noticed is the index of the newest notice. The watches should reach awaited soon after awaitedAt.
	noticed, awaited uint64
	awaitedAt        boottime.Time
}

// noticeGroup holds the indexes of a group's mark, and of the newest notice in a read of the whole group.
type noticeGroup struct{ marked, listed uint64 }

// circle is who the node deals with. It follows from the members' standing.
type circle struct {
	// crowded clusters are followed by glances.
	crowded bool
	// named are the peers for the node's terms, and naming are the members whose terms name it.
	named  []cluster.Peer
	naming []string
}

func (n *Node) drawCircle() {
	c, others := circle{}, []cluster.Peer{}
	for _, member := range n.livePeers() {
		others = append(others, member.Peer())
		if slices.ContainsFunc(member.Terms.Peers, func(peer cluster.Peer) bool { return peer.Node == n.config.Name }) {
			c.naming = append(c.naming, member.Node)
		}
	}
	c.named = lease.Choose(n.config.Name, others, n.config.MaxPeers)
	c.crowded = len(others) >= maxWatched || len(others) > len(c.named)
	n.circle = c
}

// noticeOps go into each transaction that changes more of a member than its heartbeat.
func noticeOps(member *cluster.Member) []kv.Op {
	notice := &cluster.Notice{Node: member.Node, State: member.State, Epoch: member.Epoch, Heartbeat: member.Heartbeat}
	return []kv.Op{kv.Put(kv.NoticeKey(member.Node), notice), kv.Put(kv.NoticeMarkKey(member.Node), notice)}
}

// sawNotices takes marks, or whole groups. A mark may have covered other notices, so its group is read too.
func (n *Node) sawNotices(entries []kv.Entry) {
	g := &n.following.glancing
	for _, entry := range entries {
		notice, ok := entry.Record.(*cluster.Notice)
		if !ok {
			continue
		}
		prefix := kv.NoticesBeside(notice.Node)
		group := g.groups[prefix]
		switch {
		case entry.Key.Under(prefix):
			group.listed = max(group.listed, entry.Index)
		case entry.Index > group.marked:
			group.marked, g.noticed = entry.Index, max(g.noticed, entry.Index)
			g.wanted, n.again = g.wanted || group.marked > group.listed, true
		}
		g.groups[prefix] = group
		n.expect(notice.Node, entry.Index)
	}
}

func (g *glancing) unlisted() (prefixes []kv.Key) {
	for prefix, group := range g.groups {
		if group.marked > group.listed {
			prefixes = append(prefixes, prefix)
		}
	}
	slices.Sort(prefixes)
	return prefixes
}

// checkWatches makes up for watches that hang on a dead server or a lagging one.
// In a small cluster the node's own heartbeats would show that, by not coming back.
func (n *Node) checkWatches(latest uint64) {
	f, g := &n.following, &n.following.glancing
	switch {
	case g.awaited <= max(f.highest, g.noticed):
		g.awaited, g.awaitedAt = latest, n.now
	case n.now.Sub(g.awaitedAt) >= n.retry():
		g.noticed = g.awaited // the verification brings all that they would have
		f.journals.pending, g.notices.pending = nil, nil
		n.suspect()
	}
}

// reached reports whether the view's record of a member is at least as new as an index.
func (n *Node) reached(node string, index uint64) bool {
	member, _ := n.view.Live.Member(node)
	return member.Entry.Index >= index
}

func (n *Node) expect(node string, index uint64) {
	g := &n.following.glancing
	if !n.reached(node, index) && g.announced[node] < index {
		g.announced[node], g.wanted, n.again = index, true, true
	}
}

func (n *Node) followCrowd() {
	g := &n.following.glancing
	n.watch(&g.notices, n.sawNotices)
	// Heartbeats set the pace as long as they are confirmed.
	pause := n.interval() + n.retry()
	if g.wanted {
		pause = n.retry() // the last one may be stuck on a dead leader
	}
	if g.wanted && g.pending == 0 || n.due(g.sentAt.Add(pause)) {
		n.glance()
		n.due(n.now.Add(n.retry()))
	}
}

// ofInterest lists the members whose latest heartbeats the node needs.
func (n *Node) ofInterest() []string {
	names := append([]string{n.config.Name}, n.circle.naming...)
	names = slices.AppendSeq(names, maps.Keys(n.following.glancing.announced))
	names = slices.AppendSeq(names, maps.Keys(n.fencing.jobs))
	if lock := n.fenceLock(n.config.Name); lock != nil {
		names = append(names, lock.By)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (n *Node) glance() {
	g := &n.following.glancing
	names := n.ofInterest()
	prefixes := append(g.unlisted(), kv.IdentityKey, kv.HaltKey, kv.Votes, kv.LatestKey)
	for _, name := range names {
		prefixes = append(prefixes, kv.MemberKey(name))
	}
	if len(prefixes) > kv.MaxOps {
		prefixes = append(g.unlisted(), kv.Live, kv.LatestKey)
	}
	viewed, before := n.view, n.view.Live.Only(names)
	g.sentAt, g.wanted = n.now, false
	g.pending++
	n.ports.Consul.Read(prefixes, kv.Consistent, n.patience(), then(n, func(entries []kv.Entry, err error) {
		if viewed != n.view {
			return
		}
		if g.pending--; err != nil || n.halted() {
			return
		}
		seen := view.ReadLive(entries)
		if !plausible(&seen, &before) {
			n.suspect()
			return
		}
		n.takeLive(n.view.Live.With(seen))
		maps.DeleteFunc(g.announced, n.reached) // a busy leader may not have applied the rest yet
		n.sawNotices(entries)
		if i := slices.IndexFunc(entries, func(entry kv.Entry) bool { return entry.Key == kv.LatestKey }); i >= 0 {
			n.checkWatches(entries[i].Index)
		}
		for _, vote := range seen.Votes {
			if _, known := n.view.Live.Member(vote.Target); known {
				n.expect(vote.Target, vote.Heartbeat) // so that any member can evict, or confirm down
			}
		}
	}))
}
