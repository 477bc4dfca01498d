package command

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

const (
	// keptOperations is how many are kept of each service and node.
	keptOperations = 10
	// keptDeleted is the least number of deleted services and removed nodes whose operations are kept.
	keptDeleted = 100
)

// begin adds an operation to the change that asks for it. That change may overwrite the evidence
// of earlier operations, so it also writes the outcomes that are due, and those that it displaces.
func (c *Change) begin(v *view.View, subject cluster.Subject, next cluster.Operation, displaces func(cluster.Operation) bool) {
	next.ID = fresh(v)
	entry := v.Entry(kv.OperationsKey(subject))
	record, _ := withOutcomes(v, subject)
	repeated := slices.IndexFunc(record.Latest, func(earlier cluster.Operation) bool {
		return earlier.Goal != nil && earlier.Command == next.Command && reflect.DeepEqual(earlier.Goal, next.Goal)
	})
	if repeated >= 0 {
		next = record.Latest[repeated]
	}
	for i, earlier := range record.Latest {
		if earlier.Goal != nil && displaces(earlier) {
			record.Latest[i].End(cluster.Progress{
				State: cluster.Superseded, SupersededBy: next.ID,
				Message: fmt.Sprintf("superseded by `%s` from %s (operation %d)", next.Command, next.By, next.ID),
			})
		}
	}
	if repeated < 0 {
		record.Latest = append(makeRoom(record.Latest), next)
	}
	if c.Operations == nil {
		c.Operations = map[cluster.Subject]cluster.Operation{}
	}
	if c.Operations[subject] = next; !reflect.DeepEqual(cluster.Record(record), entry.Record) {
		c.Ops = append(c.Ops, entry.Replace(record))
	}
}

// makeRoom drops the oldest operation that has ended or, if none has, the oldest.
func makeRoom(latest []cluster.Operation) []cluster.Operation {
	if len(latest) < keptOperations {
		return latest
	}
	oldest := max(0, slices.IndexFunc(latest, func(o cluster.Operation) bool { return o.State != cluster.Waiting }))
	return slices.Delete(latest, oldest, oldest+1)
}

// withOutcomes returns a copy of a subject's operations, in which those that are over have their outcomes.
func withOutcomes(v *view.View, subject cluster.Subject) (record *cluster.Operations, changed bool) {
	record = &cluster.Operations{Subject: subject}
	if stored := v.Operations(subject); stored != nil {
		record.Latest = slices.Clone(stored.Latest)
	}
	for i, operation := range record.Latest {
		if progress := Progress(v, subject, operation); progress.State != operation.State {
			record.Latest[i].End(progress)
			changed = true
		}
	}
	return record, changed
}

// Outcomes yields, by key, the changes that write the outcomes which are due, and that forget the
// operations of what was deleted long ago. Any member may write them.
func Outcomes(v *view.View) iter.Seq2[kv.Key, []kv.Op] {
	return func(yield func(kv.Key, []kv.Op) bool) {
		for _, key := range v.Waiting() {
			entry := v.Entry(key)
			record, changed := withOutcomes(v, entry.Record.(*cluster.Operations).Subject)
			if changed && !yield(key, []kv.Op{entry.Replace(record)}) {
				return
			}
		}
		for _, record := range outdated(v) {
			key := kv.OperationsKey(record.Subject)
			if !yield(key, v.Entry(key).Remove()) {
				return
			}
		}
	}
}

// outdated lists the operations of subjects that are gone, the oldest first, as far as there are too many.
func outdated(v *view.View) []*cluster.Operations {
	excess := v.SurplusSubjects() - keptDeleted
	if excess <= 0 {
		return nil
	}
	var gone []*cluster.Operations
	for record := range v.AllOperations() {
		if !record.Cluster && v.Service(record.Service) == nil && v.Entry(kv.AllowedKey(record.Node)).Record == nil {
			gone = append(gone, record)
		}
	}
	index := func(record *cluster.Operations) uint64 { return v.Entry(kv.OperationsKey(record.Subject)).Index }
	slices.SortStableFunc(gone, func(a, b *cluster.Operations) int { return cmp.Compare(index(a), index(b)) })
	return gone[:min(excess, len(gone))]
}

// Stamp dates the operations that a transaction begins or ends, as commands read no clock.
func Stamp(ops []kv.Op, now time.Time) {
	for _, op := range ops {
		record, ok := op.Record.(*cluster.Operations)
		if !ok {
			continue
		}
		for i := range record.Latest {
			operation := &record.Latest[i]
			if operation.Began.IsZero() {
				operation.Began = now
			}
			if operation.Ended.IsZero() && operation.State != cluster.Waiting {
				operation.Ended = now
			}
		}
	}
}

// operation is the action as it is kept. The intent is as the action has left it.
func (a Action) operation(intent *cluster.Intent) cluster.Operation {
	goal := &cluster.Goal{ServiceID: intent.ID, Probe: intent.Probe}
	operation := cluster.Operation{Verb: string(a.Verb), Command: a.String(), By: a.By, Goal: goal, Progress: waiting("")}
	switch a.Verb {
	case Freeze:
		operation.End(done("frozen"))
	case Abort:
		if goal.Escalation = intent.Escalated; !a.Force {
			operation.End(done("no command is under way now"))
		}
	case Thaw, Clear:
		goal.Node = a.Node
	case Snapshot:
		goal.Snapshot, operation.Snapshot = intent.Snapshot, intent.Snapshot.Name
	case ComplianceCheck, ComplianceFix:
		goal.Audit = intent.Audit
	case Provision, Unprovision, Purge:
		goal.Provisioning = intent.Provisioning
	default:
		goal.Request = intent.Request // none for a stop or a delete of the whole service
	}
	return operation
}

// asks reports whether an intent has the nodes work towards an operation's goal.
func asks(intent *cluster.Intent, operation cluster.Operation) bool {
	switch goal, verb := operation.Goal, Verb(operation.Verb); {
	case goal.Request != nil:
		return intent.Request != nil && intent.Request.ID == goal.Request.ID
	case goal.Provisioning != nil:
		return intent.Provisioning != nil && intent.Provisioning.ID == goal.Provisioning.ID || verb == Purge && intent.Deleting
	case goal.Snapshot != nil:
		return intent.Snapshot != nil && intent.Snapshot.ID == goal.Snapshot.ID
	case goal.Audit != nil:
		return intent.Audit != nil && intent.Audit.Fix == goal.Audit.Fix // a later check answers an earlier one too
	case verb == Thaw:
		return !intent.Frozen
	case verb == Delete:
		return intent.Deleting
	case verb == Stop:
		return intent.Stopped
	}
	return true
}

// beginAction adds the operation of an action that turns a service's intent into another.
func (c *Change) beginAction(v *view.View, service cluster.Subject, a Action, before, after *cluster.Intent) {
	c.begin(v, service, a.operation(after), func(earlier cluster.Operation) bool { return asks(before, earlier) && !asks(after, earlier) })
}
