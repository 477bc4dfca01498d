package view

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// placing keeps the plan as new as the records.
type placing struct {
	placer *placement.Placer
	// nodes is the input of placement without the services.
	nodes *placement.Input
	plan  *placement.Decisions
	// unplaced are the changes that the placer has yet to get.
	unplaced map[spec.Path]*placement.Service
	// decided are the services with a new decision that [View.TakeDecided] has yet to give.
	decided map[spec.Path]bool
	lists   *lists
	// provisionings are the services that have one, and byLoad counts those that are placed by the load.
	provisionings []spec.Path
	byLoad        int
}

// lists take as long to make as there are services, so the first caller that needs one makes it.
// A view shares them with its frozen copies. There is no lock, as no reader may hold up the view's own goroutine.
type lists struct {
	paths atomic.Pointer[[]spec.Path]
	input atomic.Pointer[placement.Input]
}

func (v *View) replan(nodesChanged bool) {
	if nodesChanged {
		v.nodes = v.describeNodes()
	}
	plan, decided := v.placer.Update(v.nodes, v.unplaced)
	v.plan, v.unplaced, v.lists = plan, nil, &lists{}
	if v.decided == nil {
		v.decided = make(map[spec.Path]bool, len(decided))
	}
	for _, path := range decided {
		v.decided[path] = true
	}
}

// Plan is what placement decides on this view. It is the same value until something that placement reads changes.
func (v *View) Plan() *placement.Decisions { return v.plan }

// TakeDecided lists the services whose decisions were made again or dropped since the last call. It is for the view's owner.
func (v *View) TakeDecided() []spec.Path {
	decided := slices.Sorted(maps.Keys(v.decided))
	v.decided = nil
	return decided
}

// Paths lists the services, sorted.
func (v *View) Paths() []spec.Path {
	if paths := v.lists.paths.Load(); paths != nil {
		return *paths
	}
	var paths []spec.Path
	for service := range v.Services {
		paths = append(paths, service.Path)
	}
	v.lists.paths.Store(&paths)
	return paths
}

// Input is the whole input of placement. It is the same value until something changes.
func (v *View) Input() *placement.Input {
	if v.lists.input.Load() == nil {
		input := *v.nodes
		input.Services = make([]*placement.Service, 0, v.services.Len())
		for service := range v.Services {
			input.Services = append(input.Services, &service.Service)
		}
		v.lists.input.CompareAndSwap(nil, &input)
	}
	return v.lists.input.Load()
}

// InputOf has the nodes and those of these services that exist. It answers what does not depend on other services.
func (v *View) InputOf(paths ...spec.Path) *placement.Input {
	input := *v.nodes
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if service := v.Service(path); service != nil {
			input.Services = append(input.Services, &service.Service)
		}
	}
	return &input
}

func (v *View) describeNodes() *placement.Input {
	nodes := &placement.Input{Nodes: make([]placement.Node, len(v.allowed)), Domains: v.settings.Domains, Evictions: v.evictions}
	if v.Live.Identity != nil {
		nodes.Cluster = v.Live.Identity.ID
	}
	loners, members := v.Live.loners(), v.Live.count()
	for i, allowed := range v.allowed {
		nodes.Nodes[i] = v.placementNode(allowed.Node, loners, members)
	}
	return nodes
}

func (v *View) placementNode(name string, loners []string, members int) placement.Node {
	intent, settings := v.NodeIntent(name), v.settings.Nodes[name]
	node := placement.Node{
		Name: name, Frozen: intent.Frozen || v.ClusterFreeze() != nil, FrozenWithCluster: v.ClusterFreeze() != nil, Drained: intent.Drained,
		Env: settings.Env, AllowEnvs: settings.AllowEnvs, Load: v.NodeReport(name).Load, Probes: v.placementProbes(name),
		HasFenceDevice: settings.FenceProof() == spec.ProofDevice, HasFabricDevice: settings.FenceProof() == spec.ProofFabric,
	}
	if member, joined := v.Live.Member(name); joined {
		node.State, node.Epoch, node.Machine, node.Witness = member.State, member.Epoch, member.Machine, member.Witness
		node.Partner = member.Terms.Partner
		if node.Watchdog = member.Terms.Watchdog; len(member.Terms.Peers) < members-1 {
			node.Peers = member.Terms.Peers
		}
		node.Newcomer = slices.ContainsFunc(loners, func(loner string) bool { return loner != name })
	}
	return node
}
