package pacemaker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// place gives the service its nodes and preferences, and returns the nodes.
func (b *builder) place() (nodes []string) {
	s := b.service
	// What has no node stays stopped, and has no say in where the rest runs.
	placed := slices.DeleteFunc(slices.Clone(b.primitives), b.hasNoNode)
	replicated := slices.ContainsFunc(placed, func(p *primitive) bool { return p.top.promotable })
	allowed, owning, sums := newNodeSet(b.nodes), newNodeSet(b.nodes), scores{}
	for _, p := range placed {
		b.refuseOutsiders(p)
		if owning.confineTo(p.active); p.top.promotable || !replicated {
			allowed.confineTo(p.started)
		}
		// The sum may pass infinity: of two nodes that are each a must, the one that more resources ask for is the better.
		for _, node := range b.nodes {
			sums[node] += p.scores[node] + p.promotion[node]
		}
	}
	if replicated {
		b.limitReplicas(placed, allowed)
	}
	owning.confineTo(allowed)
	nodes, owners := allowed.names(b.nodes), owning.names(b.nodes)
	if len(placed) == 0 || len(owners) == 0 && (len(b.nodes) > 0 || !b.properties.flag(true, "symmetric-cluster")) {
		s.Disable(s.At, "its location constraints leave it no node")
		nodes, owners = nil, nil
	}
	if s.RunOn(nodes); len(owners) < len(nodes) {
		b.owners = owners
	}
	for _, p := range placed {
		if len(owners) > 0 {
			b.reportLostNodes(p, allowed, owning)
		}
	}
	if clone := b.primitives[0].top; clone.cloned && !clone.promotable && clone.meta.number(infinity, "clone-max") < len(nodes) {
		b.addFollowers(clone, sums)
	}
	b.prefer(owners, sums)
	return nodes
}

// addFollowers draws a clone that has fewer instances than nodes to where the services that must run with it want to be.
func (b *builder) addFollowers(clone *top, sums scores) {
	heads := map[*top]bool{}
	for _, l := range b.links {
		if l.leader.top == clone && l.follower.top != clone && !l.isOrder() && l.score == infinity && l.fault == "" {
			heads[l.follower.top.head()] = true
		}
	}
	for _, top := range b.tops {
		for _, p := range top.primitives {
			if !heads[top.head()] || b.hasNoNode(p) || !b.Spend(p.node.Place, len(b.nodes)) {
				continue
			}
			for _, node := range b.nodes {
				if p.active.has[node] {
					sums[node] += p.scores[node] + p.promotion[node]
				} else {
					sums[node] -= infinity
				}
			}
		}
	}
}

func (t *translation) hasNoNode(p *primitive) bool { return len(t.nodes) > 0 && len(p.active.has) == 0 }

// refuseOutsiders keeps what was meant for a guest or a remote node off the members.
func (b *builder) refuseOutsiders(p *primitive) {
	for _, node := range b.outsiders {
		if p.active.has[node] && (p.scores[node] > 0 || p.promotion[node] > 0 || len(p.active.names(b.nodes)) == 0) {
			b.service.Disable(p.node.Place, "%s ran on %.80q, which is a guest or a remote node; make that a member, and name it in nodes",
				p.id, node.name)
			return
		}
	}
}

// reportLostNodes notes where a primitive could run without the rest of its service.
func (b *builder) reportLostNodes(p *primitive, allowed, owning *nodeSet) {
	outside := func(own, kept *nodeSet) string {
		return strings.Join(own.names(slices.DeleteFunc(slices.Clone(b.nodes), func(n *clusterNode) bool { return kept.has[n] })), ", ")
	}
	if lost := outside(p.active, owning); lost != "" {
		b.service.Note(importer.Differs, p.node.Place,
			"%s no longer fails over to %s, where other resources of the service may not run; to keep that, move those to a service of their own",
			p.id, lost)
	}
	if lost := outside(p.started, allowed); lost != "" && p.top.promotable {
		b.service.Note(importer.Differs, p.node.Place, "%s no longer has a replica on %s", p.id, lost)
	}
}

func (b *builder) prefer(nodes []string, sums scores) {
	stickiness, fallback := 0, b.properties.number(0, "default-resource-stickiness")
	for _, p := range b.primitives {
		stickiness = addScores(stickiness, p.meta.number(fallback, "resource-stickiness"))
	}
	score := func(node string) int { return sums[b.node(node)] }
	tiers := importer.Tiers(nodes, score)
	if len(tiers) < 2 {
		return
	}
	returns := func(better, worse []string) bool {
		return min(score(better[0]), infinity) > addScores(min(score(worse[0]), infinity), stickiness)
	}
	always := true
	for i := 1; i < len(tiers); i++ {
		always = always && returns(tiers[i-1], tiers[i])
	}
	failback := returns(tiers[0], tiers[1])
	switch {
	case slices.ContainsFunc(b.primitives, isScored):
		// Whether a finite preference outweighed the primary's own score is up to the agent, and a needless move can lose writes.
		failback = failback && score(tiers[0][0]) >= infinity
		b.service.Note(importer.Differs, b.service.At,
			"its preferences were added to its agent's promotion scores; now they only decide between equal scores, and failback is %t", failback)
	case !always && returns(tiers[0], tiers[len(tiers)-1]):
		b.service.Note(importer.Differs, b.service.At,
			"its stickiness outweighed some of its preferences and not others; now failback is %t for all", failback)
	}
	b.service.Prefer(tiers, failback)
}

// setPriorities has a service choose its node after those that it is placed with or apart from, as under Pacemaker.
func (t *translation) setPriorities() {
	const defaultPriority = 50
	leaders := map[*top][]*top{}
	for _, l := range t.links {
		if follower, leader := l.follower.top.head(), l.leader.top.head(); !l.isOrder() && l.score != infinity && l.score != 0 &&
			follower != leader && follower.service != nil && leader.service != nil {
			leaders[follower] = append(leaders[follower], leader)
		}
	}
	depths := map[*top]int{}
	var depth func(head *top) int
	depth = func(head *top) int {
		if _, entered := depths[head]; !entered {
			depths[head] = 0
			for _, leader := range leaders[head] {
				depths[head] = max(depths[head], depth(leader)+1)
			}
		}
		return depths[head]
	}
	for _, head := range t.tops {
		if leaders[head] != nil {
			head.service.Set("priority", strconv.Itoa(defaultPriority+depth(head)))
		}
	}
}
