package keepalived

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// builder makes the service of one unit.
type builder struct {
	*translation
	service *importer.Service
	// unit has the best node first.
	unit     unit
	failback bool
	// anywhere is set if the service may run on every node of the cluster.
	anywhere bool
	// hasFaults and hasWeights say that some probe stands for a tracker without a weight, and with one.
	hasFaults, hasWeights bool
	// addresses are in the order of their start.
	addresses []*importer.Resource
	// watched are the interfaces whose carrier an address checks.
	watched map[link]bool
}

type link struct {
	share *share
	name  string
}

func (t *translation) makeService(u unit) {
	named := u[0].blocks[0]
	if group := u[0].instances[0].group; group != nil {
		named = group
	}
	s := t.Service(named.Place, named.Arg(0))
	b := &builder{translation: t, service: s, unit: u, watched: map[link]bool{}}
	for _, own := range u {
		own.trackers, own.priority = b.readTrackers(own), t.priority(own)
		for _, tr := range own.trackers {
			own.priority = min(own.priority+tr.bonus(), max(own.priority, ownerPriority-1))
		}
	}
	slices.SortStableFunc(u, func(a, b *share) int { return b.priority - a.priority })
	b.place()
	s.Set("orchestrate", "ha")
	s.Set("recovery", "relocate")
	b.addAddresses()
	b.addProbes()
	b.addHooks()
	b.addBalancer()
	b.chooseFencing()
	for _, own := range u {
		for _, block := range own.blocks {
			t.dismissSettings(own.view, block)
			b.disableForUntranslated(block)
		}
	}
	s.Arrange()
}

func (b *builder) place() {
	s := b.service
	var nodes []string
	priorities, certain := map[string]int{}, true
	for _, own := range b.unit {
		if node := own.view.node; node != "" {
			nodes = append(nodes, node)
		}
		priorities[own.view.node], certain = own.priority, certain && own.view.node != "" && !own.view.guessed
		b.preempts(s, own)
	}
	b.failback = b.preempts(s, b.unit[0])
	switch b.anywhere = true; {
	case len(b.views) == 1:
		s.RunOn(nil)
		s.Note(importer.ToDo, s.At,
			"one file does not tell the other nodes or their priorities, so it may run on all, and does not fail back; "+
				"import every node's file together, or set nodes, preferred_owners and failback")
	case certain || len(b.unit) < len(b.views) && len(nodes) == len(b.unit):
		s.RunOn(nodes)
		b.anywhere = false
	default:
		s.Set("nodes", "*", "The files do not name their nodes for certain, so this is every node of the cluster.")
	}
	if len(b.unit) == 1 && len(b.views) > 1 {
		s.Note(importer.Differs, s.At, "only one node's file has it, so it has nowhere to fail over to")
	}
	switch best := b.unit[0].view.node; {
	case len(nodes) == len(b.unit):
		s.Prefer(importer.Tiers(nodes, func(node string) int { return priorities[node] }), b.failback)
	case best != "" && priorities[best] > priorities[""]:
		s.Prefer([][]string{{best}, {"*"}}, b.failback)
	case len(nodes) > 0 && priorities[nodes[0]] < priorities[""]:
		s.Note(importer.ToDo, s.At, "it prefers any node to %s; name those in preferred_owners", nodes[0])
	}
}

// setEach sets a keyword that may differ between nodes. value spells it for one of them.
func (u unit) setEach(s *importer.Service, set func(key, value string), key string, value func(*share) string) {
	// The plain keyword serves a node that has no name, or else the best.
	base := u[max(0, slices.IndexFunc(u, func(own *share) bool { return own.view.node == "" }))]
	usual := value(base)
	set(key, usual)
	for _, own := range u {
		if own == base {
			continue
		}
		if text := value(own); text != usual && text == "" {
			s.Note(importer.Differs, own.blocks[0].Place,
				"%s gets the other nodes' %s, though its file has none", own.view.node, key)
		} else if text != usual {
			set(key+"@"+own.view.node, text)
		}
	}
}

// disableForUntranslated disables the service for what a block has that is essential and not translated.
func (b *builder) disableForUntranslated(block *importer.Node) {
	for _, n := range block.Children {
		switch n.Name {
		case "include":
			b.service.Disable(n.Place, "%s", missingInclude(n))
			n.Settle()
		case "virtual_rules":
			if len(n.Children) == 0 {
				continue
			}
			b.service.Disable(n.Place, "%s is not translated; run `ip` from post_start and pre_stop", n.Name)
			n.Settle()
		default:
			b.disableForUntranslated(n)
		}
	}
}
