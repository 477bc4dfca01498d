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
// only what their member changes announce.
type polling struct {
	changes watch
	shards  kv.Shards
	// announced holds, by member, the index that the view has yet to reach.
	announced map[string]uint64
	sentAt    boottime.Time
	// wanted is set when there is something new to see.
	wanted  bool
	pending int

	// noticed is the index of the newest member change. The watches should reach awaited soon after awaitedAt.
	noticed, awaited uint64
	awaitedAt        boottime.Time
}

// sawMemberChanges takes shard versions, or whole shards. A shard version may have covered other member changes, so its shard is read too.
func (f *Follower) sawMemberChanges(entries []kv.Entry) {
	g := &f.polling
	for _, entry := range entries {
		change, ok := entry.Record.(*cluster.MemberChange)
		if !ok {
			continue
		}
		prefix := kv.MemberChangesBeside(change.Node)
		switch {
		case entry.Key.Under(prefix):
			g.shards.SawListed(prefix, entry.Index)
		case g.shards.SawVersion(prefix, entry.Index):
			g.noticed, g.wanted = max(g.noticed, entry.Index), g.wanted || g.shards.Behind(prefix)
			f.Again()
		}
		f.expect(change.Node, entry.Index)
	}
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
		f.changeLogs.pending, g.changes.pending = nil, nil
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
	f.watch(&g.changes, f.sawMemberChanges)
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
	prefixes := append(g.shards.Unlisted(), kv.IdentityKey, kv.SafeModeKey, kv.Votes, kv.LatestKey)
	for _, name := range names {
		prefixes = append(prefixes, kv.MemberKey(name))
	}
	if len(prefixes) > kv.MaxOps {
		prefixes = append(g.shards.Unlisted(), kv.Live, kv.LatestKey)
	}
	viewed, before := f.view, f.view.Live.Only(names)
	g.sentAt, g.wanted = f.Now(), false
	g.pending++
	f.Ports.Consul.Read(prefixes, kv.Consistent, f.Timeout(), loop.Then(f.Loop, func(entries []kv.Entry, err error) {
		if viewed != f.view {
			return
		}
		if g.pending--; err != nil || f.InSafeMode() {
			return
		}
		seen := view.ReadLive(entries)
		if !plausible(&seen, &before) {
			f.Suspect()
			return
		}
		f.takeLive(f.view.Live.With(seen))
		maps.DeleteFunc(g.announced, f.reached) // a busy leader may not have applied the rest yet
		f.sawMemberChanges(entries)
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
