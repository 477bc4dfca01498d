package pacemaker

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

type operation struct {
	node *importer.Node
	meta *settings
	name string
	// role is in lower case.
	role string
	// interval is zero for what is not repeated.
	interval time.Duration
}

func (t *translation) readOperation(n *importer.Node) operation {
	op := operation{node: n, name: n.Lower("name"), meta: t.settings(t.operationDefaults, "meta_attributes", n)}
	op.interval = parseDuration(t.Import, n.Place, "interval", op.get("interval"))
	if enabled, valid := parseFlag(op.get("enabled")); valid && !enabled {
		t.Dismiss(importer.Unneeded, n, "it is not enabled")
		op.name = ""
	}
	op.role = n.Lower("role")
	return op
}

func (op operation) get(name string) string {
	return strings.ToLower(cmp.Or(op.node.Get(name), op.meta.get(name)))
}

// monitor is the most frequent check of a running instance. Its node is nil if there is none.
func (p *primitive) monitor() (found operation) {
	for _, op := range p.operations {
		if op.name == "monitor" && op.interval > 0 && op.role != "stopped" && (found.node == nil || op.interval < found.interval) {
			found = op
		}
	}
	return found
}

// checksOtherRole reports whether op is the check of the role that [primitive.monitor] is not for.
func (p *primitive) checksOtherRole(op operation) bool {
	return p.top.promotable && op.name == "monitor" && op.interval > 0 && op.role != "stopped" &&
		member{aspect: op.role}.isPromoted() != member{aspect: p.monitor().role}.isPromoted()
}

func (b *builder) timeout(p *primitive, op operation) time.Duration {
	return parseDuration(b.Import, cmp.Or(op.node, p.node).Place, "timeout", op.get("timeout"))
}

// operation finds the one of a name, or one that has only the defaults.
func (b *builder) operation(p *primitive, name string) operation {
	if monitor := p.monitor(); name == "monitor" && monitor.node != nil {
		return monitor
	}
	for _, op := range p.operations {
		if op.name == name && name != "monitor" {
			return op
		}
	}
	return operation{meta: b.operationDefaults}
}

// setTimeouts gives each operation's timeout to the keyword that the resource's driver has for it.
func (b *builder) setTimeouts(p *primitive, keywords map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(keywords)) {
		limit := b.timeout(p, b.operation(p, name))
		for _, op := range p.operations {
			if name == "monitor" && p.checksOtherRole(op) {
				limit = max(limit, b.timeout(p, op))
			}
		}
		p.resource.SetTimeout(keywords[name], limit)
	}
	for _, op := range p.operations {
		switch used := b.operation(p, op.name); {
		case op.name == "":
		case p.checksOtherRole(op) && cmp.Or(op.get("on-fail"), "restart") != cmp.Or(used.get("on-fail"), "restart"):
			b.Dismiss(importer.Differs, op.node, "both roles now have the interval and the on-fail of the more frequent check")
		case p.checksOtherRole(op):
			b.Dismiss(importer.Unneeded, op.node, "both roles are checked as often as the more frequent was")
		case op.interval > 0 && (op.name != "monitor" || op.node != used.node):
			b.Dismiss(importer.Dropped, op.node, "a resource has one check, which is repeated")
		case op.node != used.node, keywords[op.name] == "" && !slices.Contains([]string{"start", "stop", "monitor"}, op.name):
			b.Dismiss(importer.Unneeded, op.node, "it only tunes an action")
		case keywords[op.name] == "" && op.get("timeout") != "":
			b.service.Note(importer.Unneeded, op.node.Place,
				"the timeout for the %s of %s: the service's own timeouts apply", op.name, p.id)
		}
	}
}

// setRecovery translates what follows a failure.
func (b *builder) setRecovery() {
	s := b.service
	var window time.Duration
	var unchecked, unlimited []string
	for _, p := range b.primitives {
		if p.resource == nil || p.resource.Inactive {
			continue
		}
		monitor := b.operation(p, "monitor")
		if p.resource.CheckEvery(monitor.interval); monitor.node == nil {
			unchecked = append(unchecked, p.id)
		}
		expiry := p.meta.duration("failure-timeout")
		window = max(window, expiry)
		p.resource.SetDuration("restart_window", expiry)
		if threshold := p.meta.number(infinity, "migration-threshold"); threshold > 0 && threshold < infinity {
			p.resource.Set("restart", strconv.Itoa(min(threshold-1, spec.MaxFailureCount)))
			s.Set("failure_limit", "0")
			if expiry == 0 {
				s.Note(importer.Differs, p.meta.find("migration-threshold").node.Place,
					"migration-threshold: failures never expired; now a restart counts for 900 s, and rules a node out for 6 h")
			}
		} else {
			unlimited = append(unlimited, p.id)
		}
		b.setOnFail(p, monitor)
	}
	b.setOnStopFailure()
	b.reportLoneRestarts()
	s.SetDuration("failure_window", window)
	if unchecked != nil {
		s.Note(importer.Differs, s.At, "it now checks what had no monitor operation: %s", strings.Join(unchecked, ", "))
	}
	if unlimited != nil {
		s.Note(importer.Differs, s.At, "it now moves after 3 restarts in place, which had no limit for %s", strings.Join(unlimited, ", "))
	}
}

func (b *builder) setOnFail(p *primitive, monitor operation) {
	s, r := b.service, p.resource
	at := cmp.Or(monitor.node, p.node).Place
	switch action := monitor.get("on-fail"); action {
	case "", "restart":
	case "ignore", "block":
		r.Set("monitor", "false", "on-fail was "+action+".")
		r.Set("restart", "0")
	case "stop":
		s.Set("recovery", "disable")
		r.Set("restart", "0", "on-fail was stop.")
		s.Note(importer.Differs, at,
			"on-fail is stop for %s; with recovery = disable, a failure of any resource stops the service until `holdfast clear`", p.id)
	default:
		r.Set("restart", "0")
		s.Note(importer.Differs, at, "on-fail is %.20s for %s; the service moves at once, and the node is left alone", action, p.id)
	}
	if start := b.operation(p, "start"); !slices.Contains([]string{"", "restart"}, start.get("on-fail")) {
		s.Note(importer.Differs, cmp.Or(start.node, p.node).Place,
			"on-fail for the start of %s: a failed start is rolled back, and the next node tries", p.id)
	}
}

// setOnStopFailure picks the one outcome that the service has for all its resources.
func (b *builder) setOnStopFailure() {
	s, usual, chosen := b.service, "block", ""
	if b.properties.flag(true, "stonith-enabled", "fencing-enabled") {
		usual = "fence"
	}
	for _, p := range b.primitives {
		if action := b.operation(p, "stop").get("on-fail"); action == "fence" || action == "block" && chosen == "" {
			chosen = action
		}
	}
	s.Set("on_stop_failure", chosen)
	for _, p := range b.primitives {
		stop := b.operation(p, "stop")
		switch at, action := cmp.Or(stop.node, p.node).Place, cmp.Or(stop.get("on-fail"), usual); {
		case action != "block" && action != "fence" && action != "restart":
			s.Note(importer.Differs, at, "on-fail for the stop of %s: a failed stop blocks the service or fences the node", p.id)
		case action == "block" && chosen == "fence":
			s.Note(importer.Differs, at,
				"a failed stop of %s was to block, and now fences the node, as on_stop_failure is for the whole service", p.id)
		case action == "fence" && chosen == "block":
			s.Note(importer.Differs, at,
				"a failed stop of %s was to fence the node, and now blocks, as on_stop_failure is for the whole service", p.id)
		}
	}
}

// reportLoneRestarts notes the programs that Pacemaker restarted along with one before them. To holdfast, no program rests on another.
func (b *builder) reportLoneRestarts() {
	isApp := func(p *primitive) bool {
		return p.resource != nil && p.resource.Stage == importer.App && !p.resource.Inactive
	}
	var left []string
	for _, p := range b.primitives {
		if isApp(p) && slices.ContainsFunc(p.after, isApp) {
			left = append(left, p.id)
		}
	}
	if left != nil {
		b.service.Note(importer.Differs, b.service.At,
			"a restart in place of one program no longer restarts those after it: %s; for that, set recovery = relocate", strings.Join(left, ", "))
	}
}
