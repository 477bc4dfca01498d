package doctor

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// CheckProbe finds probes that fail, or that no service names.
const CheckProbe Check = "probe"

func (e *examination) probes() {
	named, unused := map[string]bool{}, map[string]bool{}
	for _, service := range e.Input.Services {
		if service.Policy != nil {
			for _, probe := range service.Policy.Probes {
				named[probe] = true
			}
		}
	}
	for _, node := range e.Input.Nodes {
		for _, probe := range node.Probes {
			severity := Problem
			if !named[probe.Name] {
				severity, unused[probe.Name] = Warning, true
			}
			if probe.State == cluster.ProbeFailing {
				e.add(Finding{
					severity, CheckProbe, node.Name, "", fmt.Sprintf("%s fails the probe %s (%s)", node.Name, probe.Name, probe.Reason),
					"repair what it checks there, or correct [probe#" + probe.Name + "] with `holdfast config edit cluster`",
				})
			}
		}
	}
	for _, probe := range slices.Sorted(maps.Keys(unused)) {
		e.add(Finding{
			Warning, CheckProbe, "", "", "no service names the probe " + probe + ", so its failure moves nothing",
			"add it to `probes` in the services that need it",
		})
	}
}
