package follower

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// telling is what peers have seen, and this node has yet to find in Consul.
type telling struct {
	// told holds the latest of each writer's transactions.
	told map[string]told
	// own and newest are kept until the view moves on.
	own, newest port.Transaction
}

type told struct {
	port.Transaction
	by    string
	since boottime.Time
}

func (f *Follower) lastTransactionOf(node string) port.Transaction {
	entry, identity := f.view.Entry(kv.ChangeLogKey(node)), f.view.Live.Identity
	changeLog, written := entry.Record.(*cluster.ChangeLog)
	if !written || identity == nil {
		return port.Transaction{}
	}
	return port.Transaction{
		Cluster: identity.ID, Generation: identity.Generation, Node: node, Sequence: changeLog.Sequence, Index: entry.Index,
	}
}

// Seen is what the node tells its peers of the batches that it knows.
func (f *Follower) Seen() port.Seen {
	t := &f.telling
	identity := f.view.Live.Identity
	if identity != nil && (t.newest.Index != f.view.Index() || t.newest.Generation != identity.Generation) {
		t.own, t.newest = f.lastTransactionOf(f.Config.Name), port.Transaction{}
		for _, member := range f.view.Live.Members {
			if last := f.lastTransactionOf(member.Node); last.Index > t.newest.Index {
				t.newest = last
			}
		}
	}
	seen := port.Seen{t.own, t.newest}
	for _, other := range t.told {
		if cmp.Or(other.Compare(seen[2]), cmp.Compare(other.Node, seen[2].Node)) > 0 {
			seen[2] = other.Transaction
		}
	}
	return seen
}

func (f *Follower) viewLacks(t port.Transaction) bool {
	return t.LackedBy(f.view.Live.Identity, f.view.Entry(kv.ChangeLogKey(t.Node)))
}

// Hear notes what a peer has seen, and reports whether the view lacks any of it.
func (f *Follower) Hear(by string, seen port.Seen) (lacks bool) {
	t := &f.telling
	for _, heard := range seen {
		if heard.Index == 0 || heard == t.newest || !f.viewLacks(heard) {
			continue
		}
		lacks = true
		if earlier, known := t.told[heard.Node]; !known {
			t.told[heard.Node] = told{heard, by, f.Now()}
		} else if heard.Compare(earlier.Transaction) > 0 {
			t.told[heard.Node] = told{heard, by, earlier.since}
		}
	}
	return lacks
}

// CheckTold forgets what the view has come to show. Of the rest, a verification tells whether Consul has it.
func (f *Follower) CheckTold() {
	t := &f.telling
	maps.DeleteFunc(t.told, func(_ string, other told) bool { return !f.viewLacks(other.Transaction) })
	if len(t.told) > 0 && f.Due(t.oldest().Add(f.Retry())) {
		f.VerifySoon()
	}
}

// oldest is since when the node has waited to find something in Consul, or never.
func (t *telling) oldest() boottime.Time {
	oldest := loop.Never
	for _, other := range t.told {
		oldest = min(oldest, other.since)
	}
	return oldest
}

// DoubtsConsul reports whether something that a peer has seen is overdue.
func (f *Follower) DoubtsConsul() bool { return f.telling.oldest() <= f.Now().Add(-f.Retry()) }

func (t *telling) list() []told {
	return slices.SortedFunc(maps.Values(t.told), func(a, b told) int { return cmp.Compare(a.Node, b.Node) })
}

// found takes the result of a verification that began at asked, with list awaited.
func (t *telling) found(list []told, asked boottime.Time) {
	for _, was := range list {
		if now, known := t.told[was.Node]; known && now.Transaction == was.Transaction {
			delete(t.told, was.Node)
		} else if known {
			now.since = max(now.since, asked)
			t.told[was.Node] = now
		}
	}
}

// AwaitedSince is since when the node has waited to find in Consul what a peer has seen, or [loop.Never].
func (f *Follower) AwaitedSince() boottime.Time { return f.telling.oldest() }
