package command

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// escalation judges an `abort --force`. It is over once what hung has stopped, and the rest has too or hangs in its turn.
func (j judge) escalation(service *placement.Service, id uint64) cluster.Progress {
	var hung []string
	next := ""
	for _, node := range j.Nodes {
		switch report := service.CurrentReport(node); {
		case report == nil:
		case report.Escalation.ID < id:
			return waiting("ending what hangs on " + node.Name)
		case !report.Escalation.Hung:
		case report.Phase == cluster.StopFailed:
			return stopFailure(service, node, report)
		case report.Action != cluster.Action{}:
			hung, next = append(hung, node.Name), "; "+report.Action.String()+" is now under way on "+node.Name
		case report.Phase == cluster.Stopping:
			return j.underWay(service)
		default:
			hung = append(hung, node.Name)
		}
	}
	if len(hung) == 0 {
		return done("nothing was hanging, and no command is under way now")
	}
	return done("ended what hung on " + strings.Join(hung, ", ") + next)
}
