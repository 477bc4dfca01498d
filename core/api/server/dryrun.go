package server

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// dryRun forecasts a command: it works out the intents that the command would store, and plays placement forward from them.
func (a *api) dryRun(s moment, request *agentv1.SimulateRequest) (*agentv1.SimulateResponse, error) {
	if s.agent.Trouble != "" {
		return nil, errors.New("this node cannot tell what the command would do: " + s.agent.Trouble)
	}
	if len(request.GetFail())+len(request.GetDrain())+len(request.GetApply())+len(request.GetFailProbes()) > 0 || request.GetSave() ||
		request.GetAct() != nil && request.GetActOnNode() != nil {
		return nil, errors.New("a command is simulated by itself, with no other change")
	}
	var forecast placement.Forecast
	var err error
	if act := request.GetAct(); act != nil {
		forecast, err = dryRunAction(s.view, act)
	} else {
		forecast, err = dryRunOnNode(s.view, request.GetActOnNode().GetVerb(), a.nodeOrOwn(request.GetActOnNode().GetNode()))
	}
	if err != nil {
		return nil, err
	}
	document, err := json.Marshal(report.Simulation{Validation: report.NewValidation(nil), Forecast: report.NewForecast(forecast)})
	return &agentv1.SimulateResponse{Document: document}, err
}

func dryRunAction(v *view.View, request *agentv1.ActRequest) (forecast placement.Forecast, err error) {
	action, selector := actionOf(request, ""), selectorOf(request.GetSelector())
	switch parts := action.Parts; {
	case selector.Empty():
		return placement.Forecast{}, errors.New("no service is selected")
	case !action.Verb.Simulable(), len(parts.IDs)+len(parts.Subsets)+len(parts.Tags) > 0:
		return forecast, errors.New("a dry run is for start, stop, restart, switch, giveback, freeze, thaw and clear, of whole services")
	}
	selected, err := selector.Resolve(v)
	if err != nil {
		return placement.Forecast{}, err
	}
	change := placement.Change{Intents: map[spec.Path]*cluster.Intent{}}
	for _, path := range selected {
		written, err := action.On(path)(v)
		if err != nil {
			return placement.Forecast{}, err
		}
		maps.Copy(change.Intents, written.Intents)
	}
	return placement.Simulate(v.Input(), change), nil
}

func dryRunOnNode(v *view.View, verb agentv1.NodeVerb, name string) (placement.Forecast, error) {
	if err := command.CheckNode(v, name); err != nil {
		return placement.Forecast{}, err
	}
	input := *v.Input()
	input.Nodes = slices.Clone(input.Nodes)
	node := &input.Nodes[slices.IndexFunc(input.Nodes, func(n placement.Node) bool { return n.Name == name })]
	switch verb {
	case agentv1.NodeVerb_NODE_VERB_DRAIN:
		node.Drained = true
	case agentv1.NodeVerb_NODE_VERB_UNDRAIN:
		node.Drained = false
	case agentv1.NodeVerb_NODE_VERB_FREEZE:
		node.Frozen = true
	case agentv1.NodeVerb_NODE_VERB_THAW:
		node.Frozen, node.Drained = node.FrozenWithCluster, false
	default:
		return placement.Forecast{}, errors.New("a dry run on a node is for drain, undrain, freeze and thaw")
	}
	return placement.Simulate(&input, placement.Change{}), nil
}
