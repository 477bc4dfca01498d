package placement

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Summary is a service's state across the cluster.
type Summary struct {
	Path   spec.Path
	Status spec.Status
	// RunningOn is in installation order, and never nil.
	RunningOn []string
	Failures  []FailureCount
}

// FailureCount sums up the failures on one node that have not been cleared.
type FailureCount struct {
	Node  string
	Count int
	// RuledOut is set if the node has given up on the service.
	RuledOut bool
	// Expires is when the last of them does, by that node's clock.
	Expires time.Time
}

// Summarize gives the state of every service, in the order of the input.
func Summarize(input *Input) []Summary {
	summaries := make([]Summary, len(input.Services))
	for i, svc := range input.Services {
		summaries[i] = input.summarize(svc)
	}
	return summaries
}

func (s *Input) summarize(svc *Service) Summary {
	summary := Summary{Path: svc.Path, RunningOn: []string{}}
	up, warn, testable, partly := 0, false, false, false
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if failures := svc.failureCount(node.Name); failures.Count > 0 {
			summary.Failures = append(summary.Failures, failures)
		}
		report := svc.Instances[node.Name]
		if report == nil {
			continue
		}
		// What a lost node last said shows only that there is something to test.
		testable = testable || report.Avail != spec.NotApplicable && report.Avail != spec.Undefined && report.Avail != ""
		if report.Epoch != node.Epoch || !s.live(node) {
			continue
		}
		warn = warn || report.Avail == spec.Warn || failedPhase(report.Phase)
		partly = partly || slices.ContainsFunc(report.Resources, func(r cluster.ResourceStatus) bool {
			return r.Status == spec.Up && !r.Optional
		})
		if s.runsOn(svc, node) {
			summary.RunningOn = append(summary.RunningOn, node.Name)
			if available(report) {
				up++
			}
		} else if report.Phase == cluster.Idle && report.Avail == spec.Up {
			// Resources are up that no slot accounts for.
			warn = true
		}
	}
	policy := svc.Policy
	switch {
	case warn, partly && up == 0: // as in a start or a stop that hangs
		summary.Status = spec.Warn
	case !testable:
		summary.Status = spec.NotApplicable
	case up == 0:
		summary.Status = spec.Down
	case policy != nil && !svc.flex() && up > 1,
		svc.flex() && (up < max(policy.FlexMin, s.target(svc)) || policy.FlexMax > 0 && up > policy.FlexMax):
		summary.Status = spec.Warn
	default:
		summary.Status = spec.Up
	}
	return summary
}

func (s *Service) failureCount(node string) FailureCount {
	failures, final := s.failures(node)
	result := FailureCount{Node: node, Count: failures, RuledOut: final != nil}
	if failures > 0 {
		for _, failure := range s.Instances[node].Failures {
			if failure.Cleared >= s.Intent.ClearedFor(node).Cleared && failure.Expires.After(result.Expires) {
				result.Expires = failure.Expires
			}
		}
	}
	return result
}
