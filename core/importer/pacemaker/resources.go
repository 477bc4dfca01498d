package pacemaker

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

var resourceElements = []string{"primitive", "group", "clone", "master", "master_slave", "bundle", "template"}

// top is a top-level resource: a primitive, group, clone or bundle directly under <resources>.
type top struct {
	node       *importer.Node
	id         string
	meta       *settings
	primitives []*primitive
	// cloned is set for what runs on several nodes at once.
	cloned, promotable bool
	locations          []*importer.Node
	// joined leads to the top whose service this one shares.
	joined  *top
	service *importer.Service
}

func (t *top) head() *top {
	head := t
	for head.joined != nil {
		head = head.joined
	}
	if head != t {
		t.joined = head
	}
	return head
}

type primitive struct {
	node                       *importer.Node
	id, class, provider, agent string
	parameters, meta           *settings
	operations                 []operation
	top                        *top
	// after are the primitives that start first; needs, those without which it does not run.
	after, needs []*primitive
	stopped      bool
	// resource may be shared with others, such as the other clients of an export.
	resource *importer.Resource
}

// target is a resource as a constraint names it: a whole top, or a part of one.
type target struct {
	top        *top
	primitives []*primitive
}

func (t *translation) name(id string, targets ...target) {
	t.targets.Add(id, &[]target{})
	known := t.targets.Find(id)
	*known = append(*known, targets...)
}

func (t *translation) readResources(configuration *importer.Node) {
	for _, n := range configuration.Under("resources", resourceElements...) {
		if n.Name == "template" {
			t.name(n.Get("id"))
			continue
		}
		top := &top{node: n, id: n.Get("id")}
		t.readResource(n, top, t.resourceDefaults, nil)
		if len(top.primitives) > 0 {
			t.tops = append(t.tops, top)
		}
	}
	for _, tag := range configuration.Under("tags", "tag") {
		for _, ref := range tag.All("obj_ref") {
			if known := t.targets.Find(ref.Get("id")); known != nil && t.Spend(ref.Place, len(*known)*targetCost) {
				t.name(tag.Get("id"), *known...)
			}
		}
		t.Note(importer.Differs, tag.Place, "%s counts in constraints, but commands do not know it", tag.Label)
	}
}

// targetCost is about the length of a reference.
const targetCost = 32

// readResource takes the parameters of enclosing elements, which a primitive inherits, innermost first.
func (t *translation) readResource(n *importer.Node, top *top, meta *settings, outer []*importer.Node) {
	if n.Get("id") == "" {
		t.Refuse(n.Place, "<%s> lacks its id", n.Name)
	}
	from := len(top.primitives)
	owners := slices.Concat([]*importer.Node{n}, outer)
	switch n.Name {
	case "primitive":
		t.readPrimitive(n, top, meta, outer)
	case "bundle":
		top.meta, top.cloned = meta, true
		top.primitives = append(top.primitives,
			&primitive{node: n, id: top.id, class: "bundle", top: top, meta: meta, parameters: t.settings(nil, "")})
		for _, inner := range n.All("primitive") {
			t.name(inner.Get("id"), target{top, top.primitives})
		}
	case "group":
		meta = t.settings(meta, "meta_attributes", n)
		for _, member := range n.All("primitive") {
			t.readResource(member, top, meta, owners)
		}
		members := top.primitives[from:]
		for i := 1; i < len(members); i++ {
			members[i].after, members[i].needs = append(members[i].after, members[i-1]), append(members[i].needs, members[i-1])
		}
		if len(n.All("primitive")) == 0 {
			t.Dismiss(importer.Dropped, n, "it has no members")
		}
	default:
		meta = t.settings(meta, "meta_attributes", n)
		top.meta, top.cloned, top.promotable = meta, true, n.Name != "clone" || meta.flag(false, "promotable")
		for _, inner := range n.All("primitive", "group") {
			t.readResource(inner, top, meta, owners)
		}
	}
	t.name(n.Get("id"), target{top, top.primitives[from:]})
}

func (t *translation) readPrimitive(n *importer.Node, top *top, meta *settings, outer []*importer.Node) {
	kind, owners := n, []*importer.Node{n}
	if id := n.Get("template"); id != "" {
		if kind = t.byID.Find(id); kind == nil || kind.Name != "template" {
			t.Refuse(n.Place, "there is no template %.80q", id)
			return
		}
		owners = append(owners, kind)
		t.Spend(n.Place, kind.Size())
	}
	p := &primitive{
		node: n, id: n.Get("id"), class: kind.Lower("class"), provider: kind.Get("provider"), agent: kind.Get("type"), top: top,
		parameters: t.settings(nil, "instance_attributes", slices.Concat(owners, outer)...),
		meta:       t.settings(meta, "meta_attributes", owners...),
	}
	p.stopped = p.meta.lower("target-role") == "stopped"
	for _, owner := range owners {
		for _, operations := range owner.All("operations") {
			for _, op := range t.resolve(operations).All("op") {
				if t.Spend(op.Place, op.Size()) {
					p.operations = append(p.operations, t.readOperation(op))
				}
			}
		}
	}
	if p.class == "stonith" {
		t.devices = append(t.devices, p)
		return
	}
	if top.primitives = append(top.primitives, p); kind != n {
		t.name(kind.Get("id"), target{top, []*primitive{p}})
	}
}

// is reports whether one of Heartbeat's OCF agents runs the primitive.
func (p *primitive) is(agents ...string) bool {
	return p.class == "ocf" && strings.EqualFold(p.provider, "heartbeat") &&
		slices.ContainsFunc(agents, func(agent string) bool { return strings.EqualFold(agent, p.agent) })
}
