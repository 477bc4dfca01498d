package config

import (
	"context"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Check finds all that can be found away from the nodes, including what [Parse]
// reported. others are the cluster's services; one that is also in changed is
// replaced by it. held has their claims, from [File.Claims], and may be nil.
func Check(ctx context.Context, facts Facts, changed, others []*File, drivers Drivers, held map[sdk.Claim]spec.Path) Problems {
	var problems Problems
	var settings *spec.Settings
	if len(facts.Nodes) > 0 {
		settings, _ = facts.Cluster.Settings(facts) // its problems are not these files'
	}
	ledger := claimLedger{held: held, made: map[sdk.Claim]spec.Path{}}
	for _, f := range changed {
		ledger.changed = append(ledger.changed, f.Path())
	}
	graph := relationGraph{}
	for _, f := range changed {
		problems = append(problems, f.problems...)
		if first := graph[f.Path()]; first != nil {
			problems.errorf(place{file: f.fileName}, "the service %s is also defined by %s", f.Path(), first.file.fileName)
			continue
		}
		b := f.newBuilder(facts, drivers)
		policy := b.policy()
		graph[f.Path()] = &relatedService{file: f, policy: policy, changed: true}
		if f.unreadable {
			continue
		}
		if len(f.sections) == 0 && len(f.problems) == 0 {
			// Applied over a service, the remains of a failed copy would stop all its resources.
			problems.errorf(place{file: f.fileName}, "the file is empty; to remove a service, run `holdfast delete %s`", f.Path())
			continue
		}
		instances := b.instances(ctx)
		if b.flex {
			b.checkFlexClaims(instances)
		}
		ledger.enter(b, instances)
		b.checkScopes()
		b.checkWrittenSchedules(f.sections)
		b.checkSubsets(instances)
		b.checkPlacement(policy)
		b.checkProbes(policy)
		b.checkFailover(policy, instances)
		switch {
		case settings == nil || len(instances) < 2:
		case facts.Pair:
			b.checkPairDevices(settings, policy, instances)
		default:
			b.checkProofs(settings, instances)
		}
		problems = append(append(problems, b.found...), b.unknownNodes...)
	}
	for _, f := range others {
		if graph[f.Path()] == nil {
			graph[f.Path()] = &relatedService{file: f, policy: f.newContext(facts).policy()}
		}
	}
	return append(problems, graph.check()...).Sorted()
}

// placeOf is where a keyword of DEFAULT is set, or would be.
func (f *File) placeOf(name string) place {
	for _, spelling := range defaultKind.index[name].spellings() {
		if set := f.defaults.keys[spelling][""]; set != nil {
			return set.place
		}
	}
	return place{f.fileName, f.defaults.line, f.defaults.section, name}
}

func (f *File) sets(name string) bool {
	return slices.ContainsFunc(defaultKind.index[name].spellings(), func(spelling string) bool { return f.defaults.keys[spelling] != nil })
}

func (fc *fileContext) checkPlacement(p *spec.Policy) {
	f := fc.file
	if p.Domain != "" {
		switch name := "domain#" + p.Domain; {
		case fc.clusterUnknown():
			fc.found.warnf(f.placeOf("domain"), "[%s] cannot be checked without %s", name, spec.ClusterFileName)
		case fc.clusterContext().byName[name] == nil:
			fc.found.errorf(f.placeOf("domain"), "%s has no [%s]%s", spec.ClusterFileName,
				name, suggestion(name, fc.facts.Cluster.sectionNames()))
		}
	}
	if p.Topology == spec.Failover {
		for _, name := range []string{"flex_min", "flex_max", "flex_target"} {
			if f.sets(name) {
				fc.found.warnf(f.placeOf(name), "has no effect without topology = flex")
			}
		}
	}
	if fc.offline || fc.found.Failed() {
		return
	}
	possible := slices.Clone(fc.peers())
	switch {
	case len(possible) == 0:
		fc.found.warnf(f.placeOf("nodes"), "selects no node of the cluster, so the service cannot run")
		return
	case p.FlexTarget > len(possible):
		fc.found.warnf(f.placeOf("flex_target"), "asks for %d instances, but the service has %d nodes", p.FlexTarget, len(possible))
	}
	for _, restriction := range p.PossibleOwners {
		possible = slices.DeleteFunc(possible, func(node string) bool { return !slices.Contains(restriction.Nodes, node) })
		if len(possible) == 0 {
			at := fc.on(fc.home).lookup(fc.byName[restriction.Resource], "possible_owners").at
			fc.found.warnf(at, "leaves none of the service's nodes, so it cannot run")
			return
		}
	}
}

// checkFailover warns of defaults that leave a service without failover. What
// the file says itself is taken as meant.
func (fc *fileContext) checkFailover(p *spec.Policy, instances []outline) {
	f := fc.file
	if !f.sets("orchestrate") {
		fc.found.warnf(f.placeOf("orchestrate"),
			"is not set, so the service is neither started nor moved unless you ask; set orchestrate = ha for failover")
	} else if p.Orchestrate != spec.OrchestrateHA {
		return
	}
	if !f.sets("nodes") && len(p.DRPNodes) == 0 {
		fc.found.warnf(f.placeOf("nodes"),
			"is not set, so the service has one node and cannot fail over; list its nodes, or write nodes = *")
	}
	rollback := fc.on(fc.home).read(f.defaults, "rollback")
	if !rollback.bool() && !rollback.failed && p.Orchestrate == spec.OrchestrateHA {
		fc.found.warnf(rollback.at, "is off, so a start that fails halfway keeps the service from starting elsewhere")
	}
	if f.sets("recovery") {
		return
	}
	if fc.on(fc.home).impliesRestart() {
		return
	}
	why := "is not set"
	if p.Orchestrate == spec.OrchestrateHA {
		why = "is none where a file sets monitor or restart"
	}
	for _, in := range instances {
		switch {
		case !in.enabled:
		case !f.sets("monitor_action"):
			fc.found.warnf(f.placeOf("recovery"), "%s, so a failed resource causes no failover; set recovery = restart or relocate", why)
		case in.hasMonitorAction && !in.monitored:
			fc.found.warnf(f.placeOf("monitor_action"), "is never taken, because no resource has monitor = true")
		}
	}
}

const waitsForOperator = "if such a node is lost, the service waits for `holdfast node confirm-down`"

// checkPairDevices is checkProofs for a pair, where neither a lease nor a watchdog nor a fabric device proves anything.
func (fc *fileContext) checkPairDevices(settings *spec.Settings, p *spec.Policy, instances []outline) {
	var lacking []string
	for _, in := range instances {
		if settings.Nodes[in.node].FenceProof() != spec.ProofDevice && (p.Orchestrate == spec.OrchestrateHA || in.proof != spec.ProofLease) {
			lacking = append(lacking, in.node)
		}
	}
	if lacking != nil {
		fc.found.warnf(fc.file.placeOf("orchestrate"),
			"a pair needs a fence device or a witness to fail over unattended, and no device can switch off %s; "+waitsForOperator,
			strings.Join(lacking, " or "))
	}
}

// checkProofs warns of the nodes whose loss the service would have to wait out.
func (fc *fileContext) checkProofs(settings *spec.Settings, instances []outline) {
	lacking := map[spec.Proof][]string{}
	for _, in := range instances {
		node, _ := fc.member(in.node, len(instances))
		if !settings.Nodes[in.node].FenceProof().Covers(in.proof) && (in.proof == spec.ProofDevice || !node.Watchdog) {
			lacking[in.proof] = append(lacking[in.proof], in.node)
		}
	}
	at := fc.file.placeOf("fencing")
	if nodes := slices.Concat(lacking[spec.ProofFabric], lacking[spec.ProofWatchdog]); len(nodes) > 0 {
		hint := whyNotLease(instances)
		if settings.Nodes[nodes[0]].FenceProof() == spec.ProofFabric {
			hint = ". A fabric device counts only with fencing = fabric"
		}
		fc.found.warnf(at,
			"a takeover needs a fence device or a watchdog, and there is neither for %s; "+waitsForOperator+"%s", listNames(nodes), hint)
	}
	if nodes := lacking[spec.ProofDevice]; nodes != nil {
		if !fc.file.sets("fencing") {
			at = fc.file.placeOf("stonith")
		}
		fc.found.warnf(at, "a takeover needs a fence device, and there is none for %s; "+waitsForOperator, listNames(nodes))
	}
}
