package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

// primaryOf is nil for a resource that has never had one. A service that was once flex has several slots.
func (s *Service) primaryOf(resource string) (latest *cluster.Primary) {
	for _, slot := range s.Slots {
		if record := slot.Primaries.Of(resource); record != nil && (latest == nil || record.Token > latest.Token) {
			latest = record
		}
	}
	return latest
}

// ended reports whether a recorded primary is proved to take no more writes.
func (s *Input) ended(svc *Service, record *cluster.Primary) bool {
	return !slices.ContainsFunc(svc.Slots, func(slot *cluster.Slot) bool { return slot.Token == record.Token && !s.takeable(slot) })
}

// replicaOn is what a live node says of its copy in its present epoch, or nil.
func (s *Input) replicaOn(svc *Service, name, resource string) *cluster.Replica {
	if node := s.node(name); s.live(node) && svc.report(node) != nil {
		return svc.report(node).Replicas.Of(resource)
	}
	return nil
}

// awaitedReplicas lists the live nodes whose replicas have a say in the next promotion, and are about to be read.
func (s *Input) awaitedReplicas(svc *Service) (names []string) {
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if report := svc.report(node); report != nil && s.live(node) &&
			slices.ContainsFunc(report.Replicas, func(c cluster.Replica) bool { return s.awaits(svc, node.Name, &c) }) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (s *Input) awaits(svc *Service, name string, c *cluster.Replica) bool {
	switch record := svc.primaryOf(c.Resource); {
	case record == nil:
		return c.Starting
	case !s.ended(svc, record):
		return false
	case c.Replication == sdk.Scored:
		return c.Starting || c.After < record.Token
	default:
		counts := record.Rebuilt || slices.Contains(record.Confirming, name) ||
			name == record.Node && (handedOver(svc.lastSlot()) || !record.Promises())
		return counts && c.After < record.Token
	}
}

// ruleOutReplica says why one of a node's replicas may not be promoted.
func (p *planner) ruleOutReplica(svc *Service, node *Node) ruling {
	report := svc.report(node)
	if report == nil || len(report.Replicas) == 0 || p.slotOn(svc, node) != nil {
		return ruling{}
	}
	if report.ReplicaStuck {
		return ruling{rule: RuleCopy, words: words{" cannot stop its replica: ", report.Error}, advice: svc.command("clear")}
	}
	for i := range report.Replicas {
		if _, r := p.judgeReplica(svc, node, &report.Replicas[i]); r.applies() {
			return r
		}
	}
	return ruling{}
}

// lostData reports whether an owner's copy no longer holds what it was promoted with.
func (p *planner) lostData(svc *Service, owner *Node) bool {
	report := svc.report(owner)
	return report != nil && slices.ContainsFunc(report.Replicas, func(c cluster.Replica) bool {
		record := svc.primaryOf(c.Resource)
		return record != nil && c.Replication != sdk.Scored &&
			(c.State == sdk.CopyBlank || c.State == sdk.CopyWhole && !c.Version.Includes(record.Base, p.Cluster))
	})
}

// judgeReplica returns the version that holds every acknowledged commit, or why the replica may lack some.
func (p *planner) judgeReplica(svc *Service, node *Node, c *cluster.Replica) (base sdk.Version, _ ruling) {
	record, request := svc.primaryOf(c.Resource), cmp.Or(p.head(svc).placing(), &cluster.Request{})
	running := record != nil && !p.ended(svc, record)
	accepted := request.AcceptDataLoss && request.To == node.Name
	refuse := func(advice string, why ...string) (sdk.Version, ruling) {
		passing := c.Starting || c.Slow || !running && (record != nil && c.After < record.Token || p.awaitedReplicas(svc) != nil)
		r := ruling{rule: RuleCopy, words: words{strings.Join(why, "")}, passing: passing, running: running, advice: advice}
		if advice != noAdvice {
			r.recency = later(recency{origin: noHistory}, p.recencyOf(c.Version))
		}
		return base, r
	}
	empty := c.State == sdk.CopyBlank || c.State == sdk.CopyUnreadable && c.Version.IsZero() && !c.Foreign
	switch alone := !p.dataElsewhere(svc, node, c.Resource); {
	case empty && alone && !running && request.Provision && c.Replication != sdk.Scored:
		return base, ruling{}
	case c.State == sdk.CopyBlank && alone && c.Replication != sdk.Scored:
		return refuse(svc.command("provision"), " has no data of ", c.Resource, " yet")
	case c.Failed != "":
		return refuse(noAdvice, " has no working replica of ", c.Resource, ": ", c.Failed)
	case c.State != sdk.CopyWhole:
		return refuse(noAdvice, " has no whole copy of ", c.Resource, ": ", cmp.Or(c.Detail, "it is "+string(c.State)))
	case c.Foreign && !running && (record == nil || accepted || !p.madeElsewhere(svc, node, c.Resource)):
		// A replica has a primary somewhere, and so may a node that has not been heard.
		only := alone && c.Role != sdk.RoleReplica && p.requiredOfAll(svc, c.Resource).unknown == nil
		if request.Adopt && (request.To == node.Name || c.Role == sdk.RolePrimary || only) {
			return base, ruling{}
		}
		advice := svc.command("start") + " --adopt"
		if !p.promotedByHand(svc, c.Resource) {
			advice += " --to " + node.Name
		}
		return refuse(advice, " has data of ", c.Resource, " that holdfast did not make")
	case c.Foreign:
		return refuse(noAdvice, " has data of ", c.Resource, " that holdfast did not make")
	case accepted && (running || record == nil || c.After >= record.Token):
		return c.Version, ruling{}
	case c.Unfit != "":
		return refuse("", " may not be promoted for ", c.Resource, ": ", c.Unfit)
	case c.Replication == sdk.Scored || !running && p.awaitedReplicas(svc) != nil: // no start is made while any is awaited
		return base, ruling{}
	case running && !record.InSync(node.Name), running && !c.Streaming && record.Replication == sdk.Strict:
		return refuse("", " is not in sync with the primary of ", c.Resource, because(cmp.Or(c.Unattached, c.Detail)))
	case running:
		return base, ruling{}
	case record != nil && c.After < record.Token:
		return refuse("", " has yet to read its copy of ", c.Resource)
	}
	required := p.required(svc, c.Resource, record)
	switch {
	case required.unknown != nil:
		base, r := refuse("", " may lack commits of ", c.Resource, p.whereCommitsAre(svc, c.Resource, node.Name, required.unknown))
		r.passing = r.passing || slices.ContainsFunc(required.unknown, func(name string) bool {
			other := p.replicaOn(svc, name, c.Resource)
			return other != nil && (other.Starting || other.Slow || record != nil && other.After < record.Token) ||
				p.yetToAnswer(svc, p.node(name))
		})
		return base, r
	case !c.Version.Includes(required.Version, p.Cluster), record != nil && c.Version.IsZero() && node.Name != record.Node:
		if required.holder == "" {
			return refuse("", " lacks commits of ", c.Resource, p.whereCommitsAre(svc, c.Resource, node.Name, []string{record.Node}))
		}
		return refuse("", " is behind ", required.holder, " in ", c.Resource)
	}
	return required.Version, ruling{}
}

// yetToAnswer leaves out the owner, which answers only once its start is over.
func (s *Input) yetToAnswer(svc *Service, node *Node) bool {
	return s.live(node) && svc.Lists(*node) && svc.unanswered(svc.report(node)) &&
		(svc.report(node) == nil || svc.HeldBy(node.Name) == nil || s.owner(svc.HeldBy(node.Name)) == nil)
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

// dataElsewhere goes by what the other nodes have last said, even if they are down.
func (s *Input) dataElsewhere(svc *Service, node *Node, resource string) bool {
	return s.madeElsewhere(svc, node, resource) ||
		s.anyOther(svc, node, resource, func(c *cluster.Replica) bool { return c.Foreign && c.State != sdk.CopyBlank })
}

// madeElsewhere is [Input.dataElsewhere] for the data that holdfast has made or adopted.
func (s *Input) madeElsewhere(svc *Service, node *Node, resource string) bool {
	if s.anyOther(svc, node, resource, func(c *cluster.Replica) bool {
		return !c.Foreign && (c.State == sdk.CopyWhole || c.State != sdk.CopyBlank && !c.Version.IsZero())
	}) {
		return true
	}
	// A primary that was lost may have made the first data without a word.
	record := svc.primaryOf(resource)
	return record != nil && record.Node != node.Name && lost(svc.lastSlot()) && s.node(record.Node) != nil && !s.live(s.node(record.Node))
}

func (s *Input) anyOther(svc *Service, node *Node, resource string, test func(*cluster.Replica) bool) bool {
	for name, report := range svc.Instances {
		if c := report.Replicas.Of(resource); c != nil && name != node.Name && s.node(name) != nil && test(c) {
			return true
		}
	}
	return false
}

// DataElsewhere reports whether another node has data of a resource, so that this one must not make it anew.
func (s *Input) DataElsewhere(svc *Service, name, resource string) bool {
	return s.dataElsewhere(svc, s.node(name), resource)
}

func (p *planner) promotedByHand(svc *Service, resource string) bool {
	return slices.ContainsFunc(p.Nodes, func(node Node) bool {
		c := p.replicaOn(svc, node.Name, resource)
		return c != nil && c.Role == sdk.RolePrimary
	})
}

// Succeed returns the record of a node that becomes a resource's primary under a token, or else why it may not.
// It names the nodes that can follow at once, so that the first commit already waits for a second copy.
func Succeed(input *Input, svc *Service, name, resource string, token cluster.Token) (_ cluster.Primary, refusal string) {
	p := newPlanner(input)
	node, own := p.node(name), p.replicaOn(svc, name, resource)
	record := svc.primaryOf(resource)
	if own == nil || svc.Policy == nil || p.awaitedReplicas(svc) != nil || record != nil && !p.ended(svc, record) {
		return cluster.Primary{}, ""
	}
	// A resource that is added to a running service has not had what comes before any start.
	if slices.ContainsFunc(svc.Slots, func(slot *cluster.Slot) bool { return slot.Token != token && !p.takeable(slot) }) ||
		slices.ContainsFunc(p.Nodes, func(other Node) bool { return p.yetToAnswer(svc, &other) }) {
		return cluster.Primary{}, ""
	}
	base, r := p.judgeReplica(svc, node, own)
	if r.applies() && r.passing {
		return cluster.Primary{}, ""
	} else if r.applies() {
		return cluster.Primary{}, r.reason(node)
	}
	next := cluster.Primary{Resource: resource, Node: name, Token: token, Replication: own.Replication}
	next.Base = sdk.Version{Cluster: base.Cluster, Token: base.Token, Position: base.Position}
	if own.Replication == sdk.Scored {
		return next, ""
	}
	others, available := p.Others(svc, name)
	for _, other := range available {
		c := p.replicaOn(svc, other, resource)
		if c != nil && c.State == sdk.CopyWhole && c.Failed == "" && c.Unfit == "" && !own.Version.IsZero() &&
			c.Version.SameOwner(own.Version) && c.Version.Position <= own.Version.Position &&
			(record == nil || other == record.Node || record.InSync(other)) {
			next.Confirming = append(next.Confirming, other)
		}
	}
	if next.Confirming == nil && own.Replication == sdk.Strict {
		next.Confirming = others
	}
	return next, ""
}

// Others lists, sorted, a service's nodes but one, and those of them that are to keep a replica now.
func (s *Input) Others(svc *Service, but string) (others, available []string) {
	for i := range s.Nodes {
		if node := &s.Nodes[i]; node.Name != but && svc.Lists(*node) && !svc.disabledOn(node.Name) {
			if others = append(others, node.Name); s.live(node) && !node.emptying() {
				available = append(available, node.Name)
			}
		}
	}
	slices.Sort(others)
	slices.Sort(available)
	return others, available
}

// Heirs lists those of the nodes that nothing but their replicas could keep from taking a service over.
func Heirs(input *Input, svc *Service, names []string) []string {
	p := newPlanner(input)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		node := p.node(name)
		_, final := svc.failures(name)
		report := svc.report(node)
		return p.unavailable(node).applies() || p.disallowed(svc, node).applies() || final != nil ||
			report == nil || report.Unfit != "" || report.Condition != ""
	})
}

// PrimaryOf returns a resource's record, or nil, and whether that primary is proved to have ended.
func (s *Input) PrimaryOf(svc *Service, resource string) (_ *cluster.Primary, ended bool) {
	record := svc.primaryOf(resource)
	return record, record != nil && s.ended(svc, record)
}

// markScore ranks by the drivers' own choice, after a loss or a failure. A move back goes by the file, or it would never end.
func (p *planner) markScore(svc *Service, node *Node) (mark int64) {
	report := svc.report(node)
	if report == nil || len(report.Replicas) == 0 {
		return 0
	}
	request, last := svc.placing(), svc.lastSlot()
	if last != nil && (p.owner(last) != nil ||
		last.Released == cluster.ReleaseMoved && (svc.Policy.Failback || request != nil && request.Kind == cluster.RequestGiveback)) {
		return 0
	}
	for _, c := range report.Replicas {
		mark -= c.Score
	}
	return mark
}
