package placement

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Rule names a reason for which a node is ruled out, or ranked ahead of another.
type Rule string

// The rules that rule a node out.
const (
	RuleMembership       Rule = "membership"
	RuleDrain            Rule = "drain"
	RuleFreeze           Rule = "freeze"
	RuleNodes            Rule = "nodes"
	RulePossibleOwners   Rule = "possible_owners"
	RuleDomain           Rule = "domain"
	RuleEnv              Rule = "env"
	RuleDisable          Rule = "disable"
	RuleUnfit            Rule = "unfit"
	RuleCondition        Rule = "condition"
	RuleObstacle         Rule = "obstacle"
	RuleFailure          Rule = "failure"
	RuleCopy             Rule = "copy"
	RuleSubgroups        Rule = "subgroups"
	RuleClaim            Rule = "claim"
	RuleExclusive        Rule = "exclusive"
	RuleHardAffinity     Rule = "hard_affinity"
	RuleHardAntiAffinity Rule = "hard_anti_affinity"
)

const productionEnv = "PRD"

// words continue a sentence that begins with a node's name. They are joined only
// when somebody reads them.
type words [4]string

// ruling is why a node cannot take a service. The zero value rules nothing out.
type ruling struct {
	rule  Rule
	words words
	// passing is set if the reason may end by itself, so that a request waits.
	passing bool
	// subgroup is set if it is a subgroup that cannot run there.
	subgroup spec.Path
	// other is the service that an operator would act on.
	other *Service
	// needsStart is a service that a request waits for, and that nothing starts.
	needsStart spec.Path
	// recency is that of a copy that is not fit, and running is set if it would take a switch to use it.
	recency recency
	running bool
	// advice is the remedy for a replica, where giving data up is none.
	advice string
}

// noAdvice is for a replica that no command would help.
const noAdvice = "none"

func (r ruling) applies() bool { return r.rule != "" }

func (r ruling) reason(node *Node) string {
	reason := node.Name + strings.Join(r.words[:], "")
	if r.subgroup != "" {
		return "for subgroup " + string(r.subgroup) + ", " + reason
	}
	return reason
}

func (r ruling) remedy(svc *Service, node *Node) string {
	switch {
	case r.rule == RuleDrain:
		return "holdfast node undrain " + node.Name
	case r.rule == RuleFreeze && node.FrozenWithCluster:
		return "holdfast cluster thaw"
	case r.rule == RuleFreeze:
		return "holdfast node thaw " + node.Name
	case r.rule == RuleFailure:
		return r.other.command("clear")
	case r.advice == noAdvice:
	case r.advice != "":
		return r.advice
	case r.rule == RuleCopy && r.running:
		return svc.command("switch") + " --to " + node.Name + " --accept-data-loss"
	case r.rule == RuleCopy && !r.passing:
		return svc.command("start") + " --to " + node.Name + " --accept-data-loss"
	case r.rule == RuleObstacle:
		return svc.command("start") + " --adopt"
	case r.rule == RuleClaim && !r.passing:
		return r.other.command("stop")
	case r.rule == RuleHardAffinity && r.other != nil && (!r.passing || r.needsStart != ""):
		return r.other.revival()
	}
	return ""
}

// ruleOut says why the service and its subgroups cannot start on the node.
func (p *planner) ruleOut(svc *Service, node *Node) ruling {
	if r := p.unsuited(svc, node, p.nodeIndex(node.Name)); r.applies() {
		return r
	}
	return p.contested(svc, node)
}

// unsuited applies the rules that depend on no service outside the group.
func (p *planner) unsuited(svc *Service, node *Node, index int) ruling {
	keeper, kept := p.keeper(svc)
	if r := p.unavailable(node); r.applies() && !r.passing && (r.rule != RuleDrain || node != kept) {
		return r
	}
	if keeper != nil && node != kept {
		return ruling{rule: RuleCopy, passing: true, subgroup: keeper.Path, words: words{" waits for a last sync from ", kept.Name, " to work"}}
	}
	if r := p.unable(svc, node, index); r.applies() {
		return r
	}
	if r := p.ruleOutGroup(svc, func(sub *Service) ruling { return p.unable(sub, node, index) }); r.applies() {
		return r
	}
	if node.Newcomer {
		return p.unavailable(node)
	}
	return ruling{}
}

func (p *planner) contested(svc *Service, node *Node) ruling {
	if r := p.contestedAlone(svc, node); r.applies() {
		return r
	}
	return p.ruleOutGroup(svc, func(sub *Service) ruling { return p.contestedAlone(sub, node) })
}

func (p *planner) contestedAlone(svc *Service, node *Node) ruling {
	if report := svc.report(node); report != nil {
		if r := p.claimed(svc, node, report.Claims); r.applies() {
			return r
		}
	}
	return p.byAffinity(svc, node)
}

// ruleOutGroup checks that every subgroup can follow, and passes the test if one is given.
func (p *planner) ruleOutGroup(svc *Service, test func(sub *Service) ruling) ruling {
	for _, path := range svc.Policy.Subgroups {
		sub := p.subgroup(svc, path)
		if sub == nil {
			return ruling{rule: RuleSubgroups, words: words{" cannot run subgroup ", string(path), ", which ", p.whyNoSubgroup(path)}}
		}
		if test == nil {
			continue
		}
		if r := test(sub); r.applies() {
			r.subgroup = path
			return r
		}
	}
	return ruling{}
}

func (p *planner) whyNoSubgroup(path spec.Path) string {
	switch sub := p.service(path); {
	case sub == nil:
		return "does not exist"
	case sub.Policy == nil:
		return "has a file that cannot be read"
	case len(sub.Policy.Subgroups) > 0:
		return "has subgroups of its own"
	}
	return "belongs to " + string(p.leaders[path].Path)
}

// ruleOutMember says why a subgroup cannot start where its leader already is.
func (p *planner) ruleOutMember(sub *Service, node *Node) ruling {
	if r := p.unable(sub, node, p.nodeIndex(node.Name)); r.applies() {
		return r
	}
	return p.contestedAlone(sub, node)
}

// unavailable says why the node takes no service at all.
func (p *planner) unavailable(node *Node) ruling {
	switch {
	case node.State == "":
		return ruling{rule: RuleMembership, words: words{" has never joined"}}
	case !p.live(node):
		return ruling{rule: RuleMembership, words: words{" is down"}}
	case node.Witness:
		return ruling{rule: RuleMembership, words: words{" is a witness"}}
	case node.State == cluster.Leaving:
		return ruling{rule: RuleMembership, words: words{emptyingWords(node)}}
	case node.Drained:
		return ruling{rule: RuleDrain, words: words{emptyingWords(node)}}
	case node.Frozen:
		return ruling{rule: RuleFreeze, words: words{" is frozen"}}
	case node.Newcomer:
		return ruling{rule: RuleMembership, passing: true, words: words{" is still joining"}}
	}
	return ruling{}
}

// unable applies one service's own file and reports.
func (p *planner) unable(svc *Service, node *Node, index int) ruling {
	if r := p.disallowedAt(svc, node, index); r.applies() {
		return r
	}
	switch {
	case svc.disabledOn(node.Name):
		return ruling{rule: RuleDisable, words: words{" has it disabled"}}
	case svc.Intent.Deleting && p.head(svc) != svc:
		return ruling{rule: RuleSubgroups, words: words{" cannot start what is being deleted"}}
	case svc.Intent.Failed != "" && p.head(svc) != svc:
		return ruling{rule: RuleFailure, other: svc, words: words{" cannot start what has failed"}}
	}
	report := svc.Instances[node.Name]
	if report == nil {
		return ruling{} // it is waited for
	}
	if len(report.Failures) > 0 {
		if failures, final := svc.failures(node.Name); final != nil {
			return ruling{rule: RuleFailure, other: svc, words: words{describeFailure(failures, final)}}
		}
	}
	switch {
	case report.Epoch != node.Epoch:
	case report.Unfit != "":
		return ruling{rule: RuleUnfit, passing: report.Revision < svc.Intent.Revision, words: words{" cannot run it: ", report.Unfit}}
	case report.Obstacle != "" && svc.flex() && !p.adopting(svc):
		return ruling{rule: RuleObstacle, words: words{" is in the way: ", report.Obstacle}}
	default:
		if r := p.ruleOutCondition(svc, node, report); r.applies() {
			return r
		}
	}
	if r := p.ruleOutReplica(svc, node); r.applies() {
		return r
	}
	return p.ruleOutCopy(svc, node)
}

// outUntil matches how describeFailure ends.
var outUntil = lazyregexp.New(` and is out until (it is cleared|\S+ \S+ UTC)`)

func describeFailure(failures int, final *cluster.Failure) string {
	cause := final.Reason
	if final.Resource != "" {
		cause = final.Resource + ": " + cause
	}
	until := "it is cleared"
	if !final.Expires.IsZero() {
		until = final.Expires.UTC().Format(time.DateTime) + " UTC"
	}
	return fmt.Sprintf(" gave up after %s (%s) and is out until %s", count(failures, "failure"), cause, until)
}

// disallowed says why the service's file does not let it be on the node. These
// rules also move an instance that runs.
func (p *planner) disallowed(svc *Service, node *Node) ruling { return p.disallowedAt(svc, node, 0) }

func (p *planner) disallowedAt(svc *Service, node *Node, index int) ruling {
	policy := svc.Policy
	if position(policy, node, index) < 0 {
		return ruling{rule: RuleNodes, words: words{" is not in nodes or drpnodes"}}
	}
	for _, restriction := range policy.PossibleOwners {
		if !slices.Contains(restriction.Nodes, node.Name) {
			return ruling{rule: RulePossibleOwners, words: words{" is not a possible owner of ", restriction.Resource}}
		}
	}
	if policy.Domain != "" {
		if domain := p.Domains[policy.Domain]; domain.Restricted && memberOf(domain, node) == nil {
			return ruling{rule: RuleDomain, words: words{" is outside the restricted domain ", policy.Domain}}
		}
	}
	if policy.Env != "" && strings.EqualFold(node.Env, productionEnv) && !strings.EqualFold(policy.Env, productionEnv) &&
		!slices.ContainsFunc(node.AllowEnvs, func(env string) bool { return strings.EqualFold(env, policy.Env) }) {
		return ruling{rule: RuleEnv, words: words{" is a PRD node whose allow_envs lacks ", policy.Env}}
	}
	return ruling{}
}

// position is the node's place in nodes followed by drpnodes, or -1. Most files
// list the nodes in installation order, so the guess is tried first.
func position(policy *spec.Policy, node *Node, guess int) int {
	if guess < len(policy.Nodes) && policy.Nodes[guess] == node.Name {
		return guess
	}
	if i := slices.Index(policy.Nodes, node.Name); i >= 0 {
		return i
	}
	if i := slices.Index(policy.DRPNodes, node.Name); i >= 0 {
		return len(policy.Nodes) + i
	}
	return -1
}

func memberOf(domain spec.Domain, node *Node) *spec.DomainMember {
	for i := range domain.Members {
		if domain.Members[i].Node == node.Name {
			return &domain.Members[i]
		}
	}
	return nil
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
