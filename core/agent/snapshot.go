package agent

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (a *Agent) snapshot(ctx context.Context, path spec.Path, instance *spec.Instance, order *cluster.SnapshotOrder) error {
	source := snapshot.Source{ID: order.Name, Service: path, Node: a.config.Node}
	var facts config.Facts
	err := a.ask(ctx, func(n *node.Node) error {
		service, err := command.Find(n.View(), path)
		if err == nil {
			facts, source.File = n.View().Facts(), string(service.Text)
		}
		return err
	})
	if err != nil {
		return err
	}
	store, err := facts.Cluster.Store(facts, a.config.Node, order.Store)
	if err != nil {
		return err
	}
	return a.drivers.Snapshot(ctx, instance, store, source)
}
