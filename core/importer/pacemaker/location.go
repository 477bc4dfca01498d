package pacemaker

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// scores are the sums of a service's location constraints. A node that none names is absent.
type scores map[string]int

func (t *translation) place(s *importer.Service, tops []*top, primitives []*primitive) (nodes []string) {
	sums := scores{}
	for _, top := range tops {
		for _, n := range top.locations {
			t.addLocation(s, n, sums)
		}
	}
	symmetric := t.properties.flag(true, "symmetric-cluster")
	for _, node := range t.nodes {
		switch score, named := sums[node.name]; {
		case score < 0 && score > -infinity:
			s.Note(importer.Differs, s.At, "%s has a negative score, so it is left out of nodes", node.name)
		case score >= 0 && (named || symmetric):
			nodes = append(nodes, node.name)
		}
	}
	if len(nodes) == 0 && (len(t.nodes) > 0 || !symmetric) {
		s.Disable(s.At, "its location constraints leave it no node")
	}
	s.RunOn(nodes)
	stickiness := 0
	for _, p := range primitives {
		stickiness = addScores(stickiness, p.meta.number(t.properties.number(0, "default-resource-stickiness"), "resource-stickiness"))
	}
	tiers := importer.Tiers(nodes, func(node string) int { return sums[node] })
	if len(tiers) < 2 {
		return nodes
	}
	returns := func(better, worse []string) bool { return sums[better[0]] > addScores(sums[worse[0]], stickiness) }
	always := true
	for i := 1; i < len(tiers); i++ {
		always = always && returns(tiers[i-1], tiers[i])
	}
	failback := returns(tiers[0], tiers[1])
	if !always && returns(tiers[0], tiers[len(tiers)-1]) {
		s.Note(importer.Differs, s.At,
			"its stickiness outweighed some of its preferences and not others; now failback is %t for all", failback)
	}
	s.Prefer(tiers, failback)
	return nodes
}

func (t *translation) addLocation(s *importer.Service, n *importer.Node, sums scores) {
	if id := n.Get("id"); strings.HasPrefix(id, "cli-") {
		s.Note(importer.ToDo, n.Place,
			"%s is left from a move by hand, and counts like any other; if that is not meant, change nodes or the preferences", n.Label)
	}
	if !appliesToActive(s, n) {
		return
	}
	if name := n.Get("node"); name != "" {
		switch node, score := t.node(name), t.score(n, "score", 0); {
		case node != nil:
			sums[node.name] = addScores(sums[node.name], score)
		case score < 0 && len(t.nodes) == 0:
			s.Disable(n.Place, "%s keeps it off %.80q, but the CIB lists no nodes to choose from", n.Label, name)
		default:
			s.Note(importer.Dropped, n.Place, "%s: %.80q is not a node of the cluster", n.Label, name)
		}
	}
	for _, rule := range n.All("rule") {
		if rule = t.resolve(rule); appliesToActive(s, rule) {
			t.addRule(s, n, rule, sums)
		}
	}
}

func appliesToActive(s *importer.Service, n *importer.Node) bool {
	if role := n.Lower("role"); role == "slave" || role == "unpromoted" || role == "stopped" {
		s.Note(importer.Dropped, n.Place, "%s places a role that holdfast does not have", n.Label)
		n.Settle()
		return false
	}
	return true
}

func (t *translation) addRule(s *importer.Service, constraint, rule *importer.Node, sums scores) {
	score, attribute := t.score(rule, "score", 0), rule.Get("score-attribute")
	e := &evaluation{translation: t}
	if len(t.nodes) == 0 {
		e.obstacle = "the nodes, which the CIB does not list"
	}
	found := scores{}
	for _, e.node = range t.nodes {
		if attribute != "" {
			text, _ := e.attribute(attribute)
			score, _ = parseScore(text)
		}
		if e.holds(rule, 0) {
			found[e.node.name] = score
		}
	}
	if e.obstacle == "" {
		for node, score := range found {
			sums[node] = addScores(sums[node], score)
		}
		return
	}
	rule.Settle()
	if score < 0 && !e.harmless && !strings.HasPrefix(constraint.Get("id"), "cli-") {
		s.Disable(rule.Place, "%s keeps it off nodes by %s", constraint.Label, e.obstacle)
	} else {
		s.Note(importer.Dropped, rule.Place, "%s depends on %s", constraint.Label, e.obstacle)
	}
}

// evaluation tries a rule on one node after another.
type evaluation struct {
	*translation
	node *clusterNode
	// obstacle is something in the rule that is known only while the cluster runs.
	obstacle string
	// harmless obstacles tell of a node's health, and not of what it may run.
	harmless bool
}

func (e *evaluation) hinder(obstacle string, harmless bool) {
	if e.obstacle == "" || e.harmless {
		e.obstacle, e.harmless = obstacle, harmless
	}
}

func (e *evaluation) holds(rule *importer.Node, depth int) bool {
	if depth == importer.MaxDepth {
		e.Refuse(rule.Place, "rules are nested deeper than the limit of %d, or refer to each other", importer.MaxDepth)
	}
	rule.Get("score")
	some, all := false, true
	for _, n := range rule.Children {
		if !e.Spend(n.Place, n.Size()) {
			return false
		}
		holds := false
		switch n.Take().Name {
		case "rule":
			holds = e.holds(e.resolve(n), depth+1)
		case "expression":
			holds = e.compares(n)
		default:
			e.hinder("a <"+n.Name+">", false)
		}
		some, all = some || holds, all && holds
	}
	if rule.Lower("boolean-op") == "or" {
		return some
	}
	return all
}

func (e *evaluation) attribute(name string) (value string, defined bool) {
	switch name = strings.ToLower(name); name {
	case "#uname":
		return e.node.name, true
	case "#id":
		return e.node.id, true
	case "#kind":
		return "cluster", true
	}
	if !slices.ContainsFunc(e.nodes, func(n *clusterNode) bool { return n.attributes.peek(name) != "" }) {
		health := strings.Contains(name, "ping") || strings.HasPrefix(name, "ethmonitor") || strings.HasPrefix(name, "#health")
		e.hinder("the attribute "+strconv.Quote(name)+", which nodes have only while Pacemaker runs", health)
	}
	value = e.node.attributes.get(name)
	return value, value != ""
}

func (e *evaluation) compares(n *importer.Node) bool {
	if source := n.Lower("value-source"); source != "" && source != "literal" {
		e.hinder("a value that is taken from the resource", false)
	}
	have, defined := e.attribute(n.Get("attribute"))
	operation, want, kind := n.Lower("operation"), n.Get("value"), n.Lower("type")
	order := strings.Compare(strings.ToLower(have), strings.ToLower(want))
	a, errA := strconv.ParseFloat(have, 64)
	b, errB := strconv.ParseFloat(want, 64)
	switch {
	case kind == "version":
		e.hinder("a comparison of versions", false)
	case errA == nil && errB == nil && kind != "string" && (kind != "" || operation != "eq" && operation != "ne"):
		order = cmp.Compare(a, b)
	}
	holds, known := map[string]bool{
		"defined": defined, "not_defined": !defined, "eq": defined && order == 0, "ne": !defined || order != 0,
		"lt": defined && order < 0, "lte": defined && order <= 0, "gt": defined && order > 0, "gte": defined && order >= 0,
	}[operation]
	if !known {
		e.hinder("the unknown operation "+strconv.Quote(operation), false)
	}
	return holds
}
