package importer

import (
	"slices"
	"strings"
)

// Relation is a keyword that names other services.
type Relation string

// The relations, in the order in which a file has them.
const (
	Subgroups        Relation = "subgroups"
	Parents          Relation = "parents"
	Children         Relation = "children"
	ReplicaOf        Relation = "replica_of"
	HardAffinity     Relation = "hard_affinity"
	HardAntiAffinity Relation = "hard_anti_affinity"
	SoftAffinity     Relation = "soft_affinity"
	SoftAntiAffinity Relation = "soft_anti_affinity"
)

var relations = []Relation{Subgroups, Parents, Children, ReplicaOf, HardAffinity, HardAntiAffinity, SoftAffinity, SoftAntiAffinity}

type relation struct {
	kind  Relation
	other *Service
	at    Place
}

// Relate names another service under a keyword, and reports whether holdfast allows that.
func (s *Service) Relate(at Place, kind Relation, other *Service) bool {
	switch {
	case !s.im.Spend(at, len(s.relations)):
		return false
	case s.Names(kind, other):
		return true
	case (kind == Parents || kind == Subgroups) && other.waitsFor(s, map[*Service]bool{}):
		s.Disable(at, "it would wait for %s, which in turn waits for it", other.Name)
	case kind == Subgroups && other.leader != nil:
		s.Disable(at, "%s is a subgroup of %s already, and can move with only one", other.Name, other.leader.Name)
	case kind == Subgroups && (s.leader != nil || other.Names(Subgroups, nil)):
		s.Disable(at, "%s cannot be its subgroup, since groups nest only one level deep", other.Name)
	case kind == HardAffinity && s.Names(HardAntiAffinity, other), kind == HardAntiAffinity && s.Names(HardAffinity, other):
		s.Disable(at, "it must run both with %s and apart from it", other.Name)
	default:
		if s.relations = append(s.relations, relation{kind, other, at}); kind == Subgroups {
			other.leader = s
		}
		return true
	}
	return false
}

// Names reports whether the service has the other under a keyword, or for nil, any.
func (s *Service) Names(kind Relation, other *Service) bool {
	return slices.ContainsFunc(s.relations, func(r relation) bool { return r.kind == kind && (other == nil || r.other == other) })
}

func (s *Service) waitsFor(other *Service, seen map[*Service]bool) bool {
	if s == other || seen[s] {
		return s == other
	}
	seen[s] = true
	return s.im.Spend(s.At, 0) && slices.ContainsFunc(s.relations, func(r relation) bool {
		return (r.kind == Parents || r.kind == Subgroups) && r.other.waitsFor(other, seen)
	})
}

// StartsOnlyAfter reports whether the service cannot start before the other is up.
// Hard affinities alone do not count, since the agents start a circle of those together.
func (s *Service) StartsOnlyAfter(other *Service) bool {
	type step struct {
		*Service
		waited bool
	}
	seen := map[step]bool{}
	for pending := []step{{s, false}}; len(pending) > 0 && s.im.Spend(s.At, len(pending[0].relations)); pending = pending[1:] {
		for _, r := range pending[0].relations {
			if next := (step{r.other, pending[0].waited || r.kind == Parents}); (r.kind == Parents || r.kind == HardAffinity) && !seen[next] {
				seen[next], pending = true, append(pending, next)
			}
		}
	}
	return seen[step{other, true}]
}

// StartAfter has the service wait for another to be up, and with stopsFirst, the other wait for it to be down.
func (s *Service) StartAfter(at Place, other *Service, stopsFirst bool) {
	if s.Relate(at, Parents, other) && stopsFirst {
		other.Relate(at, Children, s)
		s.Note(Differs, at,
			"it is not stopped when %s fails; a stop or a planned move of %[1]s waits until you have stopped it", other.Name)
	}
}

func (s *Service) setRelations() {
	for _, kind := range relations {
		var names []string
		for _, r := range s.relations {
			if r.kind == kind {
				names = append(names, r.other.Name)
			}
		}
		s.Set(string(kind), strings.Join(names, " "))
	}
}
