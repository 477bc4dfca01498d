package node

import (
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// listener passes what the follower finds to the parts that it concerns.
type listener struct{ *Node }

func (n listener) Event(event cluster.Event) { n.writer.Event(event) }
func (n listener) SawMembers()               { n.member.Observe() }
func (n listener) SawState()                 { n.writer.Resolve() }
func (n listener) Began()                    { n.member.CheckQuorum() }
func (n listener) Review()                   { n.services.ReviewAll() }
func (n listener) Verifying() func() bool    { return n.member.Verifying() }
func (n listener) ArmVoter(read view.Live)   { n.member.ArmVoter(read) }
func (n listener) Failed(err error)          { n.member.NoteAnswer(err) }
func (n listener) Rebuilt()                  { n.member.StartOver() }
func (n listener) Armed() bool               { return n.services.Armed() }
func (n listener) Fencing() []string         { return n.fencer.Targets() }

func (n listener) Changed(changes view.Changes, factsChanged bool) {
	n.writer.Review()
	n.services.NoteChanges(changes, factsChanged)
}

func (n listener) InSafeMode() {
	n.writer.Drop()
	n.services.ReviewAll()
}
