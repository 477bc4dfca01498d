package placement

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Place decides what should happen next to every service. It is the reference for [Placer], which agents use.
func Place(input *Input) Plan { return newPlanner(input).plan() }

// planner holds what one plan has decided so far. All but leaders is built only
// once some service needs it.
type planner struct {
	*Input
	// kept, if set, are the services of a [Placer], which stand in for those of the input. turn is then the decision being made.
	kept *btree.Map[spec.Path, *Service]
	turn *inquiry
	// leaders maps each subgroup to the service that names it.
	leaders map[spec.Path]*Service
	jobs    map[*Service]*job
	cycles  map[*Service][]*Service
	data    map[*Service][]newest

	// held is what slots occupy, and promised what this plan adds. reserved lists the nodes that it has promised to a service.
	held, promised occupancy
	reserved       map[*Service][]string
	// unreported are new services that only wait for reports, and wary those of them that exclude others.
	unreported, wary []*Service
	// free are the claims last found open to the failover service freeFor. Most
	// services claim the same on every node.
	free    []sdk.Claim
	freeFor *Service
	// candidates is reused by each ranking.
	candidates []candidate
	// despiteDoubts is set while [job.refuge] looks for a last resort.
	despiteDoubts bool
	// together is set by [planner.suppose].
	together []*Service
	// inMotion is set once the plan starts or stops something.
	inMotion bool
	// onTurn, if set, is called just before a service is decided.
	onTurn func(*Service)
}

func newPlanner(input *Input) *planner {
	p := &planner{Input: input.indexed()}
	for _, svc := range input.Services {
		for _, path := range svc.subgroups() {
			if p.leaders == nil {
				p.leaders = map[spec.Path]*Service{}
			}
			if p.leaders[path] == nil {
				p.leaders[path] = svc
			}
		}
	}
	return p
}

// service returns nil for one that does not exist.
func (p *planner) service(path spec.Path) *Service {
	if p.kept == nil {
		return p.Input.service(path)
	}
	p.consult(path)
	svc, _ := p.kept.Get(path)
	return svc
}

// all lists the services by path.
func (p *planner) all() []*Service {
	if p.kept == nil {
		return p.Services
	}
	return p.kept.Values()
}

func (p *planner) plan() Plan {
	var unsettled []*Service
	for _, svc := range p.Services {
		if !p.settled(svc) {
			unsettled = append(unsettled, svc)
		}
	}
	return p.decideAll(unsettled)
}

func (p *planner) decideAll(services []*Service) Plan {
	p.decideEach(services)
	var plan Plan
	for i, svc := range services {
		if decision := &p.jobs[svc].out; !decision.empty() {
			plan.Decisions = append(slices.Grow(plan.Decisions, len(services)-i), *decision)
		}
	}
	return plan
}

// decideEach sorts the services by precedence, and leaves their decisions in jobs.
func (p *planner) decideEach(services []*Service) {
	slices.SortFunc(services, byPrecedence)
	// A subgroup decides its leader first. It must not win the leader an earlier turn, which a settled one would not.
	for _, early := range []bool{false, true} {
		for _, svc := range services {
			if p.turn = nil; early == (byPrecedence(svc, p.head(svc)) < 0) {
				p.decide(svc)
			}
		}
	}
	// Failback is a luxury: it takes only what the others have left.
	for _, svc := range services {
		p.jobs[svc].takeTurn()
		p.jobs[svc].failBack()
	}
}

func (j *job) takeTurn() {
	if j.kept != nil {
		j.turn = &j.inquiry
	}
}

func byPrecedence(a, b *Service) int {
	return cmp.Or(cmp.Compare(a.priority(), b.priority()), cmp.Compare(a.Path, b.Path))
}

// decide settles a service's next step, once. Those that it prefers to be near
// or far from go first, so that it knows where they will be.
func (p *planner) decide(svc *Service) *job {
	p.contend() // one that waits for another's decision changes the order of the plan
	if j := p.jobs[svc]; j != nil {
		return j
	}
	if p.jobs == nil {
		p.jobs = map[*Service]*job{}
	}
	j := p.newJob(svc)
	p.jobs[svc] = j
	defer func(outer *inquiry) { p.turn = outer }(p.turn)
	j.takeTurn()
	if j.leader == nil && p.mayBeWanted(svc) && j.vacancies() > 0 {
		for _, path := range svc.softRelations() {
			// Of two that name each other, precedence says which chooses first.
			other := p.service(path)
			if other != nil && p.mayBeWanted(p.head(other)) && !slices.Contains(other.softRelations(), svc.Path) {
				p.decide(p.head(other))
			}
		}
	}
	if p.onTurn != nil {
		p.onTurn(svc)
	}
	j.decide()
	if len(j.out.Starts)+len(j.out.Stops) > 0 && j.broken() == nil {
		p.inMotion = true
	}
	return j
}

// settled reports, without allocating, that there is nothing to decide. It may
// err only towards false.
func (p *planner) settled(svc *Service) bool {
	intent, policy := &svc.Intent, svc.Policy
	if policy == nil || intent.Request != nil || intent.Deleting || intent.Failed != "" {
		return false
	}
	leader, running := p.leaders[svc.Path], 0
	for _, slot := range svc.Slots {
		if !slot.Held() {
			continue
		}
		node := p.runner(svc, slot)
		if node == nil || !p.atEase(svc, node) {
			return false
		}
		if leader != nil && (!p.runsOn(leader, node) || !p.atEase(leader, node)) {
			return false
		}
		running++
	}
	target := p.target(svc)
	switch {
	case leader != nil:
		return running == leader.heldSlots() && (running <= 1 || policy.Topology == spec.Flex) && (running > 0 || !svc.doubted())
	case running > target:
		return false
	}
	return running == target || !p.mayBeWanted(svc)
}

// atEase reports that nothing speaks against an instance that runs on the node.
func (p *planner) atEase(svc *Service, node *Node) bool {
	intent, policy := &svc.Intent, svc.Policy
	if intent.Stopped || intent.Frozen || intent.Deleting || intent.Failed != "" ||
		node.Frozen || node.emptying() || svc.disabledOn(node.Name) ||
		p.disallowed(svc, node).applies() || p.missingParent(svc) != nil || p.failingProbes(svc, node) > 0 {
		return false
	}
	if p.hampered(svc, node).applies() || svc.Instances[node.Name].Waiting != "" {
		return false
	}
	for _, path := range policy.Subgroups {
		sub := p.subgroup(svc, path)
		if sub == nil || !p.upOn(sub, node) || p.disallowed(sub, node).applies() || p.missingParent(sub) != nil {
			return false
		}
	}
	return !p.forsaken(svc, node).applies() && (!policy.Failback || !p.outranked(svc, node))
}
