package config

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Facts are what a file's scopes, selectors and references can see of the cluster.
type Facts struct {
	ClusterName string
	ClusterID   string
	// Nodes are the allowed nodes in installation order, witnesses left out.
	Nodes []NodeFacts
	// Cluster is nil if no cluster.conf has been applied.
	Cluster *ClusterFile
	// StateDir is the evaluating agent's.
	StateDir string
	// IgnoresLinks says that some member may take a link-local address for the same on every link, as 0.1.0 does.
	IgnoresLinks bool
}

// NodeFacts describes one allowed node.
type NodeFacts struct {
	Name   string
	Labels map[string]string
	// Watchdog says that the node's guard has one.
	Watchdog bool
}

// widen adds the claims that such a member would make, since it does not see the narrower ones as its rivals.
func (f Facts) widen(claims []sdk.Claim) []sdk.Claim {
	for _, claim := range claims {
		if wide := claim.OnAllLinks(); f.IgnoresLinks && !slices.Contains(claims, wide) {
			claims = append(slices.Clip(claims), wide)
		}
	}
	return claims
}
