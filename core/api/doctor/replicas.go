package doctor

import (
	"cmp"
	"fmt"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
)

// replicas finds those that could not take over. Whether another could is for [examination.failovers].
func (e *examination) replicas(service *placement.Service) {
	for _, node := range e.Input.Nodes {
		report := service.CurrentReport(node)
		if report == nil || node.Drained {
			continue
		}
		for _, c := range report.Replicas {
			found := func(fix, format string, args ...any) {
				message := fmt.Sprintf("%s of %s on %s ", c.Resource, service.Path, node.Name) + fmt.Sprintf(format, args...)
				e.add(Finding{Warning, CheckReplica, node.Name, service.Path, message, fix})
			}
			record, ended := e.Input.PrimaryOf(service, c.Resource)
			if record != nil && !ended && record.Node != node.Name && !e.Input.Healthy(service, node.Name, &c) {
				found("wait while it catches up, or see `holdfast logs "+string(service.Path)+"` there",
					"is not in sync: %s", cmp.Or(c.Failed, c.Unattached, c.Unfit, c.Detail, "it is behind its primary"))
			}
			if c.RestartPending {
				found("run `holdfast restart "+string(service.Path)+"`", "has a setting that waits for a restart")
			}
		}
	}
}
