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
