package server

import (
	"context"

	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) Simulate(ctx context.Context, request *agentv1.SimulateRequest) (*agentv1.SimulateResponse, error) {
	stored, err := store{a}.Stored(ctx)
	if err != nil {
		return nil, err
	}
	return compute(ctx, func() (*agentv1.SimulateResponse, error) {
		if err := a.permitFiles(ctx, stored, request.GetApply()); err != nil {
			return nil, err
		}
		return stored.Simulate(ctx, request, a.Drivers)
	})
}
