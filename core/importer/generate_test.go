package importer_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

var generatedNodes = []string{"n1", "n2", "n3"}

// generated is a small configuration of Pacemaker. Its scores are multiples of 100 and its stickiness is 1,
// so that where a resource runs decides only between nodes that are otherwise equal.
type generated struct {
	*rand.Rand
	optIn bool
	nodes string
	tops  []*generatedTop
	// locations and together say where a resource may ever run. The others depend on what runs where.
	locations, together, others []string
}

type generatedTop struct {
	id, kind, xml string
	primitives    []string
	// kin is the same for all that constraints connect.
	kin int
}

func pick[T any](g *generated, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generated) oneIn(n int) bool { return g.IntN(n) == 0 }

func generate(seed uint64) *generated {
	g := &generated{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.optIn = g.oneIn(4)
	for i, node := range generatedNodes {
		attributes := []string{"site", pick(g, "east", "west"), "release", pick(g, "1.9", "1.10", "2")}
		if i == 0 || !g.oneIn(3) {
			attributes = append(attributes, "rank", pick(g, "200", "900", "1000"))
		}
		g.nodes += fmt.Sprintf("<node id='%d' uname='%s'>%s</node>\n", i+1, node, nvpairs("instance_attributes", node, attributes...))
	}
	// The kinds are in the order in which the crm shell shows them.
	kinds := []string{"primitive", "primitive", "primitive", "group", "group", "clone", "promotable"}
	picked := make([]int, 2+g.IntN(3))
	for i := range picked {
		picked[i] = g.IntN(len(kinds))
	}
	for i, kind := range slices.Sorted(slices.Values(picked)) {
		g.addTop(string(rune('a'+i)), kinds[kind])
	}
	for _, top := range g.tops {
		if g.optIn && !g.oneIn(8) {
			g.locations = append(g.locations, fmt.Sprintf("<rsc_location id='in-%s' rsc='%[1]s'><rule id='in-%[1]s-rule' score='0'>"+
				"<expression id='in-%[1]s-e' attribute='#uname' operation='ne' value='%s'/></rule></rsc_location>",
				top.id, pick(g, "n1", "n3", "none")))
		}
	}
	for i := range g.IntN(6) {
		g.addLocation(fmt.Sprint("l", i))
	}
	// Links go one way through this ranking, so that they form no cycle.
	ranking := g.Perm(len(g.tops))
	for i := range g.IntN(4) {
		first := g.IntN(len(g.tops) - 1)
		g.addLink(fmt.Sprint("x", i), g.tops[ranking[first+1+g.IntN(len(g.tops)-first-1)]], g.tops[ranking[first]])
	}
	return g
}

func nvpairs(element, owner string, pairs ...string) string {
	if len(pairs) == 0 {
		return ""
	}
	text := fmt.Sprintf("<%s id='%s-%[1]s'>", element, owner)
	for pair := range slices.Chunk(pairs, 2) {
		text += fmt.Sprintf("<nvpair id='%s-%s-%s' name='%[3]s' value='%s'/>", owner, element, pair[0], pair[1])
	}
	return text + "</" + element + ">"
}

func (g *generated) addTop(id, kind string) {
	top := &generatedTop{id: id, kind: kind, kin: len(g.tops)}
	primitive := func(id, agent string) string {
		var meta []string
		if g.oneIn(16) {
			meta = []string{"target-role", "Stopped"}
		}
		top.primitives = append(top.primitives, id)
		return fmt.Sprintf("<primitive id='%s' class='ocf' provider='heartbeat' type='%s'>%s</primitive>",
			id, agent, nvpairs("meta_attributes", id, meta...))
	}
	switch kind {
	case "primitive":
		top.xml = primitive(id, "Dummy")
	case "group":
		top.xml = fmt.Sprintf("<group id='%s'>%s%s</group>", id, primitive(id+"1", "Dummy"), primitive(id+"2", "Dummy"))
	case "clone":
		top.xml = fmt.Sprintf("<clone id='%s'>%s%s</clone>",
			id, nvpairs("meta_attributes", id, "clone-max", pick(g, "2", "3", "3")), primitive(id+"1", "Dummy"))
	default:
		top.xml = fmt.Sprintf("<clone id='%s'>%s%s</clone>",
			id, nvpairs("meta_attributes", id, "promotable", "true"), primitive(id+"1", "Stateful"))
	}
	g.tops = append(g.tops, top)
}

// name is a top's id, or now and then that of a member of its group.
func (g *generated) name(top *generatedTop) string {
	if top.kind == "group" && g.oneIn(3) {
		return pick(g, top.primitives...)
	}
	return top.id
}

func (g *generated) addLocation(id string) {
	top := pick(g, g.tops...)
	subject, role := fmt.Sprintf("rsc='%s'", g.name(top)), ""
	if g.oneIn(10) {
		subject = fmt.Sprintf("rsc-pattern='%s^%s$'", pick(g, "", "!"), top.id)
	} else if top.kind == "promotable" {
		role = pick(g, "", " role='Promoted'", " role='Promoted'", " role='Unpromoted'")
	}
	score := pick(g, "-INFINITY", "-INFINITY", "-300", "0", "100", "200", "500", "INFINITY")
	if role == " role='Promoted'" && score == "-300" {
		score = "400" // whether a finite score bars a promotion is up to the agent's own
	}
	score = "score='" + score + "'"
	if g.oneIn(2) {
		if role == "" && g.oneIn(6) {
			subject += " resource-discovery='exclusive'"
		}
		g.locations = append(g.locations, fmt.Sprintf("<rsc_location id='%s' %s%s node='%s' %s/>",
			id, subject, role, pick(g, generatedNodes...), score))
		return
	}
	if g.oneIn(8) {
		score = "score-attribute='rank'"
	}
	rule := fmt.Sprintf("<rule id='%s-rule'%s %s boolean-op='%s'>", id, role, score, pick(g, "and", "or"))
	for i := range 1 + g.IntN(2) {
		rule += fmt.Sprintf("<expression id='%s-%d' %s/>", id, i, pick(g,
			"attribute='#uname' operation='eq' value='n2'", "attribute='site' operation='eq' value='EAST'",
			"attribute='site' operation='ne' value='east'", "attribute='rank' operation='not_defined'",
			"attribute='rank' operation='gt' value='300'", "attribute='rank' operation='lte' value='300' type='string'",
			"attribute='rank' operation='ne' value='200'", "attribute='release' operation='gte' value='1.10' type='version'"))
	}
	g.locations = append(g.locations, fmt.Sprintf("<rsc_location id='%s' %s>%s</rule></rsc_location>", id, subject, rule))
}

func (g *generated) addLink(id string, follower, leader *generatedTop) {
	for _, top := range slices.DeleteFunc(slices.Clone(g.tops), func(top *generatedTop) bool { return top.kin != follower.kin }) {
		top.kin = leader.kin
	}
	promoted := func(top *generatedTop, attribute, with, without string) string {
		if top.kind != "promotable" {
			with = without
		}
		return fmt.Sprintf(" %s='%s'", attribute, with)
	}
	if g.oneIn(3) {
		g.others = append(g.others, fmt.Sprintf("<rsc_order id='%s' first='%s'%s then='%s'%s/>", id,
			g.name(leader), promoted(leader, "first-action", "promote", "start"),
			g.name(follower), promoted(follower, "then-action", "promote", "start")))
		return
	}
	score := pick(g, "INFINITY", "INFINITY", "INFINITY", "INFINITY", "-INFINITY", "300", "-300")
	constraint := fmt.Sprintf("<rsc_colocation id='%s' score='%s' rsc='%s'%s with-rsc='%s'%s/>", id, score,
		g.name(follower), promoted(follower, "rsc-role", "Promoted", "Started"),
		g.name(leader), promoted(leader, "with-rsc-role", "Promoted", "Started"))
	if score == "INFINITY" {
		g.together = append(g.together, constraint)
	} else {
		g.others = append(g.others, constraint)
	}
}

// cib is the document, with a status and with or without the constraints that depend on what else runs.
func (g *generated) cib(whole bool, status string) string {
	constraints := slices.Concat(g.locations, g.together)
	if whole {
		constraints = append(constraints, g.others...)
	}
	slices.SortFunc(constraints, func(a, b string) int {
		_, a, _ = strings.Cut(a, " id=")
		_, b, _ = strings.Cut(b, " id=")
		return strings.Compare(a, b)
	})
	var resources []string
	for _, top := range g.tops {
		resources = append(resources, top.xml)
	}
	return fmt.Sprintf(`<cib validate-with='pacemaker-3.7' admin_epoch='0' epoch='1' num_updates='0' have-quorum='1' dc-uuid='1'>
<configuration>
<crm_config>%s</crm_config>
<nodes>
%s</nodes>
<resources>
%s
</resources>
<constraints>
%s
</constraints>
<rsc_defaults>%s</rsc_defaults>
</configuration><status>%s</status></cib>
`, nvpairs("cluster_property_set", "options", "stonith-enabled", "false", "symmetric-cluster", fmt.Sprint(!g.optIn)), g.nodes,
		strings.Join(resources, "\n"), strings.Join(constraints, "\n"),
		nvpairs("meta_attributes", "defaults", "resource-stickiness", "1"), status)
}
