// Package node is one agent's behaviour: membership, the lease, slots, fencing
// and the services that it runs. It belongs to one goroutine, and reaches the
// outside only through [Ports], so the simulator runs it unchanged.
package node

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const never = boottime.Time(1<<63 - 1)

// Config is what a node is, and what it finds when it starts.
type Config struct {
	Name string
	// Key is the public key that the allow list must hold.
	Key     string
	Address string
	// Machine tells hardware apart, and Boot one machine's boots.
	Machine, Boot string
	Lease         time.Duration
	// MaxPeers bounds how many members the node names in its terms.
	MaxPeers int
	Witness  bool
	// Joined is set for a node that was set up to join a cluster, and so must found none.
	Joined   bool
	Version  string
	StateDir string
	Log      hclog.Logger

	// Remembered is the view that an earlier run saved.
	Remembered []kv.Entry
	// Records and Deadline are what an earlier run in this boot left with the guard.
	Records  map[spec.Path]*port.Record
	Deadline boottime.Time
	// FreshBoot is set for the first run since the machine booted.
	FreshBoot bool
	// LastReset is set if holdfast ended the previous boot.
	LastReset *port.Reset
}

// Node is the state of one run of an agent.
type Node struct {
	config Config
	ports  port.Ports
	log    hclog.Logger
	view   *view.View

	now    boottime.Time
	wakeAt boottime.Time
	// again asks for another round before the node rests.
	again bool
	ended bool

	following following
	circle    circle
	telling   telling
	rollCalls rollCalls
	joining   joining
	member    membership
	guarding  guarding
	writer    writer
	services  services
	fencing   fencing
	parting   parting
	reporting reporting

	// planned is the snapshot behind plan.
	planned *placement.Snapshot
	plan    placement.Plan
}

// New returns a node that does nothing until its first [Node.Wake].
func New(config Config, ports port.Ports) *Node {
	n := &Node{config: config, ports: ports, log: config.Log, now: ports.Clock.Now()}
	n.view = view.Restore(config.StateDir, config.Remembered)
	n.following.init(n.view.Index())
	n.drawCircle()
	n.telling.told, n.rollCalls.down = map[string]told{}, map[string]*word{}
	n.writer.init()
	n.services.init()
	n.fencing.init()
	n.guarding.inherit(n.now, config.Deadline)
	for _, path := range slices.Sorted(maps.Keys(config.Records)) {
		n.instance(path).adopt(config.Records[path])
	}
	if reset := config.LastReset; reset != nil {
		n.event(cluster.Event{Kind: cluster.EventFence, Service: string(reset.Service), Message: "this node was reset: " + reset.Reason})
	}
	return n
}

// Wake lets the node do what is due.
func (n *Node) Wake() { n.handle(func() {}) }

// View is the node's copy of the cluster's records.
func (n *Node) View() *view.View { return n.view }

// Epoch is the node's, or 0 between epochs.
func (n *Node) Epoch() cluster.Epoch { return n.member.epoch }

// handle is the one way in. A lapse of the lease is noticed before anything else,
// since the process may have been frozen for any length of time.
func (n *Node) handle(happened func()) {
	if n.ended {
		return
	}
	n.now = n.ports.Clock.Now()
	n.noticeLapse()
	happened()
	for n.again = true; n.again && !n.ended; {
		n.again, n.wakeAt = false, never
		n.follow()
		n.tendRollCall()
		n.join()
		n.renew()
		n.tendGuard()
		n.vote()
		n.pingLatePeers()
		n.replan()
		n.runServices()
		n.fence()
		n.tendReport()
		n.part()
		n.write()
	}
	n.ports.Clock.WakeAt(n.wakeAt)
}

// then turns a function into a callback for a port.
func then[A, B any](n *Node, f func(A, B)) func(A, B) {
	return func(a A, b B) { n.handle(func() { f(a, b) }) }
}

// due reports whether a time has come, and otherwise has the node woken for it.
func (n *Node) due(at boottime.Time) bool {
	if n.now < at {
		n.wakeAt = min(n.wakeAt, at)
	}
	return n.now >= at
}

func (n *Node) interval() time.Duration { return lease.Interval(n.config.Lease) }
func (n *Node) retry() time.Duration    { return lease.Retry(n.config.Lease) }

// patience is how long a request to Consul or a peer may take. Others are sent meanwhile.
func (n *Node) patience() time.Duration { return min(max(n.config.Lease, time.Second), 3*time.Second) }

func (n *Node) end(err error) {
	n.ended = true
	n.failCommands(errEnded)
	n.ports.Observer.Ended(err)
}

func (n *Node) replan() {
	if !n.informed() {
		return
	}
	snapshot := n.view.Snapshot()
	if snapshot == n.planned {
		return
	}
	n.planned, n.plan = snapshot, placement.Place(snapshot)
	n.takeDecisions()
	n.writer.stale = true
}

// Condition is how a node itself is doing.
type Condition struct {
	// Trouble says why it is no member in touch with Consul, if it is not.
	Trouble string
	Halted  bool
	Leased  bool
	// FreshAt is when the view was last known to be current; 0 if not in this run.
	FreshAt boottime.Time
	// Member is nil between epochs.
	Member *cluster.Member
}

// Condition describes the node as of now.
func (n *Node) Condition() Condition {
	n.now = n.ports.Clock.Now()
	condition := Condition{
		Trouble: n.trouble(), Halted: n.halted(), Leased: n.guarding.leased && n.now < n.guarding.end(),
		FreshAt: max(n.following.freshAt, n.member.seenSent),
	}
	if n.member.epoch != 0 {
		record := *n.member.record()
		if n.member.holder != nil {
			record.Terms = n.member.holder.Terms()
		}
		condition.Member = &record
	}
	return condition
}

func (n *Node) trouble() string {
	switch {
	case n.halted():
		return n.following.halt + "; nothing starts or moves until `holdfast cluster recover` is run"
	case n.member.epoch != 0 && n.following.lastError == nil && n.rollCallObstacle() != "":
		return n.rollCallObstacle()
	case n.informed() && n.inTouch():
		return ""
	case n.parting.silent:
		return "a stop has failed here, and this node waits to be fenced"
	case n.following.lastError != nil:
		return "Consul does not answer: " + cluster.Shorten(n.following.lastError.Error())
	case n.member.epoch == 0 && n.joining.obstacle != "":
		return n.joining.obstacle
	case n.informed():
		return "Consul takes no writes"
	}
	return "this node is joining the cluster"
}
