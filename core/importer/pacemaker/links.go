package pacemaker

import "github.com/holdfast-ha/holdfast/core/importer"

// link is what a colocation or an order says of two resources.
type link struct {
	node *importer.Node
	// follower is placed with leader, or started after it.
	follower, leader member
	// score is that of a colocation; for an order it is infinity or, if that is optional, 0.
	score int
	// stopsFirst is set for a symmetrical order.
	stopsFirst bool
	// onlyStops is set for an order that has the follower stop after the leader, and says nothing of starts.
	onlyStops bool
	// fault says why it cannot be translated.
	fault string
}

func (l link) isOrder() bool { return l.node.Name == "rsc_order" }

// bind records what a link means for single primitives.
func (l link) bind() {
	if l.fault != "" {
		return
	}
	for _, p := range l.follower.primitives {
		for _, leader := range l.leader.primitives {
			if p == leader {
				continue
			}
			if l.score == infinity {
				p.needs = append(p.needs, leader)
			}
			switch {
			case !l.isOrder() && l.score == infinity:
				l.follower.nodes(p).confineTo(l.leader.nodes(leader))
			case !l.isOrder() || p.top.head() != leader.top.head():
			case l.leader.isReplica() && l.follower.isReplica():
				p.after = append(p.after, leader)
			case l.leader.isReplica():
				p.afterReplicas = append(p.afterReplicas, leader)
			default:
				p.after = append(p.after, leader)
			}
		}
	}
}

// stopsInOrder reports whether the reverse of their service's start order is what a link asks of stops.
func (l link) stopsInOrder() bool {
	for _, then := range l.follower.primitives {
		for _, first := range l.leader.primitives {
			if then.resource != nil && first.resource != nil && first.resource.StartsBefore(then.resource) {
				return false
			}
		}
	}
	return true
}

// services are nil for what a probe stands for.
func (l link) services() (follower, leader *importer.Service) {
	return l.follower.top.head().service, l.leader.top.head().service
}

// relateAll turns the links into the keywords of services.
func (t *translation) relateAll() {
	var open []link
	// Colocations come first, since following a replica makes an order after it needless.
	for _, orders := range []bool{false, true} {
		for _, l := range t.links {
			if t.Err() == nil && l.isOrder() == orders && !l.relate() {
				open = append(open, l)
			}
		}
	}
	// A hard affinity comes last, since it must not go against the orders.
	for _, l := range open {
		if l.isOrder() {
			l.awaitOwnInstance()
		} else {
			l.runWithLeader()
		}
	}
}

// relate reports whether it is done with the link, which may otherwise need a hard affinity.
func (l link) relate() (done bool) {
	at := l.node.Place
	s, other := l.services()
	if s == nil || other == nil {
		return true // a probe stands for it, and needs neither order nor company
	}
	mandatory := l.score == infinity || l.score == -infinity
	switch {
	case l.fault != "" && mandatory:
		s.Disable(at, "%s: %s", l.node.Label, l.fault)
	case l.fault != "" && s == other && (l.onlyStops && l.stopsInOrder() || l.follower.top == l.leader.top && l.leader.top.promotable):
	case l.fault != "":
		s.Note(importer.Dropped, at, "%s: %s", l.node.Label, l.fault)
	case s == other && l.score == -infinity:
		s.Disable(at, "%s keeps apart what other constraints keep together", l.node.Label)
	case s == other && l.score < 0:
		s.Note(importer.Dropped, at, "%s keeps apart what other constraints keep together", l.node.Label)
	case s == other && !l.isOrder() && l.score == infinity && (l.follower.isUnpromoted() || l.leader.isUnpromoted()):
		s.Disable(at, "%s puts beside a replica what other constraints put beside the primary", l.node.Label)
	case s == other && l.isOrder() && mandatory && l.follower.isReplica() && !l.leader.isReplica():
		s.Note(importer.Differs, at,
			"%s: only the promotion waits for %s, and the replicas start without it", l.node.Label, l.leader.top.id)
	case s == other, l.relateToReplicas(s, other):
	case l.isOrder() && mandatory:
		s.StartAfter(at, other, l.stopsFirst)
		return false
	case l.isOrder():
		s.Note(importer.Dropped, at, "%s is optional; parents = %s would make it a condition", l.node.Label, other.Name)
	case l.score == infinity:
		return false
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
	return true
}

// runWithLeader completes a mandatory colocation. Pacemaker's only chose a node, but a hard affinity waits for the leader to be up.
func (l link) runWithLeader() {
	at := l.node.Place
	switch s, other := l.services(); {
	case !other.StartsOnlyAfter(s):
		s.Relate(at, importer.HardAffinity, other)
		s.Note(importer.Differs, at, "it starts only where %s is up, but is not stopped if that fails and no other node will do", other.Name)
	case !l.leader.top.cloned || l.leader.isPromoted():
		other.Relate(at, importer.HardAffinity, s)
		s.Note(importer.Differs, at, "%s: as it starts first, it now chooses the node, and %s follows", l.node.Label, other.Name)
	default:
		s.Relate(at, importer.SoftAffinity, other)
		s.Note(importer.Differs, at, "%s becomes soft_affinity, since %s waits for it; it may run where that is down", l.node.Label, other.Name)
	}
}

// awaitOwnInstance completes an order after a clone. Pacemaker waited for every instance that was starting, and any one will do
// for a parent. A program could then write to a directory on which its node has mounted nothing yet.
func (l link) awaitOwnInstance() {
	at := l.node.Place
	switch s, other := l.services(); {
	case !l.leader.top.cloned || l.leader.top.promotable || s.Names(importer.HardAffinity, other):
	case other.RunsOnAllNodesOf(s) && !s.Names(importer.HardAntiAffinity, other):
		s.Relate(at, importer.HardAffinity, other)
		s.Note(importer.Differs, at, "%s: to wait for its own node's instance, it now runs only where %s is up", l.node.Label, other.Name)
	default:
		s.Note(importer.Differs, at, "%s: it starts once %s is up on any node; if it needs it on its own, set hard_affinity = %[2]s",
			l.node.Label, other.Name)
	}
}
