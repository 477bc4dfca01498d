package instance

import (
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (s *Services) any(test func(*instance) bool) bool {
	for _, in := range s.instances {
		if test(in) {
			return true
		}
	}
	return false
}

// Armed reports whether anything that needs a slot may be running, or is recorded so.
func (s *Services) Armed() bool {
	return s.any(func(in *instance) bool {
		return in.runner.Phase() != cluster.Idle || in.recorded.armed || in.recording != nil && in.recording.armed
	})
}

// Stuck reports whether a stop has failed and has not been made good.
func (s *Services) Stuck() bool { return s.any(func(in *instance) bool { return in.stuck }) }

// Acting reports whether a start, a stop or a job is under way. Each has a time limit of its own.
func (s *Services) Acting() bool {
	return s.any(func(in *instance) bool { return in.runner.Acting() })
}

// Busy implements [membership.Services].
func (s *Services) Busy() bool {
	return s.any(func(in *instance) bool { return in.runner.Acting() || in.recording != nil || in.uncertain })
}

// Empty implements [membership.Services].
func (s *Services) Empty() bool {
	return !s.any(func(in *instance) bool { return in.slot() != nil || !in.gone() })
}

// gone reports whether nothing of the instance runs, or is recorded with the guard.
func (in *instance) gone() bool {
	return in.runner.Empty() && !in.recorded.exists && in.recording == nil
}

// OnlyStuck implements [membership.Services].
func (s *Services) OnlyStuck() bool {
	return !s.any(func(in *instance) bool {
		if in.stuck {
			return in.slotChange() != nil
		}
		return in.slot() != nil || !in.idle()
	})
}

// Stopped implements [membership.Services].
func (s *Services) Stopped(abandoning bool) (stopped bool, stuck []spec.Path) {
	for _, path := range slices.Sorted(maps.Keys(s.instances)) {
		switch in := s.instances[path]; {
		case in.runner.Phase() == cluster.StopFailed && (abandoning || in.slotChange() == nil):
			stuck = append(stuck, path)
		case !in.gone() || !abandoning && in.slot() != nil:
			return false, nil
		}
	}
	return true, stuck
}

// StopTimeout is how long a service may take to stop, as far as this node can tell.
func (s *Services) StopTimeout(path spec.Path) time.Duration {
	if in := s.instances[path]; in != nil && in.runner.Spec() != nil {
		return in.runner.Spec().Timeouts.Stop
	}
	return lease.VouchLimit
}

// Phases says how far each instance is, whatever has been reported.
func (s *Services) Phases() map[spec.Path]cluster.Phase {
	phases := map[spec.Path]cluster.Phase{}
	for path, in := range s.instances {
		phases[path] = in.runner.Phase()
	}
	return phases
}
