package server

import (
	"context"
	"encoding/json"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) ListDrivers(ctx context.Context, _ *agentv1.ListDriversRequest) (*agentv1.ListDriversResponse, error) {
	document, err := read(ctx, a, func(state State) ([]byte, error) { return json.Marshal(report.Capture(state.View).ListDrivers()) })
	return &agentv1.ListDriversResponse{Document: document}, err
}

func (a *api) ShowDriver(_ context.Context, request *agentv1.ShowDriverRequest) (*agentv1.ShowDriverResponse, error) {
	driver, err := report.DescribeDriver(request.GetName(), a.Drivers.Manifests(), a.Drivers.Versions())
	if err != nil {
		return nil, err
	}
	document, err := json.Marshal(driver)
	return &agentv1.ShowDriverResponse{Document: document}, err
}
