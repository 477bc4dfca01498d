package node

import (
	"cmp"
	"maps"
	"slices"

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

func (n *Node) lastTransactionOf(node string) port.Transaction {
	entry, identity := n.view.Entry(kv.JournalKey(node)), n.view.Live.Identity
	journal, written := entry.Record.(*cluster.Journal)
	if !written || identity == nil {
		return port.Transaction{}
	}
	return port.Transaction{Cluster: identity.ID, Generation: identity.Generation, Node: node, Sequence: journal.Sequence, Index: entry.Index}
}

func (n *Node) seen() port.Seen {
	t := &n.telling
	identity := n.view.Live.Identity
	if identity != nil && (t.newest.Index != n.view.Index() || t.newest.Generation != identity.Generation) {
		t.own, t.newest = n.lastTransactionOf(n.config.Name), port.Transaction{}
		for _, member := range n.view.Live.Members {
			if last := n.lastTransactionOf(member.Node); last.Index > t.newest.Index {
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

func (n *Node) viewLacks(t port.Transaction) bool {
	return t.LackedBy(n.view.Live.Identity, n.view.Entry(kv.JournalKey(t.Node)))
}

// hear notes what a peer has seen.
func (n *Node) hear(by string, seen port.Seen) {
	t := &n.telling
	for _, heard := range seen {
		if heard.Index == 0 || heard == t.newest || !n.viewLacks(heard) {
			continue
		}
		if earlier, known := t.told[heard.Node]; !known {
			t.told[heard.Node] = told{heard, by, n.now}
		} else if heard.Compare(earlier.Transaction) > 0 {
			t.told[heard.Node] = told{heard, by, earlier.since}
		}
	}
}

// tendTold forgets what the view has come to show. Of the rest, a verification tells whether Consul has it.
func (n *Node) tendTold() {
	t := &n.telling
	maps.DeleteFunc(t.told, func(_ string, other told) bool { return !n.viewLacks(other.Transaction) })
	if len(t.told) > 0 && n.due(t.oldest().Add(n.retry())) {
		n.following.wantVerify = true
		n.due(max(n.following.verifyAt, n.now+1))
	}
}

// oldest is since when the node has waited to find something in Consul, or never.
func (t *telling) oldest() boottime.Time {
	oldest := never
	for _, other := range t.told {
		oldest = min(oldest, other.since)
	}
	return oldest
}

// doubtsConsul reports whether something that a peer has seen is overdue.
func (n *Node) doubtsConsul() bool { return n.telling.oldest() <= n.now.Add(-n.retry()) }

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
