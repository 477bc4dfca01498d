package spec

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Storage reports whether the resource provides a disk or a file system.
func (r *Resource) Storage() bool {
	return r.Stage == sdk.StageDiskSync || r.Stage == sdk.StageDisk || r.Stage == sdk.StageFS
}

// DependsOn reports whether r has to stop before base, of the same instance, can
// be replaced. Shares and apps are leaves, and so is a container that nothing runs in.
func (r *Resource) DependsOn(base *Resource) bool {
	switch {
	case base.Step >= r.Step || r.Stage == sdk.StageJob || r.Stage == sdk.StageAddress:
		return false
	case r.IsReplica():
		return base.Standby && base.Storage() && !base.Promotable()
	case r.Primary && r.ID == base.ID:
		return true
	case base.Stage == sdk.StageAddress:
		return !r.Storage()
	case base.Stage == sdk.StageFS && r.Stage == sdk.StageFS:
		return r.LiesIn(base)
	}
	return base.Storage() || r.Container != "" && r.Container == base.ID
}

// LiesIn reports whether r names a path at or below one that base names.
func (r *Resource) LiesIn(base *Resource) bool {
	return r.Mentions(base.OrderKey) || slices.ContainsFunc(slices.Collect(maps.Values(base.Keywords)), r.Mentions)
}

// Mentions reports whether any keyword names a path at or below dir.
func (r *Resource) Mentions(dir string) bool {
	if !path.IsAbs(dir) {
		return false
	}
	dir = path.Clean(dir) + "/"
	for _, value := range r.Keywords {
		if strings.HasPrefix(path.Clean(value)+"/", dir) {
			return true
		}
	}
	return false
}

// Change is what it takes to get from one version of a resource to another.
type Change int

// The changes, from the least disruptive.
const (
	Unchanged Change = iota
	NeedsReload
	NeedsRestart
)

// ChangeTo compares a resource with its next version. Keywords that only the
// agent reads take effect without touching the resource.
func (r *Resource) ChangeTo(next *Resource) Change {
	if r.Driver != next.Driver || r.Type != next.Type || r.Standby != next.Standby || r.Container != next.Container ||
		!slices.EqualFunc(r.Cuts, next.Cuts, sameCut) || r.LosesUndo(next) {
		return NeedsRestart
	}
	// A program stays in the process group that it was started in.
	if r.SubsetGroup != next.SubsetGroup && r.Stage != sdk.StageAddress && !r.Storage() {
		return NeedsRestart
	}
	change := Unchanged
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(r.Keywords)), maps.Keys(next.Keywords)) {
		if r.Keywords[name] == next.Keywords[name] {
			continue
		}
		if !slices.Contains(next.LiveKeywords, name) {
			return NeedsRestart
		}
		change = NeedsReload
	}
	return change
}

// sameCut leaves zones aside: 0.1.0 recorded none, and another interface shows in the keywords.
func sameCut(a, b sdk.Cut) bool {
	return a.ProcessGroup == b.ProcessGroup && a.Address.WithZone("") == b.Address.WithZone("")
}

// LosesUndo reports whether the next version's triggers may not undo what this one's have done,
// such as a mount. Those of a stop can be mended alone; one that fails must not stand in its own way.
func (r *Resource) LosesUndo(next *Resource) bool {
	start, run := r.Hooks[ActionStart], r.Hooks[ActionRun]
	if start.HasTriggers() && r.Hooks[ActionStop].HasTriggers() &&
		(!next.Hooks[ActionStop].HasTriggers() || !slices.EqualFunc(start.triggers(), next.Hooks[ActionStart].triggers(), slices.Equal)) {
		return true
	}
	// A run's own triggers are kept for it, but without any the service would fail over on the lease.
	return run.Surrounds() && !next.HasTriggers()
}

// SyncGroup is the group of the resources that copy data to other nodes, whatever their driver. The file
// format fixes the name, and stored records tell a sync from a task only by its id.
const SyncGroup = "sync"

// IsSync reports whether a resource's id is of [SyncGroup].
func IsSync(id string) bool { return strings.HasPrefix(id, SyncGroup+"#") }

// Syncs reports whether the resource copies data to other nodes.
func (r *Resource) Syncs() bool { return IsSync(r.ID) }

// Runs reports whether the resource is run, by command or on a schedule. A sync
// at the disk level is also started and stopped, and runs if it has a schedule.
func (r *Resource) Runs() bool {
	return r.Stage == sdk.StageJob || r.Stage == sdk.StageDiskSync && r.Has("schedule")
}
