// Package report has the documents that the CLI prints, and makes them from an agent's view.
// It does no I/O and reads no clock.
//
// Their JSON is public, so a document holds no struct of another package: no change to the engine or to a
// stored record can then alter it. testdata pins each. Fields may be added, and never renamed or removed.
package report

import (
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Cluster is what reports need of a view. It never changes, so any goroutine may read it.
type Cluster struct {
	*placement.Input
	name      string
	plan      *placement.Decisions
	details   map[string]nodeDetails
	partnerOf func(node string) *cluster.Member
}

type nodeDetails struct {
	key    string
	member *cluster.Member
	report cluster.NodeReport
	labels map[string]string
	// fenceLevels may hold secrets in their options.
	fenceLevels [][]spec.FenceDevice
	// rests is set for a drained member that has left its pair.
	rests bool
}

// Capture takes from a view what reports need.
func Capture(v *view.View) Cluster {
	c := Cluster{Input: v.Input(), name: v.Settings().Name, plan: v.Plan(), details: map[string]nodeDetails{}, partnerOf: v.Partner}
	for _, allowed := range v.Allowed() {
		member, _ := v.Live.Member(allowed.Node)
		details := nodeDetails{
			key: allowed.Key, member: member.Member, report: v.NodeReport(allowed.Node), labels: v.NodeIntent(allowed.Node).Labels,
		}
		details.rests = member.Member != nil && v.Rests(member.Member)
		if settings, known := v.Settings().Nodes[allowed.Node]; known {
			details.labels, details.fenceLevels = settings.Labels, settings.FenceLevels
		}
		c.details[allowed.Node] = details
	}
	return c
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

// each converts a list, and keeps nil apart from empty, as JSON does.
func each[From, To any](list []From, convert func(From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
