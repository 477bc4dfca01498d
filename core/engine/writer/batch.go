package writer

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Proposal is one change that is written whole or not at all.
type Proposal struct {
	// Subject names what is changed. A subject that Consul has refused is held back for a while.
	Subject string
	Ops     []kv.Op
	// Events are written with it.
	Events []cluster.Event
	// Interim changes tell of work under way, and nobody waits for them. By themselves they are held back for a moment.
	Interim bool
	// Landed is called once the view shows the change.
	Landed func()
}

// Batch is the proposals of one transaction.
type Batch struct {
	writer    *Writer
	changeLog kv.Entry
	nonce     uint64
	// viewIndex is that of the view which the batch was worked out from, at gatheredAt.
	viewIndex  uint64
	gatheredAt boottime.Time
	ops        []kv.Op
	size       int
	proposals  []*Proposal
	// subjects says, for each operation, whose it is.
	subjects []string
	written  map[kv.Key]bool
	shared   map[string]boottime.Time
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

// Propose adds a change if it fits. One that does not is to be proposed again for the next batch.
func (b *Batch) Propose(p *Proposal) bool {
	w := b.writer
	size := kv.Size(p.Ops)
	if w.Later(w.cooldowns[p.Subject].until) ||
		len(b.proposals) > 0 && (len(b.ops)+len(p.Ops) > MaxOps+1 || b.size+size > kv.MaxBytes) ||
		slices.ContainsFunc(p.Ops, func(op kv.Op) bool { return b.written[op.Key] }) {
		return false
	}
	b.size += size
	b.proposals = append(b.proposals, p)
	for _, op := range p.Ops {
		b.ops, b.subjects = append(b.ops, op), append(b.subjects, p.Subject)
		if op.Writes() {
			b.written[op.Key] = true
		}
	}
	return true
}

// Full reports whether nothing more would fit.
func (b *Batch) Full() bool { return len(b.ops) > MaxOps }

// Empty reports whether nothing has been proposed.
func (b *Batch) Empty() bool { return len(b.proposals) == 0 }

// MyTurn lets members try a shared task one after another, in the order of their
// names, so that they seldom spoil each other's batches.
func (b *Batch) MyTurn(task string) bool {
	w := b.writer
	since, waiting := w.shared[task]
	if !waiting {
		since = w.Now()
	}
	b.shared[task] = since
	ahead := 0
	for _, member := range w.view().Live.Members {
		if member.Live() && member.Node < w.Config.Name {
			ahead++
		}
	}
	return !w.Later(since.Add(time.Duration(min(ahead, 10)) * 2 * w.Retry()))
}
