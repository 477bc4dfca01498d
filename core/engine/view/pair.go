package view

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Partner is the only other member that runs or may come back, or nil. If Consul is managed, the two form a pair.
func (v *View) Partner(node string) *cluster.Member {
	members := v.Levels().members
	if len(members) != 2 || v.Level() < spec.Level2 {
		return nil
	}
	for i, member := range members {
		if member.Node == node {
			return members[1-i]
		}
	}
	return nil
}

// MayRest reports whether a node is drained, and its partner is fit to do without it. Such a node leaves the pair
// once it runs nothing, so that it can be switched off without being fenced.
func (v *View) MayRest(node string) bool {
	if !v.NodeIntent(node).Drained {
		return false
	}
	partner := v.Partner(node)
	return partner != nil && partner.State == cluster.Active && !v.NodeIntent(partner.Node).Drained
}

// Rests reports whether a member has left its pair in that way.
func (v *View) Rests(member *cluster.Member) bool {
	return member.Terms.Partner.Node == "" && v.MayRest(member.Node)
}
