package server

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// repository is a store as this node reaches it.
func (a *api) repository(ctx context.Context, name string) (snapshot.Repository, error) {
	facts, err := read(ctx, a, func(state State) (config.Facts, error) { return state.View.Facts(), nil })
	if err != nil {
		return snapshot.Repository{}, err
	}
	store, err := facts.Cluster.Store(facts, a.Node, strings.ToLower(name))
	a.Values.Sync()
	return a.Drivers.Repository(store), err
}

func (a *api) InitStore(ctx context.Context, request *agentv1.InitStoreRequest) (*agentv1.InitStoreResponse, error) {
	repository, err := a.repository(ctx, request.GetStore())
	if err != nil {
		return nil, err
	}
	return &agentv1.InitStoreResponse{Store: repository.Name, Repository: repository.Repository}, repository.Init(ctx)
}

func (a *api) ListSnapshots(ctx context.Context, request *agentv1.ListSnapshotsRequest) (*agentv1.ListSnapshotsResponse, error) {
	repository, err := a.repository(ctx, request.GetStore())
	var service spec.Path
	if err == nil && request.GetService() != "" {
		service, err = spec.ParsePath(request.GetService())
	}
	if err != nil {
		return nil, err
	}
	snapshots, err := repository.List(ctx, service)
	if err != nil {
		return nil, err
	}
	document, err := json.Marshal(report.ListSnapshots(repository.Name, snapshots))
	return &agentv1.ListSnapshotsResponse{Document: document}, err
}

func (a *api) GetSnapshotConfig(
	ctx context.Context, request *agentv1.GetSnapshotConfigRequest,
) (*agentv1.GetSnapshotConfigResponse, error) {
	id, err := spec.ParseSnapshotID(request.GetSnapshot())
	if err != nil {
		return nil, err
	}
	repository, err := a.repository(ctx, request.GetStore())
	if err != nil {
		return nil, err
	}
	service, text, err := repository.File(ctx, id)
	if err == nil && !request.GetVerbatim() {
		text, err = config.Set(text, "restore_from", strings.Join([]string{repository.Name, string(service), id}, " "))
	}
	return &agentv1.GetSnapshotConfigResponse{Service: string(service), Text: []byte(text)}, err
}
