package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (e *examination) fencing(service *placement.Service) {
	if service.Policy == nil {
		e.add(Finding{
			Problem, CheckFailover, "", service.Path,
			fmt.Sprintf("the file of %s cannot be read: %s", service.Path, service.Unreadable), "apply it again",
		})
		return
	}
	if e.Pair != nil || len(service.Policy.Nodes)+len(service.Policy.DRPNodes) < 2 { // in a pair, all services need the same
		return
	}
	var nodes []string
	fix := "add a [fence#NAME] device to cluster.conf, or start the agents with --watchdog"
	for _, node := range e.Input.Nodes {
		instance := service.Instances[node.Name]
		if instance == nil || instance.Proof == "" || spec.ProofLease.Covers(instance.Proof) ||
			node.CanBeFenced(instance.Proof) || node.Watchdog > 0 && spec.ProofWatchdog.Covers(instance.Proof) {
			continue
		}
		if instance.Proof == spec.ProofDevice {
			fix = "add a [fence#NAME] device to cluster.conf"
		}
		nodes, e.unprovable[loss{service.Path, node.Name}] = append(nodes, node.Name), true
	}
	if nodes != nil {
		e.add(Finding{
			Problem, CheckFencing, "", service.Path, fmt.Sprintf("%s would wait for an operator after the loss of %s, "+
				"as nothing could make sure that the node has stopped it", service.Path, strings.Join(nodes, " or ")), fix,
		})
	}
}

// failovers plays the loss of each node through placement, with what the checkups found.
func (e *examination) failovers() {
	input := withQuorum(e.withLacks())
	owners, instances := map[loss]bool{}, map[spec.Path]int{}
	for _, summary := range placement.Summarize(input) {
		instances[summary.Path] = len(summary.RunningOn)
		for _, node := range summary.RunningOn {
			owners[loss{summary.Path, node}] = true
		}
	}
	automatic := map[spec.Path]bool{}
	for _, service := range input.Services {
		automatic[service.Path] = service.Policy != nil && service.Policy.Orchestrate == spec.OrchestrateHA
	}
	now := map[spec.Path]bool{}
	for _, unmet := range placement.Simulate(input, placement.Change{}).Unmet {
		now[unmet.Service] = true
		e.add(Finding{
			Problem, CheckFailover, "", unmet.Service, fmt.Sprintf("%s is waiting now: %s", unmet.Service, unmet.Reason), fixFor(unmet),
		})
	}
	for _, node := range e.live {
		forecast := placement.Simulate(input, placement.Change{Fail: []string{node.Name}})
		left := map[spec.Path]int{}
		for _, summary := range forecast.Services {
			left[summary.Path] = len(summary.RunningOn)
		}
		for _, unmet := range forecast.Unmet {
			at := loss{unmet.Service, node.Name}
			if now[unmet.Service] || e.unprovable[at] || !owners[at] {
				continue
			}
			finding := Finding{Warning, CheckFailover, node.Name, unmet.Service, "", fixFor(unmet)}
			if needsProof(unmet) { // its remedy is for after the loss, and the node is alive
				finding.Fix = "add a [fence#NAME] device for " + node.Name + " to cluster.conf"
			}
			outcome := "be short of an instance"
			if left[unmet.Service] >= instances[unmet.Service] {
				outcome = "run, but not as it should,"
			}
			if unmet.Down {
				outcome = "have nowhere to go"
				if automatic[unmet.Service] {
					finding.Severity = Problem
				} else {
					finding.Fix = "set orchestrate = ha, if it should fail over"
				}
			}
			finding.Message = fmt.Sprintf("%s would %s if %s failed: %s", unmet.Service, outcome, node.Name, unmet.Reason)
			e.add(finding)
		}
	}
}

func needsProof(unmet placement.Unmet) bool {
	return strings.HasPrefix(unmet.Remedy, confirmDown) || strings.HasPrefix(unmet.Remedy, "holdfast node fence ")
}

func fixFor(unmet placement.Unmet) string {
	if node, confirms := strings.CutPrefix(unmet.Remedy, confirmDown); confirms {
		return "bring " + node + " back; or make sure that it is off, and only then run `" + unmet.Remedy + "`"
	}
	return cmp.Or(unmet.Remedy, "see what rules the other nodes out with `holdfast explain "+string(unmet.Service)+"`")
}

func (e *examination) withLacks() *placement.Input {
	input := *e.Input
	input.Services = slices.Clone(input.Services)
	for i, original := range input.Services {
		service := *original
		service.Instances = maps.Clone(service.Instances)
		for node, instance := range original.Instances {
			if lack := e.Checkups[node].Lacks[service.Path]; lack != "" && instance.Phase == cluster.Idle {
				unfit := *instance
				unfit.Unfit, service.Instances[node] = lack, &unfit
			}
		}
		input.Services[i] = &service
	}
	return &input
}
