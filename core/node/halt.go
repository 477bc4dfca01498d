package node

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/store"
	"github.com/holdfast-ha/holdfast/core/view"
)

// haltedPause bounds how long a recovery goes unseen, whatever the lease.
const haltedPause = time.Second

// A halted node has found that Consul lost records. It keeps its last view and,
// while its peers vouch, what it runs. It writes nothing but the halt itself.
func (n *Node) halted() bool { return n.following.halt != "" }

// sameCluster judges a logged read against what was known before it began,
// and reports whether the view may take it.
func (n *Node) sameCluster(before *knowledge, live *view.Live, entries []store.Entry) bool {
	known, found := before.live.Identity, live.Identity
	switch {
	case known != nil && found != nil && found.ID != known.ID:
		// It may be a healthy cluster reached by mistake, so it is not told to halt.
		n.halt("Consul holds another cluster, " + found.ID)
	case found != nil && found.Format > cluster.Format:
		n.halt("Consul holds records of a later release of holdfast")
	case live.Halt != nil:
		n.following.restored = n.following.restored || found != nil
		n.halt(live.Halt.Reason)
	case found != nil && (known == nil && n.halted() || known != nil && found.Generation > known.Generation):
		n.startOver()
	case known != nil && found == nil:
		n.halt("Consul has been wiped")
		n.spreadHalt(entries)
	case n.following.restored, !before.heldBy(live, entries):
		n.following.restored = true
		n.halt("Consul has been restored to an earlier state, or keys have been deleted")
		n.spreadHalt(entries)
	default:
		if n.halted() { // it had reached another Consul, and its own has lost nothing
			n.following.halt, n.services.reviewAll = "", true
			n.event(cluster.Event{Kind: cluster.EventMember, Message: "Consul has the cluster's records again"})
			n.ports.Observer.Changed()
		}
		return true
	}
	return false
}

// knowledge is what Consul must still have, unless it has lost records.
type knowledge struct {
	live view.Live
	// highest is the index of the newest journal seen, and journals are those of the view, with their marks.
	highest  uint64
	journals []store.Entry
}

func (n *Node) knowledge() *knowledge {
	k := &knowledge{live: n.view.Live, highest: n.following.highest}
	for _, member := range k.live.Members {
		k.journals = append(k.journals, n.view.Entry(store.JournalKey(member.Node)), n.view.Entry(store.MarkKey(member.Node)))
	}
	return k
}

func (k *knowledge) heldBy(live *view.Live, entries []store.Entry) bool {
	indexes := make(map[store.Key]uint64, len(entries))
	for _, entry := range entries {
		indexes[entry.Key] = entry.Index
	}
	return live.Follows(&k.live) && store.Newest(entries) >= k.highest &&
		!slices.ContainsFunc(k.journals, func(journal store.Entry) bool { return indexes[journal.Key] < journal.Index })
}

func (n *Node) halt(reason string) {
	n.following.verifyAt = n.now.Add(min(n.interval(), haltedPause))
	if n.halted() {
		return
	}
	n.following.halt = reason
	n.event(cluster.Event{Kind: cluster.EventMember, Message: n.trouble()})
	n.dropBatches()
	n.services.reviewAll = true
	n.ports.Observer.Changed()
}

// spreadHalt stops the agents that have no means of noticing, such as a new one.
func (n *Node) spreadHalt(entries []store.Entry) {
	identity := store.Entry{Key: store.IdentityKey}
	for _, entry := range entries {
		if entry.Key == store.IdentityKey {
			identity = entry
		}
	}
	halt := &cluster.Halt{Node: n.config.Name, Reason: n.following.halt}
	ops := []store.Op{identity.Unchanged(), store.Entry{Key: store.HaltKey}.Replace(halt)}
	n.ports.Consul.Txn(ops, n.patience(), func(store.Result, error) {}) // the next verification shows whether it landed
}

// startOver follows a recovery. The node resumes its epoch as a restarted agent
// would, on the deadline that it has.
func (n *Node) startOver() {
	n.event(cluster.Event{Kind: cluster.EventMember, Message: "the cluster's records have been rebuilt"})
	n.guarding.inherited = n.guarding.end()
	n.view = view.New(n.config.StateDir)
	n.following.init(0)
	n.drawCircle()
	n.member, n.joining = membership{}, joining{}
	n.dropBatches()
	n.fencing.forget(errEpochEnded)
	n.again = true
}

// Testify gives the node's last view for a recovery, with its own record as it holds it.
func (n *Node) Testify() ([]store.Entry, error) {
	switch {
	case !n.halted():
		return nil, errors.New("this node has not found Consul wiped or restored, so there is nothing to recover")
	case n.view.Live.Identity == nil || n.view.Index() == 0:
		return nil, errors.New("this node has no copy of the cluster's records; run this on another")
	}
	entries := n.view.Entries()
	if own := n.Condition().Member; own != nil {
		for i := range entries {
			if entries[i].Key == n.member.entry.Key {
				entries[i].Record = own
			}
		}
	}
	return entries, nil
}

// Note adds an event of the agent's to the cluster's history.
func (n *Node) Note(event cluster.Event) { n.handle(func() { n.event(event) }) }
