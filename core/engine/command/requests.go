package command

import (
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// RestoreIsOwed reports whether no node has had the service up since it was provisioned with restore_from.
func RestoreIsOwed(service *view.Service) bool {
	for _, report := range service.Instances {
		if report.Restored == service.Intent.Restoring {
			return false
		}
	}
	return service.Intent.Restoring != 0
}

// snapshot asks the owner, or of a flex service's the primary if it is one.
func (a Action) snapshot(v *view.View, service *view.Service, intent *cluster.Intent) error {
	if service.Policy == nil {
		return fmt.Errorf("its file cannot be read: %s", service.Unreadable)
	}
	var owner *cluster.Slot
	for _, slot := range service.Slots {
		if slot.Held() && (owner == nil || slot.Owner == service.Policy.FlexPrimary) {
			owner = slot
		}
	}
	if owner == nil || intent.Stopped {
		return errors.New("it is not running, and its file systems are mounted only where it is")
	}
	store, err := v.Facts().Cluster.Store(v.Facts(), owner.Owner, a.Store)
	if err != nil {
		return err
	}
	if pending := intent.Snapshot; pending != nil && pending.Stands(service.Slots) {
		if report := service.Instances[pending.Node]; report == nil || report.Snapshot.Request != pending.ID && report.Unfit == "" {
			if pending.Store == store.Name {
				return nil
			}
			return underWay("snapshot into " + pending.Store)
		}
	}
	intent.Snapshot = &cluster.SnapshotRequest{ID: fresh(v), Name: a.SnapshotID, Store: store.Name, Node: owner.Owner, Token: owner.Token}
	return nil
}

// audit asks each of the service's live nodes that has compliance modules.
func (a Action) audit(v *view.View, service *view.Service, intent *cluster.Intent) error {
	if service.Policy == nil {
		return fmt.Errorf("its file cannot be read: %s", service.Unreadable)
	}
	request := &cluster.AuditRequest{
		ID: fresh(v), Fix: a.Verb == ComplianceFix, Revision: intent.Revision, Nodes: map[string]cluster.Epoch{},
	}
	for _, name := range slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes) {
		member, joined := v.Live.Member(name)
		modules, _ := service.File.Eval(v.Facts(), name, "comp_modules")
		if joined && member.Live() && modules != "" && !slices.Contains(service.Policy.DisabledOn, name) {
			request.Nodes[name] = member.Epoch
		}
	}
	if len(request.Nodes) == 0 {
		return errors.New("it has no comp_modules on any node that is up")
	}
	// A check under way gives way, but a fix is not cut short.
	if pending := intent.Audit; pending != nil && pending.Fix && pending.Revision == intent.Revision {
		for name, epoch := range pending.Nodes {
			report := service.Instances[name]
			unable := request.Nodes[name] != epoch || report == nil || report.Unfit != ""
			if unable || report.Audit != nil && report.Audit.Request == pending.ID {
				continue
			}
			if request.Fix {
				return nil
			}
			return underWay(string(ComplianceFix))
		}
	}
	intent.Audit = request
	return nil
}
