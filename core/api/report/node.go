package report

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// NodeState is where a node stands in the cluster.
type NodeState string

// The node states.
const (
	NodeUp      NodeState = "up"
	NodeLeaving NodeState = "leaving"
	NodeLeft    NodeState = "left"
	// NodeDown nodes were evicted.
	NodeDown NodeState = "down"
	// NodeJoining is what an agent says of its own node between epochs.
	NodeJoining     NodeState = "joining"
	NodeNeverJoined NodeState = "never joined"
)

// Nodes is what `node list` prints.
type Nodes struct {
	Nodes []Node `json:"nodes"`
}

// Node is one entry of the allow list, with what is known of that node.
type Node struct {
	Name    string    `json:"name"`
	State   NodeState `json:"state"`
	Frozen  bool      `json:"frozen,omitempty"`
	Drained bool      `json:"drained,omitempty"`
	Witness bool      `json:"witness,omitempty"`
	Revoked bool      `json:"revoked,omitempty"`

	Epoch    cluster.Epoch     `json:"epoch,omitempty"`
	Address  string            `json:"address,omitempty"`
	Key      string            `json:"key"`
	Version  string            `json:"version,omitempty"`
	Lease    cluster.Duration  `json:"lease,omitzero"`
	Watchdog cluster.Duration  `json:"watchdog,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`

	// FeatureLevel is 0 for a node that never joined. Outdated is set if that of the answering agent is higher.
	FeatureLevel spec.Level `json:"feature_level,omitempty"`
	Outdated     bool       `json:"outdated,omitempty"`

	// Eviction is the latest eviction, while a slot still names its epoch.
	Eviction *Eviction `json:"departure,omitempty"`
	// FenceDevices are those that cluster.conf gives it.
	FenceDevices []FenceDevice `json:"fence_devices,omitempty"`
	// FailingFenceChecks are the devices that would not fence this node.
	FailingFenceChecks []FenceCheck `json:"failing_fence_checks,omitempty"`
	LastReset          string       `json:"last_reset,omitempty"`
	// Probes are those that the node runs. They are pending while it is no member, or the agent is out of touch.
	Probes []Probe `json:"probes,omitempty"`
}

// Eviction is an eviction, and how far the node is proved harmless.
type Eviction struct {
	Epoch      cluster.Epoch `json:"epoch"`
	Reason     string        `json:"reason"`
	Proof      spec.Proof    `json:"proof,omitempty"`
	FenceError string        `json:"fence_error,omitempty"`
}

// FenceDevice is one way to fence a node.
type FenceDevice struct {
	Name string `json:"name"`
	// Level counts from 1. Levels are tried in order, and every device of one must succeed.
	Level int `json:"level"`
	// Agent is empty for a command.
	Agent string `json:"agent,omitempty"`
	// Fabric devices cut the node off from its storage, and leave it running.
	Fabric bool `json:"fabric,omitempty"`
}

// FenceTest is what `node fence --test` prints.
type FenceTest struct {
	Node   string       `json:"node"`
	Checks []FenceCheck `json:"checks"`
}

// FenceCheck is one node's test of a fence device.
type FenceCheck struct {
	Device string `json:"device"`
	From   string `json:"from"`
	Error  string `json:"error,omitempty"`
}

// ListNodes describes the allowed nodes, in installation order, as an agent sees them.
func (c Cluster) ListNodes(agent Agent) []Node {
	nodes := make([]Node, len(c.Nodes))
	for i, node := range c.Nodes {
		nodes[i] = c.describeNode(node)
		if agent.Trouble != "" { // results reach the view through Consul, the node's own too
			nodes[i].Probes = each(node.Probes, func(p placement.Probe) Probe { return Probe{Name: p.Name, State: cluster.ProbePending} })
		}
		if node.Name == agent.Node && !agent.Member {
			nodes[i].State = NodeJoining
		}
	}
	return nodes
}

func (c Cluster) describeNode(node placement.Node) Node {
	details := c.details[node.Name]
	described := Node{
		Name: node.Name, State: stateOf(node), Frozen: node.Frozen, Drained: node.Drained, Witness: node.Witness,
		Epoch: node.Epoch, Key: details.key, Revoked: details.key == "", Version: details.report.Version, Watchdog: node.Watchdog,
		Labels: details.labels, LastReset: details.report.LastReset, Probes: each(node.Probes, probeOf),
	}
	if details.member != nil {
		described.Address, described.Lease = details.member.Address, details.member.Terms.Lease
		described.FeatureLevel = details.member.FeatureLevel()
		described.Outdated = described.FeatureLevel < spec.BuildLevel && (details.member.Live() || !described.Revoked)
	}
	for i, level := range details.fenceLevels {
		for _, d := range level {
			described.FenceDevices = append(described.FenceDevices, FenceDevice{Name: d.Name, Level: i + 1, Agent: d.Agent, Fabric: d.Fabric})
		}
	}
	for _, d := range c.Evictions {
		if d.Node == node.Name {
			described.Eviction = &Eviction{Epoch: d.Epoch, Reason: d.Reason, Proof: d.Proof, FenceError: d.FenceError}
		}
	}
	for _, checker := range c.Nodes {
		for _, check := range c.details[checker.Name].report.FenceChecks {
			if checker.Live() && check.Target == node.Name && check.Error != "" {
				described.FailingFenceChecks = append(described.FailingFenceChecks, FenceCheck{
					Device: check.Device, From: checker.Name, Error: strings.TrimPrefix(check.Error, check.Device+": "),
				})
			}
		}
	}
	return described
}

func stateOf(node placement.Node) NodeState {
	switch node.State {
	case cluster.Active:
		return NodeUp
	case cluster.Leaving:
		return NodeLeaving
	case cluster.Left:
		return NodeLeft
	case cluster.Evicted:
		return NodeDown
	}
	return NodeNeverJoined
}
