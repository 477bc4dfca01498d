// Package writer sends a node's changes to Consul, a batch at a time.
//
// Invariant: a batch lands once or not at all, and never after the node's eviction or after a later
// batch. Each checks the node's session, and replaces its change log by compare-and-set.
package writer

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// frameOps are a batch's own: the session check, the events, and four for the change log.
	frameOps = 6
	// MaxOps is how many operations one change may have.
	MaxOps = kv.MaxOps - frameOps

	eventsPerBatch = 48
	maxEvents      = 2048
	firstCooldown  = 2 * time.Millisecond
	longestPause   = time.Second
	// interimDelay outlasts most starts and stops, whose next write then need not wait for a report that it outdates.
	interimDelay = 100 * time.Millisecond
	// A large batch on a busy server may take this long.
	batchTimeout = 10 * time.Second
)

// Member is the node's standing in the cluster.
type Member interface {
	// MayWrite is false unless the node knows all that it owns, and its session holds its member key.
	MayWrite() bool
	Session() kv.Session
	InTouch() bool
	// Excluded reports whether the node is kept from joining until an operator allows it.
	Excluded() bool
	Trouble() string
}

// Proposer works out what there is to write.
type Proposer interface {
	// SessionChanged says that locks have to be taken again.
	SessionChanged()
	// ProposeEvictions comes first. Evictions go in a batch of their own, since
	// every member races to write them, and a lost race must not hold up the rest.
	ProposeEvictions(*Batch)
	Propose(*Batch)
}

// Writer has each batch worked out afresh from the view, so nothing is queued that
// could go stale. A batch is over when the view shows the change log moved on.
type Writer struct {
	*loop.Loop
	follower *follower.Follower

	// stale is set when there may be something to write; gatherAt is when there will be.
	stale    bool
	gatherAt boottime.Time
	current  *Batch
	// interimSince is when there was first nothing to write but interim changes, or 0.
	interimSince boottime.Time
	// quietUntil is how long the node leaves Consul to the others that are writing.
	quietUntil boottime.Time
	// abandoned batches were refused once, but a copy may yet land.
	abandoned []*Batch
	// awaitView holds writing back until the keys in doubt have been read again.
	awaitView bool
	cooldowns map[string]cooldown
	// shared says since when each shared task has been waiting.
	shared map[string]boottime.Time
	// lockedBy is the session under which the slots were last gone through.
	lockedBy kv.Session
	// confirmedSent is when the last confirmed heartbeat was sent.
	confirmedSent boottime.Time
	events        []cluster.Event
	commands      []*submission
}

type cooldown struct {
	until  boottime.Time
	length time.Duration
}

// New returns a writer with nothing to write.
func New(l *loop.Loop, f *follower.Follower) *Writer {
	return &Writer{Loop: l, follower: f, cooldowns: map[string]cooldown{}, gatherAt: loop.Never}
}

func (w *Writer) view() *view.View { return w.follower.View() }

// Review says that there may be something new to write.
func (w *Writer) Review() { w.stale = true }

// HeartbeatConfirmed has an overdue batch resent at once, since Consul answers again.
func (w *Writer) HeartbeatConfirmed(sent boottime.Time) {
	w.confirmedSent = max(w.confirmedSent, sent)
	if b := w.current; b != nil && !b.applied && b.sentAt.Add(b.pause/4) < w.Now().Add(-w.Retry()) {
		b.pause = 0
	}
}

// Sending reports whether a batch is on its way.
func (w *Writer) Sending() bool { return w.current != nil }

// Idle reports whether no batch is on its way, and no event waits for one.
func (w *Writer) Idle() bool { return w.current == nil && len(w.events) == 0 }

// Later reports whether a time is still to come, and if so has proposals gathered again then.
func (w *Writer) Later(at boottime.Time) bool {
	if w.Now() < at {
		w.gatherAt = min(w.gatherAt, at)
	}
	return w.Now() < at
}

// Write gathers a batch if none is on its way, and sends the present one when that is due.
func (w *Writer) Write(member Member, proposer Proposer) {
	w.expireCommands(member)
	if !member.MayWrite() {
		return
	}
	if w.current == nil && !w.awaitView && member.InTouch() && (w.stale || w.lockedBy != member.Session() || w.Due(w.gatherAt)) {
		w.stale, w.gatherAt = false, loop.Never
		w.current = w.gather(member.Session(), proposer)
		w.Due(w.gatherAt)
	}
	if b := w.current; b != nil && w.Due(b.sentAt.Add(b.pause)) {
		w.send(b)
		w.Due(b.sentAt.Add(b.pause))
	}
}

func (w *Writer) gather(session kv.Session, proposer Proposer) *Batch {
	b := &Batch{
		writer: w, changeLog: w.view().Entry(kv.ChangeLogKey(w.Config.Name)),
		ops: []kv.Op{kv.HeldBy(kv.MemberKey(w.Config.Name), session)}, subjects: []string{""},
		written: map[kv.Key]bool{}, shared: map[string]boottime.Time{}, viewIndex: w.view().Index(), gatheredAt: w.Now(),
	}
	if w.lockedBy != session {
		w.lockedBy = session
		proposer.SessionChanged()
	}
	if proposer.ProposeEvictions(b); b.Empty() {
		if w.givesWay() {
			return nil
		}
		proposer.Propose(b)
		w.proposeOutcomes(b)
		w.shared = b.shared
	}
	b.loose = min(len(w.events), eventsPerBatch)
	if w.holdsBack(b) || b.Empty() && b.loose == 0 {
		return nil
	}
	w.seal(b)
	return b
}

func (w *Writer) holdsBack(b *Batch) bool {
	if !b.Empty() && !slices.ContainsFunc(b.proposals, func(p *Proposal) bool { return !p.Interim }) {
		if w.interimSince = cmp.Or(w.interimSince, w.Now()); w.Later(w.interimSince.Add(interimDelay)) {
			return true
		}
	}
	w.interimSince = 0
	return false
}

func (w *Writer) seal(b *Batch) {
	events := slices.Clone(w.events[:b.loose])
	for _, p := range b.proposals {
		for i := range p.Events {
			p.Events[i] = w.stamp(p.Events[i])
		}
		events = append(events, p.Events...)
	}
	command.Stamp(b.ops, w.Ports.Clock.Wall().UTC())
	b.nonce = w.Ports.Clock.Random()
	if len(events) > 0 {
		b.ops = append(b.ops, kv.Put(kv.EventsKey(w.Config.Name, kv.NextSequence(b.changeLog)), &cluster.Events{Events: events}))
	}
	b.ops = append(b.ops, kv.ChangeLogOps(b.changeLog, b.nonce, b.ops)...)
}

// send sends a copy of the batch. The change log's compare-and-set lets only one land.
func (w *Writer) send(b *Batch) {
	b.sentAt, b.pause = w.Now(), min(max(2*b.pause, 2*w.Resend()), longestPause)
	if b.applied {
		w.follower.Suspect() // the watch should have shown it by now
		return
	}
	b.unanswered++
	w.Ports.Consul.Txn(b.ops, batchTimeout, loop.Then(w.Loop, func(result kv.Result, err error) {
		if err != nil {
			w.writeFailed(b, err)
			return
		}
		b.unanswered--
		switch {
		case b != w.current:
		case result.Applied(), slices.Contains(result.Failed, len(b.ops)-1):
			b.applied = true // or another batch was; the view will tell
			w.follower.Reread(b.changeLog.Key)
		default:
			w.refused(b, result)
		}
	}))
}

// writeFailed sets a batch aside that fails while heartbeats get through, as one
// does that is too large or not permitted. Its changes come up again one by one.
func (w *Writer) writeFailed(b *Batch, err error) {
	if b != w.current || b.applied || w.confirmedSent < b.failedAt {
		return
	}
	if b.failures, b.failedAt = b.failures+1, w.Now(); b.failures < 3 {
		return
	}
	w.Log.Error("Consul does not take a write", "error", err)
	w.current, w.stale, w.abandoned = nil, true, append(w.abandoned, b)
	for i, p := range b.proposals {
		w.cooldowns[p.Subject] = cooldown{until: w.Now().Add(time.Duration(i+1) * w.Retry()), length: longestPause}
	}
}

func (w *Writer) refused(b *Batch, result kv.Result) {
	w.current, w.stale = nil, true
	if b.unanswered > 0 {
		w.abandoned = append(w.abandoned, b)
	}
	for _, position := range result.Failed {
		if subject := b.subjects[min(position, len(b.subjects)-1)]; w.Now() >= w.cooldowns[subject].until {
			length := min(max(2*w.cooldowns[subject].length, firstCooldown), longestPause)
			w.cooldowns[subject] = cooldown{until: w.Now().Add(length), length: length}
		}
	}
	w.follower.Doubt(b.ops, result)
	w.follower.Reread(b.changeLog.Key)
	w.awaitView = true
}

// Resolve follows each update of the view.
func (w *Writer) Resolve() {
	w.awaitView = false
	entry := w.view().Entry(kv.ChangeLogKey(w.Config.Name))
	changeLog, written := entry.Record.(*cluster.ChangeLog)
	batches := w.abandoned
	if w.current != nil {
		batches = append(batches, w.current)
	}
	if !written || len(batches) == 0 || batches[0].changeLog.Index == entry.Index {
		return
	}
	w.current, w.abandoned = nil, nil
	for _, b := range batches {
		if b.nonce == changeLog.Nonce {
			w.landed(b)
		}
	}
}

func (w *Writer) landed(b *Batch) {
	w.events = w.events[b.loose:]
	w.noteCrowd(b)
	for _, p := range b.proposals {
		delete(w.cooldowns, p.Subject)
		for _, event := range p.Events {
			w.Ports.Observer.Event(event)
		}
		if p.Landed != nil {
			p.Landed()
		}
	}
}

// Drop forgets the batches on their way, for a node whose session can write no more.
func (w *Writer) Drop() {
	w.current, w.abandoned, w.awaitView = nil, nil, false
	clear(w.cooldowns)
}
