package server

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) Simulate(ctx context.Context, request *agentv1.SimulateRequest) (*agentv1.SimulateResponse, error) {
	s, err := a.look(ctx, command.Selector{})
	if err != nil {
		return nil, err
	}
	if request.GetAct() != nil || request.GetActOnNode() != nil {
		return compute(ctx, func() (*agentv1.SimulateResponse, error) { return a.dryRun(s, request) })
	}
	var consul *placement.Consul
	if len(request.GetFail()) > 0 || request.GetSave() {
		consul = a.consulServers(ctx, s.view)
	}
	return compute(ctx, func() (*agentv1.SimulateResponse, error) {
		stored := a.storedIn(s.view)
		if err := a.permitFiles(ctx, stored, request.GetApply()); err != nil {
			return nil, err
		}
		return stored.Simulate(ctx, request, consul, a.Drivers)
	})
}
