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
