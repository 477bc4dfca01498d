package node

import (
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/instance"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
)

// Condition is how a node itself is doing.
type Condition = membership.Condition

// Contact is whom a node reaches.
type Contact = membership.Contact

// Routine is one line of a service's timetable on this node.
type Routine = instance.Routine

// MaxOps is how many operations one command's change may have.
const MaxOps = writer.MaxOps

// Wake lets the node do what is due.
func (n *Node) Wake() { n.loop.Handle(func() {}) }

// View is the node's copy of the cluster's records.
func (n *Node) View() *view.View { return n.follower.View() }

// NewID returns a random UUID.
func (n *Node) NewID() string { return n.loop.NewID() }

// Condition describes the node as of now.
func (n *Node) Condition() Condition { return n.member.Condition() }

// Contact is [membership.Member.Contact].
func (n *Node) Contact() Contact { return n.member.Contact() }

// Present is [instance.Services.Present].
func (n *Node) Present(path spec.Path) *cluster.Instance { return n.services.Present(path) }

// Note adds an event of the agent's to the cluster's history.
func (n *Node) Note(event cluster.Event) { n.loop.Handle(func() { n.writer.Event(event) }) }

// Submit carries out an operator's command. done may be called before Submit returns.
func (n *Node) Submit(c command.Command, done func(command.Change, error)) {
	if n.loop.Ended() {
		done(command.Change{}, loop.ErrEnded)
		return
	}
	n.loop.Handle(func() { n.writer.Submit(c, done) })
}

// Epoch is the node's, or 0 between epochs.
func (n *Node) Epoch() cluster.Epoch { return n.member.Epoch() }

// Vouch answers a peer's request.
func (n *Node) Vouch(from string, request port.VouchRequest) port.VouchAnswer {
	return n.member.Vouch(from, request)
}

// Liveness answers a peer's inquiry.
func (n *Node) Liveness(about string) port.Liveness { return n.member.Liveness(about) }

// Leave is [membership.Member.Leave].
func (n *Node) Leave() { n.member.Leave() }

// Pause is [membership.Member.Pause].
func (n *Node) Pause(done func(error)) { n.member.Pause(done) }

// ConfirmDown is [fencing.Fencer.ConfirmDown].
func (n *Node) ConfirmDown(target, by string, done func(error)) {
	n.fencer.ConfirmDown(target, by, done)
}

// Fence is [fencing.Fencer.Fence].
func (n *Node) Fence(target, by string, done func(error)) { n.fencer.Fence(target, by, done) }

// TestFence is [fencing.Fencer.TestFence].
func (n *Node) TestFence(target string, done func([]cluster.FenceCheck)) {
	n.fencer.TestFence(target, done)
}

// SetDrivers is [instance.Services.SetDrivers].
func (n *Node) SetDrivers(drivers []cluster.DriverVersion) { n.services.SetDrivers(drivers) }

// Recheck is [instance.Services.Recheck].
func (n *Node) Recheck() { n.services.Recheck() }

// CopyChanged is [instance.Services.CopyChanged].
func (n *Node) CopyChanged(path spec.Path, resource string) { n.services.CopyChanged(path, resource) }

// Acting is [instance.Services.Acting].
func (n *Node) Acting() bool { return n.services.Acting() }

// Drained is [instance.Services.Drained].
func (n *Node) Drained() bool { return n.services.Drained() }

// InstanceOf is [instance.Services.InstanceOf].
func (n *Node) InstanceOf(path spec.Path) *spec.Instance { return n.services.InstanceOf(path) }

// Instances is [instance.Services.Instances].
func (n *Node) Instances() []*spec.Instance { return n.services.Instances() }

// Routines is [instance.Services.Routines].
func (n *Node) Routines(paths []spec.Path) []Routine { return n.services.Routines(paths) }
