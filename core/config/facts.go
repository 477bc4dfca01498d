package config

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
}

// NodeFacts describes one allowed node.
type NodeFacts struct {
	Name   string
	Labels map[string]string
	// Watchdog says that the node's guard has one.
	Watchdog bool
}
