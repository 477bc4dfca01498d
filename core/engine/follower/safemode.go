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

// safeModePause bounds how long a recovery goes unseen, whatever the lease.
const safeModePause = time.Second

const tooOld = "the cluster's feature level is above that of this build"

// InSafeMode reports whether the node has found that Consul lost records. It then keeps its last view and,
// while its peers vouch, what it runs. It writes nothing but safe mode itself.
func (f *Follower) InSafeMode() bool { return f.safeMode != "" }

// SafeModeMessage tells an operator why the node is in safe mode.
func (f *Follower) SafeModeMessage() string {
	if f.safeMode == tooOld {
		return f.safeMode + "; upgrade holdfast on this node"
	}
	return f.safeMode + "; nothing starts or moves until `holdfast cluster recover` is run"
}

// sameCluster judges a logged read against what was known before it began,
// and reports whether the view may take it.
func (f *Follower) sameCluster(before *knowledge, live *view.Live, entries []kv.Entry) bool {
	known, found := before.live.Identity, live.Identity
	switch {
	case known != nil && found != nil && found.ID != known.ID:
		f.enterSafeMode("Consul holds another cluster, " + found.ID)
		f.stopSuccessor(live, entries)
	case found != nil && found.Format > spec.BuildLevel:
		f.enterSafeMode(tooOld)
	case live.SafeMode != nil:
		f.restored = f.restored || found != nil
		f.enterSafeMode(live.SafeMode.Reason)
	case found != nil && (known == nil && f.InSafeMode() || known != nil && found.Generation > known.Generation):
		f.startOver()
	case known != nil && found == nil:
		f.enterSafeMode("Consul has been wiped")
		f.spreadSafeMode(entries, f.safeMode)
	case f.restored, !before.heldBy(live, entries):
		f.restored = true
		f.enterSafeMode("Consul has been restored to an earlier state, or keys have been deleted")
		f.spreadSafeMode(entries, f.safeMode)
	case before.knowsMore(found, entries) != "":
		f.restored = true
		f.enterSafeMode("Consul has been restored to an earlier state than " + before.knowsMore(found, entries) + " knows of")
		f.spreadSafeMode(entries, f.safeMode)
	default:
		if f.InSafeMode() { // it had reached another Consul, and its own has lost nothing
			f.safeMode = ""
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
	// highest is the index of the newest change log seen, and change logs are those of the view, with their shard versions.
	highest    uint64
	changeLogs []kv.Entry
	// told is what peers have seen beyond that.
	told []told
}

func (f *Follower) knowledge() *knowledge {
	k := &knowledge{live: f.view.Live, highest: f.highest, told: f.telling.list()}
	for _, member := range k.live.Members {
		k.changeLogs = append(k.changeLogs, f.view.Entry(kv.ChangeLogKey(member.Node)), f.view.Entry(kv.ShardVersionKey(member.Node)))
	}
	return k
}

func (k *knowledge) heldBy(live *view.Live, entries []kv.Entry) bool {
	found := make(map[kv.Key]kv.Entry, len(entries))
	for _, entry := range entries {
		found[entry.Key] = entry
	}
	return live.Follows(&k.live) && kv.Newest(entries) >= k.highest && !slices.ContainsFunc(k.changeLogs, func(was kv.Entry) bool {
		changeLog, ok := was.Record.(*cluster.ChangeLog)
		return found[was.Key].Index < was.Index || ok && !kv.Includes(found[was.Key], changeLog.Sequence, was.Index)
	})
}

// knowsMore names a peer that has told of a transaction which a read lacks, if there is one.
func (k *knowledge) knowsMore(identity *cluster.Identity, entries []kv.Entry) string {
	for _, t := range k.told {
		if t.LackedBy(identity, entryOf(entries, kv.ChangeLogKey(t.Node))) {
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

func (f *Follower) enterSafeMode(reason string) {
	f.verifyAt = f.Now().Add(min(f.Interval(), safeModePause))
	if f.InSafeMode() {
		return
	}
	f.safeMode = reason
	f.listener.Event(cluster.Event{Kind: cluster.EventMember, Message: f.SafeModeMessage()})
	f.listener.InSafeMode()
	f.Ports.Observer.Changed()
}

// spreadSafeMode stops the agents that have no means of noticing, such as a new one.
func (f *Follower) spreadSafeMode(entries []kv.Entry, reason string) {
	safeMode := &cluster.SafeMode{Node: f.Config.Name, Reason: reason}
	if identity := f.view.Live.Identity; identity != nil {
		safeMode.Cluster = identity.ID
	}
	ops := []kv.Op{entryOf(entries, kv.IdentityKey).Unchanged(), kv.Entry{Key: kv.SafeModeKey}.Replace(safeMode)}
	f.Ports.Consul.Txn(ops, f.Timeout(), func(kv.Result, error) {}) // the next verification shows whether it landed
}

// stopSuccessor stops a cluster that a member has founded on a wiped Consul, having lost its own
// state too. Any other may be a healthy one that was reached by mistake, and is left alone.
func (f *Follower) stopSuccessor(other *view.Live, entries []kv.Entry) {
	if other.SafeMode != nil || !f.listener.Armed() {
		return
	}
	for _, ours := range f.LivePeers() {
		if slices.ContainsFunc(other.Members, func(theirs view.Member) bool { return theirs.Address == ours.Address }) {
			const reason = "%s was a member of an earlier cluster, whose services still run on %s; recover that one, there"
			f.spreadSafeMode(entries, fmt.Sprintf(reason, ours.Node, f.Config.Name))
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
