package report

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Instance is a service on a node that may run it, reports on it or holds its slot.
type Instance struct {
	Node string `json:"node"`
	// Status is "undef", and Phase empty, while there is no current report.
	Status spec.Status   `json:"status"`
	Phase  cluster.Phase `json:"phase,omitempty"`
	Holds  bool          `json:"holds,omitempty"`
	Token  cluster.Token `json:"fencing_token,omitempty"`

	Error    string `json:"error,omitempty"`
	Unfit    string `json:"unfit,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
	// Runs are the latest of each task and sync here.
	Runs []Run `json:"runs,omitempty"`
	// Copies are the node's copies of the data, as it last reported them.
	Copies []Copy `json:"copies,omitempty"`
	// Replicas are the node's copies of the promotable resources.
	Replicas []Replica `json:"replicas,omitempty"`
	// Compliance is the latest run of the service's modules here.
	Compliance *Compliance `json:"compliance,omitempty"`
	// Resources and LastFailure are given for selected services.
	Resources   []Resource `json:"resources,omitempty"`
	LastFailure string     `json:"last_failure,omitempty"`
}

// Resource is one resource of an instance.
type Resource struct {
	ID       string      `json:"id"`
	Type     string      `json:"type"`
	Subset   string      `json:"subset,omitempty"`
	Status   spec.Status `json:"status"`
	Detail   string      `json:"detail,omitempty"`
	Optional bool        `json:"optional,omitempty"`
	Tags     []string    `json:"tags,omitempty"`
	// Container is the resource that it runs in.
	Container string `json:"container,omitempty"`
	// Job marks a resource that can be run.
	Job bool `json:"job,omitempty"`
	// Info is what its driver last said of it.
	Info map[string]string `json:"info,omitempty"`
}

func resourceOf(r cluster.ResourceStatus) Resource { return Resource(r) }

// Run is the latest run of a task or a sync.
type Run struct {
	Resource string           `json:"resource"`
	Began    time.Time        `json:"began,omitzero"`
	Running  bool             `json:"running,omitempty"`
	Took     cluster.Duration `json:"took,omitzero"`
	Error    string           `json:"error,omitempty"`
	// Next is set on the node that will make the next run.
	Next time.Time `json:"next,omitzero"`
}

func runOf(r cluster.Run) Run { return Run(r) }

// Copy is a node's copy of one resource's data. [sdk.Copy] explains the fields.
type Copy struct {
	Resource string        `json:"resource"`
	State    sdk.CopyState `json:"state"`
	Detail   string        `json:"detail,omitempty"`
	Version  CopyVersion   `json:"version,omitzero"`
	Ahead    CopyVersion   `json:"ahead,omitzero"`
	Mirror   bool          `json:"mirror,omitempty"`
	Shared   bool          `json:"shared,omitempty"`
	ToNodes  bool          `json:"to_nodes,omitempty"`
	ToDRP    bool          `json:"to_drpnodes,omitempty"`
	SetAside []string      `json:"set_aside,omitempty"`
}

// CopyVersion says which owner wrote a copy, and how far it goes.
type CopyVersion struct {
	Cluster  string    `json:"cluster"`
	Token    uint64    `json:"fencing_token"`
	Position uint64    `json:"position"`
	Time     time.Time `json:"time,omitzero"`
}

func copyOf(c cluster.Copy) Copy {
	return Copy{
		Resource: c.Resource, State: c.State, Detail: c.Detail, Version: CopyVersion(c.Version), Ahead: CopyVersion(c.Ahead),
		Mirror: c.Mirror, Shared: c.Shared, ToNodes: c.ToNodes, ToDRP: c.ToDRP, SetAside: c.SetAside,
	}
}

// Compliance is a run of a service's compliance modules on one node.
type Compliance struct {
	// Order is the id of the latest command that the node has answered.
	Order   uint64    `json:"order,omitempty"`
	Began   time.Time `json:"began,omitzero"`
	Modules []Module  `json:"modules,omitempty"`
}

// Faults are the modules that are not ok, or could not tell.
func (c *Compliance) Faults() []Module {
	if c == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.Modules), func(m Module) bool { return !cluster.ModuleResult(m).Faulty() })
}

// Module is what came of one compliance module.
type Module struct {
	Module  string          `json:"module"`
	Verdict cluster.Verdict `json:"status"`
	Fixable bool            `json:"fixable,omitempty"`
	Fixed   bool            `json:"fixed,omitempty"`
	Detail  string          `json:"detail,omitempty"`
}

// Summary is the verdict, with what a fix has done or could do.
func (m Module) Summary() string { return cluster.ModuleResult(m).Summary() }

func (m Module) String() string { return cluster.ModuleResult(m).String() }

func complianceOf(a *cluster.Audit) *Compliance {
	if a == nil {
		return nil
	}
	return &Compliance{Order: a.Request, Began: a.Began, Modules: each(a.Modules, func(m cluster.ModuleResult) Module { return Module(m) })}
}
