// Package runner drives one service on one node: ordered starts and stops,
// rollback, checks and recovery. It does no I/O of its own and is given the time.
package runner

import (
	"errors"
	"time"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Env is all that a runner reaches outside itself.
type Env interface {
	// Call begins a call. Later, never from within Call, done gets its result, and
	// [Runner.Advance] follows. A cancelled call still ends with a result.
	Call(call Call, done func(boottime.Time, Result)) (cancel func())
	// Event adds to the cluster's history. The node and service are filled in.
	Event(cluster.Event)
	// UntilNext is the time to a schedule's next run, if it has one.
	UntilNext(schedule string) (time.Duration, bool)
	// NextRun is when a job is due whose last run began at last, or never did.
	NextRun(schedule string, last time.Time) Due
	// Wall is the wall clock, for display and for jobs' schedules.
	Wall() time.Time
}

// CallKind is what a call asks for.
type CallKind string

// The kinds of call. Those before CallCommand go to the resource's driver.
const (
	CallStart       CallKind = "start"
	CallStop        CallKind = "stop"
	CallStatus      CallKind = "status"
	CallReload      CallKind = "reload"
	CallRun         CallKind = "run"
	CallInfo        CallKind = "info"
	CallProvision   CallKind = "provision"
	CallUnprovision CallKind = "unprovision"
	CallReadCopy    CallKind = "read copy"
	CallPromote     CallKind = "promote"
	// CallWatch gives results that are Ongoing, then one that is not.
	CallWatch CallKind = "watch"
	// CallCommand runs Command.
	CallCommand CallKind = "command"
	// CallSnapshot makes Snapshot, and CallAudit runs the compliance modules. Neither names a resource.
	CallSnapshot CallKind = "snapshot"
	CallAudit    CallKind = "compliance"
	// CallIdentify fails with an [UnclaimedError] if a resource runs on devices that are not held.
	CallIdentify CallKind = "identify"
	// CallTargets finds what a resource's unprovisioning would destroy. CallSurvey, which
	// names no resource, fails if another service names any of that.
	CallTargets CallKind = "targets"
	CallSurvey  CallKind = "survey"
	// CallReset reboots or crashes the node, and so returns only if it fails.
	CallReset CallKind = "reset"
)

// Call is one piece of work for the outside.
type Call struct {
	Kind     CallKind
	Resource *spec.Resource
	// Previous is what a reload replaces.
	Previous *spec.Resource
	Grant    sdk.Grant
	Timeout  time.Duration
	Command  []string
	// Started is [sdk.Resource.Started].
	Started bool
	// Detach has the service's receives ended before a copy is read.
	Detach bool
	// Urgent is set for a stop without the lease.
	Urgent bool
	// Leader is set if provisioning may create or destroy the resource's data, and a start restore it.
	Leader bool
	// Devices are the identities that are held for the resource, and Triggered is that of the last [UnclaimedError].
	Devices   []sdk.Claim
	Triggered bool
	Survey    *Survey
	// Inherited is [Want.Inherited], for a start.
	Inherited bool
	Snapshot  *cluster.SnapshotOrder
	// Fix and Active belong to CallAudit. Active says that the service runs here.
	Fix, Active bool
	// Reset and Reason belong to CallReset.
	Reset  spec.MonitorAction
	Reason string
}

// ErrUnrestored fails a start whose resource may be up, but lacks its data.
var ErrUnrestored = errors.New("its data is not restored")

// Result is how a call ended.
type Result struct {
	Err     error
	Status  sdk.Status
	Ongoing bool
	// Created is set if provisioning made anything.
	Created bool
	Info    map[string]string
	Copy    sdk.Copy
	// Kills say what a stop had to kill.
	Kills []string
	// Restored is set by a start that has filled the resource from a snapshot.
	Restored bool
	Modules  []cluster.ModuleResult
	Targets  []cluster.Target
}

// Mode is how much of a service should run on this node.
type Mode int

// The modes.
const (
	Off Mode = iota
	// Passive runs the standby resources.
	Passive
	Active
)

// Want is what the node asks of a runner at this moment.
type Want struct {
	Mode Mode
	// Except are the resources that an operator has stopped.
	Except []string
	// Hold keeps an idle instance from beginning to start.
	Hold bool
	// Frozen turns off restarts and monitor actions.
	Frozen bool
	// Urgent is set while the node has no lease. Stops then wait only briefly for programs.
	Urgent bool
	// Grant is nil while nothing may be started, standby resources included.
	Grant *sdk.Grant
	// FailuresElsewhere count towards the service's failure limit.
	FailuresElsewhere int
	// RunsElsewhere says when each job last began on another node.
	RunsElsewhere map[string]time.Time
	// Leads is false for all but one instance of a flex service.
	Leads bool
	// Provision is the id of a request to provision each resource before its start, or 0.
	Provision uint64
	// Inherited says that an earlier owner may have provisioned, and been lost
	// before it could restore. What is found empty then counts as new.
	Inherited bool
	// Snapshot and Audit are the orders that this node has to answer, if any.
	Snapshot *cluster.SnapshotOrder
	Audit    *cluster.AuditOrder
	// Errand has id 0 if there is none.
	Errand Errand
	// Tenure is set while the node has the slot and the lease.
	Tenure *Tenure
	// Ended is the token of the last owner once that can send no more. The copies are then read again.
	Ended cluster.Token
	// Lacking lists, by resource, the nodes that are owed a first copy from this owner.
	Lacking map[string][]cluster.Peer
}

// Tenure is a node's hold on a service.
type Tenure struct {
	Grant sdk.Grant
	// Chosen are the copies as they were when the node took the slot.
	Chosen cluster.Copies
	// Recorded is set while the guard would cut a run.
	Recorded bool
	// Release is why the service is being given up, if it is.
	Release cluster.ReleaseCause
	// Forced stops go ahead whatever becomes of the syncs.
	Forced bool
}

func (t *Tenure) planned() bool {
	return t != nil && t.Release != "" && t.Release != cluster.ReleaseFailed
}
func (t *Tenure) moving() bool { return t.planned() && t.Release != cluster.ReleaseStopped }
