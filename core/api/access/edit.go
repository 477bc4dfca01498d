package access

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// The keywords that an operator may change. Any other needs root, so a new
// keyword or driver is reserved until it is listed here.
var (
	operatorsAnywhere  = strings.Fields(`comment monitor check_interval restart restart_delay restart_window`)
	operatorsInDefault = strings.Fields(`
		app nodes drpnodes orchestrate placement preferred_owners domain failback exclusive probes
		anti_affinity_classes hard_affinity hard_anti_affinity soft_affinity soft_anti_affinity replica_of parents children
		flex_min flex_max flex_target recovery monitor_action failure_limit failure_window status_schedule monitor_schedule`)
	harmlessMonitorActions = []string{"switch", "freezestop", "none"}
)

// ToReplace is what it takes to give a service a new text. It calls no driver, since
// even a validation may run a program that the text names.
func ToReplace(ctx context.Context, old *config.File, text string, facts config.Facts, manifests []sdk.Manifest) Need {
	source := old.Source()
	need := ofKeywords(source.Text, text)
	if need.Role == Root {
		return need
	}
	// Through references and scopes, one keyword can change what another means.
	source.Text = text
	next, _ := config.Parse(source)
	for _, node := range facts.Nodes {
		before, _ := old.Instance(ctx, facts, node.Name, inertDrivers(manifests), false)
		after, _ := next.Instance(ctx, facts, node.Name, inertDrivers(manifests), false)
		if !reflect.DeepEqual(reservedOf(before), reservedOf(after)) {
			return Need{Root, "a change that reaches reserved keywords on " + node.Name + " through a reference or a scope"}
		}
	}
	before, _ := old.Policy(facts)
	after, _ := next.Policy(facts)
	switch {
	case before.Topology != after.Topology || before.Env != after.Env || !slices.Equal(before.Subgroups, after.Subgroups):
		return Need{Root, "a change that reaches reserved keywords through a reference"}
	case before.Priority != after.Priority:
		return Need{Prioritizer, "changing priority"}
	}
	return need
}

// place is a key with its scope or, without one, a section's header.
type place struct{ section, key string }

func values(text string) map[place]string {
	found := map[place]string{}
	document, _ := ini.Read(text)
	if document == nil {
		return found
	}
	for _, header := range document.Headers {
		found[place{section: header.Name}] = ""
	}
	found[place{section: ini.Default}] = ""
	for _, entry := range document.Entries {
		found[place{entry.Section, entry.Key}] = entry.Value
	}
	return found
}

func ofKeywords(oldText, text string) Need {
	old, next := values(oldText), values(text)
	places := slices.Concat(slices.Collect(maps.Keys(old)), slices.Collect(maps.Keys(next)))
	slices.SortFunc(places, func(a, b place) int { return strings.Compare(a.section+" "+a.key, b.section+" "+b.key) })
	need := Need{Operator, "changing a service"}
	for _, at := range places {
		was, had := old[at]
		value, has := next[at]
		if role := max(at.role(was), at.role(value)); (had != has || was != value) && role > need.Role {
			need = Need{role, strings.TrimSpace(fmt.Sprintf("changing [%s] %s", at.section, at.key))}
		}
	}
	return need
}

func (p place) role(value string) Role {
	name, _, _ := strings.Cut(p.key, "@")
	inDefault := p.section == ini.Default
	resets := func(action string) bool { return !slices.Contains(harmlessMonitorActions, action) }
	switch {
	case inDefault && name == "priority":
		return Prioritizer
	case name == "monitor_action" && slices.ContainsFunc(strings.Fields(strings.ToLower(value)), resets):
		return Root
	case inDefault && slices.Contains(operatorsInDefault, name),
		(inDefault || strings.Contains(p.section, "#")) && slices.Contains(operatorsAnywhere, name):
		return Operator
	}
	return Root
}

// reservedOf blanks what operators may change.
func reservedOf(instance *spec.Instance) spec.Instance {
	reserved := *instance
	reserved.FailureLimit, reserved.FailureWindow, reserved.StatusSchedule, reserved.MonitorSchedule = 0, 0, "", ""
	if !slices.Contains(reserved.MonitorActions, spec.MonitorReboot) && !slices.Contains(reserved.MonitorActions, spec.MonitorCrash) {
		reserved.MonitorActions = nil
	}
	reserved.Resources = slices.Clone(reserved.Resources)
	for i := range reserved.Resources {
		r := &reserved.Resources[i]
		r.Monitor, r.CheckInterval, r.Restart, r.RestartDelay, r.RestartWindow = false, 0, 0, 0, 0
	}
	return reserved
}

// inertDrivers declare their keywords, and find no fault.
type inertDrivers []sdk.Manifest

func (d inertDrivers) Manifests() []sdk.Manifest { return d }

func (inertDrivers) Validate(context.Context, string, sdk.Resource, bool) (sdk.Validation, error) {
	return sdk.Validation{}, nil
}
