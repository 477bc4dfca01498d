package server

import (
	"context"

	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) Simulate(ctx context.Context, request *agentv1.SimulateRequest) (*agentv1.SimulateResponse, error) {
	h, err := a.hold(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.permitSimulate(ctx, h, request); err != nil {
		return nil, err
	}
	return h.Simulate(ctx, request, a.Drivers)
}
