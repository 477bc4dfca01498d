package report

// Consul is what `cluster consul` prints.
type Consul struct {
	Nodes []ConsulNode `json:"nodes"`
	// Tolerates is how many more servers may fail.
	Tolerates int `json:"tolerates"`
	// Pending is what holdfast is still doing to it.
	Pending string `json:"pending,omitempty"`
	// Trouble says why Consul does not answer on this node, and Remedy what to do. LastLines are from Log.
	Trouble   string   `json:"trouble,omitempty"`
	Remedy    string   `json:"remedy,omitempty"`
	Log       string   `json:"log,omitempty"`
	LastLines []string `json:"last_lines,omitempty"`
}

// ConsulNode is the managed Consul on one node.
type ConsulNode struct {
	Name  string `json:"name"`
	Role  string `json:"role"`
	Alive bool   `json:"alive"`
}
