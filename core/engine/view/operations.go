package view

import (
	"iter"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// operationIndex spares the view's owner a look at the operations that have ended.
type operationIndex struct {
	subjects int
	waiting  map[kv.Key]bool
}

func (x *operationIndex) take(entry, previous kv.Entry) {
	if previous.Record != nil {
		x.subjects--
		delete(x.waiting, entry.Key)
	}
	if record, exists := entry.Record.(*cluster.Operations); exists {
		x.subjects++
		if slices.ContainsFunc(record.Latest, func(o cluster.Operation) bool { return o.State == cluster.Waiting }) {
			x.waiting[entry.Key] = true
		}
	}
}

// Operations returns those that are kept of a subject, or nil.
func (v *View) Operations(subject cluster.Subject) *cluster.Operations {
	record, _ := v.Entry(kv.OperationsKey(subject)).Record.(*cluster.Operations)
	return record
}

// AllOperations yields those of each subject that has any, in the order of their keys.
func (v *View) AllOperations() iter.Seq[*cluster.Operations] {
	return func(yield func(*cluster.Operations) bool) {
		v.entries.Ascend(kv.Operations, func(_ kv.Key, entry kv.Entry) bool {
			record, isOne := entry.Record.(*cluster.Operations)
			return isOne && yield(record)
		})
	}
}

// SurplusSubjects is by how many the subjects with operations outnumber the services and nodes. At least that many are gone.
func (v *View) SurplusSubjects() int {
	return v.operations.subjects - v.services.Len() - len(v.allowed)
}

// Waiting lists, sorted, the keys that hold an operation without an outcome. It is for the view's owner.
func (v *View) Waiting() []kv.Key { return slices.Sorted(maps.Keys(v.operations.waiting)) }
