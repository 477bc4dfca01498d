package cluster

import (
	"slices"
	"time"
)

// SnapshotRequest asks one owner for a snapshot. It answers in [Instance.Snapshot].
type SnapshotRequest struct {
	// ID rises from request to request of a service.
	ID uint64 `json:"id"`
	// Name is the snapshot's id in the store.
	Name  string `json:"name"`
	Store string `json:"store"`
	// The request lapses when Node no longer holds the slot with this Token.
	Node  string `json:"node"`
	Token Token  `json:"fencing_token"`
}

// Stands reports whether the request's slot is still among those that are held.
func (o *SnapshotRequest) Stands(slots []*Slot) bool {
	return slices.ContainsFunc(slots, func(s *Slot) bool { return s.Held() && s.Owner == o.Node && s.Token == o.Token })
}

// AuditRequest asks nodes to run the compliance modules. Each answers in [Instance.Audit].
type AuditRequest struct {
	ID  uint64 `json:"id"`
	Fix bool   `json:"fix,omitempty"`
	// The request holds for this revision of the file and this epoch of each node,
	// so that none carries it out long afterwards.
	Revision uint64           `json:"revision"`
	Nodes    map[string]Epoch `json:"nodes"`
}

// Audit is one run of a service's compliance modules on a node.
type Audit struct {
	// Request is the latest that the node has answered, by this run or an earlier one.
	Request uint64         `json:"order,omitempty"`
	Began   time.Time      `json:"began,omitzero"`
	Modules []ModuleResult `json:"modules,omitempty"`
}

// Size counts the modules, of which a nil audit has none.
func (a *Audit) Size() int {
	if a == nil {
		return 0
	}
	return len(a.Modules)
}

// Faults are the modules that are not ok, or could not tell.
func (a *Audit) Faults() []ModuleResult {
	if a == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Modules), func(m ModuleResult) bool { return !m.Faulty() })
}

// Verdict is what a compliance module says of a node.
type Verdict string

// The verdicts.
const (
	Compliant    Verdict = "ok"
	Noncompliant Verdict = "not ok"
	Inapplicable Verdict = "n/a"
	// Undecided modules could not be run, overran, or gave an unknown answer.
	Undecided Verdict = "error"
)

// ModuleResult is what came of one module.
type ModuleResult struct {
	Module  string  `json:"module"`
	Verdict Verdict `json:"status"`
	// Fixable is set for a module that is not ok, unless it says that a fix cannot work.
	Fixable bool `json:"fixable,omitempty"`
	Fixed   bool `json:"fixed,omitempty"`
	// Detail is the last line that it printed, or what went wrong.
	Detail string `json:"detail,omitempty"`
}

// Faulty reports whether the module is not ok, or could not tell.
func (m ModuleResult) Faulty() bool { return m.Verdict != Compliant && m.Verdict != Inapplicable }

// Summary is the verdict, with what a fix has done or could do.
func (m ModuleResult) Summary() string {
	switch {
	case m.Fixed:
		return "fixed"
	case m.Fixable:
		return string(m.Verdict) + ", fixable"
	}
	return string(m.Verdict)
}

func (m ModuleResult) String() string {
	if m.Detail == "" {
		return m.Module + ": " + m.Summary()
	}
	return m.Module + ": " + m.Summary() + ": " + m.Detail
}
