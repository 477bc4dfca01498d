package instance

import (
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// wantOfCopies says after which owner the copies are to be read, and who lacks what this node has.
func (in *instance) wantOfCopies(want *runner.Want, service *view.Service, slot *cluster.Slot) {
	copies, _ := in.runner.Copies()
	if len(copies) == 0 {
		return
	}
	input := in.set.view().InputOf()
	if want.Ended = input.Ended(&service.Service); slot == nil || service.Policy == nil {
		return
	}
	want.Lacking, want.Flex = map[string][]cluster.Peer{}, service.Policy.Topology == spec.Flex
	for _, c := range copies {
		want.Lacking[c.Resource] = placement.Lacking(input, &service.Service, in.set.Config.Name, c)
	}
}

// reviewCopies follows a change of the membership, which may end an owner or bring a node that lacks a copy.
func (s *Services) reviewCopies() {
	for _, in := range s.instances {
		if in.report != nil && len(in.report.Copies)+len(in.report.Replicas) > 0 {
			in.touch()
		}
	}
}

// Drained reports whether the node is drained or shutting down.
func (s *Services) Drained() bool { return s.state.drained }

// CopyChanged tells the node that a receive has ended, well or not.
func (s *Services) CopyChanged(path spec.Path, resource string) {
	s.Handle(func() {
		if in := s.instances[path]; in != nil {
			in.runner.CopyChanged(resource)
			in.touch()
		}
	})
}
