package report

import (
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Unknown is the status of a service that may be running on a node of which the agent has no news.
const Unknown spec.Status = "unknown"

// The states that only an agent out of touch gives.
const (
	// NodeIsolated is its own node, once that has lost its majority.
	NodeIsolated NodeState = "isolated"
	// NodeUnknown is a node of which it has no news.
	NodeUnknown NodeState = "unknown"
)

// Firsthand is what an agent knows without Consul.
type Firsthand struct {
	// Isolated is set once it has lost its majority, and so its lease.
	Isolated bool
	// Heard are the peers that still call it.
	Heard map[string]bool
	// Reports are of its own node, as of now.
	Reports map[spec.Path]*cluster.Instance
}

// Known is the cluster as one agent can answer for it.
type Known struct {
	cluster         Cluster
	agent           Agent
	isolated        bool
	unknownNodes    map[string]bool
	unknownServices map[spec.Path]bool
}

// SeenBy is for an agent that is in touch with Consul.
func (c Cluster) SeenBy(agent Agent) Known { return Known{cluster: c, agent: agent} }

// Corrected is for an agent whose view stands still, or whose partner is silent. Its own node is as it finds it. While it has its
// lease, nobody can have taken its services, and the peers that it hears are as they last were. Of any other node it knows nothing.
func (c Cluster) Corrected(agent Agent, known Firsthand) Known {
	input := *c.Input
	k := Known{agent: agent, isolated: known.Isolated && !agent.Leased, unknownNodes: map[string]bool{}, unknownServices: map[spec.Path]bool{}}
	if k.isolated = k.isolated && input.FindNode(agent.Node).Partner.Node == ""; k.isolated { // a pair's leases need no majority
		k.agent.Trouble = "it has lost its majority, so it stops all its services until it has that again. " + agent.Trouble
	}
	for _, node := range input.Nodes {
		silent := !known.Heard[node.Name] || agent.PartnerTrouble != ""
		if node.Name != agent.Node && node.State != "" && (!agent.Leased || node.Live() && silent) {
			k.unknownNodes[node.Name] = true
		}
	}
	input.Services = make([]*placement.Service, len(c.Services))
	for i, seen := range c.Services {
		service := *seen
		service.Instances = map[string]*cluster.Instance{}
		for name, report := range seen.Instances {
			if !k.unknownNodes[name] && name != agent.Node {
				service.Instances[name] = report
			}
		}
		if own := known.Reports[seen.Path]; own != nil {
			present := *own
			present.Epoch, service.Instances[agent.Node] = input.FindNode(agent.Node).Epoch, &present
		}
		if !agent.Leased {
			service.Slots = nil
		}
		for name := range k.unknownNodes {
			if seen.Lists(input.FindNode(name)) || seen.HeldBy(name) != nil {
				k.unknownServices[seen.Path] = true
			}
		}
		input.Services[i] = &service
	}
	c.Input = &input
	k.cluster = c
	return k
}

// Nodes is what `node list` prints.
func (k Known) Nodes() []Node {
	nodes := k.cluster.ListNodes(k.agent)
	for i := range nodes {
		switch node := &nodes[i]; {
		case k.unknownNodes[node.Name]:
			node.State, node.Eviction = NodeUnknown, nil
		case node.Name != k.agent.Node:
		case k.isolated:
			node.State = NodeIsolated
		case !k.agent.Leased && k.agent.Trouble != "":
			node.State = NodeJoining
		}
	}
	return nodes
}

// inDoubt reports whether a node without news could overturn a summary.
func (k Known) inDoubt(summary Summary) bool {
	return k.unknownServices[summary.Path] && len(summary.RunningOn) == 0
}

// Status is [Cluster.Status], as far as the agent can know it.
func (k Known) Status(selected []spec.Path) Status {
	status := k.cluster.Status(k.agent, selected)
	status.Nodes = k.Nodes()
	for i := range status.Services {
		if service := &status.Services[i]; k.inDoubt(service.Summary) {
			service.Status, service.Wait = Unknown, nil
		}
	}
	return status
}

// Explain gives placement's reasons, as far as the agent can know them.
func (k Known) Explain(path spec.Path) Explanation {
	e, self := NewExplanation(placement.Explain(k.cluster.Input, path), k.agent), k.agent.Node
	e.Actions = actionsOfGroup(k.cluster.Input, path)
	if k.inDoubt(e.Summary) {
		here := " does not run it"
		if own := k.cluster.FindService(path).Instances[self]; own != nil && own.Phase != cluster.Idle {
			here = " reports it " + string(own.Phase)
		}
		e.Status, e.Why = Unknown, self+here+", and cannot tell whether another node runs it; ask one of those"
		e.Nodes, e.Decision = []Verdict{}, Decision{Service: path}
	}
	for i, verdict := range e.Nodes {
		if k.unknownNodes[verdict.Node] {
			e.Nodes[i] = Verdict{Node: verdict.Node, Rule: placement.RuleMembership, Reason: self + " has no news of " + verdict.Node}
		}
	}
	return e
}
