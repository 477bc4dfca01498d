package placement

import (
	"fmt"
	"slices"
	"strings"
)

// Consul says where Consul's servers are.
type Consul struct {
	Managed bool           `json:"managed,omitempty"`
	Servers []ConsulServer `json:"servers"`
}

// ConsulServer is one of Raft's peers.
type ConsulServer struct {
	// Node is empty for a server on a machine outside the cluster.
	Node string `json:"node,omitempty"`
	Down bool   `json:"down,omitempty"`
}

// QuorumLoss says why Consul would take no writes, so that nothing could start or move.
type QuorumLoss struct {
	Reason string
	// Until says what ends it, and Remedy is the command in that, if there is one.
	Until, Remedy string
}

// QuorumLossWithout is nil if Consul would outlast the failure of these nodes, or would come back by itself.
func (s *Input) QuorumLossWithout(failed ...string) *QuorumLoss {
	left := s.survivors(failed)
	if len(left) == 0 {
		return &QuorumLoss{Reason: "no member would be left", Until: "one is back"}
	}
	if len(left) > 1 || !slices.Contains(failed, left[0].Partner.Node) {
		return s.Consul.lossWithout(failed)
	}
	survivor, lost := left[0].Name, s.FindNode(left[0].Partner.Node)
	switch {
	case !lost.Live():
		return nil
	case !left[0].Partner.Ready:
		return &QuorumLoss{
			Reason: fmt.Sprintf("the pair is not redundant yet, so %s could not carry on without %s", survivor, lost.Name),
			Until:  lost.Name + " is back",
		}
	case !lost.HasFenceDevice:
		return &QuorumLoss{
			Reason: fmt.Sprintf("in a pair only a power fence device proves a node off, and %s has none", lost.Name),
			Until:  fmt.Sprintf("%s is back, or is confirmed down on %s", lost.Name, survivor), Remedy: confirmDown(lost.Name),
		}
	}
	return nil
}

func (s *Input) survivors(failed []string) (left []*Node) {
	for i := range s.Nodes {
		if node := &s.Nodes[i]; s.live(node) && !slices.Contains(failed, node.Name) {
			left = append(left, node)
		}
	}
	return left
}

func (c *Consul) lossWithout(failed []string) *QuorumLoss {
	if c == nil {
		return nil
	}
	up, struck := 0, false
	var remedies []string
	for _, server := range c.Servers {
		fails := !server.Down && slices.Contains(failed, server.Node)
		if struck = struck || fails; fails || server.Down {
			remedies = append(remedies, confirmDown(server.Node))
		} else {
			up++
		}
	}
	if !struck || 2*up > len(c.Servers) {
		return nil
	}
	loss := &QuorumLoss{
		Reason: fmt.Sprintf("Consul would have no quorum, with %d of its %s", up, count(len(c.Servers), "server")),
		Until:  "most of its servers are back, or it has been recovered with its own tools",
	}
	if len(c.Servers) == 1 {
		loss.Reason = "Consul would lose its only server, and with that its quorum"
	}
	if c.Managed {
		loss.Until = "most of its servers are back, or the cluster has been recovered on a survivor"
		loss.Remedy = strings.Join(append(remedies, "holdfast cluster recover"), " && ")
	}
	return loss
}

func confirmDown(node string) string { return "holdfast node confirm-down " + node }
