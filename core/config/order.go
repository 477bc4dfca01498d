package config

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// The values of `order`.
const (
	orderSets         = "sets"
	orderStorageFirst = "storage-first"
)

var stageRanks = map[string]map[sdk.Stage]int{
	orderSets: {
		sdk.StageAddress: 1, sdk.StageDiskSync: 2, sdk.StageDisk: 3, sdk.StageFS: 4, sdk.StageExport: 5, sdk.StageShare: 5,
		sdk.StageContainer: 6, sdk.StageApp: 7, sdk.StageJob: 8,
	},
	orderStorageFirst: {
		sdk.StageDiskSync: 1, sdk.StageDisk: 2, sdk.StageFS: 3, sdk.StageExport: 4, sdk.StageAddress: 5, sdk.StageShare: 6,
		sdk.StageContainer: 7, sdk.StageApp: 8, sdk.StageJob: 9,
	},
}

// position is a resource's place in the start order, but for its id.
type position struct {
	rank int
	// subset is empty for a stage's default set; group then is too, unless that set is parallel.
	subset, group string
	orderKey      string
	parallel      bool
}

// arrange sorts resources into start order and numbers their steps. Resources
// of a parallel subset share a step unless their driver orders them.
func (e *evaluator) arrange(resources []spec.Resource) {
	order := orderSets
	if slices.ContainsFunc(resources, func(r spec.Resource) bool { return r.Stage == sdk.StageExport }) {
		order = orderStorageFirst
	}
	ranks := stageRanks[cmp.Or(e.read(e.file.defaults, "order").text, order)]

	positions := map[string]position{}
	for _, r := range resources {
		s := e.byName[r.ID]
		p := position{rank: ranks[r.Stage], subset: r.Subset, orderKey: r.OrderKey}
		if p.rank == 0 {
			e.found.errorf(s.place, "the %s driver starts it at the stage %q, which this holdfast does not know", r.Driver, r.Stage)
		}
		if subset := e.subsetOf(s.group, r); subset != nil {
			p.parallel = e.read(subset, "parallel").bool()
		}
		if p.subset != "" || p.parallel {
			p.group = s.group
		}
		positions[r.ID] = p
	}
	slices.SortFunc(resources, func(a, b spec.Resource) int {
		p, q := positions[a.ID], positions[b.ID]
		return cmp.Or(cmp.Compare(p.rank, q.rank), cmp.Compare(p.subset, q.subset), cmp.Compare(p.group, q.group),
			cmp.Compare(p.orderKey, q.orderKey), cmp.Compare(a.ID, b.ID))
	})
	first := 0
	for i := 1; i < len(resources); i++ {
		r := &resources[i]
		r.Step = resources[first].Step
		if !joins(r, resources[first:i], positions) {
			r.Step, first = r.Step+1, i
		}
	}
}

// joins reports whether r may start together with the resources of a step.
func joins(r *spec.Resource, step []spec.Resource, positions map[string]position) bool {
	own, theirs := positions[r.ID], positions[step[0].ID]
	if r.Stage == sdk.StageFS {
		// Every mount has its own key, but only one that lies in another must wait.
		own.orderKey = theirs.orderKey
		if own.parallel && slices.ContainsFunc(step, func(base spec.Resource) bool { return r.LiesIn(&base) }) {
			return false
		}
	}
	return own.parallel && own == theirs
}

func (fc *fileContext) subsetOf(group string, r spec.Resource) *section {
	name := ""
	if r.Subset != "" {
		name = ":" + r.Subset
	}
	return cmp.Or(fc.byName["subset#"+group+name], fc.byName["subset#"+group+"."+r.Type+name])
}

// checkSubsets warns of the subset sections that no resource is in, on any node.
func (fc *fileContext) checkSubsets(instances []outline) {
	if fc.found.Failed() {
		return // a resource may be missing
	}
	used := map[*section]bool{}
	for _, in := range instances {
		for _, subset := range in.subsets {
			used[subset] = true
		}
	}
	for _, s := range fc.ofKind(subsetKind) {
		if !used[s] {
			fc.found.warnf(s.place, "has no effect: no resource is in this subset")
		}
	}
}
