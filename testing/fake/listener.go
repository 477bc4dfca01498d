package fake

import (
	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Deaf returns a follower's listener that does nothing. A test embeds it, and adds the methods that it needs.
func Deaf() follower.Listener { return deaf{} }

type deaf struct{}

func (deaf) Event(cluster.Event)        {}
func (deaf) SawMembers()                {}
func (deaf) SawState()                  {}
func (deaf) Changed(view.Changes, bool) {}
func (deaf) Began()                     {}
func (deaf) Review()                    {}
func (deaf) Verifying() func() bool     { return func() bool { return false } }
func (deaf) ArmVoter(view.Live)         {}
func (deaf) Failed(error)               {}
func (deaf) InSafeMode()                {}
func (deaf) Rebuilt()                   {}
func (deaf) Armed() bool                { return false }
func (deaf) Fencing() []string          { return nil }
