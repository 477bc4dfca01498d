package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Snapshots is what `snapshot list` prints, the oldest first.
type Snapshots struct {
	Store     string              `json:"store"`
	Snapshots []snapshot.Snapshot `json:"snapshots"`
}

func (c Cluster) snapshotProgress(order *cluster.SnapshotOrder, service *placement.Service) Result {
	report, latest := service.Instances[order.Node], service.Intent.Snapshot
	switch answered := report != nil && report.Snapshot.Request == order.ID; {
	case answered && report.Snapshot.Error != "":
		return Result{State: Failed, Message: order.Node + ": " + report.Snapshot.Error}
	case answered:
		return Result{State: Done, Snapshot: order.Name, Message: fmt.Sprintf("made on %s; restore_from = %s %s %s", order.Node, order.Store, service.Path, order.Name)}
	case latest == nil:
		return Result{State: Failed, Message: "it was aborted"}
	case latest.ID != order.ID:
		return Result{State: Failed, Message: "another snapshot has followed it", Remedy: "holdfast snapshot list --store " + order.Store}
	case !order.Stands(service.Slots) || !new(c.FindNode(order.Node)).Live():
		return Result{State: Failed, Message: order.Node + " no longer runs the service"}
	case report != nil && report.Unfit != "":
		return Result{State: Failed, Message: order.Node + ": " + report.Unfit}
	}
	return Result{State: Waiting, Snapshot: order.Name, Message: "being made on " + order.Node}
}

func (c Cluster) auditProgress(order *cluster.AuditOrder, service *placement.Service) Result {
	var silent, faults, fixed []string
	var remedy string
	nodes, latest := slices.Sorted(maps.Keys(order.Nodes)), service.Intent.Audit
	for _, name := range nodes {
		node := c.FindNode(name)
		switch report := service.CurrentReport(node); {
		case report != nil && report.Audit != nil && report.Audit.Order >= order.ID:
			for _, module := range report.Audit.Faults() {
				if faults = append(faults, name+": "+module.String()); module.Fixable && !order.Fix {
					remedy = "holdfast compliance fix " + string(service.Path)
				}
			}
			for _, module := range report.Audit.Modules {
				if module.Fixed {
					fixed = append(fixed, module.Module+" on "+name)
				}
			}
		case latest == nil:
			return Result{State: Failed, Message: "it was aborted"}
		case service.Intent.Revision != order.Revision:
			return Result{State: Failed, Message: "its file has changed meanwhile; run the command again"}
		case !node.Live() || node.Epoch != order.Nodes[name] || !service.Lists(node) || latest.Nodes[name] == 0:
			faults = append(faults, name+" has gone meanwhile")
		case report != nil && report.Unfit != "":
			faults = append(faults, name+": "+report.Unfit)
		default:
			silent = append(silent, name)
		}
	}
	var done []string
	if len(fixed) > 0 {
		done = []string{"fixed " + strings.Join(fixed, ", ")}
	}
	switch {
	case len(silent) > 0:
		return Result{State: Waiting, Message: "its modules run on " + strings.Join(silent, ", ")}
	case len(faults) > 0:
		return Result{State: Failed, Message: strings.Join(append(done, faults...), "; "), Remedy: remedy}
	}
	return Result{State: Done, Message: strings.Join(append(done, "compliant on "+strings.Join(nodes, ", ")), "; ")}
}
