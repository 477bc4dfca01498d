package instance

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Present is how a service stands on this node now, whatever has reached Consul. It is nil if the node has not looked.
func (s *Services) Present(path spec.Path) *cluster.Instance {
	in := s.instances[path]
	if in == nil || in.runner.Spec() == nil {
		return nil
	}
	report := &cluster.Instance{Revision: in.revision, Probe: in.probed.number, Token: in.token, Unfit: in.unfit}
	in.runner.Report(report)
	report.Condition = in.condition()
	return report
}
