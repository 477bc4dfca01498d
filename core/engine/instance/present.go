package instance

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Present is how a service stands on this node now, whatever has reached Consul. It is nil if the node has not looked.
func (s *Services) Present(path spec.Path) *cluster.Instance {
	in := s.instances[path]
	if in == nil {
		return nil
	}
	report := &cluster.Instance{
		Revision: in.revision, Probe: in.probed.number, Token: in.token, Phase: cluster.Idle, Avail: spec.Undefined, Unfit: in.unfit,
	}
	if in.runner.Spec() != nil {
		in.runner.Report(report)
		report.Condition = in.condition()
	}
	return report
}
