package command

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Verb is a command on a service.
type Verb string

// The verbs.
const (
	Start    Verb = "start"
	Stop     Verb = "stop"
	Restart  Verb = "restart"
	Reload   Verb = "reload"
	Switch   Verb = "switch"
	Giveback Verb = "giveback"
	Freeze   Verb = "freeze"
	Thaw     Verb = "thaw"
	Clear    Verb = "clear"
	Abort    Verb = "abort"
	Delete   Verb = "delete"

	Provision   Verb = "provision"
	Unprovision Verb = "unprovision"
	Purge       Verb = "purge"
	Run         Verb = "run"
	Sync        Verb = "sync"

	Snapshot        Verb = "snapshot"
	ComplianceCheck Verb = "compliance check"
	ComplianceFix   Verb = "compliance fix"
)

// Action is a verb with its options.
type Action struct {
	Verb Verb
	By   string
	// To is the node for start and switch.
	To            string
	ForceAffinity bool
	Adopt         bool
	// AcceptDataLoss lets To start on a copy of the data that is not fit.
	AcceptDataLoss bool
	// Parts narrows start, stop, restart and reload.
	Parts Parts
	// Node narrows restart, reload and clear to one instance.
	Node string
	// Force has abort end what hangs.
	Force bool
	// Standby has stop take the standby resources down too.
	Standby bool
	// AssumeStopped has clear give up on what failed to stop.
	AssumeStopped bool
	// Confirmed is the operator's yes to destroying data, or to a task that asks.
	Confirmed bool
	// Store is where a snapshot goes, and SnapshotID what it is to be called.
	Store, SnapshotID string
}

// On returns the command that applies the action to a service.
func (a Action) On(path spec.Path) Command {
	return func(v *view.View) (Change, error) {
		service, err := Find(v, path)
		if err != nil {
			return Change{}, err
		}
		intent := service.Intent
		if err := a.change(v, service, &intent); err != nil {
			return Change{}, fmt.Errorf("%s: %w", path, err)
		}
		var change Change
		if reflect.DeepEqual(intent, service.Intent) {
			change.Ops = []kv.Op{v.Entry(kv.IntentKey(path)).Unchanged()} // it may look so only because the view lags
		} else {
			a.write(v, service, &intent, &change)
		}
		change.beginAction(v, cluster.Subject{Service: path}, a, &service.Intent, &intent)
		return change, nil
	}
}

// write adds a changed intent to the change, with what has to go with it.
func (a Action) write(v *view.View, service *view.Service, intent *cluster.Intent, change *Change) {
	request := intent.Request
	if request == service.Intent.Request {
		request = nil
	}
	if request != nil {
		change.Ops = SlotsUnchanged(v, service) // so that the request's Before holds
	}
	change.writeIntent(v, service.Path, intent, a.By, a.String())
	if intent.Probe != service.Intent.Probe && (a.Verb == Start || a.Verb == Provision) {
		change.probeSubgroups(v, service, a)
	}
	if request != nil && request.AcceptDataLoss {
		request.Loss = cluster.Shorten(placement.DataLoss(v.Input(), service.Path, request.To))
		if request.Loss != "" {
			change.Events = append(change.Events, cluster.Event{
				Kind: cluster.EventWarning, Service: string(service.Path), By: a.By,
				Message: "the loss of data is accepted: " + request.Loss,
			})
		}
	}
}

func (a Action) String() string {
	words := []string{string(a.Verb)}
	add := func(given bool, flag string) {
		if given {
			words = append(words, flag)
		}
	}
	add(a.To != "", "--to "+a.To)
	add(a.Store != "", "--store "+a.Store)
	add(a.ForceAffinity, "--force-affinity")
	add(a.Adopt, "--adopt")
	add(a.AcceptDataLoss, "--accept-data-loss")
	add(a.Node != "", "--node "+a.Node)
	add(a.Standby || a.Force, "--force")
	add(a.AssumeStopped, "--assume-stopped")
	add(len(a.Parts.IDs) > 0, "--rid "+strings.Join(a.Parts.IDs, ","))
	add(len(a.Parts.Subsets) > 0, "--subset "+strings.Join(a.Parts.Subsets, ","))
	add(len(a.Parts.Tags) > 0, "--tag "+strings.Join(a.Parts.Tags, ","))
	return strings.Join(words, " ")
}

func (a Action) change(v *view.View, service *view.Service, intent *cluster.Intent) error {
	if intent.Deleting && a.Verb != Delete && a.Verb != Clear && a.Verb != Abort {
		return errors.New("it is being deleted; `holdfast abort` would keep it")
	}
	forLeader := a.Parts.whole() && slices.Contains([]Verb{Start, Stop, Switch, Giveback, Delete, Provision}, a.Verb)
	if leader, led := v.Plan().LeaderOf(service.Path); led && forLeader {
		return fmt.Errorf("it is a subgroup of %s, and starts, stops and moves with that", leader)
	}
	a, err := a.atLevel(v, service)
	if err != nil {
		return err
	}
	if a.AcceptDataLoss {
		if a.To == "" || !a.Parts.whole() || a.Verb != Start && a.Verb != Switch {
			return errors.New("--accept-data-loss is for a start or a switch of the whole service, with --to")
		}
		intent.Failed = ""
	}
	if err := a.checkNode(v, service); err != nil {
		return err
	}
	if a.Verb == Run || a.Verb == Sync {
		return a.run(v, service, intent)
	}
	if a.Verb == Reload {
		return a.reload(v, service, intent)
	}
	if !a.Parts.whole() {
		return a.changeParts(v, service, intent)
	}
	switch a.Verb {
	case Start:
		intent.Stopped, intent.StandbyStopped, intent.StoppedResources = false, false, nil
		return a.place(v, service, intent, cluster.RequestStart)
	case Stop, Delete:
		cancel(intent, "a "+string(a.Verb)+" took its place")
		if a.Standby && !intent.StandbyStopped {
			intent.Probe = fresh(v) // standby resources have no slot, so only a new report shows that they are down
		}
		intent.Stopped, intent.StoppedResources = true, nil
		intent.StandbyStopped, intent.Deleting = intent.StandbyStopped || a.Standby, a.Verb == Delete
	case Restart:
		if a.Node == "" {
			intent.StoppedResources = nil
		}
		return a.request(v, intent, cluster.RequestRestart, nil)
	case Switch:
		return a.place(v, service, intent, cluster.RequestSwitch)
	case Giveback:
		return a.place(v, service, intent, cluster.RequestGiveback)
	case Provision:
		return a.provision(v, service, intent)
	case Unprovision, Purge:
		return a.unprovision(v, service, intent)
	case Snapshot:
		return a.snapshot(v, service, intent)
	case ComplianceCheck, ComplianceFix:
		return a.audit(v, service, intent)
	case Freeze:
		intent.Frozen = true
	case Thaw:
		if frozenStopped(service) {
			intent.Cleared, intent.AssumeStopped, intent.Failed = fresh(v), false, ""
		}
		if intent.Frozen || intent.Cleared != service.Intent.Cleared {
			intent.Frozen, intent.Refrozen, intent.Probe = false, cluster.Refusal{}, fresh(v)
		}
	case Clear:
		a.clear(v, intent)
	case Abort:
		if a.Force {
			intent.Escalated = fresh(v)
		}
		cancel(intent, "it was aborted")
		intent.Deleting, intent.Snapshot, intent.Audit = false, nil, nil
	default:
		return fmt.Errorf("%q is not a command", a.Verb)
	}
	return nil
}

func (a Action) checkNode(v *view.View, service *view.Service) error {
	if a.Node == "" {
		return nil
	}
	if a.Verb != Restart && a.Verb != Reload && a.Verb != Clear {
		return errors.New("--node is for restart, reload and clear")
	}
	if err := CheckNode(v, a.Node); err != nil || service.Instances[a.Node] != nil || service.Lists(placement.Node{Name: a.Node}) {
		return err
	}
	return fmt.Errorf("%s is not one of its nodes", a.Node)
}

func (a Action) clear(v *view.View, intent *cluster.Intent) {
	intent.Probe, intent.Failed, intent.Causes = fresh(v), "", nil
	if a.Node == "" {
		intent.Cleared, intent.AssumeStopped, intent.ClearedOn = fresh(v), a.AssumeStopped, nil
		return
	}
	cleared := map[string]cluster.Clearance{}
	maps.Copy(cleared, intent.ClearedOn)
	cleared[a.Node] = cluster.Clearance{Cleared: fresh(v), AssumeStopped: a.AssumeStopped}
	intent.ClearedOn = cleared
}

func (a Action) reload(v *view.View, service *view.Service, intent *cluster.Intent) (err error) {
	var ids []string
	if !a.Parts.whole() {
		if ids, err = a.Parts.resolve(service); err != nil {
			return err
		}
	}
	// One under way may have read the configuration before its last change.
	if pending := intent.Request; pending != nil && pending.Kind == cluster.RequestReload {
		return underWay(string(Reload))
	}
	return a.request(v, intent, cluster.RequestReload, ids)
}

// probeSubgroups has the nodes look afresh at what starts with a service, as its data too may have been changed by hand.
func (c *Change) probeSubgroups(v *view.View, leader *view.Service, a Action) {
	if leader.Policy == nil {
		return
	}
	for _, path := range leader.Policy.Subgroups {
		if sub, err := Find(v, path); err == nil && !held(sub) {
			intent := sub.Intent
			intent.Probe = fresh(v)
			c.writeIntent(v, path, &intent, a.By, a.String()+" of "+string(leader.Path))
		}
	}
}

func (a Action) changeParts(v *view.View, service *view.Service, intent *cluster.Intent) error {
	ids, err := a.Parts.resolve(service)
	switch {
	case err != nil:
		return err
	case !held(service) || intent.Stopped:
		return errors.New("it is not running, so it can only be started as a whole")
	}
	others := slices.DeleteFunc(slices.Clone(intent.StoppedResources), func(id string) bool { return slices.Contains(ids, id) })
	intent.StoppedResources = others
	switch a.Verb {
	case Stop:
		intent.StoppedResources = slices.Sorted(slices.Values(append(others, ids...)))
		return a.request(v, intent, cluster.RequestResume, ids)
	case Start:
		return a.request(v, intent, cluster.RequestResume, ids)
	case Restart:
		return a.request(v, intent, cluster.RequestRestart, ids)
	}
	return fmt.Errorf("%s applies to a whole service", a.Verb)
}

// place makes a request that placement carries out. Unless that is sure to end in a new slot, it also has
// the nodes check the service again: the owner may have died, and its last report would say that all is well.
// For a start, the checks also find what was started by hand while the service was down.
func (a Action) place(v *view.View, service *view.Service, intent *cluster.Intent, kind cluster.RequestKind) error {
	mayStay := intent.Request == nil && (kind != cluster.RequestSwitch || service.HeldBy(a.To) != nil)
	if mayStay || kind == cluster.RequestStart && !held(service) {
		intent.Probe = fresh(v)
	}
	return a.request(v, intent, kind, nil)
}

func (a Action) request(v *view.View, intent *cluster.Intent, kind cluster.RequestKind, ids []string) error {
	if a.To != "" {
		if err := CheckNode(v, a.To); err != nil {
			return err
		}
	}
	if intent.Provisioning != nil {
		return underWay(string(intent.Provisioning.Kind))
	}
	if pending := intent.Request; pending != nil {
		// Repeating a command that was interrupted goes on waiting for it.
		if pending.Kind == kind && pending.To == a.To && pending.Node == a.Node &&
			pending.Adopt == a.Adopt && pending.ForceAffinity == a.ForceAffinity &&
			pending.AcceptDataLoss == a.AcceptDataLoss && kind != cluster.RequestResume && slices.Equal(pending.Resources, ids) {
			return nil
		}
		return fmt.Errorf("a %s is under way; wait for it, or run `holdfast abort`", pending.Kind)
	}
	intent.Request = &cluster.Request{
		ID: fresh(v), Kind: kind, To: a.To, Node: a.Node, Before: v.Token(),
		ForceAffinity: a.ForceAffinity, Adopt: a.Adopt, AcceptDataLoss: a.AcceptDataLoss, Confirmed: a.Confirmed, Resources: ids, By: a.By,
	}
	return nil
}

func cancel(intent *cluster.Intent, why string) {
	if intent.Request != nil {
		intent.Request, intent.Outcome = nil, cluster.Outcome{Request: intent.Request.ID, Error: why}
	}
	intent.CancelProvisioning(why)
}

func held(service *view.Service) bool {
	return slices.ContainsFunc(service.Slots, (*cluster.Slot).Held)
}

// frozenStopped reports whether a node has taken `monitor_action = freezestop`.
func frozenStopped(service *view.Service) bool {
	for name, report := range service.Instances {
		lasting := func(f cluster.Failure) bool {
			return f.Lasts == 0 && f.Cleared >= service.Intent.ClearedFor(name).Cleared
		}
		if slices.ContainsFunc(report.Failures, lasting) {
			return true
		}
	}
	return false
}
