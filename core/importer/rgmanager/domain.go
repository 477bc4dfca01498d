package rgmanager

import (
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

type domain struct {
	// section is nil if no member is a node of the cluster.
	section                         *importer.Section
	members                         []string
	ordered, restricted, noFailback bool
}

func (t *translation) readDomain(n *importer.Node) {
	d := &domain{
		ordered: t.integerFlag(n, "ordered", false), restricted: t.integerFlag(n, "restricted", false),
		noFailback: t.integerFlag(n, "nofailback", false),
	}
	if !t.domains.Add(n.Lower("name"), d) {
		t.Dismiss(importer.Dropped, n, "an earlier domain has that name")
		return
	}
	priorities := map[string]int{}
	for _, member := range n.All("failoverdomainnode") {
		name := t.NodeName(member.Place, member.Get("name"))
		switch _, twice := priorities[name]; {
		case twice:
			t.Dismiss(importer.Dropped, member, "it is listed twice")
		case t.nodes != nil && !slices.Contains(t.nodes, name):
			t.Dismiss(importer.Dropped, member, "it is not a node of the cluster")
		default:
			d.members, priorities[name] = append(d.members, name), t.priority(member, d.ordered)
		}
	}
	if len(d.members) == 0 {
		t.Note(importer.Dropped, n.Place, "%s: it has no member that is a node of the cluster", n.Label)
		return
	}
	d.section = t.ClusterSection(n.Place, "domain", n.Get("name"))
	d.section.Comment("The failover domain %.80q, line %d", n.Get("name"), n.Line)
	d.section.Set("nodes", d.terms(priorities))
	if d.ordered {
		d.section.Set("ordered", "true")
	}
	if d.restricted {
		d.section.Set("restricted", "true")
	}
}

const bestPriority, worstPriority = 1, 100

// priority may be just outside holdfast's range.
func (t *translation) priority(member *importer.Node, ordered bool) int {
	priority, _ := strconv.Atoi(member.Get("priority"))
	switch {
	case !ordered || priority >= bestPriority && priority <= worstPriority:
		return priority
	case t.central:
		t.Note(importer.ToDo, member.Place,
			"%s has no priority from 1 to 100, so it ranks last, as it did; see if that was meant", member.Label)
		return worstPriority + 1
	}
	t.Note(importer.ToDo, member.Place,
		"%s has no priority from 1 to 100, so it ranks first, as it did; see if that was meant", member.Label)
	return bestPriority - 1
}

func (d *domain) terms(priorities map[string]int) string {
	if !d.ordered {
		return strings.Join(d.members, " ")
	}
	tiers := importer.Tiers(d.members, func(node string) int { return -priorities[node] })
	renumber := priorities[tiers[0][0]] < bestPriority || priorities[tiers[len(tiers)-1][0]] > worstPriority
	var terms []string
	for i, tier := range tiers {
		for _, node := range tier {
			if renumber {
				priorities[node] = min(i+bestPriority, worstPriority)
			}
			terms = append(terms, node+":"+strconv.Itoa(priorities[node]))
		}
	}
	return strings.Join(terms, " ")
}

func (b *builder) place() {
	s, name := b.service, b.settings.Lower("domain")
	d := b.domains.Find(name)
	if d != nil && d.restricted && d.section != nil {
		s.RunOn(d.members)
	} else {
		s.RunOn(b.nodes)
	}
	switch {
	case name == "":
		return
	case d == nil:
		s.Note(importer.Dropped, b.settings.Attr("domain").Place,
			"there is no failover domain %.80q, so it may run anywhere, as it did", name)
		return
	case d.section == nil && d.restricted:
		s.Disable(s.At, "it is restricted to the domain %.80q, which has no member that is a node of the cluster", name)
		return
	case d.section == nil:
		return
	}
	s.Set("domain", d.section.Index)
	// rgmanager brings a service back into its domain even with nofailback.
	strays := !d.restricted && (b.nodes == nil || len(d.members) < len(b.nodes))
	switch {
	case d.ordered && !d.noFailback, !d.ordered && strays:
		s.Set("failback", "true")
	case strays:
		s.Note(importer.Differs, s.At,
			"with nofailback, it no longer returns by itself from a node outside its domain; `holdfast giveback` does that")
	}
}
