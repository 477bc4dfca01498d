// Package runner drives one service on one node: ordered starts and stops,
// rollback, checks and recovery. It does no I/O of its own and is given the time.
package runner

import (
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
	// Wall is the wall clock, for display only.
	Wall() time.Time
}

// CallKind is what a call asks for.
type CallKind string

// The kinds of call. The first five go to the resource's driver.
const (
	CallStart  CallKind = "start"
	CallStop   CallKind = "stop"
	CallStatus CallKind = "status"
	CallReload CallKind = "reload"
	// CallWatch gives results that are Ongoing, then one that is not.
	CallWatch CallKind = "watch"
	// CallCommand runs Command.
	CallCommand CallKind = "command"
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
	// Reset and Reason belong to CallReset.
	Reset  spec.MonitorAction
	Reason string
}

// Result is how a call ended.
type Result struct {
	Err     error
	Status  sdk.Status
	Ongoing bool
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
	// Grant is nil while nothing may be started, standby resources included.
	Grant *sdk.Grant
	// FailuresElsewhere count towards the service's failure limit.
	FailuresElsewhere int
}
