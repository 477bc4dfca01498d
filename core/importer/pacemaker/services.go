package pacemaker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

func (t *translation) makeServices() {
	for _, l := range t.links {
		l.bind()
	}
	t.spreadStops()
	var heads []*top
	joined := map[*top][]*top{}
	for _, top := range t.tops {
		if joined[top.head()] == nil {
			heads = append(heads, top.head())
		}
		joined[top.head()] = append(joined[top.head()], top)
	}
	for _, head := range heads {
		if t.Err() != nil {
			return
		}
		head.service = t.makeService(head, joined[head])
	}
	for _, l := range t.links {
		if t.Err() == nil {
			l.relate()
		}
	}
}

// spreadStops marks what Pacemaker keeps stopped along with a stopped resource.
func (t *translation) spreadStops() {
	var stopped []*primitive
	neededBy := map[*primitive][]*primitive{}
	for _, top := range t.tops {
		for _, p := range top.primitives {
			for _, needed := range p.needs {
				neededBy[needed] = append(neededBy[needed], p)
			}
			if p.stopped {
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

// namesake picks the resource after which the service is named: the first group, or else the one that the others follow.
func namesake(head *top, tops []*top) *top {
	if i := slices.IndexFunc(tops, func(t *top) bool { return t.node.Name == "group" }); i >= 0 {
		return tops[i]
	}
	if i := slices.IndexFunc(tops, func(t *top) bool { return !t.cloned }); head.cloned && i >= 0 {
		return tops[i]
	}
	return head
}

func (t *translation) makeService(head *top, tops []*top) *importer.Service {
	named := namesake(head, tops)
	s := t.Service(named.node.Place, named.id)
	var ids []string
	for _, top := range tops {
		ids = append(ids, top.id)
	}
	if len(tops) > 1 {
		s.Comment("These had to run on one node: %s", strings.Join(ids, ", "))
		s.Note(importer.Differs, s.At,
			"%s are colocated, so they become one service, which stops and moves as a whole", strings.Join(ids, ", "))
	}
	primitives := inStartOrder(s, tops)
	nodes := t.place(s, tops, primitives)
	s.Set("orchestrate", "ha")
	s.Set("recovery", "restart")
	if len(tops) == 1 && head.cloned {
		t.makeFlex(s, head, nodes)
	}
	b := &builder{translation: t, service: s, primitives: primitives}
	for _, p := range primitives {
		if !t.Spend(p.node.Place, len(primitives)) {
			return s
		}
		b.add(p)
	}
	b.order()
	b.setRecovery()
	b.setState()
	s.Arrange()
	return s
}

func inStartOrder(s *importer.Service, tops []*top) []*primitive {
	var sorted []*primitive
	done := map[*primitive]bool{}
	var visit func(p *primitive)
	visit = func(p *primitive) {
		if finished, entered := done[p]; entered {
			if !finished {
				s.Disable(p.node.Place, "the order constraints form a cycle through %s", p.id)
			}
			return
		}
		done[p] = false
		for _, first := range p.after {
			visit(first)
		}
		done[p], sorted = true, append(sorted, p)
	}
	for _, top := range tops {
		for _, p := range top.primitives {
			visit(p)
		}
	}
	return sorted
}

func (t *translation) makeFlex(s *importer.Service, clone *top, nodes []string) {
	s.Set("topology", "flex")
	if most := clone.meta.number(infinity, "clone-max"); most < len(nodes) || len(nodes) == 0 && most < infinity {
		s.Set("flex_target", strconv.Itoa(max(most, 0)))
		if most <= 0 {
			s.Set("flex_min", "0")
		}
	} else {
		s.Set("flex_target", "{#nodes}")
	}
	if clone.promotable {
		return
	}
	if perNode := clone.meta.number(1, "clone-node-max"); perNode > 1 {
		s.Disable(clone.meta.find("clone-node-max").node.Place, "it runs %d copies on a node, and holdfast runs one", perNode)
	}
	for _, name := range []string{"globally-unique", "notify"} {
		if clone.meta.flag(false, name) {
			s.Note(importer.Dropped, clone.meta.find(name).node.Place,
				"%s: the instances have no numbers, and are not told of each other", name)
		}
	}
	if p := clone.meta.find("interleave"); p != nil {
		s.Note(importer.Unneeded, p.node.Place, "interleave: an instance never waits for all of another service's")
	}
}

// setState carries over what Pacemaker was told to keep stopped, or to leave alone.
func (b *builder) setState() {
	s, everyStopped := b.service, !slices.ContainsFunc(b.primitives, func(p *primitive) bool { return !p.stopped })
	for _, p := range b.primitives {
		running := func(other *primitive) bool { return other.resource == p.resource && !other.stopped }
		if p.stopped && !everyStopped && p.resource != nil && !slices.ContainsFunc(b.primitives, running) {
			p.resource.Set("disable", "true", "Pacemaker kept it stopped.")
			s.Note(importer.Differs, p.node.Place, "%s was kept stopped by a target-role, so that resource has disable = true", p.id)
		}
	}
	if everyStopped {
		s.StayStopped(s.At, "a target-role kept it stopped")
	}
	if b.properties.flag(false, "stop-all-resources") {
		s.StayStopped(b.properties.find("stop-all-resources").node.Place, "stop-all-resources kept it stopped")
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
	}
}
