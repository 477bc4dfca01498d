package placement

import (
	"crypto/md5"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// The rules that rank nodes. RuleDomain and RuleNodes rank too.
const (
	RuleDRPNodes         Rule = "drpnodes"
	RulePreferredOwners  Rule = "preferred_owners"
	RuleClasses          Rule = "anti_affinity_classes"
	RuleSoftAffinity     Rule = "soft_affinity"
	RuleSoftAntiAffinity Rule = "soft_anti_affinity"
	RulePlacement        Rule = "placement"
	RuleScore            Rule = "score"
)

// criterion is one step of the ranking. The first that tells two nodes apart decides.
type criterion int

const (
	byPrimary criterion = iota
	byScore
	byPreferred
	// byClassAmongPreferred lets a clash pass over one preferred owner for
	// another, but never over them all.
	byClassAmongPreferred
	byPreferredOrder
	byDomain
	byDomainPriority
	byClass
	bySoftAffinity
	bySoftAntiAffinity
	byPolicy
	byNodesOrder
	criteria
)

// merit holds a node's mark under each criterion. Lower is better.
type merit [criteria]int64

func (m *merit) compare(other *merit) int { return slices.Compare(m[:], other[:]) }

// decisive is the criterion that tells two nodes apart.
func (m *merit) decisive(other *merit) criterion {
	for c := range criteria {
		if m[c] != other[c] {
			return c
		}
	}
	return byNodesOrder
}

// stableBetter compares by the criteria that depend on no other service, no
// measurement and no history.
func (m merit) stableBetter(other merit, policy *spec.Policy) bool {
	for _, c := range [...]criterion{byScore, byClassAmongPreferred, byClass, bySoftAffinity, bySoftAntiAffinity} {
		m[c] = other[c]
	}
	fixed := policy.Placement == spec.PlaceNodesOrder || policy.Placement == spec.PlaceShift || policy.Placement == spec.PlaceSpread
	// The equals of a domain do not displace each other.
	if !fixed || policy.Domain != "" {
		m[byPolicy], m[byNodesOrder] = other[byPolicy], other[byNodesOrder]
	}
	return m.compare(&other) < 0
}

// candidate is one node as one service sees it.
type candidate struct {
	node *Node
	// listed is set if the node is in nodes or drpnodes.
	listed bool
	// suited is set unless a rule that depends on no other service rules it out.
	suited bool
	out    ruling
	merit  merit
	// why is set on the one that is picked.
	why string
}

// assess judges every node, in installation order. The next call reuses the result.
func (p *planner) assess(svc *Service) []candidate {
	candidates := p.markAll(svc)
	for i := range candidates {
		p.judge(svc, i)
	}
	if svc.Policy.Placement == spec.PlaceShift {
		shift(candidates, svc.Path)
	}
	return candidates
}

// judge applies the rules that rule out to a node that has its marks.
func (p *planner) judge(svc *Service, index int) {
	c := &p.candidates[index]
	c.out = p.unsuited(svc, c.node, index)
	if c.suited = !c.out.applies(); c.suited {
		c.out = p.contested(svc, c.node)
	}
	if !c.out.applies() {
		c.out = p.byProbes(svc, c.node)
	}
}

// bestTwo finds the two best nodes that are open. It judges only those whose
// marks could make them one, so with fewer than two it has judged them all.
func (p *planner) bestTwo(svc *Service, open func(*Node) bool) (best, next *candidate) {
	// shift counts the suited nodes, so it needs them all judged first.
	judged := svc.Policy.Placement == spec.PlaceShift
	if judged {
		p.assess(svc)
	} else {
		p.markAll(svc)
	}
	for i := range p.candidates {
		c := &p.candidates[i]
		if next != nil && c.merit.compare(&next.merit) >= 0 {
			continue
		}
		if !judged {
			p.judge(svc, i)
		}
		switch {
		case c.out.applies() || !open(c.node):
		case best == nil || c.merit.compare(&best.merit) < 0:
			best, next = c, best
		default:
			next = c
		}
	}
	return best, next
}

// markAll gives every node its marks, but for those of shift.
func (p *planner) markAll(svc *Service) []candidate {
	if p.candidates == nil {
		p.candidates = make([]candidate, len(p.Nodes))
	}
	after := p.failedOwner(svc)
	for i := range p.candidates {
		c, node := &p.candidates[i], &p.Nodes[i]
		c.node, c.why = node, ""
		c.listed = p.markStable(&c.merit, svc, i)
		p.markCompany(&c.merit, svc, node)
		p.markVolatile(&c.merit, svc, i, after)
		c.merit[byScore] = p.markScore(svc, node)
	}
	return p.candidates
}

// rank orders the nodes, best first and those ruled out last. The next call
// reuses the result.
func (p *planner) rank(svc *Service) []candidate {
	candidates := p.assess(svc)
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		if a.out.applies() != b.out.applies() {
			return int(mark(a.out.applies()) - mark(b.out.applies()))
		}
		return a.merit.compare(&b.merit)
	})
	return candidates
}

func mark(worse bool) int64 {
	if worse {
		return 1
	}
	return 0
}

// markStable resets the marks to those that the files alone give, and reports
// whether the service lists the node.
func (p *planner) markStable(m *merit, svc *Service, index int) bool {
	policy, node := svc.Policy, &p.Nodes[index]
	place := position(policy, node, index)
	preferred := slices.Index(policy.PreferredOwners, node.Name)
	*m = merit{
		byPrimary:        mark(place < 0 || place >= len(policy.Nodes)),
		byPreferred:      mark(preferred < 0),
		byPreferredOrder: int64(preferred),
		byNodesOrder:     int64(place),
	}
	if policy.Domain != "" {
		domain := p.Domains[policy.Domain]
		member := memberOf(domain, node)
		m[byDomain] = mark(member == nil)
		if member != nil && domain.Ordered {
			m[byDomainPriority] = int64(member.Priority)
		}
	}
	if policy.Placement == spec.PlaceSpread {
		// MD5 is what OpenSVC uses, so that a service lands on the same node here.
		sum := md5.Sum(append(append(make([]byte, 0, 256), svc.Path...), node.Name...))
		m[byPolicy] = int64(binary.BigEndian.Uint64(sum[:]) >> 1)
	}
	return place >= 0
}

// outranked is a cheap bound on whether the service might fail back from the node.
func (p *planner) outranked(svc *Service, owner *Node) bool {
	var own, other merit
	p.markStable(&own, svc, p.nodeIndex(owner.Name))
	rotated := svc.Policy.Placement == spec.PlaceShift && shiftOf(svc.Path) > 0
	for i := range p.Nodes {
		if p.markStable(&other, svc, i) && (rotated || other.stableBetter(own, svc.Policy)) && !p.unavailable(&p.Nodes[i]).applies() {
			return true
		}
	}
	return false
}

// markCompany marks a node by the services that it has or is about to get.
func (p *planner) markCompany(m *merit, svc *Service, node *Node) {
	for member := range p.group(svc) {
		policy := member.Policy
		for _, class := range policy.AntiAffinityClasses {
			if p.stranger(svc, topic{rule: RuleClasses, node: node.Name, name: class}) != nil {
				m[byClass], m[byClassAmongPreferred] = 1, mark(m[byPreferred] == 0)
			}
		}
		m[bySoftAffinity] -= p.company(svc, policy.SoftAffinity, node)
		if p.company(svc, policy.SoftAntiAffinity, node) > 0 {
			m[bySoftAntiAffinity] = 1
		}
	}
}

func (p *planner) company(svc *Service, paths []spec.Path, node *Node) int64 {
	var here int64
	for _, path := range paths {
		if other := p.service(path); other != nil && p.head(other) != p.head(svc) && p.expected(other, node.Name) {
			here++
		}
	}
	return here
}

// markVolatile applies the policies that depend on measurements or on history.
func (p *planner) markVolatile(m *merit, svc *Service, index, after int) {
	node := &p.Nodes[index]
	switch svc.Policy.Placement {
	case spec.PlaceLoadAvg:
		p.contend()
		m[byPolicy] = int64(math.Round(node.Load.Average15 * 1000))
	case spec.PlaceScore:
		p.contend()
		m[byPolicy] = -score(node.Load)
	case spec.PlaceInstallOrder:
		m[byPolicy] = int64((index - after - 1 + len(p.Nodes)) % len(p.Nodes))
	case spec.PlaceLastStart:
		var latest cluster.Token
		if report := svc.Instances[node.Name]; report != nil {
			latest = report.Token
		}
		for _, slot := range svc.Slots {
			if slot.Owner == node.Name {
				latest = max(latest, slot.Token)
			}
		}
		m[byPolicy] = -int64(latest)
	}
}

func score(load cluster.Load) int64 {
	return int64((100/max(load.Average15, 1) + float64(100+load.MemoryFree+2*(100+load.SwapFree))) / 7)
}

// failedOwner is the index of the node after which `install order` goes on. It is
// -1, for the first node, unless the service has had to leave one.
func (p *planner) failedOwner(svc *Service) int {
	request := svc.placing()
	if svc.Policy.Placement != spec.PlaceInstallOrder || request != nil && request.Kind == cluster.RequestGiveback {
		return -1
	}
	switching := request != nil && request.Kind == cluster.RequestSwitch
	var last *cluster.Slot
	for _, slot := range svc.Slots {
		if (p.owner(slot) == nil || switching) && (last == nil || slot.Token > last.Token) {
			last = slot
		}
	}
	if last == nil || last.Released == cluster.ReleaseStopped {
		return -1
	}
	return p.nodeIndex(last.Owner)
}

// shiftOf is N for a service named N.xxx, else 0.
func shiftOf(path spec.Path) int64 {
	prefix, _, dotted := strings.Cut(path.Name(), ".")
	if !dotted || strings.Trim(prefix, "0123456789") != "" {
		return 0
	}
	n, _ := strconv.ParseInt(prefix, 10, 64) // A number too large reads as the largest.
	return n
}

// shift rotates the order of the suited nodes, primary and DRP nodes apart.
func shift(candidates []candidate, path spec.Path) {
	by := shiftOf(path)
	for i := range candidates {
		c := &candidates[i]
		var before, peers int64
		for k := range candidates {
			if other := &candidates[k]; (other.suited || other == c) && other.merit[byPrimary] == c.merit[byPrimary] {
				peers++
				before += mark(other.merit[byNodesOrder] < c.merit[byNodesOrder])
			}
		}
		c.merit[byPolicy] = (before + peers - by%peers) % peers
	}
}
