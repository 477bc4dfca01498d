package instance

import (
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// wantOfOrders fills in what snapshots, restores and compliance need.
func (in *instance) wantOfOrders(want *runner.Want, service *view.Service, slot *cluster.Slot) {
	s, intent := in.set, &service.Intent
	want.Inherited = in.inherited != 0 && in.inherited == intent.Restoring && in.restored != in.inherited && command.RestoreIsOwed(service)
	if intent.Snapshot == nil && intent.Audit == nil {
		return
	}
	// An order waits for the present file, but one under way outlasts an evaluation.
	current := in.upToDate(service) && in.unfit == ""
	if order := intent.Snapshot; order != nil && slot != nil && order.Node == s.Config.Name && order.Token == slot.Token &&
		(current || in.snapshot == order.ID) {
		want.Snapshot, in.snapshot = order, order.ID
	}
	if order := intent.Audit; order != nil && order.Nodes[s.Config.Name] == s.member.Epoch() &&
		(current && order.Revision == intent.Revision || in.audit == order.ID) {
		want.Audit, in.audit = order, order.ID
	}
}

// followRestore notes whether another node has had the service since it was to be restored.
func (in *instance) followRestore(service *view.Service) {
	since, own := service.Intent.Restoring, in.set.Config.Name
	if since == 0 || service.Policy == nil || service.Policy.Topology == spec.Flex {
		return
	}
	for _, slot := range service.Slots {
		if slot.Token > since && slot.Owner != own {
			in.inherited = since
		}
	}
	for name, report := range service.Instances {
		if report.Token > since && name != own {
			in.inherited = since
		}
	}
}
