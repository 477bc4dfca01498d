package instance

import (
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// wantOfRequests fills in what snapshots, restores and compliance need.
func (in *instance) wantOfRequests(want *runner.Want, service *view.Service, slot *cluster.Slot) {
	s, intent := in.set, &service.Intent
	want.Inherited = in.inherited != 0 && in.inherited == intent.Restoring && in.restored != in.inherited && command.RestoreIsOwed(service)
	if intent.Snapshot == nil && intent.Audit == nil {
		return
	}
	// A request waits for the present file, but one under way outlasts an evaluation.
	current := in.upToDate(service) && in.unfit == ""
	if request := intent.Snapshot; request != nil && slot != nil && request.Node == s.Config.Name && request.Token == slot.Token &&
		(current || in.snapshot == request.ID) {
		want.Snapshot, in.snapshot = request, request.ID
	}
	if request := intent.Audit; request != nil && request.Nodes[s.Config.Name] == s.member.Epoch() &&
		(current && request.Revision == intent.Revision || in.audit == request.ID) {
		want.Audit, in.audit = request, request.ID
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
