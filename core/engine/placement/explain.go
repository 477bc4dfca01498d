package placement

import (
	"fmt"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Explanation says why a service is where it is, and what it waits for.
type Explanation struct {
	Summary
	// Found is false if there is no such service. Only Path and Why are then set.
	Found bool
	// Why is one sentence on the service's present state.
	Why string
	// Leader is set for a subgroup, whose nodes are those of its leader.
	Leader spec.Path
	// Nodes are the ranked nodes, best first, and then those that are ruled out.
	Nodes    []Verdict
	Decision Decision
}

// Verdict is how one node stands for one service.
type Verdict struct {
	Node string
	// Rank counts from 1. It is 0 for a node that is ruled out.
	Rank int
	// Rule rules the node out, or puts it ahead of the next. The last ranked has none.
	Rule   Rule
	Reason string
	// Remedy is the command that would let a ruled-out node take the service.
	Remedy string
	// Holds is set if the node has one of the service's slots.
	Holds bool
}

// Explain gives the reasons behind what [Place] decides for one service.
func Explain(input *Input, path spec.Path) Explanation {
	svc := input.service(path)
	if svc == nil {
		return Explanation{Summary: Summary{Path: path}, Why: "there is no such service"}
	}
	p := newPlanner(input)
	explanation := Explanation{Summary: input.summarize(svc), Found: true, Decision: Decision{Service: path}}
	head := p.head(svc)
	if head != svc {
		explanation.Leader = head.Path
	}
	// The nodes are judged as they were at the service's turn, before later
	// decisions of the same plan filled them.
	p.onTurn = func(turn *Service) {
		if turn == head && head.Policy != nil {
			explanation.Nodes = p.verdicts(head, svc)
		}
	}
	for _, decision := range p.plan().Decisions {
		if decision.Service == path {
			explanation.Decision = decision
		}
	}
	if explanation.Nodes == nil {
		p.onTurn(head)
	}
	explanation.Why = p.why(svc, &explanation)
	return explanation
}

func (p *planner) verdicts(head, svc *Service) []Verdict {
	ranking := p.rank(head)
	verdicts := make([]Verdict, len(ranking))
	for i := range ranking {
		c, verdict := &ranking[i], &verdicts[i]
		*verdict = Verdict{Node: c.node.Name, Rank: i + 1, Holds: p.mayRunOn(svc, c.node.Name)}
		switch {
		case c.out.applies():
			verdict.Rank, verdict.Rule, verdict.Reason, verdict.Remedy = 0, c.out.rule, c.out.reason(c.node), c.out.remedy(head, c.node)
		case head.Policy.Placement == spec.PlaceNone:
			verdict.Rule, verdict.Reason = RulePlacement, c.node.Name+" takes it only when asked to (placement = none)"
		case i+1 < len(ranking) && !ranking[i+1].out.applies():
			next := &ranking[i+1]
			verdict.Rule, verdict.Reason = c.merit.decisive(&next.merit).rule(), c.node.Name+" "+advantage(head.Policy, c, next)
		case i == 0:
			verdict.Reason = c.node.Name + " is the only node that can take it"
		default:
			verdict.Reason = c.node.Name + " is the last choice"
		}
		if verdict.Rank > 0 && p.failingProbes(head, c.node) > 0 {
			verdict.Reason += "; " + ruling{words: p.failureWords(head, c.node, nil)}.reason(c.node) + ", but no node does better"
		}
	}
	return verdicts
}

func (c criterion) rule() Rule {
	return [criteria]Rule{
		byPrimary: RuleDRPNodes, byScore: RuleScore, byPreferred: RulePreferredOwners, byClassAmongPreferred: RuleClasses,
		byPreferredOrder: RulePreferredOwners, byDomain: RuleDomain, byDomainPriority: RuleDomain, byClass: RuleClasses,
		bySoftAffinity: RuleSoftAffinity, bySoftAntiAffinity: RuleSoftAntiAffinity, byPolicy: RulePlacement, byNodesOrder: RuleNodes,
	}[c]
}

// advantage continues a sentence that begins with the better node's name.
func advantage(policy *spec.Policy, better, worse *candidate) string {
	other := worse.node.Name
	switch better.merit.decisive(&worse.merit) {
	case byPrimary:
		return "is a primary node, and " + other + " a DRP node"
	case byScore:
		return fmt.Sprintf("has a higher promotion score than %s (%d against %d)", other, -better.merit[byScore], -worse.merit[byScore])
	case byPreferred:
		return "is a preferred owner, and " + other + " is not"
	case byPreferredOrder:
		return "comes before " + other + " in preferred_owners"
	case byDomain:
		return "is in the domain " + policy.Domain + ", and " + other + " is not"
	case byDomainPriority:
		return "has a better priority than " + other + " in the domain " + policy.Domain
	case byClassAmongPreferred, byClass:
		return "has no service of the same anti-affinity class, and " + other + " has"
	case bySoftAffinity:
		return "has more of the soft_affinity services than " + other
	case bySoftAntiAffinity:
		return "has none of the soft_anti_affinity services, and " + other + " has"
	case byPolicy:
		return policyAdvantage(policy.Placement, better.node, worse.node)
	}
	if better.merit[byPrimary] > 0 {
		return "comes before " + other + " in drpnodes"
	}
	return "comes before " + other + " in nodes"
}

func policyAdvantage(placement spec.Placement, better, worse *Node) string {
	switch placement {
	case spec.PlaceLoadAvg:
		return fmt.Sprintf("has a lower load than %s (%.2f against %.2f)", worse.Name, better.Load.Average15, worse.Load.Average15)
	case spec.PlaceScore:
		return fmt.Sprintf("has a higher score than %s (%d against %d)", worse.Name, score(better.Load), score(worse.Load))
	case spec.PlaceLastStart:
		return "started it more recently than " + worse.Name
	}
	return "comes before " + worse.Name + " by placement = " + string(placement)
}

func (p *planner) why(svc *Service, e *Explanation) string {
	decision := &e.Decision
	j := p.newJob(svc)
	switch {
	case len(decision.Stops) > 0:
		return "it stops on " + decision.Stops[0].Node + ": " + decision.Stops[0].Reason
	case len(decision.Starts) > 0:
		return "it starts on " + decision.Starts[0].Node + ": " + decision.Starts[0].Reason
	case len(j.owned) > 0:
		return j.whyThere(e)
	case decision.Wait != nil:
		return "it is down: " + decision.Wait.Reason
	}
	reason, remedy := p.whyIdle(svc)
	if remedy == "" {
		return "it is down: " + reason
	}
	return "it is down: " + reason + "; run `" + remedy + "`"
}

// whyIdle says why nothing tries to start a service, and what would.
func (p *planner) whyIdle(svc *Service) (reason, remedy string) {
	switch intent, head := &svc.Intent, p.head(svc); {
	case head != svc:
		return "it starts only with its leader " + string(head.Path), ""
	case intent.Deleting:
		return "it is being deleted", ""
	case intent.Stopped:
		return "it was stopped", svc.command("start")
	case svc.Policy.Placement == spec.PlaceNone:
		return "with placement = none it goes only where it is told", svc.command("start") + " --to NODE"
	case p.target(svc) == 0:
		return "its flex_target is 0", ""
	case intent.Frozen && svc.Policy.Orchestrate == spec.OrchestrateHA:
		return "it is frozen", svc.command("thaw")
	case svc.Policy.Orchestrate == spec.OrchestrateStart:
		return "with orchestrate = start only a boot of its placement leader starts it", svc.command("start")
	}
	return "with orchestrate = no nothing starts it by itself", svc.command("start")
}

// ownersAtWork says what each owner is doing.
func (j *job) ownersAtWork() string {
	parts := make([]string, len(j.owned))
	for i, slot := range j.owned {
		switch phase := j.svc.phase(slot); phase {
		case cluster.Running:
			parts[i] = "it runs on " + slot.Owner
		case cluster.Starting:
			parts[i] = "it is starting on " + slot.Owner
			if hint := ForegroundHint(j.svc.Instances[slot.Owner]); hint != "" {
				parts[i] += ", where " + hint
			}
		case cluster.Stopping:
			parts[i] = "it is stopping on " + slot.Owner
		case cluster.Idle:
			parts[i] = "it has yet to start on " + slot.Owner
		default:
			parts[i] = "it is held by " + slot.Owner
		}
	}
	return strings.Join(parts, "; ")
}

// awaited is the first resource that a start under way has yet to bring up, or nil.
func awaited(report *cluster.Instance) *cluster.ResourceStatus {
	for i, r := range report.Resources {
		if report.Phase == cluster.Starting && !r.Job && r.Detail == "" && (r.Status == spec.Down || r.Status == spec.StandbyDown) {
			return &report.Resources[i]
		}
	}
	return nil
}

// ForegroundHint is for a start that waits for an app of the default type, whose command has to return.
func ForegroundHint(report *cluster.Instance) string {
	if r := awaited(report); r != nil && r.Type == "forking" {
		return r.ID + " is not up yet; if its start command stays in the foreground, it needs `type = simple`"
	}
	return ""
}

// whyThere explains a service that has owners and is staying with them.
func (j *job) whyThere(e *Explanation) string {
	svc := j.svc
	where := "it runs on " + j.owners()
	if !j.allRunning() {
		where = j.ownersAtWork()
	}
	switch {
	case e.Decision.Wait != nil:
		return where + ": " + e.Decision.Wait.Reason
	case !j.allRunning():
		return where
	case e.Leader != "":
		return where + ", with its leader " + string(e.Leader)
	case svc.Policy.Placement == spec.PlaceNone:
		return where + ", where it was told to"
	}
	var better []string
	for _, verdict := range e.Nodes[:min(len(j.owned), len(e.Nodes))] {
		if !verdict.Holds && verdict.Rank > 0 {
			better = append(better, verdict.Node)
		}
	}
	for _, verdict := range e.Nodes {
		if verdict.Holds && verdict.Rank == 0 && len(better) == 0 {
			return where + " and stays, though it would not start there now: " + verdict.Reason
		}
	}
	if len(better) == 0 {
		return where + ", its best choice"
	}
	where += "; " + strings.Join(better, ", ") + " would be better, but "
	switch {
	case svc.Intent.Frozen:
		return where + "it is frozen"
	case len(j.owned) == 1 && j.node(j.owned[0].Owner).Frozen:
		return where + "its node is frozen"
	case !svc.Policy.Failback:
		return where + "failback is off: `" + svc.command("giveback") + "` moves it"
	}
	if _, h := j.destination(""); h != nil {
		return where + h.Reason
	}
	return where + "failback does not move it for that now: `" + svc.command("giveback") + "` does"
}
