package pacemaker

import (
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// link is what a colocation or an order says of two resources.
type link struct {
	node *importer.Node
	// follower is placed with leader, or started after it.
	follower, leader target
	// score is that of a colocation; for an order it is infinity or, if that is optional, 0.
	score int
	// stopsFirst is set for a symmetrical order.
	stopsFirst bool
	// fault says why it cannot be translated.
	fault string
}

func (l link) isOrder() bool { return l.node.Name == "rsc_order" }

// member is a resource in a constraint, with the role or the action that is meant.
type member struct {
	target
	aspect string
}

func (m member) isPromoted() bool { return m.aspect == "promoted" || m.aspect == "master" }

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
				t.links = append(t.links, link{node: n, follower: m.target, leader: m.target,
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
	members    []member
	sequential bool
}

func (t *translation) sets(constraint *importer.Node, aspect string) []resourceSet {
	var sets []resourceSet
	for _, n := range constraint.All("resource_set") {
		n = t.resolve(n)
		set := resourceSet{sequential: flagOf(n, "sequential")}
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

func (t *translation) readLocation(n *importer.Node) {
	members := t.allMembers(n)
	if pattern := n.Get("rsc-pattern"); pattern != "" {
		pattern, inverted := strings.CutPrefix(pattern, "!")
		matcher, err := regexp.Compile(pattern)
		if err != nil {
			t.Refuse(n.Place, "%s: its rsc-pattern: %v", n.Label, err)
			return
		}
		for _, top := range t.tops {
			if t.Spend(n.Place, len(pattern)) && matcher.MatchString(top.id) != inverted {
				members = append(members, member{target: target{top: top}})
			}
		}
	}
	if len(members) == 0 && n.Get("rsc") == "" {
		t.Dismiss(importer.Unneeded, n, "it places no service")
	} else if len(members) == 0 {
		n.Settle() // the search for its resource has said why
	}
	for _, m := range members {
		m.top.locations = append(m.top.locations, n)
	}
}

func (t *translation) readColocation(n *importer.Node) {
	score, fault := t.score(n, "score", 0), ""
	if attribute := n.Get("node-attribute"); attribute != "" && !strings.EqualFold(attribute, "#uname") {
		fault = "it compares an attribute of the nodes, not the nodes"
	}
	add := func(follower, leader member) {
		if score == infinity && fault == "" {
			join(follower, leader)
		}
		t.links = append(t.links, link{node: n, follower: follower.target, leader: leader.target, score: score, fault: fault})
	}
	sets := t.sets(n, "role")
	if len(sets) == 0 {
		t.cross(n.Place, t.members(n, n.Get("rsc"), n.Lower("rsc-role")), t.members(n, n.Get("with-rsc"), n.Lower("with-rsc-role")), add)
	}
	for i, set := range sets {
		for j := 1; j < len(set.members) && set.sequential; j++ {
			leaders := set.members[j-1 : j]
			if score < 0 {
				leaders = set.members[:j] // being apart is not transitive
			}
			t.cross(n.Place, set.members[j:j+1], leaders, add)
		}
		if i > 0 {
			t.cross(n.Place, sets[i-1].members, set.members, add) // unlike members, a set follows the next
		}
	}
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
		l := link{node: n, follower: then.target, leader: first.target, score: score, stopsFirst: symmetrical}
		switch {
		case !stops(first) && !stops(then):
		case stops(first) && stops(then) && symmetrical:
			l.follower, l.leader = l.leader, l.follower
		default:
			l.score, l.fault = 0, "only starts can be ordered; stops go in reverse"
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

// bind records what a link means for single primitives.
func (l link) bind() {
	if l.fault != "" {
		return
	}
	for _, p := range l.follower.primitives {
		if l.isOrder() && l.follower.top.head() == l.leader.top.head() {
			p.after = append(p.after, l.leader.primitives...)
		}
		if l.score == infinity {
			p.needs = append(p.needs, l.leader.primitives...)
		}
	}
}

// relate turns a link into the keywords of services.
func (l link) relate() {
	at, s, other := l.node.Place, l.follower.top.head().service, l.leader.top.head().service
	mandatory := l.score == infinity || l.score == -infinity
	switch {
	case l.fault != "" && mandatory:
		s.Disable(at, "%s: %s", l.node.Label, l.fault)
	case l.fault != "":
		s.Note(importer.Dropped, at, "%s: %s", l.node.Label, l.fault)
	case s == other && l.score == -infinity:
		s.Disable(at, "%s keeps apart what other constraints keep together", l.node.Label)
	case s == other && l.score < 0:
		s.Note(importer.Dropped, at, "%s keeps apart what other constraints keep together", l.node.Label)
	case s == other:
	case l.isOrder() && mandatory:
		s.StartAfter(at, other, l.stopsFirst)
	case l.isOrder():
		s.Note(importer.Dropped, at, "%s is optional; parents = %s would make it a condition", l.node.Label, other.Name)
	case l.score == infinity:
		s.Relate(at, importer.HardAffinity, other)
		s.Note(importer.Differs, at, "it starts only where %s is up, but is not moved if that fails there", other.Name)
	case l.score == -infinity:
		s.Relate(at, importer.HardAntiAffinity, other)
		other.Relate(at, importer.HardAntiAffinity, s)
		s.Note(importer.Differs, at, "it is not stopped to make room for %s; whichever is on a node first keeps it", other.Name)
	case l.score == 0:
		s.Note(importer.Unneeded, at, "%s has the score 0", l.node.Label)
	default:
		kind := importer.SoftAffinity
		if l.score < 0 {
			kind = importer.SoftAntiAffinity
		}
		s.Relate(at, kind, other)
		s.Note(importer.Differs, at,
			"%s becomes %s, which counts only at a start, and after the preferred nodes whatever its score", l.node.Label, kind)
	}
}
