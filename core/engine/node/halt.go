package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// haltedPause bounds how long a recovery goes unseen, whatever the lease.
const haltedPause = time.Second

// A halted node has found that Consul lost records. It keeps its last view and,
// while its peers vouch, what it runs. It writes nothing but the halt itself.
func (n *Node) halted() bool { return n.following.halt != "" }

// sameCluster judges a logged read against what was known before it began,
// and reports whether the view may take it.
func (n *Node) sameCluster(before *knowledge, live *view.Live, entries []kv.Entry) bool {
	known, found := before.live.Identity, live.Identity
	switch {
	case known != nil && found != nil && found.ID != known.ID:
		n.halt("Consul holds another cluster, " + found.ID)
		n.haltSuccessor(live, entries)
	case found != nil && found.Format > cluster.Format:
		n.halt("Consul holds records of a later release of holdfast")
	case live.Halt != nil:
		n.following.restored = n.following.restored || found != nil
		n.halt(live.Halt.Reason)
	case found != nil && (known == nil && n.halted() || known != nil && found.Generation > known.Generation):
		n.startOver()
	case known != nil && found == nil:
		n.halt("Consul has been wiped")
		n.spreadHalt(entries, n.following.halt)
	case n.following.restored, !before.heldBy(live, entries):
		n.following.restored = true
		n.halt("Consul has been restored to an earlier state, or keys have been deleted")
		n.spreadHalt(entries, n.following.halt)
	case before.knowsMore(found, entries) != "":
		n.following.restored = true
		n.halt("Consul has been restored to an earlier state than " + before.knowsMore(found, entries) + " knows of")
		n.spreadHalt(entries, n.following.halt)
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
	journals []kv.Entry
	// told is what peers have seen beyond that.
	told []told
}

func (n *Node) knowledge() *knowledge {
	k := &knowledge{live: n.view.Live, highest: n.following.highest, told: n.telling.list()}
	for _, member := range k.live.Members {
		k.journals = append(k.journals, n.view.Entry(kv.JournalKey(member.Node)), n.view.Entry(kv.MarkKey(member.Node)))
	}
	return k
}

func (k *knowledge) heldBy(live *view.Live, entries []kv.Entry) bool {
	found := make(map[kv.Key]kv.Entry, len(entries))
	for _, entry := range entries {
		found[entry.Key] = entry
	}
	return live.Follows(&k.live) && kv.Newest(entries) >= k.highest && !slices.ContainsFunc(k.journals, func(was kv.Entry) bool {
		journal, ok := was.Record.(*cluster.Journal)
		return found[was.Key].Index < was.Index || ok && !kv.Includes(found[was.Key], journal.Sequence, was.Index)
	})
}

// knowsMore names a peer that has told of a transaction which a read lacks, if there is one.
func (k *knowledge) knowsMore(identity *cluster.Identity, entries []kv.Entry) string {
	for _, t := range k.told {
		if t.LackedBy(identity, entryOf(entries, kv.JournalKey(t.Node))) {
			return t.by
		}
	}
	return ""
}

func entryOf(entries []kv.Entry, key kv.Key) kv.Entry {
	if i := slices.IndexFunc(entries, func(entry kv.Entry) bool { return entry.Key == key }); i >= 0 {
		return entries[i]
	}
	return kv.Entry{Key: key}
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
func (n *Node) spreadHalt(entries []kv.Entry, reason string) {
	halt := &cluster.Halt{Node: n.config.Name, Reason: reason}
	if identity := n.view.Live.Identity; identity != nil {
		halt.Cluster = identity.ID
	}
	ops := []kv.Op{entryOf(entries, kv.IdentityKey).Unchanged(), kv.Entry{Key: kv.HaltKey}.Replace(halt)}
	n.ports.Consul.Txn(ops, n.patience(), func(kv.Result, error) {}) // the next verification shows whether it landed
}

// haltSuccessor stops a cluster that a member has founded on a wiped Consul, having lost its own
// state too. Any other may be a healthy one that was reached by mistake, and is left alone.
func (n *Node) haltSuccessor(other *view.Live, entries []kv.Entry) {
	if other.Halt != nil || !n.services.armed() {
		return
	}
	for _, ours := range n.livePeers() {
		if slices.ContainsFunc(other.Members, func(theirs view.Member) bool { return theirs.Address == ours.Address }) {
			const reason = "%s was a member of an earlier cluster, whose services still run on %s; recover that one, there"
			n.spreadHalt(entries, fmt.Sprintf(reason, ours.Node, n.config.Name))
			return
		}
	}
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

// Testify gives the node's last view for a recovery, with its own record and phases as they are now.
func (n *Node) Testify() ([]kv.Entry, error) {
	switch {
	case !n.halted() && n.following.lastError != nil:
		return nil, errors.New("this node does not reach Consul; put that right first, or it would be evicted after a recovery")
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
	// Its last reports may be out of date, or lost.
	for _, path := range slices.Sorted(maps.Keys(n.services.instances)) {
		entry, report := n.view.Entry(kv.InstanceKey(path, n.config.Name)), cluster.Instance{}
		if published, ok := entry.Record.(*cluster.Instance); ok {
			report = *published
		}
		report.Phase = n.services.instances[path].runner.Phase()
		entry.Index, entry.Record = max(entry.Index, 1), &report
		entries = append(slices.DeleteFunc(entries, func(other kv.Entry) bool { return other.Key == entry.Key }), entry)
	}
	return entries, nil
}

// Note adds an event of the agent's to the cluster's history.
func (n *Node) Note(event cluster.Event) { n.handle(func() { n.event(event) }) }
