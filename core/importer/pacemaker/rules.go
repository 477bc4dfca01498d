package pacemaker

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var healthAttribute = lazyregexp.New(`(^|[^a-z])ping|^ethmonitor|^#health`)

// evaluation tries a rule on one node after another.
type evaluation struct {
	*translation
	node *clusterNode
	// subject is the resource that the rule is about, and isDC says whether the node is taken for the coordinator.
	subject *primitive
	isDC    bool
	// reached is how many of its targets the sensor is taken to reach. Where no probe could stand in, it is negative.
	reached int

	// sensor and usesDC are what the rule has been found to read.
	sensor *sensor
	usesDC bool
	// obstacle is something in the rule that is known only while the cluster runs.
	obstacle string
	// harmless obstacles tell of a node's health, and not of what it may run.
	harmless bool
	// selective is set if the rule reads more than health, so that part of it may hold on a healthy node.
	selective bool
}

// scoresOfRule gives a location rule's scores while all is well. What it says of a failing sensor becomes a probe.
func (t *translation) scoresOfRule(l location, rule *importer.Node) scores {
	e := &evaluation{translation: t, subject: l.primitives[0], reached: allTargets}
	if len(t.nodes) == 0 {
		e.obstacle = "the nodes, which the CIB does not list"
	}
	found := e.scores(rule)
	if e.usesDC {
		found = e.withAnyDC(l, rule, found)
	}
	if e.obstacle == "" && e.sensor != nil {
		e.heedSensor(l, rule, found)
	}
	if e.obstacle == "" {
		return found
	}
	rule.Settle()
	bans := t.score(rule, "score", 0) < 0 || rule.Get("score-attribute") != "" || !t.properties.flag(true, "symmetric-cluster")
	if bans && (!e.harmless || e.selective) && !strings.HasPrefix(l.node.Get("id"), "cli-") {
		l.top.note(importer.Disabled, rule.Place, "%s keeps it off nodes by %s", l.node.Label, e.obstacle)
	} else {
		l.top.note(importer.Dropped, rule.Place, "%s depends on %s", l.node.Label, e.obstacle)
	}
	return nil
}

func (e *evaluation) scores(rule *importer.Node) scores {
	score, attribute := e.score(rule, "score", 0), rule.Get("score-attribute")
	found := scores{}
	for _, e.node = range e.allNodes() {
		if attribute != "" {
			text, defined := e.attribute(attribute)
			if score, _ = parseScore(text); !defined {
				score = -infinity
			}
		}
		if e.holds(rule, 0) {
			found[e.node] = score
		}
	}
	return found
}

// withAnyDC gives each node the better of its scores with and without the office of coordinator, which any may come to hold.
func (e *evaluation) withAnyDC(l location, rule *importer.Node, without scores) scores {
	if l.top.cloned {
		e.hinder("which node is Pacemaker's coordinator", false)
		return nil
	}
	e.isDC = true
	with := e.scores(rule)
	best := maps.Clone(without)
	maps.Copy(best, with)
	for node := range best {
		best[node] = max(with[node], without[node])
	}
	l.top.note(importer.Differs, rule.Place,
		"%s went by which node was the coordinator (#is_dc); holdfast has none, and its agents are all equal", l.node.Label)
	return best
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
	name = strings.ToLower(name)
	e.selective = e.selective || !healthAttribute.MatchString(name)
	switch name {
	case "#uname":
		return e.node.name, true
	case "#id":
		return e.node.id, true
	case "#kind":
		return e.node.kind, true
	case "#cluster-name":
		return e.ClusterName, e.ClusterName != ""
	case "#site-name":
		value = cmp.Or(e.node.attributes.get("site-name"), e.ClusterName)
		return value, value != ""
	case "#is_dc":
		if e.reached >= 0 {
			e.usesDC = true
			return strconv.FormatBool(e.isDC && e.node.kind == fullNode), true
		}
	}
	if found := e.sensors[name]; found != nil && e.reached >= 0 {
		if e.sensor != nil && e.sensor != found {
			e.hinder("two attributes that change, in one rule; write a probe for each", false)
		}
		e.sensor = found
		e.locate(found.top)
		return found.value(e.node, e.reached)
	}
	if !slices.ContainsFunc(e.allNodes(), func(n *clusterNode) bool { return n.attributes.peek(name) != "" }) {
		e.hinder("the attribute "+strconv.Quote(name)+", which nodes have only while Pacemaker runs", healthAttribute.MatchString(name))
	}
	value = e.node.attributes.get(name)
	return value, value != ""
}

func (e *evaluation) compares(n *importer.Node) bool {
	have, defined := e.attribute(n.Get("attribute"))
	operation, want := n.Lower("operation"), n.Get("value")
	switch source := n.Lower("value-source"); {
	case source == "" || source == "literal":
	case e.subject == nil || source != "param" && source != "meta":
		e.hinder("a value that is taken from the resource", false)
	case source == "param":
		want = e.subject.parameters.peek(strings.ToLower(want))
	default:
		want = e.subject.meta.get(strings.ToLower(want))
	}
	order := compareValues(have, want, n.Lower("type"), operation == "eq" || operation == "ne")
	both := defined && want != ""
	holds, known := map[string]bool{
		"defined": defined, "not_defined": !defined, "eq": order == 0, "ne": order != 0,
		"lt": both && order < 0, "lte": both && order <= 0, "gt": both && order > 0, "gte": both && order >= 0,
	}[operation]
	if !known {
		e.hinder("the unknown operation "+strconv.Quote(operation), false)
	}
	return holds
}

// compareValues orders two values of a type. Without one, a test of equality compares text, and any other numbers.
func compareValues(have, want, kind string, forEquality bool) int {
	a, errA := strconv.ParseFloat(have, 64)
	b, errB := strconv.ParseFloat(want, 64)
	switch {
	case kind == "version" && have != "" && want != "":
		return slices.Compare(versionParts(have), versionParts(want))
	case errA != nil || errB != nil || kind == "string" || kind == "" && forEquality:
		return strings.Compare(strings.ToLower(have), strings.ToLower(want))
	case kind == "integer":
		return cmp.Compare(int64(a), int64(b))
	}
	return cmp.Compare(a, b)
}

func versionParts(version string) (parts []int) {
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		parts = append(parts, n)
	}
	for len(parts) > 0 && parts[len(parts)-1] == 0 {
		parts = parts[:len(parts)-1]
	}
	return parts
}
