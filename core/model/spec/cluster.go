package spec

import "time"

// ClusterFileName is the file that configures the cluster and not a service.
const ClusterFileName = "cluster.conf"

// Settings is cluster.conf, evaluated.
type Settings struct {
	// Name is the cluster's: that of the file, else that of the facts.
	Name string
	// Nodes has an entry for every node of the facts.
	Nodes   map[string]NodeSettings
	Domains map[string]Domain
}

// NodeSettings is what cluster.conf says of one node.
type NodeSettings struct {
	Env         string
	AllowEnvs   []string
	MaxParallel int
	// Labels are those of the file, overridden by those of the facts.
	Labels map[string]string
	// FenceLevels are tried in order. Every device of a level must succeed.
	FenceLevels [][]FenceDevice
	// Probes are sorted by name.
	Probes []Probe
}

// Domain is a named failover domain.
type Domain struct {
	Members []DomainMember `json:"members"`
	// Ordered makes priorities count.
	Ordered bool `json:"ordered,omitempty"`
	// Restricted keeps the domain's services off other nodes.
	Restricted bool `json:"restricted,omitempty"`
}

// DomainMember is a node of a domain. The lowest priority is the best.
type DomainMember struct {
	Node     string `json:"node"`
	Priority int    `json:"priority"`
}

// FenceDevice is one way to cut one node's power or storage. It has an Agent or a Command.
type FenceDevice struct {
	// Name is the section's, such as "fence#ipmi" or "stonith#n1".
	Name string
	// Agent is a program that speaks the fence agents' stdin protocol.
	Agent   string
	Options map[string]string
	// SecretFiles maps further options to the files that hold their values.
	SecretFiles map[string]string
	// Fabric devices cut the node off from its storage, and leave it running.
	Fabric bool
	// PowerOn asks to switch the node on again once it is known to be off.
	PowerOn bool
	// Command is OpenSVC's stonith callout; exit status 0 means fenced.
	Command []string
	Timeout time.Duration
	// CheckInterval is the time between tests of the device; 0 is never.
	CheckInterval time.Duration
}
