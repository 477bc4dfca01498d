package server

import (
	"context"
	"encoding/json"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) GetSchedule(ctx context.Context, request *agentv1.GetScheduleRequest) (*agentv1.GetScheduleResponse, error) {
	timetable, err := ask(ctx, a.Agent, func(n *node.Node) (report.Timetable, error) {
		paths, err := selectorOf(request.GetSelector()).Resolve(n.View())
		if err != nil {
			return report.Timetable{}, err
		}
		return report.Capture(n.View()).Timetable(a.Node, paths, n.Routines(paths)), nil
	})
	if err != nil {
		return nil, err
	}
	document, err := json.Marshal(timetable)
	return &agentv1.GetScheduleResponse{Document: document}, err
}
