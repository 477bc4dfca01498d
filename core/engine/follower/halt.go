package follower

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// haltedPause bounds how long a recovery goes unseen, whatever the lease.
const haltedPause = time.Second

const tooOld = "the cluster's feature level is above that of this build"

// Halted reports whether the node has found that Consul lost records. It then keeps its last view and,
// while its peers vouch, what it runs. It writes nothing but the halt itself.
func (f *Follower) Halted() bool { return f.halt != "" }

// HaltMessage tells an operator why the node has halted.
func (f *Follower) HaltMessage() string {
	if f.halt == tooOld {
		return f.halt + "; upgrade holdfast on this node"
	}
	return f.halt + "; nothing starts or moves until `holdfast cluster recover` is run"
}

// sameCluster judges a logged read against what was known before it began,
// and reports whether the view may take it.
func (f *Follower) sameCluster(before *knowledge, live *view.Live, entries []kv.Entry) bool {
	known, found := before.live.Identity, live.Identity
	switch {
	case known != nil && found != nil && found.ID != known.ID:
		f.enterHalt("Consul holds another cluster, " + found.ID)
		f.haltSuccessor(live, entries)
	case found != nil && found.Format > spec.BuildLevel:
		f.enterHalt(tooOld)
	case live.Halt != nil:
		f.restored = f.restored || found != nil
		f.enterHalt(live.Halt.Reason)
	case found != nil && (known == nil && f.Halted() || known != nil && found.Generation > known.Generation):
		f.startOver()
	case known != nil && found == nil:
		f.enterHalt("Consul has been wiped")
		f.spreadHalt(entries, f.halt)
	case f.restored, !before.heldBy(live, entries):
		f.restored = true
		f.enterHalt("Consul has been restored to an earlier state, or keys have been deleted")
		f.spreadHalt(entries, f.halt)
	case before.knowsMore(found, entries) != "":
		f.restored = true
		f.enterHalt("Consul has been restored to an earlier state than " + before.knowsMore(found, entries) + " knows of")
		f.spreadHalt(entries, f.halt)
	default:
		if f.Halted() { // it had reached another Consul, and its own has lost nothing
			f.halt = ""
			f.listener.Review()
			f.listener.Event(cluster.Event{Kind: cluster.EventMember, Message: "Consul has the cluster's records again"})
			f.Ports.Observer.Changed()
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

func (f *Follower) knowledge() *knowledge {
	k := &knowledge{live: f.view.Live, highest: f.highest, told: f.telling.list()}
	for _, member := range k.live.Members {
		k.journals = append(k.journals, f.view.Entry(kv.JournalKey(member.Node)), f.view.Entry(kv.MarkKey(member.Node)))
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

func (f *Follower) enterHalt(reason string) {
	f.verifyAt = f.Now().Add(min(f.Interval(), haltedPause))
	if f.Halted() {
		return
	}
	f.halt = reason
	f.listener.Event(cluster.Event{Kind: cluster.EventMember, Message: f.HaltMessage()})
	f.listener.Halted()
	f.Ports.Observer.Changed()
}

// spreadHalt stops the agents that have no means of noticing, such as a new one.
func (f *Follower) spreadHalt(entries []kv.Entry, reason string) {
	halt := &cluster.Halt{Node: f.Config.Name, Reason: reason}
	if identity := f.view.Live.Identity; identity != nil {
		halt.Cluster = identity.ID
	}
	ops := []kv.Op{entryOf(entries, kv.IdentityKey).Unchanged(), kv.Entry{Key: kv.HaltKey}.Replace(halt)}
	f.Ports.Consul.Txn(ops, f.Timeout(), func(kv.Result, error) {}) // the next verification shows whether it landed
}

// haltSuccessor stops a cluster that a member has founded on a wiped Consul, having lost its own
// state too. Any other may be a healthy one that was reached by mistake, and is left alone.
func (f *Follower) haltSuccessor(other *view.Live, entries []kv.Entry) {
	if other.Halt != nil || !f.listener.Armed() {
		return
	}
	for _, ours := range f.LivePeers() {
		if slices.ContainsFunc(other.Members, func(theirs view.Member) bool { return theirs.Address == ours.Address }) {
			const reason = "%s was a member of an earlier cluster, whose services still run on %s; recover that one, there"
			f.spreadHalt(entries, fmt.Sprintf(reason, ours.Node, f.Config.Name))
			return
		}
	}
}

// startOver follows a recovery.
func (f *Follower) startOver() {
	f.listener.Event(cluster.Event{Kind: cluster.EventMember, Message: "the cluster's records have been rebuilt"})
	f.begin(view.New(f.Config.StateDir))
	f.listener.Rebuilt()
	f.Again()
}
