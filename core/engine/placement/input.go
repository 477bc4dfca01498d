// Package placement decides where services run, and says why. It reads no clock
// and does no I/O, so agents that hold the same input decide the same.
package placement

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Input is all that placement knows of the cluster. Nothing in this package changes one.
// Its JSON is what `simulate` saves and loads.
type Input struct {
	// Cluster is the id within which fencing tokens rise.
	Cluster string `json:"cluster_id,omitempty"`
	// Nodes are in installation order.
	Nodes []Node `json:"nodes"`
	// Services are sorted by path.
	Services  []*Service             `json:"services"`
	Domains   map[string]spec.Domain `json:"domains,omitempty"`
	Evictions []*cluster.Eviction    `json:"departures,omitempty"`
	// Consul is nil where its servers are not known, as in a view. Only forecasts read it.
	Consul *Consul `json:"consul,omitempty"`

	// positions indexes Nodes by name, in a planner's own copy of a large input.
	positions map[string]int
}

// Node is one allowed node.
type Node struct {
	Name string `json:"name"`
	// State is empty for a node that has never joined.
	State cluster.MemberState `json:"state,omitempty"`
	Epoch cluster.Epoch       `json:"epoch,omitempty"`
	// Machine is the hardware that bears the name in that epoch.
	Machine string `json:"machine,omitempty"`
	// Peers are those that its lease counts on. They are left out if that is every other member.
	Peers []cluster.Peer `json:"peers,omitempty"`
	// Partner is set in place of those in a pair. Only forecasts read it.
	Partner cluster.Partner `json:"partner,omitzero"`
	// Newcomer nodes own nothing until a member that ran alone has named them.
	Newcomer bool `json:"newcomer,omitempty"`
	Witness  bool `json:"witness,omitempty"`
	Frozen   bool `json:"frozen,omitempty"`
	Drained  bool `json:"drained,omitempty"`
	// FrozenWithCluster says why it is Frozen.
	FrozenWithCluster bool `json:"frozen_with_cluster,omitempty"`

	Env       string       `json:"env,omitempty"`
	AllowEnvs []string     `json:"allow_envs,omitempty"`
	Load      cluster.Load `json:"load,omitzero"`
	// Probes are those that it runs, sorted by name.
	Probes []Probe `json:"probes,omitempty"`

	// HasFabricDevice, HasFenceDevice and Watchdog say which proofs its loss would bring.
	HasFabricDevice bool             `json:"has_fabric_device,omitempty"`
	HasFenceDevice  bool             `json:"has_fence_device,omitempty"`
	Watchdog        cluster.Duration `json:"watchdog,omitzero"`
}

// Service is everything stored about one service.
type Service struct {
	Path spec.Path `json:"path"`
	// Policy is nil if the file cannot be read, and Unreadable then says why.
	Policy     *spec.Policy   `json:"policy,omitempty"`
	Unreadable string         `json:"unreadable,omitempty"`
	Intent     cluster.Intent `json:"intent"`
	// Slots are sorted by number. One that was never taken is absent.
	Slots []*cluster.Slot `json:"slots,omitempty"`
	// Instances are by node. A report counts only in the epoch that it names.
	Instances map[string]*cluster.Instance `json:"instances,omitempty"`
}

// CanBeFenced reports whether the node has a device that would give a proof.
func (n *Node) CanBeFenced(need spec.Proof) bool {
	return n.HasFenceDevice || n.HasFabricDevice && spec.ProofFabric.Covers(need)
}
