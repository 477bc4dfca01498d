package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// FindService returns nil for a service that does not exist.
func (s *Input) FindService(path spec.Path) *Service { return s.service(path) }

// FindNode returns a node that has never joined for a name that is not allowed.
func (s *Input) FindNode(name string) Node {
	if node := s.node(name); node != nil {
		return *node
	}
	return Node{Name: name}
}

// Owners lists the live nodes that hold one of a service's slots.
func (s *Input) Owners(path spec.Path) []string {
	var owners []string
	if service := s.service(path); service != nil {
		for _, node := range s.Nodes {
			if slot := service.HeldBy(node.Name); slot != nil && node.Live() && slot.Epoch == node.Epoch {
				owners = append(owners, node.Name)
			}
		}
	}
	return owners
}

// Live reports whether the node is a member whose epoch has not ended.
func (n *Node) Live() bool { return n.State == cluster.Active || n.State == cluster.Leaving }

// CurrentReport is nil unless a live node has reported in its present epoch.
func (s *Service) CurrentReport(node Node) *cluster.Instance {
	if report := s.Instances[node.Name]; report != nil && node.Live() && report.Epoch == node.Epoch {
		return report
	}
	return nil
}

// HeldBy is the slot that a node holds, in any epoch, or nil.
func (s *Service) HeldBy(node string) *cluster.Slot {
	for _, slot := range s.Slots {
		if slot.Held() && slot.Owner == node {
			return slot
		}
	}
	return nil
}

// Lists reports whether the service's file names the node as one to run on.
func (s *Service) Lists(node Node) bool {
	return s.Policy != nil && !node.Witness && (slices.Contains(s.Policy.Nodes, node.Name) || slices.Contains(s.Policy.DRPNodes, node.Name))
}

// Available reports whether an instance that runs counts as up.
func Available(report *cluster.Instance) bool { return available(report) }
