package pacemaker

import (
	"regexp"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// scores are sums of location constraints. A node that none names is absent.
type scores map[*clusterNode]int

func (s scores) add(more scores) {
	for node, score := range more {
		s[node] = addScores(s[node], score)
	}
}

// location is a constraint as it applies to one resource, in the role that its aspect names.
type location struct {
	node *importer.Node
	member
}

// whereabouts is where Pacemaker would run a primitive.
type whereabouts struct {
	// scores count for every instance, and promotion only for the promoted one.
	scores, promotion scores
	// discovered are the nodes with resource-discovery="exclusive". If there are any, the others are ruled out.
	discovered scores
	// started are the nodes that may have an instance, and active those that may have the promoted or only one.
	started, active *nodeSet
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
				members = append(members, member{target: target{top, top.primitives}})
			}
		}
	}
	if len(members) == 0 && n.Get("rsc") == "" {
		t.Dismiss(importer.Unneeded, n, "it places no service")
	} else if len(members) == 0 {
		n.Settle() // the search for its resource has said why
	}
	for _, m := range members {
		if role := n.Lower("role"); role != "" {
			m.aspect = role
		}
		m.top.locations = append(m.top.locations, location{n, m})
	}
}

// locate works out the nodes of a top's primitives, before any colocation with others. It does so once.
func (t *translation) locate(top *top) {
	if top.located {
		return
	}
	top.located = true
	nodes := t.allNodes()
	for _, p := range top.primitives {
		if !t.Spend(p.node.Place, len(nodes)*targetCost) {
			nodes = nil
		}
		p.whereabouts = whereabouts{scores{}, scores{}, scores{}, newNodeSet(nodes), nil}
		if p.active = p.started; top.promotable {
			p.active = newNodeSet(nodes)
			p.active.confineTo(p.started)
		}
	}
	for _, l := range top.locations {
		t.addLocation(l)
	}
	symmetric := t.properties.flag(true, "symmetric-cluster")
	for i, p := range top.primitives {
		for _, node := range nodes {
			score, named := p.scores[node]
			if _, discovered := p.discovered[node]; score < 0 || !named && !symmetric || len(p.discovered) > 0 && !discovered {
				p.started.remove(node)
			}
			if p.promotion[node] == -infinity {
				p.active.remove(node)
			}
		}
		if i > 0 && !top.scattered {
			p.started.confineTo(top.primitives[i-1].started)
			p.active.confineTo(top.primitives[i-1].active)
		}
	}
}

func (t *translation) addLocation(l location) {
	n, top := l.node, l.top
	switch id := n.Get("id"); {
	case strings.HasPrefix(id, "cli-"):
		top.note(importer.ToDo, n.Place,
			"%s is left from a move by hand, and counts like any other; if that is not meant, change nodes or the preferences", n.Label)
	case strings.HasPrefix(id, "drbd-fence-by-"):
		top.note(importer.ToDo, n.Place,
			"%s is DRBD's ban on a node with old data, and becomes possible_owners; remove that once the copies are in sync", n.Label)
	}
	if name := n.Get("node"); name != "" {
		switch node, score := findNode(t.allNodes(), name), t.score(n, "score", 0); {
		case node != nil:
			t.addScores(l, scores{node: score})
		case score < 0 && len(t.nodes) == 0:
			top.note(importer.Disabled, n.Place, "%s keeps it off %.80q, but the CIB lists no nodes to choose from", n.Label, name)
		default:
			top.note(importer.Dropped, n.Place, "%s: %.80q is not a node of the cluster", n.Label, name)
		}
	}
	for _, rule := range n.All("rule") {
		rule, ruled := t.resolve(rule), l
		if role := rule.Lower("role"); role != "" {
			ruled.aspect = role
		}
		t.addScores(ruled, t.scoresOfRule(ruled, rule))
	}
}

// addScores follows Pacemaker, for which a constraint on unpromoted instances is one on all, as each starts so.
func (t *translation) addScores(l location, found scores) {
	exclusive := l.node.Lower("resource-discovery") == "exclusive"
	if l.aspect == "stopped" || l.isPromoted() && !l.top.promotable {
		l.top.note(importer.Unneeded, l.node.Place, "%s places a role that the resource does not run in", l.node.Label)
		return
	}
	if exclusive && len(l.primitives) < len(l.top.primitives) {
		l.top.note(importer.Differs, l.node.Place,
			"%s: exclusive discovery now confines a member of a group, which Pacemaker also started where it had not probed it", l.node.Label)
	}
	for i, p := range l.primitives {
		if !t.Spend(l.node.Place, len(found)) {
			return
		}
		if l.isPromoted() {
			p.promotion.add(found)
		} else {
			p.scores.add(found)
		}
		if exclusive {
			p.discovered.add(found)
		}
		if i == 0 && !l.top.scattered {
			// The first of a group gets the score. For the others, the nodes only count as named.
			named := scores{}
			for node := range found {
				named[node] = 0
			}
			found = named
		}
	}
}
