// Package node is one agent's behaviour. It makes the parts of the engine and calls them in order.
// It belongs to one goroutine, and reaches the outside only through [port.Ports], so the simulator
// runs it unchanged.
package node

import (
	"github.com/holdfast-ha/holdfast/core/engine/fencing"
	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/instance"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/probing"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
)

// Config is what a node is, and what it finds when it starts.
type Config = loop.Config

// Node is one run of an agent.
type Node struct {
	loop     *loop.Loop
	follower *follower.Follower
	writer   *writer.Writer
	member   *membership.Member
	fencer   *fencing.Fencer
	services *instance.Services
	prober   *probing.Prober

	// plan is the last that the node has acted on. It lags the view's while the node cannot trust that.
	plan *placement.Decisions
	load loadSampler
}

// New returns a node that does nothing until its first [Node.Wake].
func New(config Config, ports port.Ports) *Node {
	n := &Node{}
	n.loop = loop.New(config, ports, loop.Steps{Enter: n.enter, Round: n.round, Exit: n.exit})
	n.follower = follower.New(n.loop, listener{n})
	n.writer = writer.New(n.loop, n.follower)
	n.member = membership.New(n.loop, n.follower, n.writer)
	n.fencer = fencing.New(n.loop, n.follower, n.writer, n.member)
	n.services = instance.New(n.loop, n.follower, n.writer, n.member, n.fencer)
	n.prober = probing.New(n.loop, n.follower, n.writer, n.member)
	n.member.Connect(n.services, func() { n.fencer.Forget(membership.ErrEpochEnded) })
	if reset := config.LastReset; reset != nil {
		n.writer.Event(cluster.Event{Kind: cluster.EventFence, Service: string(reset.Service), Message: "this node was reset: " + reset.Reason})
	}
	return n
}

// enter notices a lapse of the lease before anything else, since the process may have been frozen for any length of time.
func (n *Node) enter() { n.member.NoticeLapse() }

// round goes from what the node learns, through what it may do, to what it tells.
func (n *Node) round() {
	n.follower.Follow()
	n.member.ReconcileQuorumCheck()
	n.member.Join()
	n.member.ReconcilePair()
	n.member.Renew()
	n.member.ReconcileGuard()
	n.member.ReconcileUnseen()
	n.member.ReconcileDurability()
	n.member.Vote()
	n.member.ReconcileRecord()
	n.fencer.PingLatePeers()
	n.fencer.WatchPartner()
	n.replan()
	n.services.Run()
	n.fencer.Run(n.plan)
	n.prober.Run()
	n.sampleLoad()
	n.member.ReconcileShutdown()
	n.writer.Write(n.member, proposer{n})
}

func (n *Node) exit() {
	n.writer.FailCommands(loop.ErrEnded)
	n.fencer.Forget(loop.ErrEnded)
}

func (n *Node) replan() {
	v := n.View()
	if !n.member.Informed() || v.Plan() == n.plan {
		return
	}
	n.plan, n.load.wanted = v.Plan(), v.NeedsLoad()
	n.services.TakePlan(n.plan, v.TakeDecided())
	n.writer.Review()
}

// proposer fills the writer's batches.
type proposer struct{ *Node }

func (n proposer) SessionChanged() { n.services.RewriteAll() }

func (n proposer) ProposeEvictions(b *writer.Batch) { n.member.ProposeEvictions(b) }

// Propose puts first what a failover waits for, since a batch may fill up.
func (n proposer) Propose(b *writer.Batch) {
	n.fencer.Propose(b, n.plan, n.services.StopTimeout)
	n.services.ProposeSlots(b)
	n.writer.ProposeCommands(b)
	n.writer.ProposeUpgrade(b)
	n.services.ProposeSharedWork(b)
	n.fencer.ProposeCleanup(b)
	if n.services.ProposeReports(b) {
		n.proposeReport(b)
	}
	n.member.ProposeLeaving(b)
}
