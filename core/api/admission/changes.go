package admission

import (
	"context"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// changes has an entry for each edit, followed by the services that cluster.conf affects.
func (s Stored) changes(ctx context.Context, p *proposal, drivers config.Drivers) []report.FileChange {
	var changes []report.FileChange
	for _, edit := range p.edits {
		change := report.FileChange{Name: nameOf(edit.Source.Path), Kind: report.Update}
		switch edit.Replaces {
		case cluster.Text(edit.Source.Text):
			change.Kind = report.Unchanged
		case "":
			change.Kind = report.Create
		}
		if service := s.Service(edit.Source.Path); service != nil && (change.Kind == report.Update || p.changesSettings) {
			change.Nodes = s.effects(ctx, service.File, p.files[service.Path], p.facts, drivers)
		}
		changes = append(changes, change)
	}
	if !p.changesSettings {
		return changes
	}
	for service := range s.Services {
		if p.files[service.Path] == nil {
			if nodes := s.effects(ctx, service.File, service.File, p.facts, drivers); nodes != nil {
				changes = append(changes, report.FileChange{Name: string(service.Path), Kind: report.Affected, Nodes: nodes})
			}
		}
	}
	return changes
}

// effects compares two versions of a service on each of its live nodes.
func (s Stored) effects(ctx context.Context, old, next *config.File, nextFacts config.Facts, drivers config.Drivers) []report.NodeChange {
	if old == nil {
		return nil
	}
	policy, _ := next.Policy(nextFacts)
	present := report.Cluster{Input: s.view.InputOf(old.Path())}
	owners := present.Owners(old.Path())
	var changes []report.NodeChange
	for _, name := range present.Hosts(old.Path()) {
		idle := !slices.Contains(owners, name)
		if idle && s.Service(old.Path()).Intent.StandbyStopped {
			continue
		}
		before, problems := old.Instance(ctx, s.facts, name, drivers, false)
		if problems.Failed() {
			continue
		}
		after := &spec.Instance{}
		if !idle || slices.Contains(policy.Nodes, name) || slices.Contains(policy.DRPNodes, name) {
			after, _ = next.Instance(ctx, nextFacts, name, drivers, false)
		}
		if resources := report.Compare(before, after, idle); len(resources) > 0 {
			changes = append(changes, report.NodeChange{Node: name, Resources: resources})
		}
	}
	return changes
}
