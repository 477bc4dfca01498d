// Package spec has the values that describe services and the cluster's settings. Package config makes them from text.
package spec

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Limits on a service. A slot with its claims, and a node's report of a service, must each fit one of Consul's transactions.
const (
	// MaxResources bounds a service's resources.
	MaxResources = 256
	// MaxClaims bounds its addresses and devices on one node.
	MaxClaims = 48
	// MaxFailureCount bounds restart and failure_limit: a node remembers only one failure more.
	MaxFailureCount = 100
)

// Instance is a service file evaluated for one node, with what its drivers say
// of it. The agent saves it with what it runs, so as to stop that with the same
// parameters whatever becomes of the file.
type Instance struct {
	// Resources are in start order. Disabled ones are included.
	Resources []Resource `json:"resources"`

	// Proof is what it takes to start the service after its owner was evicted.
	Proof Proof `json:"proof"`
	// ProofChosen is set if `fencing` names the proof, which is then taken as enough whatever the commands mount.
	ProofChosen   bool          `json:"proof_chosen,omitempty"`
	OnStopFailure OnStopFailure `json:"on_stop_failure,omitempty"`
	Rollback      bool          `json:"rollback"`

	// MonitorActions are an action and, perhaps, the one to fall back on. Empty is none.
	MonitorActions   []MonitorAction `json:"monitor_actions,omitempty"`
	PreMonitorAction []string        `json:"pre_monitor_action,omitempty"`
	// FailureLimit is how many failures FailureWindow may hold; 0 is no limit.
	FailureLimit  int           `json:"failure_limit"`
	FailureWindow time.Duration `json:"failure_window"`

	// Caps are the whole service's, and SubsetCaps are by [Resource.SubsetGroup].
	Caps       Caps            `json:"caps,omitempty"`
	SubsetCaps map[string]Caps `json:"subset_caps,omitempty"`
	// Uncapped is create_pg = false, which lifts the caps of every level.
	Uncapped bool `json:"uncapped,omitempty"`

	// Timeouts bound an action on the whole instance.
	Timeouts Timeouts `json:"timeouts"`
	// The schedules are in the syntax of package schedule.
	StatusSchedule  string `json:"status_schedule"`
	MonitorSchedule string `json:"monitor_schedule"`
	InfoSchedule    string `json:"info_schedule"`

	// Restore is nil without restore_from, and Compliance without modules.
	Restore    *Restore    `json:"restore,omitempty"`
	Compliance *Compliance `json:"compliance,omitempty"`
	Snapshots  Snapshots   `json:"snapshots,omitzero"`
}

// Timeouts holds a limit for each action. None is zero.
type Timeouts struct {
	Start       time.Duration `json:"start"`
	Stop        time.Duration `json:"stop"`
	Status      time.Duration `json:"status"`
	Provision   time.Duration `json:"provision"`
	Unprovision time.Duration `json:"unprovision"`
	Sync        time.Duration `json:"sync"`
	WaitSyncs   time.Duration `json:"wait_syncs"`
}

// Resource is one section, ready for its driver.
type Resource struct {
	sdk.Resource
	Driver string    `json:"driver"`
	Stage  sdk.Stage `json:"stage"`
	Subset string    `json:"subset,omitempty"`
	// Step rises through the start order; resources that share one start together.
	Step int `json:"step"`
	// OrderKey is the driver's. It sorts a set's resources, ahead of their ids.
	OrderKey string `json:"order_key,omitempty"`
	// Copies is that of its [sdk.Type].
	Copies bool `json:"copies,omitempty"`
	// Replication is the driver's, for a promotable resource. Primary marks its role: see [Instance.WithRoles].
	Replication sdk.Replication `json:"replication,omitempty"`
	Primary     bool            `json:"primary,omitempty"`
	// LiveKeywords are those whose change the driver applies without a restart.
	LiveKeywords []string `json:"live_keywords,omitempty"`

	Claims    []sdk.Claim `json:"claims,omitempty"`
	Cuts      []sdk.Cut   `json:"cuts,omitempty"`
	Contained bool        `json:"contained,omitempty"`
	// Reserves is the driver's, unless triggers or tags keep the reservation from being a proof.
	Reserves bool `json:"reserves,omitempty"`
	// DataDir and StartProvisions are the driver's; see [sdk.Validation].
	DataDir         string `json:"data_dir,omitempty"`
	StartProvisions bool   `json:"start_provisions,omitempty"`
	// So are DataPaths, OnlyReads, Devices and Overwrites.
	DataPaths  []string `json:"data_paths,omitempty"`
	OnlyReads  bool     `json:"only_reads,omitempty"`
	Devices    []string `json:"devices,omitempty"`
	Overwrites []string `json:"overwrites,omitempty"`

	Disabled bool     `json:"disabled,omitempty"`
	Optional bool     `json:"optional,omitempty"`
	Monitor  bool     `json:"monitor,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	// NoAction and NoStatus are the tags of those names.
	NoAction bool `json:"no_action,omitempty"`
	NoStatus bool `json:"no_status,omitempty"`

	// CheckInterval, if it is not zero, replaces the service's schedules while the resource runs.
	CheckInterval time.Duration `json:"check_interval,omitempty"`
	// Restart is how many restarts RestartWindow may hold.
	Restart       int           `json:"restart,omitempty"`
	RestartDelay  time.Duration `json:"restart_delay"`
	RestartWindow time.Duration `json:"restart_window"`

	// Shared, Provision and Unprovision are the keywords of those names.
	Shared      bool `json:"shared,omitempty"`
	Provision   bool `json:"provision,omitempty"`
	Unprovision bool `json:"unprovision,omitempty"`

	Hooks map[Action]Hooks `json:"hooks,omitempty"`

	Caps Caps `json:"caps,omitempty"`
	// SubsetGroup names the process group, if any, between the service's and the resource's.
	SubsetGroup string `json:"subset_group,omitempty"`
}

// Action is something done to a resource that hooks can surround.
type Action string

// The actions.
const (
	ActionStart       Action = "start"
	ActionStop        Action = "stop"
	ActionRun         Action = "run"
	ActionProvision   Action = "provision"
	ActionUnprovision Action = "unprovision"
)

// Actions are the actions that hooks can surround.
var Actions = []Action{ActionStart, ActionStop, ActionRun, ActionProvision, ActionUnprovision}

// Hooks are the conditions and triggers of one action. Triggers are argument vectors.
type Hooks struct {
	Requires     []Requirement `json:"requires,omitempty"`
	BlockingPre  []string      `json:"blocking_pre,omitempty"`
	Pre          []string      `json:"pre,omitempty"`
	BlockingPost []string      `json:"blocking_post,omitempty"`
	Post         []string      `json:"post,omitempty"`
}

// Requirement is met while a resource has one of the statuses.
type Requirement struct {
	Resource string   `json:"resource"`
	Statuses []Status `json:"statuses"`
}

// Proof shows that an evicted node can do no more harm.
type Proof string

// The proofs, weakest first. A service needs one of the first four; the
// operator's word is as good as any.
const (
	ProofLease    Proof = "lease"
	ProofFabric   Proof = "fabric"
	ProofWatchdog Proof = "watchdog"
	ProofDevice   Proof = "device"
	ProofOperator Proof = "operator"
)

var proofStrength = map[Proof]int{ProofLease: 1, ProofFabric: 2, ProofWatchdog: 3, ProofDevice: 4, ProofOperator: 5}

// Covers reports whether p is enough where need is asked for.
func (p Proof) Covers(need Proof) bool {
	return proofStrength[p] > 0 && proofStrength[need] > 0 && proofStrength[p] >= proofStrength[need]
}

// OnStopFailure says what follows a failed stop. Empty means StopFailureFence
// where the node has a fence device or a watchdog, and StopFailureBlock elsewhere.
type OnStopFailure string

// The values of `on_stop_failure`.
const (
	StopFailureBlock OnStopFailure = "block"
	StopFailureFence OnStopFailure = "fence"
)

// MonitorAction is what a node does when a monitored resource is past restarting.
type MonitorAction string

// The values of `monitor_action`, and the one that `recovery = disable` stands for.
const (
	MonitorSwitch     MonitorAction = "switch"
	MonitorFreezeStop MonitorAction = "freezestop"
	MonitorReboot     MonitorAction = "reboot"
	MonitorCrash      MonitorAction = "crash"
	// MonitorDisable stops the service and leaves it failed until `clear`.
	MonitorDisable MonitorAction = "disable"
)

// LeaseByDefault reports whether the lease is the proof only for as long as the cut covers all that the service holds.
func (in *Instance) LeaseByDefault() bool { return in.Proof == ProofLease && !in.ProofChosen }

// Find returns the resource with an id, or nil.
func (in *Instance) Find(id string) *Resource {
	if i := slices.IndexFunc(in.Resources, func(r Resource) bool { return r.ID == id }); i >= 0 {
		return &in.Resources[i]
	}
	return nil
}
