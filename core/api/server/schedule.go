package server

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// routinesAtOnce is of how many services the node is asked at a time.
const routinesAtOnce = 16

// GetSchedule asks the node, since the times of its checks are in no record.
func (a *api) GetSchedule(ctx context.Context, request *agentv1.GetScheduleRequest) (*agentv1.GetScheduleResponse, error) {
	document, err := read(ctx, a, func(state State) ([]byte, error) {
		paths, err := selectorOf(request.GetSelector()).Resolve(state.View)
		if err != nil {
			return nil, err
		}
		var routines []node.Routine
		for few := range slices.Chunk(paths, routinesAtOnce) {
			if err := a.Agent.OnLoop(ctx, func(n *node.Node) { routines = append(routines, n.Routines(few)...) }); err != nil {
				return nil, err
			}
		}
		return json.Marshal(report.Capture(state.View).Timetable(a.Node, paths, routines))
	})
	return &agentv1.GetScheduleResponse{Document: document}, err
}
