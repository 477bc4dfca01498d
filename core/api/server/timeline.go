package server

import (
	"cmp"
	"context"
	"encoding/json"
	"math"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

const defaultTimelineEvents = 100

func (a *api) GetTimeline(ctx context.Context, request *agentv1.GetTimelineRequest) (_ *agentv1.GetTimelineResponse, err error) {
	var service spec.Path
	if request.GetService() != "" { // it may have been deleted
		if service, err = spec.ParsePath(request.GetService()); err != nil {
			return nil, err
		}
	}
	s, err := a.look(ctx, command.Selector{})
	if err != nil {
		return nil, err
	}
	events, err := a.history("").past(ctx, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	document, err := compute(ctx, func() ([]byte, error) {
		last := min(cmp.Or(request.GetLast(), defaultTimelineEvents), math.MaxInt32)
		return json.Marshal(report.Capture(s.view).Ownership(events, service, int(last)))
	})
	return &agentv1.GetTimelineResponse{Document: document}, err
}
