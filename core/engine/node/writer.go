package node

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// frameOps are a batch's own: the session check, the events, and four for the journal.
	frameOps = 6
	// MaxOps is how many operations one change may have.
	MaxOps = kv.MaxOps - frameOps

	eventsPerBatch = 48
	maxEvents      = 2048
	firstCooldown  = 2 * time.Millisecond
	longestPause   = time.Second
	// A large batch on a busy server may take this long.
	batchTimeout = 10 * time.Second
)

// writer sends the node's changes of the state, a batch at a time. What to write
// is worked out afresh from the view for each batch, so nothing is queued that
// could go stale. A batch is over when the view shows the journal moved on.
type writer struct {
	// stale is set when there may be something to write; gatherAt is when there will be.
	stale    bool
	gatherAt boottime.Time
	current  *batch
	// abandoned batches were refused once, but a copy may yet land.
	abandoned []*batch
	// awaitView holds writing back until the keys in doubt have been read again.
	awaitView bool
	cooldowns map[string]cooldown
	// chores says since when each shared task has been waiting.
	chores map[string]boottime.Time
	// lockedBy is the session under which the slots were last gone through.
	lockedBy kv.Session
	events   []cluster.Event
	commands []*submission
}

type cooldown struct {
	until  boottime.Time
	length time.Duration
}

// proposal is one change that is written whole or not at all.
type proposal struct {
	subject string
	ops     []kv.Op
	// events are written with it.
	events []cluster.Event
	landed func()
}

type batch struct {
	journal   kv.Entry
	nonce     uint64
	ops       []kv.Op
	size      int
	proposals []*proposal
	// subjects says, for each operation, whose it is.
	subjects []string
	written  map[kv.Key]bool
	chores   map[string]boottime.Time
	// loose counts the events taken from the writer's queue.
	loose int

	unanswered int
	// failures counts the errors with a confirmed heartbeat between them.
	failures int
	failedAt boottime.Time
	applied  bool
	sentAt   boottime.Time
	pause    time.Duration
}

func (w *writer) init() { w.cooldowns, w.gatherAt = map[string]cooldown{}, never }

// hurry has a batch resent at once if it was sent before a time, since Consul answers again.
func (w *writer) hurry(before boottime.Time) {
	if b := w.current; b != nil && !b.applied && b.sentAt.Add(b.pause/4) < before {
		b.pause = 0
	}
}

func (w *writer) idle() bool { return w.current == nil && len(w.events) == 0 }

// later reports whether a time has come, and otherwise has proposals gathered again then.
func (n *Node) later(at boottime.Time) bool {
	if n.now < at {
		n.writer.gatherAt = min(n.writer.gatherAt, at)
	}
	return n.now < at
}

// propose adds a change to a batch if it fits. One that does not comes up again.
func (n *Node) propose(b *batch, p *proposal) bool {
	size := kv.Size(p.ops)
	if n.later(n.writer.cooldowns[p.subject].until) ||
		len(b.proposals) > 0 && (len(b.ops)+len(p.ops) > MaxOps+1 || b.size+size > kv.MaxBytes) ||
		slices.ContainsFunc(p.ops, func(op kv.Op) bool { return b.written[op.Key] }) {
		return false
	}
	b.size += size
	b.proposals = append(b.proposals, p)
	for _, op := range p.ops {
		b.ops, b.subjects = append(b.ops, op), append(b.subjects, p.subject)
		if op.Writes() {
			b.written[op.Key] = true
		}
	}
	return true
}

func (b *batch) full() bool { return len(b.ops) > MaxOps }

func (n *Node) write() {
	w := &n.writer
	n.expireCommands()
	if !n.informed() || n.halted() || n.member.session == "" || n.member.entry.Session != n.member.session || !n.mayTrustConsul() {
		return
	}
	if w.current == nil && !w.awaitView && n.inTouch() && (w.stale || w.lockedBy != n.member.session || n.due(w.gatherAt)) {
		w.stale, w.gatherAt = false, never
		w.current = n.gather()
		n.due(w.gatherAt)
	}
	if b := w.current; b != nil && n.due(b.sentAt.Add(b.pause)) {
		n.send(b)
		n.due(b.sentAt.Add(b.pause))
	}
}

func (n *Node) gather() *batch {
	w := &n.writer
	b := &batch{
		journal: n.view.Entry(kv.JournalKey(n.config.Name)),
		ops:     []kv.Op{kv.HeldBy(n.member.entry.Key, n.member.session)}, subjects: []string{""},
		written: map[kv.Key]bool{}, chores: map[string]boottime.Time{},
	}
	if w.lockedBy != n.member.session {
		w.lockedBy = n.member.session
		for path := range n.services.instances {
			n.services.unwritten[path] = true
		}
	}
	// Every member races to evict, and a lost race must not hold up the rest.
	if n.proposeEvictions(b); len(b.proposals) == 0 {
		n.proposeFencing(b)
		n.proposeSlots(b)
		n.proposeCommands(b)
		n.proposeChores(b)
		n.proposeReports(b)
		n.proposeLeaving(b)
		w.chores = b.chores
	}
	b.loose = min(len(w.events), eventsPerBatch)
	if len(b.proposals) == 0 && b.loose == 0 {
		return nil
	}
	n.seal(b)
	return b
}

func (n *Node) seal(b *batch) {
	events := slices.Clone(n.writer.events[:b.loose])
	for _, p := range b.proposals {
		for i := range p.events {
			p.events[i] = n.stamp(p.events[i])
		}
		events = append(events, p.events...)
	}
	b.nonce = n.ports.Clock.Random()
	if len(events) > 0 {
		b.ops = append(b.ops, kv.Put(kv.EventsKey(n.config.Name, kv.NextSequence(b.journal)), &cluster.Events{Events: events}))
	}
	b.ops = append(b.ops, kv.JournalOps(b.journal, b.nonce, b.ops)...)
}

// send sends a copy of the batch. The journal's compare-and-set lets only one land.
func (n *Node) send(b *batch) {
	w := &n.writer
	b.sentAt, b.pause = n.now, min(max(2*b.pause, 2*n.retry()), longestPause)
	if b.applied {
		n.suspect() // the watch should have shown it by now
		return
	}
	b.unanswered++
	n.ports.Consul.Txn(b.ops, batchTimeout, then(n, func(result kv.Result, err error) {
		if err != nil {
			n.writeFailed(b, err)
			return
		}
		b.unanswered--
		switch {
		case b != w.current:
		case result.Applied(), slices.Contains(result.Failed, len(b.ops)-1):
			b.applied = true // or another batch was; the view will tell
			n.following.mirror.Doubt(b.journal.Key)
		default:
			n.refused(b, result)
		}
	}))
}

// writeFailed sets a batch aside that fails while heartbeats get through, as one
// does that is too large or not permitted. Its changes come up again one by one.
func (n *Node) writeFailed(b *batch, err error) {
	if b != n.writer.current || b.applied || n.member.confirmedSent < b.failedAt {
		return
	}
	if b.failures, b.failedAt = b.failures+1, n.now; b.failures < 3 {
		return
	}
	n.log.Error("Consul does not take a write", "error", err)
	w := &n.writer
	w.current, w.stale, w.abandoned = nil, true, append(w.abandoned, b)
	for i, p := range b.proposals {
		w.cooldowns[p.subject] = cooldown{until: n.now.Add(time.Duration(i+1) * n.retry()), length: longestPause}
	}
}

func (n *Node) refused(b *batch, result kv.Result) {
	w := &n.writer
	w.current, w.stale = nil, true
	if b.unanswered > 0 {
		w.abandoned = append(w.abandoned, b)
	}
	for _, position := range result.Failed {
		if subject := b.subjects[min(position, len(b.subjects)-1)]; n.now >= w.cooldowns[subject].until {
			length := min(max(2*w.cooldowns[subject].length, firstCooldown), longestPause)
			w.cooldowns[subject] = cooldown{until: n.now.Add(length), length: length}
		}
	}
	n.doubt(b.ops, result)
	n.following.mirror.Doubt(b.journal.Key)
	w.awaitView = true
}

// doubt has the keys read again on which a transaction failed.
func (n *Node) doubt(ops []kv.Op, result kv.Result) {
	for _, position := range result.Failed {
		switch op := ops[position]; {
		case op.Verb == kv.VerbLock && len(result.Failed) == 1 && op.Session == n.member.session && n.member.epoch == 0:
			n.dropSession()
		case op.Key.Under(kv.State):
			n.following.mirror.Doubt(op.Key)
		default:
			n.suspect()
		}
	}
}

// resolveBatches follows each update of the view.
func (n *Node) resolveBatches() {
	w := &n.writer
	w.awaitView = false
	entry := n.view.Entry(kv.JournalKey(n.config.Name))
	journal, written := entry.Record.(*cluster.Journal)
	batches := w.abandoned
	if w.current != nil {
		batches = append(batches, w.current)
	}
	if !written || len(batches) == 0 || batches[0].journal.Index == entry.Index {
		return
	}
	w.current, w.abandoned = nil, nil
	for _, b := range batches {
		if b.nonce == journal.Nonce {
			n.landed(b)
		}
	}
}

func (n *Node) landed(b *batch) {
	w := &n.writer
	w.events = w.events[b.loose:]
	for _, p := range b.proposals {
		delete(w.cooldowns, p.subject)
		for _, event := range p.events {
			n.ports.Observer.Event(event)
		}
		if p.landed != nil {
			p.landed()
		}
	}
}

func (n *Node) dropBatches() {
	w := &n.writer
	w.current, w.abandoned, w.awaitView = nil, nil, false
	clear(w.cooldowns)
}

func (n *Node) stamp(event cluster.Event) cluster.Event {
	event.Time, event.Node, event.Message = n.ports.Clock.Wall().UTC(), n.config.Name, cluster.Shorten(event.Message)
	return event
}

// event adds to the cluster's history. If Consul is away for long, the log alone has the rest.
func (n *Node) event(event cluster.Event) {
	event = n.stamp(event)
	n.ports.Observer.Event(event)
	if w := &n.writer; len(w.events) < maxEvents {
		w.events, w.stale = append(w.events, event), true
	}
}
