// Package follower keeps a node's view of Consul current, and notices when Consul has lost records.
//
// Invariant: the view never goes backwards. A reading that seems to is not taken, and a read
// through Raft's log (a verification) then tells a lagging server from a restored Consul.
package follower

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// readAllTimeout allows for the state of a very large cluster.
const readAllTimeout = 30 * time.Second

// Listener is told what the follower finds, as it finds it.
type Listener interface {
	Event(cluster.Event)
	// SawMembers follows each reading of the members and votes, and SawState each of the other records.
	SawMembers()
	SawState()
	// Changed follows each change of the view other than a heartbeat.
	Changed(changes view.Changes, factsChanged bool)
	// Began follows the first verification of a view.
	Began()
	// Review says that the view may be trusted for more, or for less, than before.
	Review()
	// Verifying is called as a verification begins. If the result is true when the
	// answer has come, ArmVoter gets that answer.
	Verifying() (armsVoter func() bool)
	ArmVoter(view.Live)
	// Failed follows a verification that Consul did not answer.
	Failed(error)
	// InSafeMode says that Consul has lost records, and Rebuilt that a recovery has replaced the view.
	InSafeMode()
	Rebuilt()
	// Armed reports whether a service may be running on this node.
	Armed() bool
	// Fencing lists the members that this node is fencing, whose heartbeats it must see.
	Fencing() []string
}

// Follower owns the view.
type Follower struct {
	*loop.Loop
	listener Listener
	view     *view.View
	peers    peerSet
	telling  telling
	progress
}

// New starts from the view that an earlier run saved.
func New(l *loop.Loop, listener Listener) *Follower {
	f := &Follower{Loop: l, listener: listener, telling: telling{told: map[string]told{}}}
	f.begin(view.Restore(l.Config.StateDir, l.Config.Remembered))
	return f
}

// View is replaced after a recovery, so a callback can tell by it whether it still applies.
func (f *Follower) View() *view.View { return f.view }

// FreshAt is when the latest verification that was answered began; 0 if there is none.
func (f *Follower) FreshAt() boottime.Time { return f.freshAt }

// LastError is why the latest request to Consul failed, or nil.
func (f *Follower) LastError() error { return f.lastError }

// NoteAnswer keeps how a request to Consul ended.
func (f *Follower) NoteAnswer(err error) { f.lastError = err }

// Reread has a key read again, though no change log has named it.
func (f *Follower) Reread(key kv.Key) { f.mirror.Doubt(key) }

// Doubt has the keys read again on which a transaction failed.
func (f *Follower) Doubt(ops []kv.Op, result kv.Result) {
	for _, position := range result.Failed {
		if key := ops[position].Key; key.Under(kv.State) {
			f.Reread(key)
		} else {
			f.Suspect()
		}
	}
}

// progress is how far one view has followed Consul.
type progress struct {
	live, changeLogs watch
	polling          polling

	mirror  *kv.Mirror
	reading bool
	readAt  boottime.Time
	// lagged counts the reads in a row that were older than the view.
	lagged int
	// noticed are change logs and shard versions that arrived during a read, which they would outdate.
	noticed []kv.Entry
	// highest is the index of the newest change log ever seen.
	highest uint64
	// floor is the index that the view must reach to be as new as the last verification.
	floor uint64

	verified     bool
	wantVerify   bool
	verifyAt     boottime.Time
	verifyPause  time.Duration
	verifyNumber uint64
	// answered is the number of the latest verification that came back.
	answered uint64
	freshAt  boottime.Time

	safeMode string
	// restored makes safe mode last until a recovery, since later writes could hide the loss.
	restored  bool
	lastError error
}

type watch struct {
	prefix kv.Key
	cursor uint64
	// pending is nil unless a request is under way; replacing it disowns that request.
	pending *bool
	nextAt  boottime.Time
}

func (f *Follower) begin(v *view.View) {
	f.view = v
	f.progress = progress{
		live:    watch{prefix: kv.Live},
		polling: polling{changes: watch{prefix: kv.MemberShardVersions}, announced: map[string]uint64{}, shards: kv.Shards{}},
		mirror:  kv.NewMirror(), highest: v.Index(), wantVerify: true,
		verifyNumber: f.verifyNumber, answered: f.verifyNumber,
	}
	f.choosePeers()
}

// Current reports whether the view is Consul's, and at least as new as this run.
func (f *Follower) Current() bool { return f.verified && f.view.Index() >= f.floor }

// Follow sends the watches and reads that are due.
func (f *Follower) Follow() {
	if (f.wantVerify || f.InSafeMode()) && f.Due(f.verifyAt) {
		f.verify()
	}
	if !f.verified || f.InSafeMode() {
		return
	}
	if f.peers.large {
		f.followLarge()
	} else {
		f.watch(&f.live, f.sawLive)
	}
	f.mirror.ByShards = f.peers.large
	if !f.reading && f.mirror.Behind() && f.Due(f.readAt) {
		f.readState()
	}
	// In a large cluster a watch brings only the shard versions, as each read does.
	if !f.reading || !f.peers.large {
		f.watchChangeLogs()
	}
}

func (f *Follower) watch(w *watch, saw func([]kv.Entry)) {
	if w.pending != nil || !f.Due(w.nextAt) {
		return
	}
	pending, asked := new(bool), f.Now()
	w.pending = pending
	f.Ports.Consul.Watch(w.prefix, w.cursor, loop.Then(f.Loop, func(listing kv.Listing, err error) {
		if w.pending != pending {
			return
		}
		w.pending = nil
		if err != nil || listing.Cursor <= w.cursor {
			w.nextAt = asked.Add(f.Retry()) // so that a watch that fails or wakes for nothing cannot spin
		}
		w.cursor = listing.Cursor
		if err == nil && !f.InSafeMode() {
			saw(listing.Entries)
		}
	}))
}

func (f *Follower) watchChangeLogs() {
	f.changeLogs.prefix = f.mirror.Watched()
	from := f.changeLogs.cursor
	f.watch(&f.changeLogs, func(entries []kv.Entry) {
		// A restore need not take a heartbeat back. A watch that advances may just trail the reads.
		advanced := from != 0 && f.changeLogs.cursor > from
		if !advanced && kv.Newest(entries) < f.highest {
			f.Suspect()
		}
		// The verification has brought all that an older listing can rightly hold. A server that was down during
		// a restore may list what Consul has lost, and the mirror would wait for that for ever.
		if kv.Newest(entries) < f.floor {
			entries = nil
		}
		f.sawChangeLogs(entries)
	})
}

func (f *Follower) sawLive(entries []kv.Entry) {
	live := view.ReadLive(entries)
	if !plausible(&live, &f.view.Live) {
		f.Suspect()
		return
	}
	f.takeLive(live)
}

// plausible reports whether a reading may be taken without a verification.
func plausible(live, earlier *view.Live) bool {
	if live.Identity != nil && live.Identity.Format > spec.BuildLevel {
		return false
	}
	return live.Follows(earlier) && live.SafeMode == nil && (earlier.Identity != nil || live.Identity == nil)
}

func (f *Follower) takeLive(live view.Live) {
	facts := f.view.FactsVersion()
	changed := f.view.SetLive(live)
	f.listener.SawMembers()
	if changed {
		f.choosePeers()
		f.viewChanged(view.Changes{Nodes: true}, facts)
	}
	f.Again()
}

func (f *Follower) sawChangeLogs(entries []kv.Entry) {
	f.highest = max(f.highest, kv.Newest(entries))
	if f.reading {
		f.noticed = append(f.noticed, entries...)
		return
	}
	f.mirror.Note(entries)
	f.readAt = 0
}

func (f *Follower) readState() {
	mirror, prefixes, timeout := f.mirror, f.mirror.NextRead(), f.Timeout()
	if prefixes[0] == kv.State {
		timeout = readAllTimeout
	}
	consistency := kv.Stale
	if f.lagged > 1 {
		consistency = kv.Consistent // a server that keeps lagging is passed over for the leader
	}
	f.reading = true
	f.Ports.Consul.Read(prefixes, consistency, timeout, loop.Then(f.Loop, func(entries []kv.Entry, err error) {
		if f.mirror != mirror {
			return
		}
		f.reading = false
		switch {
		case f.InSafeMode():
		case err != nil:
			f.readAt, f.lagged, f.lastError = f.Now().Add(f.Retry()), 0, err
		default:
			f.absorb(prefixes, entries)
		}
		mirror.Note(f.noticed)
		f.noticed = nil
	}))
}

func (f *Follower) absorb(prefixes []kv.Key, entries []kv.Entry) {
	update, fresh := f.mirror.Absorb(prefixes, entries)
	if !fresh {
		if f.lagged++; f.lagged > 2 {
			f.readAt = f.Now().Add(f.Retry())
			f.Suspect()
		}
		return
	}
	f.lagged, f.highest = 0, max(f.highest, kv.Newest(entries))
	if update == nil {
		return
	}
	facts := f.view.FactsVersion()
	changes := f.view.Apply(*update)
	if changes.Nodes {
		f.choosePeers() // for the allow list
	}
	f.listener.SawState()
	f.viewChanged(changes, facts)
}

func (f *Follower) viewChanged(changes view.Changes, factsBefore uint64) {
	f.listener.Changed(changes, factsBefore != f.view.FactsVersion())
	f.Ports.Observer.Changed()
}
