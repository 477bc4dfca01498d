package spec

// Policy is the part of a service file that placement reads. It is the same on
// every node and needs no driver. Node lists hold resolved names, in order.
type Policy struct {
	App     string `json:"app,omitempty"`
	Comment string `json:"comment,omitempty"`
	// Env is empty if the service takes that of the node.
	Env string `json:"env,omitempty"`

	Nodes    []string `json:"nodes"`
	DRPNodes []string `json:"drpnodes,omitempty"`
	// DisabledOn lists the nodes for which `disable` is true.
	DisabledOn      []string      `json:"disabled_on,omitempty"`
	PossibleOwners  []Restriction `json:"possible_owners,omitempty"`
	PreferredOwners []string      `json:"preferred_owners,omitempty"`
	// Domain names a failover domain of the cluster's configuration.
	Domain    string `json:"domain,omitempty"`
	Failback  bool   `json:"failback,omitempty"`
	Exclusive bool   `json:"exclusive,omitempty"`
	// Probes are names of the cluster's configuration.
	Probes []string `json:"probes,omitempty"`

	AntiAffinityClasses []string `json:"anti_affinity_classes,omitempty"`
	HardAffinity        []Path   `json:"hard_affinity,omitempty"`
	HardAntiAffinity    []Path   `json:"hard_anti_affinity,omitempty"`
	SoftAffinity        []Path   `json:"soft_affinity,omitempty"`
	SoftAntiAffinity    []Path   `json:"soft_anti_affinity,omitempty"`

	// ReplicaOf is a service with promotable resources, whose healthy replica this one runs with.
	ReplicaOf Path `json:"replica_of,omitempty"`

	Parents   []Relation `json:"parents,omitempty"`
	Children  []Relation `json:"children,omitempty"`
	Subgroups []Path     `json:"subgroups,omitempty"`

	Topology Topology `json:"topology"`
	FlexMin  int      `json:"flex_min,omitempty"`
	// FlexMax is 0 for no limit.
	FlexMax     int    `json:"flex_max,omitempty"`
	FlexTarget  int    `json:"flex_target,omitempty"`
	FlexPrimary string `json:"flex_primary,omitempty"`

	Orchestrate Orchestrate `json:"orchestrate"`
	Placement   Placement   `json:"placement"`
	// Priority is a sort key: the smaller is served first.
	Priority int `json:"priority"`
}

// Followed lists ReplicaOf, if it is set.
func (p *Policy) Followed() []Path {
	if p.ReplicaOf == "" {
		return nil
	}
	return []Path{p.ReplicaOf}
}

// Restriction is one resource's possible_owners.
type Restriction struct {
	Resource string   `json:"resource"`
	Nodes    []string `json:"nodes"`
}

// Relation is a parent or a child: a service anywhere, or its instance on one node.
type Relation struct {
	Service Path   `json:"service"`
	Node    string `json:"node,omitempty"`
}

// Topology says on how many nodes a service runs.
type Topology string

// The topologies.
const (
	Failover Topology = "failover"
	Flex     Topology = "flex"
)

// Orchestrate says what the agents do for a service without being asked.
type Orchestrate string

// The values of `orchestrate`.
const (
	OrchestrateNo    Orchestrate = "no"
	OrchestrateStart Orchestrate = "start"
	OrchestrateHA    Orchestrate = "ha"
)

// Placement is the policy that ranks nodes that are otherwise equal.
type Placement string

// The values of `placement`.
const (
	PlaceNodesOrder   Placement = "nodes order"
	PlaceLastStart    Placement = "last start"
	PlaceLoadAvg      Placement = "load avg"
	PlaceShift        Placement = "shift"
	PlaceSpread       Placement = "spread"
	PlaceScore        Placement = "score"
	PlaceInstallOrder Placement = "install order"
	PlaceNone         Placement = "none"
)
