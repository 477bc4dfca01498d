package pacemaker

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// spreadStops marks what Pacemaker keeps stopped along with a stopped resource.
func (t *translation) spreadStops() {
	var stopped []*primitive
	neededBy, stopAll := map[*primitive][]*primitive{}, t.properties.flag(false, "stop-all-resources")
	for _, top := range t.tops {
		for _, p := range top.primitives {
			for _, needed := range p.needs {
				neededBy[needed] = append(neededBy[needed], p)
			}
			if p.stopped = p.stopped || stopAll || t.hasNoNode(p); p.stopped {
				stopped = append(stopped, p)
			}
		}
	}
	for ; len(stopped) > 0; stopped = stopped[1:] {
		for _, p := range neededBy[stopped[0]] {
			if !p.stopped {
				p.stopped, stopped = true, append(stopped, p)
			}
		}
	}
}

// setState carries over what Pacemaker was told to keep stopped, or to leave alone.
func (b *builder) setState() {
	s, everyStopped := b.service, !slices.ContainsFunc(b.primitives, func(p *primitive) bool { return !p.stopped })
	for _, p := range b.primitives {
		running := func(other *primitive) bool { return other.resource == p.resource && !other.stopped }
		// A replica would run even while its service is stopped.
		if p.stopped && (!everyStopped || p.top.promotable) && p.resource != nil && !slices.ContainsFunc(b.primitives, running) {
			p.resource.Set("disable", "true", "Pacemaker kept it stopped.")
			why := "by a target-role, or with something that it needs"
			if b.hasNoNode(p) {
				why = "for want of a node"
			}
			s.Note(importer.Differs, p.node.Place, "%s was kept stopped %s, so that resource has disable = true", p.id, why)
		}
	}
	switch {
	case !everyStopped:
	case b.properties.flag(false, "stop-all-resources"):
		s.StayStopped(b.properties.find("stop-all-resources").node.Place, "stop-all-resources kept it stopped")
	case slices.ContainsFunc(b.primitives, b.hasNoNode):
		s.StayStopped(s.At, "Pacemaker had no node for it")
	default:
		s.StayStopped(s.At, "Pacemaker kept it stopped, by a target-role or with something that it needs")
	}
	var unmanaged *pair
	if b.properties.flag(false, "maintenance-mode") {
		unmanaged = b.properties.find("maintenance-mode")
	}
	for _, p := range b.primitives {
		if !p.meta.flag(b.properties.flag(true, "is-managed-default"), "is-managed") {
			if unmanaged = p.meta.find("is-managed"); unmanaged == nil {
				unmanaged = b.properties.find("is-managed-default")
			}
		}
		if p.meta.flag(false, "maintenance") {
			unmanaged = p.meta.find("maintenance")
		}
	}
	if unmanaged != nil {
		s.StayStopped(unmanaged.node.Place, unmanaged.name+" had Pacemaker leave it alone")
		s.Note(importer.ToDo, unmanaged.node.Place,
			"once it runs, what fails is restarted in place; to work on it by hand, run `holdfast freeze %s`", s.Name)
	}
}
