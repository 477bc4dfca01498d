package node

import (
	"net/netip"
	"time"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/runner"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/core/store"
	"github.com/holdfast-ha/holdfast/sdk"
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
}

// Clock gives time and chance.
type Clock interface {
	Now() boottime.Time
	// Wall is for display only.
	Wall() time.Time
	// WakeAt asks for one call of [Node.Wake], in place of any asked for before.
	WakeAt(boottime.Time)
	Random() uint64
}

// Consul is [store.Consul] with callbacks.
type Consul interface {
	Txn(ops []store.Op, timeout time.Duration, done func(store.Result, error))
	Read(prefixes []store.Key, consistency store.Consistency, timeout time.Duration, done func([]store.Entry, error))
	Watch(prefix store.Key, cursor uint64, done func(store.Listing, error))
	CreateSession(timeout time.Duration, done func(store.Session, error))
	Sessions(done func([]store.Session, error))
	DestroySession(store.Session)
}

// Peers reaches the other agents, which answer with [Node.Vouch] and [Node.Hearsay].
type Peers interface {
	Vouch(to *cluster.Member, request VouchRequest, timeout time.Duration, done func(VouchAnswer, error))
	Inquire(to *cluster.Member, about string, timeout time.Duration, done func(Hearsay, error))
	// Ping gives the addresses at which another host has answered within the timeout.
	Ping(addrs []netip.Addr, timeout time.Duration, done func(answered []netip.Addr, err error))
}

// VouchRequest asks a peer not to vote against its sender for a lease.
type VouchRequest struct {
	// Epoch is 0 from a node that asks for nothing, and only makes itself heard.
	Epoch   cluster.Epoch
	Machine string
	// Returning asks not to be fenced: the sender is cleaning up, or about to join.
	Returning bool
	Seen      Seen
}

// VouchAnswer is a peer's reply.
type VouchAnswer struct {
	Granted bool
	// Since is the answering member's [cluster.Member.Since].
	Since cluster.Epoch
	Seen  Seen
}

// Hearsay is what one member knows of another.
type Hearsay struct {
	// Leased is set if it may still hold a lease by this member's account.
	Leased bool
	// Heard is set if its machine has called within a lease.
	Heard bool
	// Halted is set if the answering member has found Consul wiped or restored.
	Halted bool
}

// Guard is the process that cuts services off when the lease ends.
type Guard interface {
	// Extend sets the deadline, which may be earlier than the last. The answer is
	// the timeout of the armed watchdog, or 0. After an error the guard may hold
	// either deadline, until a later call succeeds.
	Extend(deadline boottime.Time, done func(watchdog time.Duration, err error))
	// Record keeps what may be running of a service where the guard and the next
	// run of the agent find it. A nil record removes it.
	Record(service spec.Path, record *Record, done func(error))
	// Cut does the guard's work at once, in case the guard is gone.
	Cut()
}

// Record is what may be running of one service.
type Record struct {
	// Armed is set from before the resources that need the slot are started until
	// they are verified stopped.
	Armed bool          `json:"armed"`
	Cuts  []sdk.Cut     `json:"cuts,omitempty"`
	Token cluster.Token `json:"fencing_token"`
	Saved runner.Saved  `json:"saved"`
}

// Host is the machine with its drivers.
type Host interface {
	// Evaluate has a file checked by the drivers, for this node.
	Evaluate(file *spec.File, facts spec.Facts, done func(*spec.Instance, error))
	// Call carries out a runner's call; see [runner.Env].
	Call(service spec.Path, instance *spec.Instance, call runner.Call, done func(runner.Result)) (cancel func())
	// Forget drops what is kept for a service that no longer concerns the node.
	Forget(service spec.Path)
	// UntilNext is the time to a schedule's next run, if it has one.
	UntilNext(service spec.Path, schedule string) (time.Duration, bool)
	NextRun(service spec.Path, schedule string, last time.Time) runner.Due
	Load() cluster.Load
	// Fence returns once the target is known to be off, and says by what.
	Fence(target string, levels [][]spec.FenceDevice, done func(how string, err error))
	CheckFence(target string, device spec.FenceDevice, done func(error))
}

// Observer is told what the node's owner has to know. It must not call the node.
type Observer interface {
	// Changed follows each change of the view other than a heartbeat.
	Changed()
	// Event is called once for each event of this node's.
	Event(cluster.Event)
	// Ended says that the node has left, with nil, or cannot go on.
	Ended(error)
}
