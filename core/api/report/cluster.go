// Package report turns an agent's view into the documents that the CLI prints.
// Their JSON is public. It does no I/O and reads no clock.
package report

import (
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

// Hosts lists the live nodes that may have run a service.
func (c Cluster) Hosts(path spec.Path) []string {
	var hosts []string
	if service := c.FindService(path); service != nil {
		for _, node := range c.Nodes {
			if node.Live() && (service.Lists(node) || service.Instances[node.Name] != nil) {
				hosts = append(hosts, node.Name)
			}
		}
	}
	return hosts
}
