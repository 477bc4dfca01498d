package report

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// PairState says whether a pair could do without either node.
type PairState string

// The states of a pair.
const (
	// PairRedundant: each node could carry on without the other.
	PairRedundant PairState = "redundant"
	// PairForming: both are members, and one has yet to get Consul's data or its vote.
	PairForming PairState = "forming"
	// PairAlone: one has left, is drained, or has been proved off.
	PairAlone PairState = "alone"
	// PairDegraded: both count as members, but the agent is out of touch with its partner or with Consul.
	PairDegraded PairState = "degraded"
)

// PairStates lists them all.
var PairStates = []PairState{PairRedundant, PairForming, PairAlone, PairDegraded}

// Pair is a cluster of two nodes with the managed Consul.
type Pair struct {
	State PairState `json:"state"`
	// Nodes are in installation order.
	Nodes []string `json:"nodes"`
	// Away are those of them that are no members now, are leaving, or have been drained.
	Away []string `json:"away,omitempty"`
}

// Pair is nil unless the agent's node is one of a pair.
func (c Cluster) Pair(agent Agent) *Pair {
	partner := c.partnerOf(agent.Node)
	if !agent.ManagedConsul || partner == nil {
		return nil
	}
	pair := &Pair{State: PairForming}
	for _, node := range c.Nodes {
		if slices.Contains([]string{agent.Node, partner.Node}, node.Name) {
			if pair.Nodes = append(pair.Nodes, node.Name); node.State != cluster.Active || c.details[node.Name].rests {
				pair.Away = append(pair.Away, node.Name)
			}
		}
	}
	switch own, other := c.FindNode(agent.Node), c.FindNode(partner.Node); {
	case agent.PartnerTrouble != "":
		pair.State = PairDegraded
	case len(pair.Away) > 0:
		pair.State = PairAlone
	case agent.Trouble != "":
		pair.State = PairDegraded
	case readyFor(own, other) && readyFor(other, own):
		pair.State = PairRedundant
	}
	return pair
}

// readyFor reports whether a node could carry on after the loss of the other, in that one's present epoch.
func readyFor(node, other placement.Node) bool {
	return node.Partner == cluster.Partner{Node: other.Name, Epoch: other.Epoch, Ready: true}
}
