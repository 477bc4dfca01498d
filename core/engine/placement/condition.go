package placement

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// ruleOutCondition keeps a service off a node for as long as that lacks something, or cannot tell what it runs.
func (p *planner) ruleOutCondition(svc *Service, node *Node, report *cluster.Instance) ruling {
	if report.Doubtful && !p.adopting(svc) && (!p.despiteDoubts || !maySettle(svc, node)) {
		settles := p.head(svc) == svc && svc.heldSlots() == 0 && maySettle(svc, node)
		return ruling{rule: RuleCondition, passing: settles, words: words{" cannot run it for now: ", report.Obstacle}}
	}
	if report.Condition == "" {
		return ruling{}
	}
	// A node has one try at what may give it what it lacks.
	if request := p.head(svc).placing(); request != nil && report.Token <= request.Before &&
		(request.Adopt || request.Provision || request.AcceptDataLoss && request.Kind == cluster.RequestStart && request.To == node.Name) {
		return ruling{}
	}
	return ruling{rule: RuleCondition, passing: report.Probe < svc.Intent.Probe, words: words{" cannot run it for now: ", report.Condition}}
}

// hampered says why an owner asks for its service, or a subgroup, to be moved.
func (p *planner) hampered(svc *Service, node *Node) ruling {
	for member := range p.group(svc) {
		if report := member.report(node); report != nil && report.Condition != "" && p.runsOn(member, node) {
			r := ruling{rule: RuleCondition, words: words{" cannot run it for now: ", report.Condition}}
			if member != svc {
				r.subgroup = member.Path
			}
			return r
		}
	}
	return ruling{}
}

// sharedCondition is an owner's condition if the service has other live nodes, and they all report the same.
func (j *job) sharedCondition(owner *Node) string {
	own, others := j.svc.report(owner), 0
	for i := range j.Nodes {
		if node := &j.Nodes[i]; node != owner && j.live(node) && j.svc.report(node) != nil {
			if others++; own == nil || j.svc.report(node).Condition != own.Condition {
				return ""
			}
		}
	}
	if others == 0 {
		return ""
	}
	return own.Condition
}

// tellOfWaits passes on what keeps a node from a start that is its to make.
func (j *job) tellOfWaits() {
	for i := range j.Nodes {
		node := &j.Nodes[i]
		if report := j.svc.report(node); report != nil && report.Waiting != "" && j.live(node) {
			j.wait(passing("%s waits, as %s", node.Name, report.Waiting))
		}
	}
}

func (s *Service) doubted() bool {
	for _, report := range s.Instances {
		if report.Doubtful {
			return true
		}
	}
	return false
}

// maySettle reports whether a node may stop what it cannot check.
func maySettle(svc *Service, node *Node) bool {
	return !svc.flex() && !svc.Intent.Frozen && !node.Frozen
}

// settleDoubts comes before each start, and has the nodes that cannot tell whether they run the service stop it.
func (j *job) settleDoubts() *hindrance {
	for i := range j.Nodes {
		node := &j.Nodes[i]
		if report := j.svc.report(node); report != nil && report.Doubtful && j.live(node) && !j.svc.flex() && !j.adopting(j.svc) {
			j.out.Settle = true
			return passing("%s is stopping what it cannot check: %s", node.Name, report.Obstacle)
		}
	}
	return nil
}
