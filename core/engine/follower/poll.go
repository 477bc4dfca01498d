package follower

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// maxWatched is the most members whose heartbeats are watched. A watch returns all
// of them for each one, to every node, so its cost rises with the cube of their number.
const maxWatched = 7

// polling follows the membership of a larger cluster. After each heartbeat of its
// own the node reads those that it has to judge. Of the other members it learns
// only what their notices announce.
type polling struct {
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

// sawNotices takes marks, or whole groups. A mark may have covered other notices, so its group is read too.
func (f *Follower) sawNotices(entries []kv.Entry) {
	g := &f.polling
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
			g.wanted = g.wanted || group.marked > group.listed
			f.Again()
		}
		g.groups[prefix] = group
		f.expect(notice.Node, entry.Index)
	}
}

func (g *polling) unlisted() (prefixes []kv.Key) {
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
func (f *Follower) checkWatches(latest uint64) {
	g := &f.polling
	switch {
	case g.awaited <= max(f.highest, g.noticed):
		g.awaited, g.awaitedAt = latest, f.Now()
	case f.Now().Sub(g.awaitedAt) >= f.Retry():
		g.noticed = g.awaited // the verification brings all that they would have
		f.journals.pending, g.notices.pending = nil, nil
		f.Suspect()
	}
}

// reached reports whether the view's record of a member is at least as new as an index.
func (f *Follower) reached(node string, index uint64) bool {
	member, _ := f.view.Live.Member(node)
	return member.Entry.Index >= index
}

func (f *Follower) expect(node string, index uint64) {
	g := &f.polling
	if !f.reached(node, index) && g.announced[node] < index {
		g.announced[node], g.wanted = index, true
		f.Again()
	}
}

func (f *Follower) followLarge() {
	g := &f.polling
	f.watch(&g.notices, f.sawNotices)
	// Heartbeats set the pace as long as they are confirmed.
	pause := f.Interval() + f.Retry()
	if g.wanted {
		pause = f.Retry() // the last one may be stuck on a dead leader
	}
	if g.wanted && g.pending == 0 || f.Due(g.sentAt.Add(pause)) {
		f.poll()
		f.Due(f.Now().Add(f.Retry()))
	}
}

// ofInterest lists the members whose latest heartbeats the node needs.
func (f *Follower) ofInterest() []string {
	names := append([]string{f.Config.Name}, f.peers.naming...)
	names = slices.AppendSeq(names, maps.Keys(f.polling.announced))
	names = append(names, f.listener.Fencing()...)
	if lock := f.FenceLock(f.Config.Name); lock != nil {
		names = append(names, lock.By)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (f *Follower) poll() {
	g := &f.polling
	names := f.ofInterest()
	prefixes := append(g.unlisted(), kv.IdentityKey, kv.HaltKey, kv.Votes, kv.LatestKey)
	for _, name := range names {
		prefixes = append(prefixes, kv.MemberKey(name))
	}
	if len(prefixes) > kv.MaxOps {
		prefixes = append(g.unlisted(), kv.Live, kv.LatestKey)
	}
	viewed, before := f.view, f.view.Live.Only(names)
	g.sentAt, g.wanted = f.Now(), false
	g.pending++
	f.Ports.Consul.Read(prefixes, kv.Consistent, f.Timeout(), loop.Then(f.Loop, func(entries []kv.Entry, err error) {
		if viewed != f.view {
			return
		}
		if g.pending--; err != nil || f.Halted() {
			return
		}
		seen := view.ReadLive(entries)
		if !plausible(&seen, &before) {
			f.Suspect()
			return
		}
		f.takeLive(f.view.Live.With(seen))
		maps.DeleteFunc(g.announced, f.reached) // a busy leader may not have applied the rest yet
		f.sawNotices(entries)
		if i := slices.IndexFunc(entries, func(entry kv.Entry) bool { return entry.Key == kv.LatestKey }); i >= 0 {
			f.checkWatches(entries[i].Index)
		}
		for _, vote := range seen.Votes {
			if _, known := f.view.Live.Member(vote.Target); known {
				f.expect(vote.Target, vote.Heartbeat) // so that any member can evict, or confirm down
			}
		}
	}))
}

// PollSoon says that there is something new to see of the members.
func (f *Follower) PollSoon() { f.polling.wanted = true }
