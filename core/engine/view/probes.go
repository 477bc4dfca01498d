package view

import (
	"iter"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// ProbeResults yields every allowed node with its result of a probe.
func (v *View) ProbeResults(probe string) iter.Seq2[string, cluster.ProbeResult] {
	return func(yield func(string, cluster.ProbeResult) bool) {
		for _, allowed := range v.allowed {
			if !yield(allowed.Node, v.probeResult(allowed.Node, probe)) {
				return
			}
		}
	}
}

// probeResult is pending unless a live node has reported one in its present epoch.
func (v *View) probeResult(node, probe string) cluster.ProbeResult {
	result := v.NodeReport(node).Probe(probe)
	if member, joined := v.Live.Member(node); !joined || !member.Live() || result.Epoch != member.Epoch {
		return cluster.ProbeResult{Name: probe, State: cluster.ProbePending}
	}
	return result
}

func (v *View) placementProbes(node string) (probes []placement.Probe) {
	for _, defined := range v.settings.Nodes[node].Probes {
		result := v.probeResult(node, defined.Name)
		probe := placement.Probe{Name: defined.Name, State: result.State, Reason: result.Why()}
		for _, other := range result.FailedAfter {
			// The other takes its word back at its first failure, which may be newer than this node's report.
			if v.probeResult(other, defined.Name).PassedAfter[node] == result.Failure {
				probe.Healthier = append(probe.Healthier, other)
			}
		}
		probes = append(probes, probe)
	}
	return probes
}
