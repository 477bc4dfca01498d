package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

// settleReplicas has a node's replicas do what they would by themselves. Those that are in sync are taken
// to have all that their primary had, as one of them does.
func (w *world) settleReplicas(svc *Service, node *Node) {
	if len(svc.Instances[node.Name].Replicas) == 0 {
		return
	}
	report := svc.edit(node.Name)
	report.Replicas = slices.Clone(report.Replicas)
	for i := range report.Replicas {
		c := &report.Replicas[i]
		c.Starting, c.Slow = false, false
		record, ended := w.PrimaryOf(svc, c.Resource)
		if record == nil || ended && c.After >= record.Token {
			continue
		}
		if record.Node == node.Name || record.InSync(node.Name) && c.State == sdk.CopyWhole {
			c.Version = sdk.Version{Cluster: w.Cluster, Token: uint64(record.Token), Position: unsent}
		}
		if c.Role == sdk.RolePrimary && ended {
			c.Role = sdk.RoleReplica
		}
		if ended {
			c.After = record.Token
		}
	}
}

// succeed gives a new slot its records of the primaries.
func (w *world) succeed(svc *Service, slot *cluster.Slot) {
	if last := svc.lastSlot(); last != nil {
		slot.Primaries = last.Primaries
	}
	if report := svc.Instances[slot.Owner]; report != nil {
		for _, c := range report.Replicas {
			if record, _ := Succeed(w.Input, svc, slot.Owner, c.Resource, slot.Token); record.Token != 0 {
				slot.Primaries = slot.Primaries.With(record)
			}
		}
	}
}
