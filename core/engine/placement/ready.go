package placement

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// readiness says what keeps the service from starting on any node at all. If
// nothing does, it lists the nodes that must come first because resources are up there.
func (j *job) readiness() (only []string, h *hindrance) {
	for member := range j.group(j.svc) {
		found, h := j.survey(member)
		if h != nil {
			return nil, h.about(member, j.svc)
		}
		for _, name := range found {
			if !slices.Contains(only, name) {
				only = append(only, name)
			}
		}
		for _, slot := range member.Slots {
			if member != j.svc && !member.flex() && !j.takeable(slot) && j.owner(slot) == nil {
				return nil, j.doubt(slot, true).about(member, j.svc)
			}
		}
	}
	if len(only) > max(1, j.vacancies()) {
		return nil, fatal(j.svc.command("clear"), "some of its resources are up on each of %s: stop them by hand", strings.Join(only, ", "))
	}
	if h := j.broken(); h != nil && !j.svc.flex() {
		return nil, h
	}
	if h := j.awaitUnseen(); h != nil {
		return nil, h
	}
	return only, j.awaitParents(j.svc)
}

// survey checks that the live nodes have looked at the service and run none of
// it without a slot. It lists the idle nodes where it must start, if anywhere.
func (p *planner) survey(svc *Service) (found []string, h *hindrance) {
	var silent []string
	for i := range p.Nodes {
		node := &p.Nodes[i]
		if !p.live(node) {
			continue
		}
		report := svc.report(node)
		if svc.unanswered(report) || report.Unattended && !node.Frozen && !svc.Intent.Frozen {
			if !node.Witness && position(svc.Policy, node, i) >= 0 {
				silent = append(silent, node.Name)
			}
		}
		switch {
		case report == nil || report.ReplicaStuck || p.slotOn(svc, node) != nil:
		case failedPhase(report.Phase):
			return nil, brokenOn(svc, node.Name)
		case active(report):
			h = passing("%s still reports it %s", node.Name, report.Phase)
		case report.Obstacle != "" && p.adopting(svc),
			report.Obstacle+report.Condition == "" && report.Avail == spec.Warn && !svc.flex() && len(report.Replicas) == 0:
			found = append(found, node.Name)
		case report.Doubtful && maySettle(svc, node): // see settleDoubts
		case report.Obstacle != "" && !svc.flex() && h == nil:
			h = fatal(p.head(svc).command("start")+" --adopt", "%s is in the way: %s", node.Name, report.Obstacle)
		}
	}
	if len(silent) > 0 {
		h = passing("no report yet from %s", strings.Join(silent, ", "))
		h.unreported = true
		return nil, h
	}
	if awaited := slices.Concat(p.awaitedCopies(svc), p.awaitedReplicas(svc)); awaited != nil && h == nil {
		return nil, passing("the copy of its data has yet to be read on %s", strings.Join(awaited, ", "))
	}
	return found, h
}

// unanswered reports whether a node has yet to look at the service since its file was applied, or a command was given.
func (s *Service) unanswered(report *cluster.Instance) bool {
	return report == nil || report.Probe != s.Intent.Probe && report.Unfit == ""
}

func (p *planner) adopting(svc *Service) bool {
	request := p.head(svc).placing()
	return request != nil && request.Adopt
}
