// Package runner drives one service on one node: ordered starts and stops,
// rollback, checks and recovery. It does no I/O of its own and is given the time.
package runner

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Env is all that a runner reaches outside itself.
type Env interface {
	// Call begins a call. Later, never from within Call, done gets its result, and
	// [Runner.Advance] follows. A cancelled call still ends with a result.
	Call(call port.Call, done func(boottime.Time, port.Result)) (cancel func())
	// Event adds to the cluster's history. The node and service are filled in.
	Event(cluster.Event)
	// UntilNext is the time to a schedule's next run, if it has one.
	UntilNext(schedule string) (time.Duration, bool)
	// NextRun is when a job is due whose last run began at last, or never did.
	NextRun(schedule string, last time.Time) port.Due
	// Wall is the wall clock, for display and for jobs' schedules.
	Wall() time.Time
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
	// Manual is set if that is by an operator's freeze, during which resources may be restarted by hand.
	Manual bool
	// Elsewhere is set while another node holds the service, and Related if other services may provide what it needs.
	Elsewhere, Related bool
	// Settle allows a stop of what a check cannot tell about.
	Settle bool
	// Busy is set while other services wait for their turn to start or stop. What can wait then does.
	Busy bool
	// Urgent is set while the node has no lease. Stops then wait only briefly for programs.
	Urgent bool
	// Cause is that of any stop, unless the runner has given the service up.
	Cause port.StopCause
	// Grant is nil while nothing may be started, standby resources included.
	Grant *sdk.Grant
	// FailuresElsewhere count towards the service's failure limit.
	FailuresElsewhere int
	// RunsElsewhere says when each job last began on another node.
	RunsElsewhere map[string]time.Time
	// Notes are those in the slot.
	Notes map[string]string
	// Flex is set for a service that runs on several nodes at once.
	Flex bool
	// Leads is false for all but one instance of a flex service.
	Leads bool
	// Provision is the id of a request to provision each resource before its start, or 0.
	Provision uint64
	// ProvisionAsked is set on every node while such a request is under way.
	ProvisionAsked bool
	// Inherited says that an earlier owner may have provisioned, and been lost
	// before it could restore. What is found empty then counts as new.
	Inherited bool
	// Snapshot and Audit are the requests that this node has to answer, if any.
	Snapshot *cluster.SnapshotRequest
	Audit    *cluster.AuditRequest
	// Provisioning has id 0 if there is none.
	Provisioning Provisioning
	// Ownership is set while the node has the slot and the lease.
	Ownership *Ownership
	// Ended is the token of the last owner once that can send no more. The copies are then read again.
	Ended cluster.Token
	// Lacking lists, by resource, the nodes that are owed a first copy from this owner.
	Lacking map[string][]cluster.Peer
	// Replications are by resource. There are none while the node cannot trust its view.
	Replications map[string]*Replication
}

// Ownership is a node's hold on a service.
type Ownership struct {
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

func (t *Ownership) planned() bool {
	return t != nil && t.Release != "" && t.Release != cluster.ReleaseFailed
}
func (t *Ownership) moving() bool { return t.planned() && t.Release != cluster.ReleaseStopped }
