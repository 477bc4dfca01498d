package soak

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// fault strikes a node, which may have been fenced meanwhile. Healing the network
// and switching nodes on need no undo.
type fault struct {
	name   string
	strike func(*run, *lab.Node) (undo func())
}

func nothing() {}

// signal sends a signal to the processes that run a program, and perhaps another to undo it.
func signal(strike, undo unix.Signal, program string, args ...string) func(*run, *lab.Node) func() {
	return func(_ *run, n *lab.Node) func() { return signalEach(n.Processes(program, args...), strike, undo) }
}

func signalEach(processes []lab.Process, strike, undo unix.Signal) func() {
	for _, p := range processes {
		p.Signal(strike)
	}
	return func() {
		for _, p := range processes {
			p.Signal(undo)
		}
	}
}

func plain(strike func(*run, *lab.Node)) func(*run, *lab.Node) func() {
	return func(r *run, n *lab.Node) func() {
		strike(r, n)
		return nothing
	}
}

func powerLoss(_ *run, n *lab.Node) { n.PowerOff() }

var singleFaults = []fault{
	{"power loss", plain(powerLoss)},
	{"power loss", plain(powerLoss)},
	{"partition", plain(func(r *run, n *lab.Node) { r.Partition(n) })},
	{"isolation", plain(func(_ *run, n *lab.Node) { n.Isolate() })},
	{"one-way loss", plain(func(r *run, n *lab.Node) {
		for _, other := range r.Except(n) {
			r.Drop(other, n)
		}
	})},
	{"whole network down", plain(func(r *run, _ *lab.Node) { r.PartitionAll() })},
	{"Consul blocked", plain(func(_ *run, n *lab.Node) { n.BlockConsul() })},
	{"Consul frozen", signal(unix.SIGSTOP, unix.SIGCONT, "consul")},
	{"agent frozen", signal(unix.SIGSTOP, unix.SIGCONT, "holdfast", "agent")},
	{"agent killed", signal(unix.SIGKILL, 0, "holdfast", "agent")},
	{"guard frozen", signal(unix.SIGSTOP, unix.SIGCONT, "holdfast", "guard")},
	{"guard killed", signal(unix.SIGKILL, 0, "holdfast", "guard")},
	{"fs driver killed", signal(unix.SIGKILL, 0, "holdfast-driver-fs")},
	{"program killed", signal(unix.SIGKILL, 0, "labserver")},
	{"switch", plain(func(_ *run, n *lab.Node) { n.CLI("switch", "db", "--no-wait") })},
	{"agent restarted", plain(func(_ *run, n *lab.Node) { n.CLI("node", "restart-agent") })},
}

var wholeNodeFrozen = fault{"whole node frozen", signal(unix.SIGSTOP, unix.SIGCONT, "")}

// consulKilled is for the managed Consul, which its agent starts again.
var consulKilled = fault{"Consul killed", signal(unix.SIGKILL, 0, "consul")}

// takeover lasts until the other node of a pair has the disk.
var takeover = fault{"power loss until the takeover", func(r *run, n *lab.Node) func() {
	n.PowerOff()
	return func() { r.WaitUp("db", r.Except(n)...) }
}}

// length ranges from a blip to an outage. In a pair it may also outlast the head start of the node that runs more.
func (r *run) length() time.Duration {
	longest := 4 * lease
	if r.pair && r.random.IntN(4) == 0 {
		longest = 10 * pairLease
	}
	return time.Duration(r.random.Int64N(int64(longest)))
}

// draw picks one fault, or two that overlap on different nodes.
func (r *run) draw() []fault {
	choices := singleFaults
	if r.strict {
		choices = append([]fault{wholeNodeFrozen, wholeNodeFrozen}, choices...)
	}
	if r.pair {
		choices = append([]fault{consulKilled, {"power loss", plain(powerLoss)}}, choices...)
	}
	drawn := make([]fault, 1+r.random.IntN(2))
	for i := range drawn {
		drawn[i] = choices[r.random.IntN(len(choices))]
	}
	return drawn
}
