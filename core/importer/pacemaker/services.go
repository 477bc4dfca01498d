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
		if top.primitives = slices.DeleteFunc(slices.Clone(top.primitives), isReplaced); len(top.primitives) == 0 {
			for _, found := range top.findings {
				t.Note(importer.Dropped, found.Place, "%s, which is now a probe: %s", top.id, found.Message)
			}
			continue
		}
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
	t.relateAll()
	t.setPriorities()
}

func isReplaced(p *primitive) bool { return p.replaced }

// namesake picks the resource after which the service is named: the first group, or else the one that the others follow,
// unless that is only their disk.
func namesake(head *top, tops []*top) *top {
	if i := slices.IndexFunc(tops, func(t *top) bool { return t.node.Name == "group" }); i >= 0 {
		return tops[i]
	}
	isDisk := slices.ContainsFunc(head.primitives, (*primitive).isDRBD)
	if i := slices.IndexFunc(tops, func(t *top) bool { return !t.cloned }); i >= 0 && isDisk {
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
	for _, top := range tops {
		for _, found := range top.findings {
			if found.Kind == importer.Disabled {
				s.Disable(found.Place, "%s", found.Message)
			} else {
				s.Note(found.Kind, found.Place, "%s", found.Message)
			}
		}
	}
	b := &builder{translation: t, service: s, primitives: t.inStartOrder(s, tops)}
	b.allowed = b.place()
	b.setProbes(tops)
	s.Set("orchestrate", "ha")
	s.Set("recovery", "restart")
	for _, top := range tops {
		if top.cloned {
			b.readClone(top)
		}
	}
	for _, p := range b.primitives {
		if !t.Spend(p.node.Place, len(b.primitives)) {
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

// startsAfter reports whether p waits for other, directly or not.
func (t *translation) startsAfter(p, other *primitive, seen map[*primitive]bool) bool {
	if p == other || seen[p] {
		return p == other
	}
	seen[p] = true
	return t.Spend(p.node.Place, len(p.after)) &&
		slices.ContainsFunc(p.after, func(first *primitive) bool { return t.startsAfter(first, other, seen) })
}

func (t *translation) inStartOrder(s *importer.Service, tops []*top) []*primitive {
	for _, top := range tops {
		for _, p := range top.primitives {
			for _, replica := range p.afterReplicas {
				// A replica runs before its service starts, so its place in the order is that of its promotion.
				if !t.startsAfter(replica, p, map[*primitive]bool{}) {
					p.after = append(p.after, replica)
				}
			}
		}
	}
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
	return slices.DeleteFunc(sorted, isReplaced)
}

func (b *builder) readClone(clone *top) {
	s, meta := b.service, clone.meta
	if perNode := meta.number(1, "clone-node-max"); perNode > 1 {
		s.Disable(meta.find("clone-node-max").node.Place, "it runs %d copies on a node, and holdfast runs one", perNode)
	}
	if meta.flag(false, "globally-unique") {
		s.Note(importer.Dropped, meta.find("globally-unique").node.Place, "globally-unique: the instances have no numbers")
	}
	if notify := meta.flag(false, "notify"); clone.promotable {
		return
	} else if notify {
		s.Note(importer.Dropped, meta.find("notify").node.Place, "notify: the instances are not told of each other")
	}
	most := meta.number(infinity, "clone-max")
	if slices.ContainsFunc(b.links, func(l link) bool {
		return l.follower.top == clone && !l.isOrder() && l.score == infinity && l.fault == "" && (!l.leader.top.cloned || l.leader.isPromoted())
	}) {
		most = min(most, 1) // it is tied to what runs on one node
	}
	b.Spend(clone.node.Place, len(b.links))
	s.Set("topology", "flex")
	if most < len(b.allowed) || len(b.allowed) == 0 && most < infinity {
		s.Set("flex_target", strconv.Itoa(max(most, 0)))
		if most <= 0 {
			s.Set("flex_min", "0")
		}
	} else {
		s.Set("flex_target", "{#nodes}")
	}
}
