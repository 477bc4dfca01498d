package port

import (
	"errors"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// CallKind is what a call asks for.
type CallKind string

// The kinds of call. Those before CallCommand go to the resource's driver.
const (
	CallStart       CallKind = "start"
	CallStop        CallKind = "stop"
	CallStatus      CallKind = "status"
	CallReload      CallKind = "reload"
	CallReread      CallKind = "reread"
	CallAdopt       CallKind = "adopt"
	CallRun         CallKind = "run"
	CallInfo        CallKind = "info"
	CallProvision   CallKind = "provision"
	CallUnprovision CallKind = "unprovision"
	CallReadCopy    CallKind = "read copy"
	CallPromote     CallKind = "promote"
	// The calls of a promotable resource. CallWatchReplica is like CallWatch. CallConfirm answers in the version of [Result.Replica].
	CallReadReplica  CallKind = "read replica"
	CallWatchReplica CallKind = "watch replica"
	CallInform       CallKind = "inform"
	CallFollow       CallKind = "follow"
	CallDetach       CallKind = "detach"
	CallConfirm      CallKind = "confirm"
	// CallWatch gives results that are Ongoing, then one that is not.
	CallWatch CallKind = "watch"
	// CallCommand runs Command.
	CallCommand CallKind = "command"
	// CallKill sends SIGKILL to a resource's processes, and waits for their end.
	CallKill CallKind = "kill"
	// CallSnapshot makes Snapshot, and CallAudit runs the compliance modules. Neither names a resource.
	CallSnapshot CallKind = "snapshot"
	CallAudit    CallKind = "compliance"
	// CallIdentify fails with an [UnclaimedError] if a resource runs on devices that are not held.
	CallIdentify CallKind = "identify"
	// CallTargets finds what a resource's unprovisioning would destroy. CallSurvey, which
	// names no resource, fails if another service names any of that.
	CallTargets CallKind = "targets"
	CallSurvey  CallKind = "survey"
	// CallAwaitMounts ends once the disks that the service's commands have mounted are
	// no longer those of Mounts, or another mount waits. CallUnmount unmounts those. Neither names a resource.
	CallAwaitMounts CallKind = "await mounts"
	CallUnmount     CallKind = "unmount"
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
	// Unfenced is [sdk.Resource.Unfenced].
	Unfenced bool
	// Forgotten, for a stop, says that the records of what was started here are lost.
	Forgotten bool
	// Settling, for a stop, says that holdfast has not started the resource, and that its check cannot tell.
	Settling bool
	Mounts   []string
	// Patient has CallUnmount wait for the disks that others use. Otherwise it returns those as its Mounts.
	Patient bool
	// Began, for CallAwaitMounts, is when the service's start began.
	Began boottime.Time
	// MountWaitingSince is the latest known [Result.MountWaitingSince]. The mounts that waited by MountsPermittedUntil may go on.
	MountWaitingSince, MountsPermittedUntil boottime.Time
	// Detach has the service's receives ended before a copy is read.
	Detach bool
	// Topology is [sdk.Resource.Topology]. Confirming is for CallConfirm, and for the start of a primary role.
	Topology   sdk.Topology
	Confirming []string
	// Cause is that of a stop.
	Cause StopCause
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
	Snapshot  *cluster.SnapshotRequest
	// Fix and Active belong to CallAudit. Active says that the service runs here.
	Fix, Active bool
	// Reset, Reason and Blameless belong to CallReset. A blameless one counts as no failure of the service.
	Reset     spec.MonitorAction
	Reason    string
	Blameless bool
}

// ErrUnrestored fails a start whose resource may be up, but lacks its data.
var ErrUnrestored = errors.New("its data is not restored")

// Result is how a call ended.
type Result struct {
	Err     error
	Status  sdk.Status
	Ongoing bool
	// Created is set if provisioning made anything.
	Created  bool
	Info     map[string]string
	Copy     sdk.Copy
	Replica  sdk.Replica
	Adoption sdk.Adoption
	// Kills say what a stop had to kill, and Warnings which triggers failed without failing the call.
	Kills, Warnings []string
	// Mounts are the disks that the service's commands have mounted, after a stop or CallAwaitMounts.
	Mounts []string
	// MountWaitingSince is when the last of those that wait for permission began to.
	MountWaitingSince boottime.Time
	// Restored is set by a start that has filled the resource from a snapshot.
	Restored bool
	Modules  []cluster.ModuleResult
	Targets  []cluster.Target
}

// UnclaimedError ends a start or a provisioning before the driver is called, as the
// resource's devices are not those of [Call.Devices]. The call is made again once they are held.
type UnclaimedError struct {
	Devices []sdk.Claim
	// Triggered says that the triggers which precede the driver's call have run.
	Triggered bool
}

func (*UnclaimedError) Error() string { return "its devices are not claimed" }

// Due is when a schedule's next run is. The zero value is never.
type Due struct {
	At time.Time
	// Plain intervals take no notice of the wall clock.
	Plain bool
}

// StopCause tells stop triggers why they run.
type StopCause string

// The causes of a stop.
const (
	// StopAsked follows stop, delete, a drain or the node's shutdown.
	StopAsked   StopCause = "stop"
	StopRestart StopCause = "restart"
	// StopMove is a switch, a failback or another move from a sound node.
	StopMove  StopCause = "move"
	StopProbe StopCause = "probe"
	// StopFault follows a failure, a condition of the node or the loss of the lease.
	StopFault StopCause = "fault"
)
