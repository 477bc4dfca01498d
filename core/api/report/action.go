package report

import (
	"cmp"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Action is a start, a stop or another call that holds a service up, and is taking long.
type Action struct {
	Service  spec.Path `json:"service"`
	Node     string    `json:"node"`
	Kind     string    `json:"kind"`
	Resource string    `json:"resource,omitempty"`
	// Began is by that node's clock.
	Began time.Time `json:"began"`
	// Limit is 0 for none.
	Limit  cluster.Duration `json:"limit,omitzero"`
	Remedy string           `json:"remedy"`
	// Hint names a likely cause.
	Hint string `json:"hint,omitempty"`
}

// What is such as "the stop of app#1".
func (a Action) What() string { return cluster.Action{Kind: a.Kind, Resource: a.Resource}.String() }

func actionsOf(input *placement.Input, service *placement.Service) (actions []Action) {
	for _, node := range input.Nodes {
		if report := service.CurrentReport(node); report != nil && report.Action.Kind != "" {
			a := report.Action
			actions = append(actions, Action{
				Service: service.Path, Node: node.Name, Kind: a.Kind, Resource: a.Resource, Began: a.Began, Limit: a.Limit,
				Remedy: "holdfast abort --force " + string(service.Path), Hint: cmp.Or(a.Cause, placement.ForegroundHint(report)),
			})
		}
	}
	return actions
}

// actionsOfGroup lists those of a service and of its subgroups.
func actionsOfGroup(input *placement.Input, path spec.Path) []Action {
	service := input.FindService(path)
	if service == nil {
		return nil
	}
	actions := actionsOf(input, service)
	if service.Policy != nil {
		for _, path := range service.Policy.Subgroups {
			if sub := input.FindService(path); sub != nil {
				actions = append(actions, actionsOf(input, sub)...)
			}
		}
	}
	return actions
}
