package config

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Instance evaluates the file for a node and has each enabled resource
// validated by its driver. With onNode, the drivers may inspect this machine.
// Steps count from 0.
func (f *File) Instance(ctx context.Context, facts Facts, node string, drivers Drivers, onNode bool) (*spec.Instance, Problems) {
	b := f.newBuilder(facts, drivers)
	if onNode {
		// What runs must not rest on the stand-ins of an offline check.
		b.offline = false
	}
	instance, _ := b.instance(ctx, node, onNode)
	if b.flex && len(instance.Claims()) > 0 {
		instances := []outline{b.outline(node, instance)}
		for _, peer := range b.peers() {
			if peer != node {
				// What is wrong on another node does not rule this one out.
				own := b.found
				b.found = nil
				other, _ := b.instance(ctx, peer, false)
				b.found, instances = own, append(instances, b.outline(peer, other))
			}
		}
		b.checkFlexClaims(instances)
	}
	return instance, b.found.excuse(runnable).Sorted()
}

// maxVerdicts is enough for a few kinds of node. Where every node differs, no verdict is of use again.
const maxVerdicts = 8 * spec.MaxResources

// builder makes the instances of one file.
type builder struct {
	*fileContext
	drivers Drivers
	flex    bool
	// verdicts are the drivers' answers, by resource and [fingerprint], so that nodes that are alike need only one call.
	verdicts map[string]sdk.Validation
}

func (f *File) newBuilder(facts Facts, drivers Drivers) *builder {
	b := &builder{fileContext: f.newContext(facts), drivers: drivers, verdicts: map[string]sdk.Validation{}}
	b.catalog = newCatalog(drivers)
	b.flex = spec.Topology(b.on(b.home).read(f.defaults, "topology").text) == spec.Flex
	return b
}

// instance also reports whether another node's could be different.
func (b *builder) instance(ctx context.Context, node string, onNode bool) (_ *spec.Instance, varies bool) {
	e := b.turnTo(node)
	if len(b.verdicts) > maxVerdicts {
		clear(b.verdicts)
	}
	recovery := recoveries[e.read(b.file.defaults, "recovery").text]
	if len(b.file.resources) > spec.MaxResources {
		b.found.refusef(storable, b.file.resources[spec.MaxResources].place,
			"a service may have at most %d resources; move some to another service", spec.MaxResources)
		return e.serviceSettings(recovery), false
	}
	// Types come first: a reference may name a keyword that only a driver declares.
	e.checkDefaultKeys(e.findTypes(b.catalog))
	in, id := e.serviceSettings(recovery), e.serviceID()

	in.Caps, in.Uncapped = e.caps(b.file.defaults), !e.filled(b.file.defaults, "create_pg").bool()

	unsound := map[string]bool{}
	for _, s := range b.file.resources {
		if t := e.types[s]; t != nil {
			e.checkResourceKeys(s, t)
			where, container := e.whereItRuns(s)
			r, sound := where.resource(s, id, recovery)
			where.checkJobSchedule(s, &r)
			where.setCaps(in, s, &r)
			r.Container, e.varies, e.produced = container, e.varies || where.varies, where.produced
			in.Resources, unsound[r.ID] = append(in.Resources, r), !sound
		}
	}
	e.checkEncapsulated(in)
	// Siblings are by id, so that moving a section in the file changes nothing.
	slices.SortFunc(in.Resources, func(a, b spec.Resource) int { return cmp.Compare(a.ID, b.ID) })
	var enabled []sdk.Resource
	for _, r := range in.Resources {
		if !r.Disabled {
			enabled = append(enabled, r.Resource)
		}
	}
	e.checkSiblingBytes(enabled)
	question := fingerprint(enabled)
	for i := range in.Resources {
		r := &in.Resources[i]
		if !r.Disabled && !unsound[r.ID] {
			// Kept in the instance, siblings would make its record grow with the square of the resources.
			asked := *r
			asked.Siblings = slices.DeleteFunc(slices.Clone(enabled), func(sibling sdk.Resource) bool { return sibling.ID == r.ID })
			verdict := b.validate(ctx, e, asked, question, onNode)
			r.Claims, r.Cuts = b.facts.confineToLinks(verdict.Claims, verdict.Cuts)
			r.OrderKey, r.Replication = verdict.OrderKey, verdict.Replication
			r.Standby = r.Standby && !r.Promotable() // its replica runs on each node anyway
			r.Contained = verdict.Contained && !r.HasTriggers()
			r.Reserves = verdict.Reserves && !r.HasTriggers() && !r.NoAction && !r.NoStatus
			r.DataDir, r.StartProvisions = verdict.DataDir, verdict.StartProvisions
			r.DataPaths, r.OnlyReads, r.Devices, r.Overwrites = verdict.DataPaths, verdict.OnlyReads, verdict.Devices, verdict.Overwrites
		}
	}
	e.dropConsequences()
	e.arrange(in.Resources)
	e.checkOwnClaims(in)
	b.checkPromotable(e, in)
	e.checkLimits(in)
	in.Restore, in.Snapshots, in.Compliance = e.restore(in), e.snapshots(), e.compliance()
	in.Proof, in.ProofChosen = e.proof(in.Resources), e.filled(e.file.defaults, "fencing").text != "auto"
	return in, e.varies
}

// fingerprint is the same for resources that differ only in their node.
func fingerprint(resources []sdk.Resource) string {
	hash := sha256.New()
	encoder := json.NewEncoder(hash)
	for _, r := range resources {
		r.Node = ""
		_ = encoder.Encode(r) // plain strings
	}
	return string(hash.Sum(nil))
}

func (b *builder) validate(ctx context.Context, e *evaluator, r spec.Resource, question string, onNode bool) sdk.Validation {
	s := b.byName[r.ID]
	question = r.ID + question
	verdict, asked := b.verdicts[question]
	// A driver may make a flex instance's claim its own by way of the node's name.
	if !asked || onNode || b.flex && len(verdict.Claims) > 0 {
		var err error
		r.Places.ProcessGroup = r.SubsetGroup // the host builds the whole path around it
		if verdict, err = b.drivers.Validate(ctx, r.Driver, r.Resource, onNode); err != nil {
			verdict = sdk.Validation{}
			verdict.Errorf("", "the %s driver could not check it: %v", r.Driver, err)
		}
		if len(verdict.Problems) > maxProblemsOfResource {
			verdict.Problems = gravest(verdict.Problems)
			b.found.add(place{file: b.fileName}, true, moreProblems)
		}
		if !onNode {
			b.verdicts[question] = verdict
		}
	}
	for _, problem := range verdict.Problems {
		at := s.place
		if problem.Keyword != "" {
			at = e.placeOfKey(s, problem.Keyword)
		}
		b.found.add(at, problem.Warning, problem.Message)
	}
	return verdict
}

// gravest cuts a driver's problems down to the limit, errors first.
func gravest(problems []sdk.Problem) []sdk.Problem {
	var kept []sdk.Problem
	for _, warning := range []bool{false, true} {
		for _, p := range problems {
			if p.Warning == warning && len(kept) < maxProblemsOfResource {
				kept = append(kept, p)
			}
		}
	}
	return kept
}

func (e *evaluator) serviceID() string {
	v := e.referenced(e.file.defaults, "id").lowered()
	if v.text != strings.ToLower(e.file.source.ID) && !v.failed && uuid.Validate(v.text) != nil {
		e.found.errorf(v.at, "is not a UUID; leave it out, and the cluster gives the service one")
	}
	return v.text
}

func (e *evaluator) serviceSettings(recovery recoveryDefaults) *spec.Instance {
	get := func(name string) value { return e.filled(e.file.defaults, name) }
	timeout := func(name string) time.Duration {
		if v := get(name); v.text != "" {
			return e.positive(v)
		}
		return e.positive(get("timeout"))
	}
	in := &spec.Instance{
		OnStopFailure:    spec.OnStopFailure(get("on_stop_failure").text),
		Rollback:         get("rollback").bool(),
		MonitorActions:   slices.Clone(recovery.actions),
		PreMonitorAction: e.shared.command(get("pre_monitor_action")),
		FailureLimit:     recovery.failureLimit,
		FailureWindow:    e.positive(get("failure_window")),
		Timeouts: spec.Timeouts{
			Start: timeout("start_timeout"), Stop: timeout("stop_timeout"), Status: timeout("status_timeout"),
			Provision: timeout("provision_timeout"), Unprovision: timeout("unprovision_timeout"),
			Sync: timeout("sync_timeout"), WaitSyncs: get("wait_syncs_timeout").duration(),
		},
		StatusSchedule:  e.schedule("status_schedule"),
		MonitorSchedule: e.schedule("monitor_schedule"),
		InfoSchedule:    e.schedule("info_schedule"),
	}
	if limit := get("failure_limit"); limit.set {
		in.FailureLimit = e.failureCount(limit)
	}
	if actions := get("monitor_action"); actions.set {
		if in.MonitorActions = nil; len(actions.list()) > 2 {
			e.found.errorf(actions.at, "takes one action, and at most one to fall back on")
		}
		for _, action := range actions.list() {
			if action == "none" {
				break
			}
			in.MonitorActions = append(in.MonitorActions, spec.MonitorAction(action))
		}
	}
	return in
}
