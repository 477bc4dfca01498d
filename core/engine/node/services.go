package node

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// services holds the node's instances, and says which need a look. A heartbeat
// touches none of them, and a change of one service touches only that.
type services struct {
	instances map[spec.Path]*instance
	decisions map[spec.Path]*placement.Decision
	// leaders maps subgroups to the services that name them; errands lists the services that have one.
	leaders   map[spec.Path]spec.Path
	errands   []spec.Path
	dirty     map[spec.Path]bool
	reviewAll bool
	wakeAt    boottime.Time

	// working instances are starting or stopping; queued ones wait for max_parallel.
	working, queued map[spec.Path]bool
	// unwritten instances have a slot or a report that Consul may lack.
	unwritten map[spec.Path]bool

	// driversVersion rises when a driver is added, replaced or removed.
	driversVersion uint64
	// mood is what instances last saw of the node.
	mood mood
	// booted is set once the services present at boot have been seen.
	booted bool
}

// mood is all that an instance reads of its node, but for the lease.
type mood struct {
	current, informed, halted bool
	frozen, drained           bool
	// overpromised is set while the published terms name a watchdog that the guard lacks.
	overpromised       bool
	paused, abandoning bool
	epoch              cluster.Epoch
}

func (s *services) init() {
	s.instances, s.dirty = map[spec.Path]*instance{}, map[spec.Path]bool{}
	s.working, s.queued, s.unwritten = map[spec.Path]bool{}, map[spec.Path]bool{}, map[spec.Path]bool{}
	s.wakeAt = never
}

func (s *services) any(test func(*instance) bool) bool {
	for _, in := range s.instances {
		if test(in) {
			return true
		}
	}
	return false
}

// armed reports whether anything that needs a slot may be running, or is recorded so.
func (s *services) armed() bool {
	return s.any(func(in *instance) bool {
		return in.runner.Phase() != cluster.Idle || in.recorded.armed || in.recording != nil && in.recording.armed
	})
}

// stuck reports whether a stop has failed and has not been made good.
func (s *services) stuck() bool { return s.any(func(in *instance) bool { return in.stuck }) }

func (n *Node) noteChanges(changes view.Changes, factsChanged bool) {
	n.services.reviewAll = n.services.reviewAll || factsChanged
	if changes.Nodes {
		n.reviewCopies()
	}
	for _, path := range changes.Services {
		n.services.dirty[path] = true
	}
}

// takeDecisions marks the services for which the new plan says something else.
func (n *Node) takeDecisions() {
	s := &n.services
	earlier := s.decisions
	s.decisions = make(map[spec.Path]*placement.Decision, len(n.plan.Decisions))
	for i := range n.plan.Decisions {
		decision := &n.plan.Decisions[i]
		s.decisions[decision.Service] = decision
		if was := earlier[decision.Service]; was == nil || was.Hold != decision.Hold || len(decision.Stops)+len(decision.Starts) > 0 {
			s.dirty[decision.Service] = true
		}
		delete(earlier, decision.Service)
	}
	for path := range earlier {
		s.dirty[path] = true
	}
	s.leaders, s.errands = nil, nil
	for _, service := range n.planned.Services {
		if service.Intent.Errand != nil {
			s.errands, s.dirty[service.Path] = append(s.errands, service.Path), true
		}
		if service.Policy == nil {
			continue
		}
		for _, subgroup := range service.Policy.Subgroups {
			if s.leaders == nil {
				s.leaders = map[spec.Path]spec.Path{}
			}
			s.leaders[subgroup] = cmp.Or(s.leaders[subgroup], service.Path)
		}
	}
}

func (n *Node) interruptServices() {
	for _, path := range slices.Sorted(maps.Keys(n.services.instances)) {
		n.services.instances[path].runner.Interrupt(n.now)
	}
	n.services.reviewAll, n.again = true, true
}

func (n *Node) runServices() {
	s := &n.services
	intent := n.view.NodeIntent(n.config.Name)
	now := mood{
		current: n.current(), informed: n.informed(), halted: n.halted(), frozen: intent.Frozen,
		drained: intent.Drained || n.parting.leaving, paused: n.parting.paused != nil, abandoning: n.parting.abandoning,
		epoch: n.member.epoch, overpromised: n.overpromised(),
	}
	if s.reviewAll || now != s.mood {
		s.reviewAll, s.mood = false, now
		for _, path := range n.view.Traces() {
			s.dirty[path] = true
		}
		for path := range s.instances {
			s.dirty[path] = true
		}
	}
	if n.now >= s.wakeAt {
		s.wakeAt = never
		for path, in := range s.instances {
			if n.now >= in.wakeAt {
				s.dirty[path] = true
			} else {
				s.wakeAt = min(s.wakeAt, in.wakeAt)
			}
		}
	}
	for len(s.dirty) > 0 {
		paths := slices.SortedFunc(maps.Keys(s.dirty), n.byPriority)
		clear(s.dirty)
		for _, path := range paths {
			n.runService(path)
		}
		if len(s.working) < n.maxParallel() {
			maps.Copy(s.dirty, s.queued)
			clear(s.queued)
		}
	}
	s.booted = s.booted || now.current
	n.again = n.again || n.due(s.wakeAt)
}

func (n *Node) byPriority(a, b spec.Path) int {
	priority := func(path spec.Path) int {
		if service := n.view.Service(path); service != nil && service.Policy != nil {
			return service.Policy.Priority
		}
		return 0
	}
	return cmp.Or(cmp.Compare(priority(a), priority(b)), cmp.Compare(a, b))
}

func (n *Node) maxParallel() int { return max(1, n.view.Settings().Nodes[n.config.Name].MaxParallel) }

func (n *Node) runService(path spec.Path) {
	s := &n.services
	in := s.instances[path]
	if in == nil {
		if !s.mood.current || !n.concerns(path) && n.publishedReport(path) == nil {
			return
		}
		in = n.instance(path)
	}
	in.advance()
	s.wakeAt = min(s.wakeAt, in.wakeAt)
	if s.mood.current && !n.concerns(path) && in.spent() {
		in.runner.Close()
		n.ports.Host.Forget(path)
		delete(s.instances, path)
		delete(s.unwritten, path)
	}
}

// candidate reports whether the service's file lists this node.
func (n *Node) candidate(service *view.Service) bool {
	if service == nil || service.Policy == nil || n.config.Witness {
		return false
	}
	return slices.Contains(service.Policy.Nodes, n.config.Name) || slices.Contains(service.Policy.DRPNodes, n.config.Name)
}

// concerns reports whether the node may run the service, holds it, or is about to.
func (n *Node) concerns(path spec.Path) bool {
	service := n.view.Service(path)
	if service == nil {
		return false
	}
	return n.candidate(service) || n.plannedStart(path) != nil ||
		slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool { return slot.Held() && slot.Owner == n.config.Name })
}

func (n *Node) plannedStart(path spec.Path) *placement.Start {
	if decision := n.services.decisions[path]; decision != nil {
		for i, start := range decision.Starts {
			if start.Node == n.config.Name {
				return &decision.Starts[i]
			}
		}
	}
	return nil
}

// InstanceOf is a service as this node runs it or would, or nil.
func (n *Node) InstanceOf(path spec.Path) *spec.Instance {
	if in := n.services.instances[path]; in != nil && in.unfit == "" {
		return in.runner.Spec()
	}
	return nil
}
