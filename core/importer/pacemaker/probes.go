package pacemaker

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// sensor is a cloned primitive that keeps a node attribute up to date. Probes stand in for the rules that read it.
type sensor struct {
	*primitive
	// kind is the type of its probes, and key their keyword for the targets.
	kind, key string
	targets   []string
	// multiplier is what each target that answers adds to the attribute.
	multiplier int
	// probes are the names of those made so far, by their targets.
	probes map[string]string
}

// allTargets stands for however many a sensor has.
const allTargets = infinity

// findSensors fills in the sensors by their attributes.
func (t *translation) findSensors() {
	t.sensors = map[string]*sensor{}
	for _, top := range t.tops {
		for _, p := range top.primitives {
			if name, s := p.asSensor(); s != nil && len(s.targets) > 0 && t.sensors[strings.ToLower(name)] == nil {
				t.sensors[strings.ToLower(name)] = s
			}
		}
	}
}

func (p *primitive) asSensor() (attribute string, _ *sensor) {
	if !p.top.cloned || p.top.promotable || p.class != "ocf" || len(p.parameters.conditional) > 0 {
		return "", nil
	}
	given := p.parameters.peek
	s := &sensor{primitive: p, multiplier: 1, probes: map[string]string{}}
	if multiplier, valid := parseScore(given("multiplier")); valid {
		s.multiplier = multiplier
	}
	switch agent := strings.ToLower(p.agent); {
	case agent == "ping" || agent == "pingd":
		attribute, s.kind, s.key, s.targets = cmp.Or(given("name"), "pingd"), "ping", "target", strings.Fields(given("host_list"))
	case agent == "ethmonitor":
		attribute = cmp.Or(given("name"), "ethmonitor-"+given("interface"))
		s.kind, s.key, s.targets = "link", "interface", strings.Fields(given("interface"))
	case p.obstacle() == "":
		// Any other agent goes on running, and sets its attribute through holdfast's attrd_updater.
		if attribute = cmp.Or(given("name"), given("attribute_name"), given("attr_name")); attribute == "" && agent == "attribute" {
			attribute = "opa-" + p.id
		}
		s.kind, s.key, s.targets = "attribute", "name", strings.Fields(attribute)
	}
	if slices.ContainsFunc(s.targets, func(target string) bool { return importer.Quote(target) != target }) {
		return "", nil
	}
	return attribute, s
}

// value is the attribute on a node that reaches so many targets.
func (s *sensor) value(node *clusterNode, reached int) (value string, defined bool) {
	if s.stopped || !s.started.has[node] {
		return "", false
	}
	return strconv.Itoa(min(reached, len(s.targets)) * s.multiplier), true
}

// heedSensor gives the resource the probes that make it leave the nodes which the rule would mark down.
func (e *evaluation) heedSensor(l location, rule *importer.Node, healthy scores) {
	s := e.sensor
	// drops are the numbers of targets with which a node does worse than with one more.
	var drops []int
	better, bans := healthy, false
	for e.reached = len(s.targets) - 1; e.reached >= 0; e.reached-- {
		worse := e.scores(rule)
		for _, node := range e.nodes {
			_, wasNamed := better[node]
			_, named := worse[node]
			switch {
			case worse[node] > better[node]:
				e.hinder("a rule that favours the nodes where "+s.id+" fails", false)
				return
			case worse[node] < better[node] || wasNamed && !named && better[node] == 0:
				drops, bans = append(drops, e.reached), bans || worse[node] < 0
			}
		}
		better = worse
	}
	if drops = slices.Compact(drops); len(drops) == 0 {
		return
	}
	groups := [][]string{s.targets}
	if drops[0] > 0 { // more than one must answer
		groups = slices.Collect(slices.Chunk(s.targets, 1))
	}
	for _, targets := range groups {
		l.top.probes = append(l.top.probes, e.probeOf(s, targets))
	}
	names := strings.Join(l.top.probes[len(l.top.probes)-len(groups):], " ")
	if bans {
		l.top.note(importer.Differs, rule.Place, "%s becomes probes = %s; where no node passes, the service runs on, and Pacemaker stopped it",
			l.node.Label, names)
	} else {
		l.top.note(importer.Differs, rule.Place, "%s becomes probes = %s, which outweighs every preference and stickiness", l.node.Label, names)
	}
	if len(groups) > 1 && len(drops) < len(groups) {
		l.top.note(importer.Differs, rule.Place,
			"%s: a node that reaches more of the targets of %s is now always the better one", l.node.Label, s.id)
	}
}

// probeOf writes the probe that passes if one of the targets answers, and returns its name.
func (t *translation) probeOf(s *sensor, targets []string) string {
	list := strings.Join(targets, " ")
	if name := s.probes[list]; name != "" {
		return name
	}
	name := s.id
	if len(targets) < len(s.targets) {
		name += "-" + list
	}
	probe := t.ClusterSection(s.node.Place, "probe", name)
	probe.Comment("%s, line %d", s.id, s.node.Line)
	probe.Set("type", s.kind)
	probe.Set(s.key, list)
	if nodes := s.started.names(t.nodes); len(nodes) < len(t.nodes) {
		probe.Set("nodes", strings.Join(nodes, " "))
	}
	// A probe runs every second. Pacemaker noticed a change within one monitor, and acted once it had lasted for dampen.
	delay := s.parameters.peekDuration("dampen")
	if s.kind == "attribute" {
		// The nodes renew it at different times, and a fault that they share must move nothing.
		delay += cmp.Or(s.monitor().interval, time.Minute) * 3 / 2
	} else {
		t.replace(s)
	}
	const defaultRuns, mostRuns = 3, 100
	if runs := int(delay / time.Second); runs > defaultRuns {
		interval := (runs + mostRuns - 1) / mostRuns
		if interval > 1 {
			probe.SetDuration("interval", time.Duration(interval)*time.Second)
		}
		probe.Set("fall", strconv.Itoa(runs/interval))
		probe.Set("rise", strconv.Itoa(runs/interval))
	}
	s.probes[list] = probe.Index
	return probe.Index
}

// replace leaves a sensor's agent out, since its probes do the same.
func (t *translation) replace(s *sensor) {
	s.replaced = true
	s.node.Settle()
	if len(s.top.primitives) == 1 {
		s.top.node.Settle()
	}
	if linkOnly, _ := parseFlag(s.parameters.peek("link_status_only")); s.kind == "link" && !linkOnly {
		t.Note(importer.Differs, s.node.Place, "%s becomes a probe of the carrier, and no longer looks for traffic; a ping probe would", s.id)
	}
	for _, name := range []string{"options", "failure_score", "infiniband_device"} {
		if given := s.parameters.find(name); given != nil {
			t.Note(importer.Dropped, given.node.Place, "the parameter %s of %s", name, s.id)
		}
	}
}

func (b *builder) setProbes(tops []*top) {
	var probes []string
	for _, top := range tops {
		probes = append(probes, top.probes...)
	}
	b.service.SetProbes(probes)
}
