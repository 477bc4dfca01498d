package placement

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// RuleReplicaOf keeps a service with a healthy replica of another.
const RuleReplicaOf Rule = "replica_of"

// HealthyReplica reports whether each of a service's promotable resources is, on a live node, in sync with its primary.
func (s *Input) HealthyReplica(path spec.Path, node string) bool {
	svc := s.service(path)
	return svc != nil && s.allReplicas(svc, s.node(node), func(c *cluster.Replica) bool { return s.Healthy(svc, node, c) })
}

// Healthy is [Input.HealthyReplica] for one resource.
func (s *Input) Healthy(svc *Service, node string, c *cluster.Replica) bool {
	record, ended := s.PrimaryOf(svc, c.Resource)
	return record != nil && !ended && s.serves(svc, node, c) && (c.Streaming || c.Replication == sdk.Scored)
}

// serves is Healthy without what lapses for a moment at each change of the primary.
func (s *Input) serves(svc *Service, node string, c *cluster.Replica) bool {
	record := svc.primaryOf(c.Resource)
	switch {
	case record == nil || record.Node == node || c.Role != sdk.RoleReplica || c.Failed != "" || c.Unattached != "":
		return false
	case c.Replication == sdk.Scored:
		return c.Unfit == ""
	}
	return record.InSync(node)
}

func (s *Input) allReplicas(svc *Service, node *Node, test func(*cluster.Replica) bool) bool {
	if !s.live(node) || svc.report(node) == nil {
		return false
	}
	replicas := svc.report(node).Replicas
	return len(replicas) > 0 && !slices.ContainsFunc(replicas, func(c cluster.Replica) bool { return !test(&c) })
}

// byReplicaOf keeps a service with a healthy replica, or with the primary while no node that it may run on has one.
// One that runs stays where it is while there is no primary, as no node is any better then.
func (p *planner) byReplicaOf(svc *Service, node *Node) ruling {
	path := svc.Policy.ReplicaOf
	if path == "" {
		return ruling{}
	}
	r := ruling{rule: RuleReplicaOf, words: words{" has no healthy replica of ", string(path), " (replica_of)"}}
	other := p.service(path)
	if other == nil {
		return r
	}
	serving := func(node *Node) bool {
		return p.allReplicas(other, node, func(c *cluster.Replica) bool { return p.serves(other, node.Name, c) })
	}
	last := other.lastSlot()
	if last == nil || p.runner(other, last) == nil {
		if r.passing = p.onItsWay(other) || p.hasOwner(other); serving(node) || p.slotOn(svc, node) != nil {
			return ruling{}
		}
		return r
	}
	if serving(node) {
		return ruling{}
	}
	for i := range p.Nodes {
		if better := &p.Nodes[i]; serving(better) && !p.unsuited(svc, better, i).applies() {
			return r
		}
	}
	if last.Owner == node.Name {
		return ruling{}
	}
	return r
}
