package report

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Application is what `apply` and `plan` print, and the `config` commands that change a file.
type Application struct {
	Validation
	Changes []FileChange `json:"changes"`
	// NeedsRestart is set if a change interrupts resources that depend on it.
	NeedsRestart bool `json:"needs_restart,omitempty"`
	// Transactions counts those in which files were stored.
	Transactions int `json:"transactions"`
	// Error says why valid files were not stored, or not all of them.
	Error string `json:"error,omitempty"`
	// Results tell of the starts that follow --adopt, the deletions of --prune, and the services that --wait has waited for.
	Results []Result `json:"results,omitempty"`
}

// ChangeKind is what happens to a file.
type ChangeKind string

// The kinds of change.
const (
	Create    ChangeKind = "create"
	Update    ChangeKind = "update"
	Unchanged ChangeKind = "unchanged"
	// Affected services keep their file, but read something of cluster.conf that changes.
	Affected ChangeKind = "affected"
	Delete   ChangeKind = "delete"
)

// FileChange is what becomes of one service, or of "cluster".
type FileChange struct {
	Name   string     `json:"name"`
	Kind   ChangeKind `json:"kind"`
	Stored bool       `json:"stored"`
	// Revision is the service's, once it is stored.
	Revision uint64 `json:"revision,omitempty"`
	// Request is the id of the start that --adopt made.
	Request uint64 `json:"request,omitempty"`
	// Diff is in the unified format. Only a plan has it.
	Diff string `json:"diff,omitempty"`
	// RunningOn is for a service that --prune deletes.
	RunningOn []string `json:"running_on,omitempty"`
	// Nodes are those where something that runs is touched.
	Nodes []NodeChange `json:"nodes,omitempty"`
}

// NodeChange is what a change does on one node.
type NodeChange struct {
	Node      string           `json:"node"`
	Resources []ResourceChange `json:"resources"`
}

// Effect is what a change does to a resource.
type Effect string

// The effects.
const (
	Add     Effect = "add"
	Reload  Effect = "reload"
	Restart Effect = "restart"
	Remove  Effect = "remove"
	// Disable leaves a resource as it is, and looks after it no more.
	Disable Effect = "disable"
)

// ResourceChange is what happens to one resource.
type ResourceChange struct {
	ID     string `json:"id"`
	Effect Effect `json:"effect"`
	// Interrupts are the resources that depend on it, and so are restarted.
	Interrupts []string `json:"interrupts,omitempty"`
}

// Compare foretells what a runner does to get from one version of a service to
// the next. An idle node runs only the standby resources.
func Compare(old, next *spec.Instance, idle bool) []ResourceChange {
	running := func(r *spec.Resource) bool { return r != nil && !r.Disabled && (r.Standby || r.Promotable() || !idle) }
	var changes []ResourceChange
	for i := range old.Resources {
		was := &old.Resources[i]
		change, now := ResourceChange{ID: was.ID}, next.Find(was.ID)
		switch {
		case !running(was):
			continue
		case now != nil && now.Disabled:
			change.Effect = Disable
		case !running(now):
			change.Effect = Remove
		case was.ChangeTo(now) == spec.NeedsRestart:
			change.Effect = Restart
		case was.ChangeTo(now) == spec.NeedsReload:
			change.Effect = Reload
		default:
			continue
		}
		if change.Effect == Remove || change.Effect == Restart {
			change.Interrupts = dependents(old, next, running, func(r *spec.Resource) bool { return r.DependsOn(was) })
		}
		changes = append(changes, change)
	}
	for i := range next.Resources {
		now := &next.Resources[i]
		was := old.Find(now.ID)
		if !running(now) || running(was) {
			continue
		}
		change := ResourceChange{ID: now.ID, Effect: Add}
		if now.Storage() && was == nil { // it must go beneath what is to use it
			change.Interrupts = dependents(old, next, running, func(r *spec.Resource) bool {
				successor := next.Find(r.ID)
				return running(successor) && successor.DependsOn(now)
			})
		}
		changes = append(changes, change)
	}
	return changes
}

// dependents lists the resources that are hit directly or through others, less
// those that the change restarts or removes anyway.
func dependents(old, next *spec.Instance, running, direct func(*spec.Resource) bool) []string {
	var hit []*spec.Resource
	var ids []string
	for i := range old.Resources { // in start order, so each comes after what it depends on
		r := &old.Resources[i]
		if !running(r) || !direct(r) && !slices.ContainsFunc(hit, r.DependsOn) {
			continue
		}
		hit = append(hit, r)
		if successor := next.Find(r.ID); successor != nil && r.ChangeTo(successor) != spec.NeedsRestart {
			ids = append(ids, r.ID)
		}
	}
	return ids
}
