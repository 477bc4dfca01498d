package config

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// recoveryDefaults are what a value of `recovery` makes of unset keywords.
type recoveryDefaults struct {
	monitor               bool
	restart, failureLimit int
	actions               []spec.MonitorAction
}

var recoveries = map[string]recoveryDefaults{
	"restart":  {monitor: true, restart: 3, failureLimit: 10, actions: []spec.MonitorAction{spec.MonitorSwitch}},
	"relocate": {monitor: true, actions: []spec.MonitorAction{spec.MonitorSwitch}},
	"disable":  {monitor: true, actions: []spec.MonitorAction{spec.MonitorDisable}},
}

// impliesRestart reports whether `recovery` is restart where it is not set: the service is to be
// kept running, and nothing in its file or its templates says what follows a failure.
func (e *evaluator) impliesRestart() bool {
	if e.read(e.file.defaults, "orchestrate").text != string(spec.OrchestrateHA) {
		return false
	}
	chooses := func(s *section) bool { return s != nil && (s.keys["monitor"] != nil || s.keys["restart"] != nil) }
	return !chooses(e.file.defaults) &&
		!slices.ContainsFunc(e.file.resources, func(s *section) bool { return chooses(s) || chooses(e.template(s)) })
}

const (
	leastStandbyRestarts = 2
	// Tags go into each report.
	maxTagBytes = 256
)

func (e *evaluator) failureCount(v value) int {
	if v.int() > spec.MaxFailureCount {
		e.found.errorf(v.at,
			"must be at most %d, the most failures that a node counts; shorten the window to allow more", spec.MaxFailureCount)
	}
	return min(e.atLeast(0, v), spec.MaxFailureCount)
}

func (e *evaluator) checkInterval(v value) time.Duration {
	const shortest = 100 * time.Millisecond
	if v.text != "" && !v.failed && v.duration() < shortest {
		e.found.errorf(v.at, "must be at least %s; leave it empty for the service's schedules", shortest)
	}
	return v.duration()
}

func (e *evaluator) disabled(s *section) bool {
	return e.read(s, "disable").bool() || e.read(e.file.defaults, "disable").bool()
}

// resource evaluates a section. sound is false if its driver cannot be asked about it.
func (e *evaluator) resource(s *section, serviceID string, recovery recoveryDefaults) (r spec.Resource, sound bool) {
	t := e.types[s]
	get := func(name string) value { return e.filled(s, name) }
	r = spec.Resource{
		Resource: sdk.Resource{
			Service: string(e.file.Path()), ServiceID: serviceID, ID: s.section, Type: t.Name, Node: e.node,
			Keywords: map[string]string{}, Standby: e.standby(s),
		},
		Driver:        t.driver,
		Stage:         t.Stage,
		Subset:        get("subset").lowered().text,
		Disabled:      e.disabled(s),
		Copies:        t.Copies,
		Tags:          unique(get("tags").lowered().list()),
		CheckInterval: e.checkInterval(get("check_interval")),
		RestartDelay:  get("restart_delay").duration(),
		RestartWindow: e.positive(get("restart_window")),
		Shared:        get("shared").bool(),
		Provision:     get("provision").bool(),
		Unprovision:   get("unprovision").bool(),
		Hooks:         e.hooks(s),
	}
	if len(strings.Join(r.Tags, " ")) > maxTagBytes {
		e.found.errorf(get("tags").at, "may have at most %d bytes", maxTagBytes)
	}
	r.NoAction, r.NoStatus = slices.Contains(r.Tags, "noaction"), slices.Contains(r.Tags, "nostatus")
	r.Optional = get("optional").bool() || r.NoAction

	if !r.Optional && r.Stage != sdk.StageJob {
		r.Monitor, r.Restart = recovery.monitor, recovery.restart
	}
	if monitor := get("monitor"); monitor.set {
		r.Monitor = monitor.bool()
	}
	if restart := get("restart"); restart.set {
		r.Restart = e.failureCount(restart)
	}
	if r.Standby {
		r.Restart = max(r.Restart, leastStandbyRestarts)
	}

	sound = true
	for _, k := range t.Keywords {
		read := e.required
		if r.Disabled {
			read = e.read
		}
		v := read(s, k.Name)
		if sound = sound && !v.failed; v.text != "" || v.set {
			r.Keywords[k.Name] = v.text
		}
		if k.Live {
			r.LiveKeywords = append(r.LiveKeywords, k.Name)
		}
	}
	e.settleReservation(s, &r)
	return r, sound
}

func (e *evaluator) standby(s *section) bool {
	if standby := e.read(s, "standby"); standby.set {
		return standby.bool()
	}
	return slices.ContainsFunc(e.read(s, "always_on").lowered().list(), func(where string) bool {
		e.varies = true
		return where == e.node || isGroupScope(where) && e.belongsTo(where)
	})
}

func (e *evaluator) hooks(s *section) map[spec.Action]spec.Hooks {
	var all map[spec.Action]spec.Hooks
	for _, hook := range spec.Actions {
		action := string(hook)
		h := spec.Hooks{
			Requires:     e.requirements(s, e.read(s, action+"_requires")),
			BlockingPre:  e.shared.command(e.read(s, "blocking_pre_"+action)),
			Pre:          e.shared.command(e.read(s, "pre_"+action)),
			BlockingPost: e.shared.command(e.read(s, "blocking_post_"+action)),
			Post:         e.shared.command(e.read(s, "post_"+action)),
		}
		if len(h.Requires)+len(h.BlockingPre)+len(h.Pre)+len(h.BlockingPost)+len(h.Post) > 0 {
			if all == nil {
				all = map[spec.Action]spec.Hooks{}
			}
			all[hook] = h
		}
	}
	return all
}

var (
	requirementForm = lazyregexp.New(`^([^\s(),]+)\s*(?:\(([^()]*)\))?\s*`)
	allStatuses     = []spec.Status{spec.Up, spec.Down, spec.Warn, spec.NotApplicable, spec.Undefined, spec.StandbyUp, spec.StandbyDown}
)

func (e *evaluator) requirements(s *section, v value) []spec.Requirement {
	var requirements []spec.Requirement
	for rest := v.lowered().text; rest != ""; {
		form := requirementForm.FindStringSubmatch(rest)
		if form == nil {
			e.found.errorf(v.at, "write resources with spaces between them, as in: fs#1 ip#1(up,warn)")
			break
		}
		rest = rest[len(form[0]):]
		required := spec.Requirement{Resource: form[1]}
		switch target := e.byName[form[1]]; {
		case target == nil || target.kind != resourceKind:
			e.found.errorf(v.at, "the service has no resource %s%s", form[1], suggestion(form[1], e.sectionNames()))
			return nil
		case target == s && v.at.section != s.section:
			continue // inherited from DEFAULT, and meant for the others
		}
		if strings.TrimSpace(form[2]) == "" {
			form[2] = "up,stdby up"
		}
		for word := range strings.SplitSeq(form[2], ",") {
			status := spec.Status(strings.Join(strings.Fields(word), " "))
			if !slices.Contains(allStatuses, status) {
				e.found.errorf(v.at, "%q is not one of: up, down, warn, n/a, undef, stdby up, stdby down", status)
			}
			required.Statuses = append(required.Statuses, status)
		}
		requirements = append(requirements, required)
	}
	return requirements
}
