package agent

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (a *Agent) snapshot(ctx context.Context, path spec.Path, instance *spec.Instance, order *cluster.SnapshotRequest) error {
	state, err := a.State(ctx)
	if err != nil {
		return err
	}
	service, err := command.Find(state.View, path)
	if err != nil {
		return err
	}
	facts := state.View.Facts()
	source := snapshot.Source{ID: order.Name, Service: path, Node: a.config.Node, File: string(service.Text)}
	store, err := facts.Cluster.Store(facts, a.config.Node, order.Store)
	if err != nil {
		return err
	}
	return a.drivers.Snapshot(ctx, instance, store, source)
}
