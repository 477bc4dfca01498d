package soak

import (
	"sync"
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

var (
	powerLoss       = fault{"power loss", plain(func(_ *run, n *lab.Node) { n.PowerOff() })}
	wholeNodeFrozen = fault{"whole node frozen", signal(unix.SIGSTOP, unix.SIGCONT, "")}
	move            = fault{"switch", plain(func(_ *run, n *lab.Node) { n.CLI("switch", "db", "--no-wait") })}
)

var commonFaults = []fault{
	powerLoss,
	powerLoss,
	{"power loss for an instant", plain(func(_ *run, n *lab.Node) {
		n.PowerOff()
		n.PowerOn()
	})},
	{"power loss of all nodes", plain(func(r *run, _ *lab.Node) {
		var all sync.WaitGroup
		for _, n := range r.Nodes() {
			all.Go(n.PowerOff)
		}
		all.Wait()
	})},
	{"slow link", plain(func(r *run, n *lab.Node) { r.Impair(r.drawImpairment(r.lease/2, 0), n) })},
	{"lossy link", plain(func(r *run, n *lab.Node) { r.Impair(r.drawImpairment(50*time.Millisecond, 0.6), n) })},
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
	move,
	{"agent restarted", plain(func(_ *run, n *lab.Node) { n.CLI("node", "restart-agent") })},
}

func (r *run) draw(choices []fault) fault { return choices[r.random.IntN(len(choices))] }

func (r *run) upTo(longest time.Duration) time.Duration {
	return time.Duration(r.random.Int64N(int64(longest)))
}

// drawImpairment takes the most for the delay, and again for the jitter, and for the loss.
func (r *run) drawImpairment(delay time.Duration, loss float64) lab.Impairment {
	return lab.Impairment{Delay: r.upTo(delay), Jitter: r.upTo(delay), Loss: loss * r.random.Float64()}
}

// length ranges from a blip to an outage. In a pair it may also outlast the head start of the node that runs more.
func (r *run) length() time.Duration {
	if r.isPair() && r.random.IntN(4) == 0 {
		return r.upTo(10 * r.lease)
	}
	return r.upTo(4 * time.Second)
}
