// Package port holds the interfaces through which the engine reaches the world, and the
// values that pass through them. The agent implements them, and so does the simulator.
package port

import (
	"errors"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Ports are all that a node reaches outside itself. No method blocks. A callback
// comes later, never from within the call, on the goroutine that owns the node.
type Ports struct {
	Clock    Clock
	Consul   Consul
	Peers    Peers
	Guard    Guard
	Host     Host
	Observer Observer
	// Server is nil unless Consul is managed.
	Server Server
}

// Clock gives time and chance.
type Clock interface {
	Now() boottime.Time
	// Wall is for display only.
	Wall() time.Time
	// WakeAt asks for one call of the node's Wake, in place of any asked for before.
	WakeAt(boottime.Time)
	Random() uint64
}

// Consul is the Consul client with callbacks.
type Consul interface {
	Txn(ops []kv.Op, timeout time.Duration, done func(kv.Result, error))
	Read(prefixes []kv.Key, consistency kv.Consistency, timeout time.Duration, done func([]kv.Entry, error))
	Watch(prefix kv.Key, cursor uint64, done func(kv.Listing, error))
	CreateSession(timeout time.Duration, done func(kv.Session, error))
	Sessions(done func([]kv.Session, error))
	DestroySession(kv.Session)
}

// ErrTargetOff is the result of [Host.CheckFence] for a device that answers, and calls its target off.
var ErrTargetOff = errors.New("the device calls its target off")

// Host is the machine with its drivers.
type Host interface {
	// Evaluate has a file checked by the drivers, for this node.
	Evaluate(file *config.File, facts config.Facts, done func(*spec.Instance, error))
	// Call carries out a runner's call; see [runner.Env].
	Call(service spec.Path, instance *spec.Instance, call Call, done func(Result)) (cancel func())
	// Forget drops what is kept for a service that no longer concerns the node.
	Forget(service spec.Path)
	// UntilNext is the time to a schedule's next run, if it has one.
	UntilNext(service spec.Path, schedule string) (time.Duration, bool)
	NextRun(service spec.Path, schedule string, last time.Time) Due
	Load() cluster.Load
	// Probe makes one run, and ends it at the probe's timeout. The error says why it has failed.
	Probe(probe spec.Probe, done func(error)) (cancel func())
	// Fence returns once the target is known to be off, and says by what.
	Fence(target string, levels [][]spec.FenceDevice, done func(how string, err error))
	CheckFence(target string, device spec.FenceDevice, done func(error))
}

// Observer is told what the node's owner has to know. It must not call the node.
type Observer interface {
	// Changed follows each change of the view other than a heartbeat.
	Changed()
	// SaveView has the view saved without the usual delay. done follows the attempt.
	SaveView(done func())
	// Event is called once for each event of this node's.
	Event(cluster.Event)
	// Ended says that the node has left, with nil, or cannot go on.
	Ended(error)
}
