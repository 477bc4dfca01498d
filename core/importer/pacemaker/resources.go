package pacemaker

import (
	"fmt"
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
	// scattered is set for a group whose members need not share a node.
	scattered bool
	locations []location
	located   bool
	probes    []string
	// findings wait for the service to have a name.
	findings []importer.Note
	// joined leads to the top whose service this one shares.
	joined  *top
	service *importer.Service
}

func (t *top) note(kind importer.Kind, at importer.Place, format string, args ...any) {
	t.findings = append(t.findings, importer.Note{Kind: kind, Place: at, Message: fmt.Sprintf(format, args...)})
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
	// afterReplicas have only to be started first, and may be promoted later.
	afterReplicas []*primitive
	stopped       bool
	// replaced is set if probes do its work.
	replaced bool
	whereabouts
	// sources are the elements that give it parameters.
	sources []*importer.Node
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
		} else {
			settleMeta(n) // of fence devices, which run nowhere in particular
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

func settleMeta(n *importer.Node) {
	for _, child := range n.Children {
		if child.Name == "meta_attributes" {
			child.Settle()
		} else if slices.Contains(resourceElements, child.Name) {
			settleMeta(child)
		}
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
		// A clone has an attribute of this name too, which its group does not inherit.
		own := t.settings(nil, "meta_attributes", n)
		ordered := own.flag(true, "ordered")
		if top.scattered = !own.flag(true, "collocated"); top.scattered && len(members) > 1 {
			top.note(importer.Differs, n.Place, "the members of %s could run on different nodes, and now run on one", n.Get("id"))
		}
		for i := 1; i < len(members); i++ {
			if ordered {
				members[i].after = append(members[i].after, members[i-1])
			}
			if ordered || !top.scattered {
				members[i].needs = append(members[i].needs, members[i-1])
			}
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
		sources: slices.Concat(owners, outer), meta: t.settings(meta, "meta_attributes", owners...),
	}
	p.parameters = t.settings(nil, "instance_attributes", p.sources...)
	role := p.meta.lower("target-role")
	// What is never promoted is as good as stopped to the resources that need it.
	p.stopped = role == "stopped" || top.promotable && member{aspect: role}.isUnpromoted()
	if guest := p.meta.find("remote-node"); guest != nil {
		t.addOutsider(n.Place, guest.value, guestNode)
		top.note(importer.Dropped, guest.node.Place, "remote-node: the guest of %s is no node; to run services, it needs an agent", p.id)
	} else if p.class == "ocf" && strings.EqualFold(p.agent, "remote") {
		t.addOutsider(n.Place, p.id, remoteNode)
	}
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
