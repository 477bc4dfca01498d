package pacemaker

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// member is a resource in a constraint, with the role or the action that is meant.
type member struct {
	target
	aspect string
}

func (m member) isPromoted() bool { return m.aspect == "promoted" || m.aspect == "master" }

func (m member) isUnpromoted() bool { return m.aspect == "unpromoted" || m.aspect == "slave" }

// isReplica reports whether a constraint means instances of a promotable clone other than just the promoted one.
func (m member) isReplica() bool {
	return m.top.promotable && !m.isPromoted() && m.aspect != "promote" && m.aspect != "demote"
}

// nodes are those where one of its primitives may run in the role that is meant.
func (m member) nodes(p *primitive) *nodeSet {
	if m.isReplica() {
		return p.started
	}
	return p.active
}

func (t *translation) readConstraints(configuration *importer.Node) {
	for _, n := range configuration.Under("constraints", "rsc_location", "rsc_colocation", "rsc_order", "rsc_ticket") {
		switch n.Name {
		case "rsc_location":
			t.readLocation(n)
		case "rsc_colocation":
			t.readColocation(n)
		case "rsc_order":
			t.readOrder(n)
		default:
			for _, m := range t.allMembers(n) {
				t.links = append(t.links, link{node: n, follower: m, leader: m,
					score: infinity, fault: "holdfast has no tickets, so it could run at two sites"})
			}
			n.Settle()
		}
	}
}

// members looks an id up. Fence devices are not among them.
func (t *translation) members(constraint *importer.Node, id, aspect string) []member {
	known := t.targets.Find(id)
	if known == nil {
		t.Note(importer.Dropped, constraint.Place, "%s: there is no resource %.80q", constraint.Label, id)
		return nil
	}
	var members []member
	for _, target := range *known {
		switch {
		case !t.Spend(constraint.Place, targetCost):
			return nil
		case len(target.primitives) == 0:
			t.Note(importer.Unneeded, constraint.Place, "%s: %.80q is not a service; any member uses a fence device", constraint.Label, id)
		default:
			members = append(members, member{target, aspect})
		}
	}
	return members
}

type resourceSet struct {
	node       *importer.Node
	members    []member
	sequential bool
}

func (t *translation) sets(constraint *importer.Node, aspect string) []resourceSet {
	var sets []resourceSet
	for _, n := range constraint.All("resource_set") {
		n = t.resolve(n)
		set := resourceSet{node: n, sequential: flagOf(n, "sequential")}
		for _, ref := range n.All("resource_ref") {
			set.members = append(set.members, t.members(constraint, ref.Get("id"), n.Lower(aspect))...)
		}
		if !flagOf(n, "require-all") {
			t.Note(importer.Differs, n.Place, "%s: require-all is off, but all of the set are now waited for", constraint.Label)
		}
		sets = append(sets, set)
	}
	return sets
}

func (t *translation) allMembers(constraint *importer.Node) (members []member) {
	if id := constraint.Get("rsc"); id != "" {
		members = t.members(constraint, id, "")
	}
	for _, set := range t.sets(constraint, "role") {
		members = append(members, set.members...)
	}
	return members
}

// cross visits every pair.
func (t *translation) cross(at importer.Place, followers, leaders []member, visit func(follower, leader member)) {
	for _, follower := range followers {
		for _, leader := range leaders {
			if !t.Spend(at, targetCost*len(follower.primitives)*len(leader.primitives)) {
				return
			}
			visit(follower, leader)
		}
	}
}

func (t *translation) readColocation(n *importer.Node) {
	score, fault := t.score(n, "score", 0), ""
	if attribute := n.Get("node-attribute"); attribute != "" && !t.tellsNodesApart(strings.ToLower(attribute)) {
		fault = "it compares an attribute of the nodes, not the nodes"
	}
	add := func(score int, followers, leaders []member) {
		t.cross(n.Place, followers, leaders, func(follower, leader member) {
			if score == infinity && fault == "" {
				join(follower, leader)
			}
			t.links = append(t.links, link{node: n, follower: follower, leader: leader, score: score, fault: fault})
		})
	}
	sets := t.sets(n, "role")
	if len(sets) == 0 {
		add(score, t.members(n, n.Get("rsc"), n.Lower("rsc-role")), t.members(n, n.Get("with-rsc"), n.Lower("with-rsc-role")))
	}
	for i, set := range sets {
		within := t.score(set.node, "score", score)
		for j := 1; j < len(set.members) && set.sequential; j++ {
			leaders := set.members[j-1 : j]
			if within < 0 {
				leaders = set.members[:j] // being apart is not transitive
			}
			add(within, set.members[j:j+1], leaders)
		}
		if i > 0 {
			add(score, sets[i-1].members, set.members) // unlike members, a set follows the next
		}
	}
}

// tellsNodesApart reports whether each node has a value of its own for an attribute.
func (t *translation) tellsNodesApart(attribute string) bool {
	if attribute == "#uname" || attribute == "#id" {
		return true
	}
	values := map[string]bool{"": true}
	for _, node := range t.nodes {
		values[node.attributes.lower(attribute)] = true
	}
	return len(t.nodes) > 0 && len(values) > len(t.nodes)
}

// join makes one service of two resources that must be on one node, unless either runs on several.
func join(follower, leader member) {
	single := func(m member) bool { return !m.top.cloned || m.top.promotable && m.isPromoted() }
	if a, b := follower.top.head(), leader.top.head(); single(follower) && single(leader) && a != b {
		a.joined = b
	}
}

func (t *translation) readOrder(n *importer.Node) {
	score := infinity
	if kind, given := n.Lower("kind"),
		t.score(n, "score", infinity); kind == "optional" || kind == "serialize" || kind == "" && given <= 0 {
		score = 0
	}
	symmetrical := flagOf(n, "symmetrical")
	add := func(then, first member) {
		stops := func(m member) bool { return slices.Contains([]string{"stop", "demote"}, m.aspect) }
		l := link{node: n, follower: then, leader: first, score: score, stopsFirst: symmetrical}
		switch {
		case !stops(first) && !stops(then):
		case stops(first) && stops(then) && symmetrical:
			l.follower, l.leader = l.leader, l.follower
		default:
			l.score, l.fault, l.onlyStops = 0, "only starts can be ordered; stops go in reverse", stops(first) && stops(then)
		}
		t.links = append(t.links, l)
	}
	sets := t.sets(n, "action")
	if len(sets) == 0 {
		t.cross(n.Place, t.members(n, n.Get("then"), n.Lower("then-action", "first-action")),
			t.members(n, n.Get("first"), n.Lower("first-action")), add)
	}
	for i, set := range sets {
		for j := 1; j < len(set.members) && set.sequential; j++ {
			t.cross(n.Place, set.members[j:j+1], set.members[j-1:j], add)
		}
		if i > 0 {
			t.cross(n.Place, set.members, sets[i-1].members, add)
		}
	}
}
