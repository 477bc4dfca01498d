package main

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// probeRows are the grid's rows for the probes.
func probeRows(nodes []report.Node) (rows [][]cell) {
	byName := map[string][]cell{}
	for i, node := range nodes {
		for _, probe := range node.Probes {
			if byName[probe.Name] == nil {
				byName[probe.Name] = slices.Repeat([]cell{{"-", faint}}, len(nodes))
			}
			byName[probe.Name][i] = probeCell(probe)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		rows = append(rows, append([]cell{{"probe#" + name, faint}, {}}, byName[name]...))
	}
	return rows
}

func probeCell(probe report.Probe) cell {
	switch probe.State {
	case cluster.ProbePassing:
		return cell{string(probe.State), green}
	case cluster.ProbeFailing:
		return cell{string(probe.State), red}
	}
	return cell{"?", faint}
}

func renderProbeNotes(t *text, node report.Node) {
	for _, probe := range node.Probes {
		if probe.State == cluster.ProbeFailing {
			t.paint(red, "%s: the probe %s fails: %s", node.Name, probe.Name, probe.Reason)
		}
	}
}
