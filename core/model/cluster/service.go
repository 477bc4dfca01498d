package cluster

import (
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Text is a configuration file as it was applied. It is stored as plain text.
type Text string

// Token is a fencing token. It rises with every change of a slot's owner.
type Token uint64

// Intent is what operators have asked of a service. It is rewritten with the file.
type Intent struct {
	// ID stands in for the `id` keyword where the file has none.
	ID string `json:"id"`
	// Home is the node of the first apply: the default of `nodes`.
	Home string `json:"home"`
	// Revision counts the versions of the file.
	Revision uint64 `json:"revision"`
	// AppliedBy and AppliedAt tell of the present version.
	AppliedBy string    `json:"applied_by,omitempty"`
	AppliedAt time.Time `json:"applied_at,omitzero"`

	Stopped bool `json:"stopped,omitempty"`
	// StandbyStopped extends Stopped to the standby resources.
	StandbyStopped bool `json:"standby_stopped,omitempty"`
	// StoppedResources were stopped by id, and stay so until they are started.
	StoppedResources []string `json:"stopped_resources,omitempty"`
	Frozen           bool     `json:"frozen,omitempty"`
	// KeptFrom are its nodes whose builds cannot tell that their copies of the data are old. It is stored so that they see it frozen.
	KeptFrom []string `json:"kept_from,omitempty"`
	// Deleting services are stopped everywhere, then removed.
	Deleting bool `json:"deleting,omitempty"`
	// Failed says why the service stays down until it is cleared.
	Failed string `json:"failed,omitempty"`
	// Causes are the failures behind that. A change to one of their resources gives the service a new try.
	Causes []Cause `json:"causes,omitempty"`
	// Refrozen says why the last thaw was taken back, if it was.
	Refrozen Refusal `json:"refrozen,omitzero"`

	// Probe rises when every candidate must look again at what it runs.
	Probe uint64 `json:"probe"`
	// Cleared rises with each `clear`, which voids the failures before it.
	Cleared uint64 `json:"cleared,omitempty"`
	// AssumeStopped is the operator's word, given with the latest `clear`, that
	// what failed to stop is harmless.
	AssumeStopped bool `json:"assume_stopped,omitempty"`
	// ClearedOn has the later ones that were for one node.
	ClearedOn map[string]Clearance `json:"cleared_on,omitempty"`
	// Escalated rises with each `abort --force`. The nodes answer in [Instance.Escalation].
	Escalated uint64 `json:"escalated,omitempty"`

	// Request is the command under way; Outcome tells how the last one ended.
	Request *Request `json:"request,omitempty"`
	Outcome Outcome  `json:"outcome,omitzero"`
	// Provisioning follows the request, if there is one, and also ends in Outcome.
	Provisioning *Provisioning `json:"errand,omitempty"`

	// Snapshot and Audit are the latest of their kind. They hold no other command up.
	Snapshot *SnapshotRequest `json:"snapshot,omitempty"`
	Audit    *AuditRequest    `json:"compliance,omitempty"`
	// Restoring is the Before of a provision with restore_from that has not ended well.
	Restoring Token `json:"restoring,omitempty"`
}

// CancelProvisioning ends the provisioning, if there is one.
func (i *Intent) CancelProvisioning(why string) {
	if i.Provisioning != nil {
		i.Provisioning, i.Outcome = nil, Outcome{Request: i.Provisioning.ID, Error: why}
	}
}

// ProvisioningKind is what a provisioning does.
type ProvisioningKind string

// The kinds of provisioning.
const (
	Provision   ProvisioningKind = "provision"
	Unprovision ProvisioningKind = "unprovision"
)

// Provisioning is a provision or an unprovision, which a service's nodes do one after another, without its slot.
// Each answers in [Instance.Provisioning], and the first failure ends it.
type Provisioning struct {
	ID   uint64           `json:"id"`
	Kind ProvisioningKind `json:"kind"`
	// Nodes are in turn.
	Nodes []string `json:"nodes"`
	// Leaders are those of them that destroy what is shared. They go last.
	Leaders []string `json:"leaders,omitempty"`
	// Purge deletes the service afterwards.
	Purge bool `json:"purge,omitempty"`
}

// RequestKind is the command behind a request.
type RequestKind string

// The requests that placement carries out.
const (
	RequestStart    RequestKind = "start"
	RequestSwitch   RequestKind = "switch"
	RequestGiveback RequestKind = "giveback"
)

// The requests that each owner carries out in place, and answers in [Instance.Handled].
const (
	RequestRestart RequestKind = "restart"
	// RequestReload has the resources read their own configuration again.
	RequestReload RequestKind = "reload"
	// RequestResume starts the resources that have failed, and is answered once
	// the instance is as the file and the intent say.
	RequestResume RequestKind = "resume"
	// RequestRun runs the tasks or syncs among Resources.
	RequestRun RequestKind = "run"
)

// Request is a command that takes time. It is removed when it is done or has failed.
type Request struct {
	// ID rises from request to request of a service.
	ID   uint64      `json:"id"`
	Kind RequestKind `json:"kind"`
	// To is the node asked for, if one was.
	To string `json:"to,omitempty"`
	// Node narrows a request in place to that owner.
	Node string `json:"node,omitempty"`
	// Before is at least the token of every slot taken before the request, and
	// less than that of every slot taken since.
	Before        Token `json:"before"`
	ForceAffinity bool  `json:"force_affinity,omitempty"`
	// Adopt takes over resources that already run outside holdfast.
	Adopt bool `json:"adopt,omitempty"`
	// AcceptDataLoss lets To start on a copy of the data that is not fit, and Loss says what that lacks.
	AcceptDataLoss bool   `json:"accept_data_loss,omitempty"`
	Loss           string `json:"loss,omitempty"`
	// Provision has a start create what each resource needs first.
	Provision bool `json:"provision,omitempty"`
	// Confirmed is the operator's yes to the tasks that ask for one.
	Confirmed bool `json:"confirmed,omitempty"`
	// Resources narrows the request to these ids.
	Resources []string `json:"resources,omitempty"`
	By        string   `json:"by,omitempty"`
}

// Places reports whether there is a request, and placement carries it out.
func (r *Request) Places() bool {
	return r != nil && (r.Kind == RequestStart || r.Kind == RequestSwitch || r.Kind == RequestGiveback)
}

// Outcome is how a request ended.
type Outcome struct {
	Request uint64 `json:"request"`
	Error   string `json:"error,omitempty"`
}

// Slot is the right to run one instance of a service. Its key is locked by the
// owner's session, but only the record counts: a free lock proves nothing.
type Slot struct {
	Number int `json:"number"`
	// Owner and Epoch stay after a release, as the last owner.
	Owner  string      `json:"owner"`
	Epoch  Epoch       `json:"epoch"`
	Token  Token       `json:"fencing_token"`
	Claims []sdk.Claim `json:"claims,omitempty"`
	// Proof is what a takeover needs if the owner is evicted.
	Proof spec.Proof `json:"proof_needed"`
	// Copies are those whose history the owner keeps. Their state is that at the release.
	Copies Copies `json:"copies,omitempty"`
	// Boot is the owner's [Member.Boot], and Mounts are the disks that the service's own commands have mounted there.
	Boot   string   `json:"boot,omitempty"`
	Mounts []string `json:"mounts,omitempty"`
	// Notes are the latest [sdk.Status.Note] of each resource. They pass from owner to owner.
	Notes map[string]string `json:"notes,omitempty"`
	// Primaries say where the acknowledged commits of the promotable resources are.
	Primaries Primaries `json:"primaries,omitempty"`
	// Handover is set if an earlier owner ran the service.
	Handover bool `json:"handover,omitempty"`
	// Forced is set if an operator has put the service here against its hard affinity.
	Forced bool `json:"forced,omitempty"`
	// Released is set once the owner has verified its stop.
	Released ReleaseCause `json:"released,omitempty"`
}

// Held reports whether the slot's owner may be running the service.
func (s *Slot) Held() bool { return s.Released == "" }

// Forgotten reports whether an agent with this [Member.Boot] has lost its records since the slot was
// taken, though the machine has not been restarted. A boot's name then differs only after its dot.
func (s *Slot) Forgotten(boot string) bool {
	machine, _, _ := strings.Cut(boot, ".")
	return s.Boot != boot && strings.HasPrefix(s.Boot, machine+".")
}

// ReleaseCause is why a slot was given up.
type ReleaseCause string

// The causes of a release.
const (
	// ReleaseStopped follows stop, delete, disable or a lower flex target.
	ReleaseStopped ReleaseCause = "stopped"
	// ReleaseMoved services start again whatever their `orchestrate`.
	ReleaseMoved ReleaseCause = "moved"
	// ReleaseDrained follows a drain or a shutdown of the node.
	ReleaseDrained ReleaseCause = "drained"
	// ReleaseFailed follows a failure that the node gave up on.
	ReleaseFailed ReleaseCause = "failed"
	// ReleaseLost is for a slot whose owner's epoch ended and was proved harmless.
	ReleaseLost ReleaseCause = "lost"
)

// ClaimHolder says which slot holds a claim.
type ClaimHolder struct {
	Service spec.Path `json:"service"`
	Slot    int       `json:"slot"`
}

// Phase is what a node is doing with a service.
type Phase string

// The phases.
const (
	// Idle instances run nothing but standby resources.
	Idle     Phase = "idle"
	Starting Phase = "starting"
	Running  Phase = "running"
	Stopping Phase = "stopping"
	// StartFailed instances were left half started by `rollback = false`.
	StartFailed Phase = "start failed"
	StopFailed  Phase = "stop failed"
)

// Instance is what one node reports of one service.
type Instance struct {
	// Epoch, Revision and Probe say what the report answers. Probe is 0 until the
	// node has checked every resource in this epoch.
	Epoch    Epoch  `json:"epoch"`
	Revision uint64 `json:"revision"`
	Probe    uint64 `json:"probe"`

	Phase Phase `json:"phase"`
	// Token is that of the node's latest start of the service.
	Token Token `json:"fencing_token,omitempty"`
	// Avail merges the resources that are not optional.
	Avail     spec.Status      `json:"avail"`
	Resources []ResourceStatus `json:"resources,omitempty"`
	// Error is the cause of the phases StartFailed and StopFailed.
	Error string `json:"error,omitempty"`
	// ReplicaStuck is set under StopFailed if all that is left is a replica, or what lies beneath one. Other nodes may take over.
	ReplicaStuck bool `json:"replica_stuck,omitempty"`
	// Unrecovered is set if a required resource has failed, and is not to be restarted in place.
	Unrecovered bool `json:"unrecovered,omitempty"`
	// Unattended is set from a freeze until the node has looked at what was done by hand meanwhile.
	Unattended bool       `json:"unattended,omitempty"`
	Action     Action     `json:"action,omitzero"`
	Escalation Escalation `json:"escalation,omitzero"`

	// Unfit says why the service cannot run here, such as a missing driver.
	Unfit string `json:"unfit,omitempty"`
	// Condition says what the node lacks for now, such as a carrier. It rules the node out while it
	// lasts, and counts as no failure. From an owner, it asks for a move to a node that has none.
	Condition string `json:"condition,omitempty"`
	// Waiting says what has long kept the node from a start that is its to make.
	Waiting string `json:"waiting,omitempty"`
	// Obstacle says what an idle node found present or could not check. It keeps
	// the service from starting anywhere, unless it is adopted.
	Obstacle string `json:"obstacle,omitempty"`
	// Doubtful is set if the obstacle is only what could not be checked, and a stop may settle it.
	Doubtful bool `json:"doubtful,omitempty"`
	// Claims and Proof are what a slot would record if it were taken here.
	Claims []sdk.Claim `json:"claims,omitempty"`
	Proof  spec.Proof  `json:"proof_needed,omitempty"`
	// Devices are those in use here, by their identities.
	Devices []ResourceDevices `json:"devices,omitempty"`
	// Destroys is set while the service is being unprovisioned.
	Destroys *Destruction `json:"destroys,omitempty"`
	// Copies are the node's, as read after the owner with the token CopiesAfter had ended.
	Copies      Copies   `json:"copies,omitempty"`
	CopiesAfter Token    `json:"copies_after,omitempty"`
	Replicas    Replicas `json:"replicas,omitempty"`
	// Stays is set while the owner puts off a move, as the last sync of the one before has failed.
	Stays bool `json:"stays,omitempty"`
	// FreshBoot is set from the node's boot until `orchestrate = start` has had its turn.
	FreshBoot bool `json:"fresh_boot,omitempty"`

	// Failures are removed by the node when they expire or are cleared.
	Failures []Failure `json:"failures,omitempty"`
	// Handled answers the latest request that the node carried out in place.
	Handled Outcome `json:"handled,omitzero"`
	// Provisioning answers the latest provisioning.
	Provisioning Outcome `json:"errand,omitzero"`
	// Provisioned is set on a node that has made something as the leader.
	Provisioned bool `json:"provisioned,omitempty"`
	// Runs are the latest of each task and sync on this node.
	Runs []Run `json:"runs,omitempty"`
	// Snapshot answers the latest request for one.
	Snapshot Outcome `json:"snapshot,omitzero"`
	// Restored is the latest [Intent.Restoring] under which the instance has come up here.
	Restored Token `json:"restored,omitempty"`
	// Audit is the latest run of the compliance modules here.
	Audit *Audit `json:"compliance,omitempty"`
}

// Run is the latest run of a task or a sync. Its times are by the node's wall clock.
type Run struct {
	Resource string    `json:"resource"`
	Began    time.Time `json:"began,omitzero"`
	Running  bool      `json:"running,omitempty"`
	Took     Duration  `json:"took,omitzero"`
	Error    string    `json:"error,omitempty"`
	// Next is set on the node that will make the next run.
	Next time.Time `json:"next,omitzero"`
}

// Revision describes one version of a file.
type Revision struct {
	Number    uint64    `json:"revision"`
	AppliedBy string    `json:"applied_by,omitempty"`
	AppliedAt time.Time `json:"applied_at,omitzero"`
}

// ResourceStatus is the result of a resource's last check.
type ResourceStatus struct {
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

// Failure is one failed start or check on a node.
type Failure struct {
	Resource string `json:"resource"`
	Reason   string `json:"reason"`
	// Definition is a digest of the resource's settings at the time.
	Definition string `json:"definition,omitempty"`
	// Final failures made the node give up, and rule it out while they last.
	Final bool `json:"final,omitempty"`
	// Cleared is the intent's counter at the time. A lower one voids the failure.
	Cleared uint64 `json:"cleared,omitempty"`
	// At is on the clock of the node's Boot, and Lasts counts from it. A failure
	// that lasts 0 is a freezestop: it stays until `thaw` or `clear`.
	Boot  string        `json:"boot"`
	At    boottime.Time `json:"at"`
	Lasts Duration      `json:"lasts"`
	// Expires is by the node's wall clock. It is shown, never compared.
	Expires time.Time `json:"expires,omitzero"`
}
