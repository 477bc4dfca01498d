// Package report turns an agent's view into the documents that the CLI prints.
// Their JSON is public. It does no I/O and reads no clock.
package report

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Cluster is what reports need of a view. It never changes, so any goroutine may read it.
type Cluster struct {
	*placement.Snapshot
	name    string
	details map[string]nodeDetails
}

type nodeDetails struct {
	key    string
	member *cluster.Member
	report cluster.NodeReport
	labels map[string]string
}

// Capture takes from a view what reports need.
func Capture(v *view.View) Cluster {
	c := Cluster{Snapshot: v.Snapshot(), name: v.Settings().Name, details: map[string]nodeDetails{}}
	for _, allowed := range v.Allowed() {
		member, _ := v.Live.Member(allowed.Node)
		details := nodeDetails{key: allowed.Key, member: member.Member, report: v.NodeReport(allowed.Node), labels: v.NodeIntent(allowed.Node).Labels}
		if settings, known := v.Settings().Nodes[allowed.Node]; known {
			details.labels = settings.Labels
		}
		c.details[allowed.Node] = details
	}
	return c
}

// Decisions are those of a plan, by service.
type Decisions map[spec.Path]placement.Decision

// Decide runs placement, as the agents do.
func Decide(snapshot *placement.Snapshot) Decisions {
	decisions := Decisions{}
	for _, decision := range placement.Place(snapshot).Decisions {
		decisions[decision.Service] = decision
	}
	return decisions
}

func (c Cluster) service(path spec.Path) *placement.Service {
	i, found := slices.BinarySearchFunc(c.Services, path, func(s *placement.Service, path spec.Path) int {
		return strings.Compare(string(s.Path), string(path))
	})
	if !found {
		return nil
	}
	return c.Services[i]
}

func (c Cluster) node(name string) placement.Node {
	if i := slices.IndexFunc(c.Nodes, func(n placement.Node) bool { return n.Name == name }); i >= 0 {
		return c.Nodes[i]
	}
	return placement.Node{Name: name}
}

func live(node placement.Node) bool {
	return node.State == cluster.Active || node.State == cluster.Leaving
}

// currentReport is nil unless a live node has reported in its present epoch.
func currentReport(service *placement.Service, node placement.Node) *cluster.Instance {
	if report := service.Instances[node.Name]; report != nil && live(node) && report.Epoch == node.Epoch {
		return report
	}
	return nil
}

func heldSlot(service *placement.Service, node string) *cluster.Slot {
	for _, slot := range service.Slots {
		if slot.Held() && slot.Owner == node {
			return slot
		}
	}
	return nil
}

func candidate(service *placement.Service, node placement.Node) bool {
	policy := service.Policy
	return policy != nil && !node.Witness && (slices.Contains(policy.Nodes, node.Name) || slices.Contains(policy.DRPNodes, node.Name))
}

// Owners lists the live nodes that hold one of a service's slots.
func (c Cluster) Owners(path spec.Path) []string {
	var owners []string
	if service := c.service(path); service != nil {
		for _, node := range c.Nodes {
			if slot := heldSlot(service, node.Name); slot != nil && live(node) && slot.Epoch == node.Epoch {
				owners = append(owners, node.Name)
			}
		}
	}
	return owners
}

// Hosts lists the live nodes that may have run a service.
func (c Cluster) Hosts(path spec.Path) []string {
	var hosts []string
	if service := c.service(path); service != nil {
		for _, node := range c.Nodes {
			if live(node) && (candidate(service, node) || service.Instances[node.Name] != nil) {
				hosts = append(hosts, node.Name)
			}
		}
	}
	return hosts
}
