package node

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// readAllTimeout allows for the state of a very large cluster.
const readAllTimeout = 30 * time.Second

// following keeps the view up to date. Watches and the mirror read stale; a
// logged read, a verification, tells a lagging server from a restored one.
type following struct {
	live, journals watch
	glancing       glancing

	mirror  *kv.Mirror
	reading bool
	readAt  boottime.Time
	// lagged counts the reads in a row that were older than the view.
	lagged int
	// noticed are journals and marks that arrived during a read, which they would outdate.
	noticed []kv.Entry
	// highest is the index of the newest journal ever seen.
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

	halt string
	// restored makes a halt last until a recovery, since later writes could hide the loss.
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

func (f *following) init(highest uint64) {
	*f = following{
		live:     watch{prefix: kv.Live},
		glancing: glancing{notices: watch{prefix: kv.NoticeMarks}, announced: map[string]uint64{}, groups: map[kv.Key]noticeGroup{}},
		mirror:   kv.NewMirror(), highest: highest, wantVerify: true,
		verifyNumber: f.verifyNumber, answered: f.verifyNumber,
	}
}

// current reports whether the view is Consul's, and at least as new as this run.
func (n *Node) current() bool { return n.following.verified && n.view.Index() >= n.following.floor }

func (n *Node) follow() {
	f := &n.following
	if (f.wantVerify || n.halted()) && n.due(f.verifyAt) {
		n.verify()
	}
	if !f.verified || n.halted() {
		return
	}
	if n.circle.crowded {
		n.followCrowd()
	} else {
		n.watch(&f.live, n.sawLive)
	}
	n.watchJournals()
	if !f.reading && f.mirror.Behind() && n.due(f.readAt) {
		n.readState()
	}
}

func (n *Node) watch(w *watch, saw func([]kv.Entry)) {
	if w.pending != nil || !n.due(w.nextAt) {
		return
	}
	pending, asked := new(bool), n.now
	w.pending = pending
	n.ports.Consul.Watch(w.prefix, w.cursor, then(n, func(listing kv.Listing, err error) {
		if w.pending != pending {
			return
		}
		w.pending = nil
		if err != nil || listing.Cursor <= w.cursor {
			w.nextAt = asked.Add(n.retry()) // so that a watch that fails or wakes for nothing cannot spin
		}
		w.cursor = listing.Cursor
		if err == nil && !n.halted() {
			saw(listing.Entries)
		}
	}))
}

func (n *Node) watchJournals() {
	f := &n.following
	f.mirror.ByGroups = n.circle.crowded
	f.journals.prefix = f.mirror.Watched()
	from := f.journals.cursor
	n.watch(&f.journals, func(entries []kv.Entry) {
		// A restore need not take a heartbeat back. A watch that advances may just trail the reads.
		advanced := from != 0 && f.journals.cursor > from
		if !advanced && kv.Newest(entries) < f.highest {
			n.suspect()
		}
		n.sawJournals(entries)
	})
}

func (n *Node) sawLive(entries []kv.Entry) {
	live := view.ReadLive(entries)
	if !plausible(&live, &n.view.Live) {
		n.suspect()
		return
	}
	n.takeLive(live)
}

// plausible reports whether a reading may be taken without a verification.
func plausible(live, earlier *view.Live) bool {
	return live.Follows(earlier) && live.Halt == nil && (earlier.Identity != nil || live.Identity == nil)
}

func (n *Node) takeLive(live view.Live) {
	facts := n.view.FactsVersion()
	changed := n.view.SetLive(live)
	n.observeSelf()
	n.observePeers()
	if changed {
		n.drawCircle()
		n.viewChanged(view.Changes{Nodes: true}, facts)
	}
	n.again = true
}

func (n *Node) sawJournals(entries []kv.Entry) {
	f := &n.following
	f.highest = max(f.highest, kv.Newest(entries))
	if f.reading {
		f.noticed = append(f.noticed, entries...)
		return
	}
	f.mirror.Notice(entries)
	f.readAt = 0
}

func (n *Node) readState() {
	f := &n.following
	mirror, prefixes, timeout := f.mirror, f.mirror.NextRead(), n.patience()
	if prefixes[0] == kv.State {
		timeout = readAllTimeout
	}
	consistency := kv.Stale
	if f.lagged > 1 {
		consistency = kv.Consistent // a server that keeps lagging is passed over for the leader
	}
	f.reading = true
	n.ports.Consul.Read(prefixes, consistency, timeout, then(n, func(entries []kv.Entry, err error) {
		if f.mirror != mirror {
			return
		}
		f.reading = false
		switch {
		case n.halted():
		case err != nil:
			f.readAt, f.lagged, f.lastError = n.now.Add(n.retry()), 0, err
		default:
			n.absorb(prefixes, entries)
		}
		mirror.Notice(f.noticed)
		f.noticed = nil
	}))
}

func (n *Node) absorb(prefixes []kv.Key, entries []kv.Entry) {
	f := &n.following
	update, fresh := f.mirror.Absorb(prefixes, entries)
	if !fresh {
		if f.lagged++; f.lagged > 2 {
			f.readAt = n.now.Add(n.retry())
			n.suspect()
		}
		return
	}
	f.lagged, f.highest = 0, max(f.highest, kv.Newest(entries))
	if update == nil {
		return
	}
	facts := n.view.FactsVersion()
	changes := n.view.Apply(*update)
	n.resolveBatches()
	n.viewChanged(changes, facts)
}

func (n *Node) viewChanged(changes view.Changes, factsBefore uint64) {
	n.writer.stale = true
	n.noteChanges(changes, factsBefore != n.view.FactsVersion())
	n.ports.Observer.Changed()
}

// suspect asks for a verification that begins no earlier than now.
func (n *Node) suspect() { n.following.wantVerify, n.again = true, true }

// verify reads through Raft's log. It is repeated until an answer to one that began
// after the last suspicion has come, since any one may be stuck on a dead leader.
func (n *Node) verify() {
	f := &n.following
	f.verifyNumber++
	number, asked := f.verifyNumber, n.now
	before := n.knowledge()
	arming := n.member.holder
	f.wantVerify = false
	f.verifyPause = min(max(2*f.verifyPause, n.retry()), n.interval())
	f.verifyAt = n.now.Add(f.verifyPause)
	n.due(f.verifyAt)
	n.ports.Consul.Read([]kv.Key{kv.Live, kv.Journals, kv.Marks}, kv.Logged, n.patience(), then(n, func(entries []kv.Entry, err error) {
		if number <= f.answered {
			return
		}
		if n.noteAnswer(err); err != nil {
			f.wantVerify = f.wantVerify || number == f.verifyNumber
			return
		}
		f.answered, f.verifyPause = number, 0
		live := view.ReadLive(entries)
		if !n.sameCluster(before, &live, entries) {
			return
		}
		n.telling.found(before.told, asked)
		f.verifyAt = min(f.verifyAt, asked.Add(n.retry()/4))
		n.verified(live, entries, arming != nil && arming == n.member.holder)
		f.freshAt = asked
	}))
}

func (n *Node) verified(live view.Live, entries []kv.Entry, arm bool) {
	f := &n.following
	arm = arm && n.member.voter == nil
	if !f.verified {
		n.callRoll()
	}
	if !f.verified || arm {
		f.verified, f.floor = true, kv.Newest(entries)
		n.services.reviewAll = true
	}
	if live.Follows(&n.view.Live) {
		n.takeLive(live)
	} else if n.circle.crowded {
		n.takeLive(n.view.Live.With(live)) // a glance has overtaken it, for some members
	}
	n.sawJournals(entries)
	if arm && n.member.holder != nil {
		n.armVoter(live)
	}
}
