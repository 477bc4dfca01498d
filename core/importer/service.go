package importer

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/config/ini"
)

// Service is a service file that is being made. Its section is DEFAULT.
type Service struct {
	Section
	Name      string
	Resources []*Resource

	// nodes is nil for all of the cluster's.
	nodes       []string
	whyDisabled []string
	relations   []relation
	leader      *Service
	needsBrace  bool
	// longestCheck is the longest timeout of a resource's check.
	longestCheck time.Duration
}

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

// Service adds a service, under a name that is valid and free.
func (im *Import) Service(at Place, name string) *Service {
	s := &Service{Section: Section{im: im, At: at, Group: ini.Default}, Name: im.names.take("service", name)}
	if im.services = append(im.services, s); len(im.services) > maxServices {
		im.Refuse(at, "there are more than the limit of %d services", maxServices)
	}
	if s.Name != strings.ToLower(name) {
		s.Note(Differs, at, "this is the new name of %.80q, which is taken or is not valid for a service", name)
	}
	return s
}

// Note adds a line about the service to the report.
func (s *Service) Note(kind Kind, at Place, format string, args ...any) {
	s.im.note(kind, at, s.Name, fmt.Sprintf(format, args...))
}

// Disable has the service written with disable = true, because something essential to it cannot be translated.
func (s *Service) Disable(at Place, format string, args ...any) {
	s.Note(Disabled, at, format, args...)
	const maxComments = 20 // the report has them all
	if loss := at.String() +
		": " + fmt.Sprintf(format, args...); len(s.whyDisabled) < maxComments && !slices.Contains(s.whyDisabled, loss) {
		s.whyDisabled = append(s.whyDisabled, loss)
	}
}

func (s *Service) disabled() bool { return len(s.whyDisabled) > 0 }

// RunOn sets the service's nodes. With none, it may run on all.
func (s *Service) RunOn(nodes []string) {
	if s.nodes = nodes; len(nodes) == 0 {
		s.Set("nodes", "*", "The input does not name the nodes, so this is every node of the cluster.")
		return
	}
	s.Set("nodes", strings.Join(nodes, " "))
}

// RunsOnAllNodesOf reports whether the service has an instance wherever the other may run.
func (s *Service) RunsOnAllNodesOf(other *Service) bool {
	lacks := func(node string) bool { return !slices.Contains(s.nodes, node) }
	return s.value("flex_target") == "{#nodes}" && (s.nodes == nil || other.nodes != nil && !slices.ContainsFunc(other.nodes, lacks))
}

// SetProbes names each probe once.
func (s *Service) SetProbes(names []string) {
	s.Set("probes", strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " "))
}

// AddFlag gives a state to a service that has nothing else to show where it runs.
func (s *Service) AddFlag(inPlaceOf string) *Resource {
	flag := s.Add(s.At, FS, "a flag, in place of "+inPlaceOf)
	flag.Set("type", "flag")
	flag.Contained = true
	return flag
}

// Prefer ranks the nodes, the best tier first.
func (s *Service) Prefer(tiers [][]string, failback bool) {
	switch tied := slices.ContainsFunc(tiers, func(tier []string) bool { return len(tier) > 1 }); {
	case len(tiers) < 2:
		return
	case tied && failback:
		// Nodes of equal rank need a domain. In a plain list the service would fail back from one to the other.
		const worst = 100
		var members []string
		for i, tier := range tiers {
			for _, node := range tier {
				members = append(members, fmt.Sprintf("%s:%d", node, min(i+1, worst)))
			}
		}
		domain := s.im.ClusterSection(s.At, "domain", s.Name)
		domain.Comment("The preferences of %s; 1 is the best.", s.Name)
		domain.Set("nodes", strings.Join(members, " "))
		domain.Set("ordered", "true")
		s.Set("domain", domain.Index)
	default:
		s.Set("preferred_owners", strings.Join(slices.Concat(tiers[:len(tiers)-1]...), " "))
		if last := tiers[len(tiers)-1]; len(last) == 1 {
			s.Set("preferred_owners", strings.Join(slices.Concat(tiers...), " "))
		}
	}
	if failback {
		s.Set("failback", "true")
	}
}

// Tiers groups nodes by score, the highest first.
func Tiers(nodes []string, score func(node string) int) [][]string {
	var tiers [][]string
	sorted := slices.SortedStableFunc(slices.Values(nodes), func(a, b string) int { return score(b) - score(a) })
	for i, node := range sorted {
		if i == 0 || score(node) != score(sorted[i-1]) {
			tiers = append(tiers, nil)
		}
		tiers[len(tiers)-1] = append(tiers[len(tiers)-1], node)
	}
	return tiers
}

// StayStopped keeps the agents from starting the service.
func (s *Service) StayStopped(at Place, why string) {
	s.Set("orchestrate", "no", "Neither started nor moved unless you ask, since "+why+".", "For failover, set ha.")
	s.Note(Differs, at, "%s, so it has orchestrate = no; it fails over only once you set that to ha", why)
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

// StartAfter has the service wait for another to be up, and with stopsFirst, the other wait for it to be down.
func (s *Service) StartAfter(at Place, other *Service, stopsFirst bool) {
	if s.Relate(at, Parents, other) && stopsFirst {
		other.Relate(at, Children, s)
		s.Note(Differs, at,
			"it is not stopped when %s fails; a stop or a planned move of %[1]s waits until you have stopped it", other.Name)
	}
}

func (s *Service) text() string {
	var text strings.Builder
	writeComments(&text, []string{fmt.Sprintf("Imported from %s (%s). %s says what differs.", s.At, s.im.Format, ReportName)})
	if s.disabled() {
		s.Set("disable", "true", slices.Concat([]string{"Remove this once you have dealt with:"}, s.whyDisabled)...)
	}
	s.writeTo(&text)
	for _, r := range s.Resources {
		r.writeTo(&text)
	}
	if s.needsBrace {
		text.WriteString("\n# Keeps text in braces from being read as a reference.\n[env]\nbrace = {\n")
	}
	return text.String()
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
