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
	// HasOldMembers says that some member may run 0.1.0, which reserves no disk, and takes a link-local address for the same on every link.
	HasOldMembers bool
	// Pair says that the cluster is two nodes with the managed Consul. Only the warnings of [Check] depend on it.
	Pair bool
}

// NodeFacts describes one allowed node.
type NodeFacts struct {
	Name   string
	Labels map[string]string
	// Watchdog says that the node's guard has one.
	Watchdog bool
}

// confineToLinks narrows a link-local address's claim and cut to its interface. While a member
// ignores links the wide claim stays too, since that member sees no other as its rival.
func (f Facts) confineToLinks(claims []sdk.Claim, cuts []sdk.Cut) ([]sdk.Claim, []sdk.Cut) {
	for _, narrow := range claims {
		wide := narrow.OnAllLinks()
		if wide == narrow {
			continue
		}
		addr, _ := narrow.Address()
		if i := slices.Index(cuts, sdk.Cut{Address: addr.WithZone("")}); i >= 0 {
			cuts = slices.Clone(cuts)
			cuts[i].Address = addr
		}
		if !f.HasOldMembers {
			claims = slices.DeleteFunc(slices.Clone(claims), func(c sdk.Claim) bool { return c == wide })
		}
	}
	return claims, cuts
}
