package report

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Replica is a node's copy of a promotable resource.
type Replica struct {
	Resource    string          `json:"resource"`
	Replication sdk.Replication `json:"replication"`
	Role        sdk.Role        `json:"role"`
	State       sdk.CopyState   `json:"state"`
	// Detail says what is wrong with it, or what it is doing.
	Detail  string      `json:"detail,omitempty"`
	Version CopyVersion `json:"version,omitzero"`
	Score   int64       `json:"score,omitempty"`
	// Following is the node that it receives from.
	Following string `json:"following,omitempty"`
	// Confirms is set if commits are acknowledged on its word, and Healthy if it is in sync.
	Confirms bool `json:"confirms,omitempty"`
	Healthy  bool `json:"healthy,omitempty"`
	// Alone marks a primary from which no other node could take over.
	Alone bool `json:"alone,omitempty"`
	// LagBytes and Lag are as its primary last saw them.
	LagBytes       uint64           `json:"lag_bytes,omitempty"`
	Lag            cluster.Duration `json:"lag,omitzero"`
	RestartPending bool             `json:"restart_pending,omitempty"`
	SetAside       []string         `json:"set_aside,omitempty"`
}

func replicasOf(input *placement.Input, s *placement.Service, node string, report *cluster.Instance) []Replica {
	return each(report.Replicas, func(c cluster.Replica) Replica {
		replica := Replica{
			Resource: c.Resource, Replication: c.Replication, Role: c.Role, State: c.State,
			Detail:  cmp.Or(c.Failed, c.Unattached, c.Unfit, c.Detail),
			Version: CopyVersion(c.Version), Score: c.Score, Healthy: input.Healthy(s, node, &c),
			RestartPending: c.RestartPending, SetAside: c.SetAside,
		}
		record, ended := input.PrimaryOf(s, c.Resource)
		switch {
		case record == nil || ended:
			return replica
		case record.Node == node:
			replica.Alone = len(record.Confirming) == 0 && c.Replication != sdk.Scored
			return replica
		case c.Streaming:
			replica.Following = record.Node
		}
		replica.Confirms = record.Promises() && slices.Contains(record.Confirming, node)
		if theirs := s.Instances[record.Node]; theirs != nil && theirs.Replicas.Of(c.Resource) != nil {
			for _, f := range theirs.Replicas.Of(c.Resource).Followers {
				if f.Node == node {
					replica.LagBytes, replica.Lag = f.LagBytes, cluster.Duration(f.Lag)
				}
			}
		}
		return replica
	})
}
