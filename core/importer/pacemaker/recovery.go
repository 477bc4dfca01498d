package pacemaker

import (
	"cmp"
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
	if strings.EqualFold(n.Peek("role"), "started") {
		n.Get("role")
	}
	return op
}

func (op operation) get(name string) string {
	return strings.ToLower(cmp.Or(op.node.Get(name), op.meta.get(name)))
}

// operation finds the first of a name, or one that has only the defaults.
func (b *builder) operation(p *primitive, name string) operation {
	for _, op := range p.operations {
		if op.name == name && (name != "monitor" || op.interval > 0) && op.node.Peek("role") != "Stopped" {
			return op
		}
	}
	return operation{meta: b.operationDefaults}
}

// setTimeouts gives each operation's timeout to the keyword that the resource's driver has for it.
func (b *builder) setTimeouts(p *primitive, keywords map[string]string) {
	for _, name := range []string{"start", "stop", "monitor"} {
		if op := b.operation(p, name); keywords[name] != "" {
			p.resource.SetDuration(keywords[name], parseDuration(b.Import, p.node.Place, "timeout", op.get("timeout")))
		}
	}
	for _, op := range p.operations {
		switch {
		case op.name == "":
		case !slices.Contains([]string{"start", "stop", "monitor"}, op.name):
			b.Dismiss(importer.Dropped, op.node, "holdfast only starts, stops and checks")
		case op.node != b.operation(p, op.name).node:
			b.Dismiss(importer.Dropped, op.node, "a resource has one check, which is repeated")
		case keywords[op.name] == "" && op.get("timeout") != "":
			b.service.Note(importer.Unneeded, op.node.Place,
				"the timeout for the %s of %s: the service's own timeouts apply", op.name, p.id)
		}
	}
}

// setRecovery translates what follows a failure.
func (b *builder) setRecovery() {
	s := b.service
	var interval, window time.Duration
	var unchecked, unlimited []string
	for _, p := range b.primitives {
		if p.resource == nil || p.resource.Inactive {
			continue
		}
		monitor := b.operation(p, "monitor")
		if monitor.node == nil {
			unchecked = append(unchecked, p.id)
		} else if interval == 0 || monitor.interval < interval {
			interval = monitor.interval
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
	if interval > 0 {
		s.Set("monitor_schedule", "@"+importer.Duration(max(interval.Round(time.Second), time.Second)))
	}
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
	if start := b.operation(p, "start"); start.node != nil && !slices.Contains([]string{"", "restart"}, start.get("on-fail")) {
		s.Note(importer.Differs, start.node.Place,
			"on-fail for the start of %s: a failed start is rolled back, and the next node tries", p.id)
	}
	switch stop := b.operation(p, "stop"); stop.get("on-fail") {
	case "", "restart":
	case "block", "fence":
		s.Set("on_stop_failure", stop.get("on-fail"))
	default:
		s.Note(importer.Differs, cmp.Or(stop.node, p.node).Place,
			"on-fail for the stop of %s: a failed stop blocks the service or fences the node", p.id)
	}
}
