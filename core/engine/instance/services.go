// Package instance joins each service's runner on this node to the cluster: its slot, its intent,
// its record with the guard, and its report.
//
// Invariant: nothing that needs a slot starts unless the node has its lease, holds the slot in this
// epoch with all its claims, and the guard has the record. A slot is released only after a verified stop.
package instance

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/holdfast-ha/holdfast/core/engine/fencing"
	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Services holds the node's instances, and says which need a look. A heartbeat
// touches none of them, and a change of one service touches only that.
type Services struct {
	*loop.Loop
	follower *follower.Follower
	writer   *writer.Writer
	member   *membership.Member
	fencing  *fencing.Fencer

	plan      *placement.Decisions
	instances map[spec.Path]*instance
	// provisionings lists the services that had one when the plan was taken.
	provisionings []spec.Path
	dirty         map[spec.Path]bool
	reviewAll     bool
	// timers are the instances that wait for a time, soonest first. wakeAt is no later than the first.
	timers *btree.BTreeG[timer]
	wakeAt boottime.Time

	// working instances are starting or stopping; queued ones wait for max_parallel.
	working, queued map[spec.Path]bool
	// busy is set if no turn was free as the round began.
	busy bool
	// unwritten instances have a slot or a report that Consul may lack.
	unwritten map[spec.Path]bool

	drivers []cluster.DriverVersion
	// driversVersion rises when a driver is added, replaced or removed.
	driversVersion uint64
	// state is what instances last saw of the node.
	state nodeState
	// booted is set once the services present at boot have been seen.
	booted bool
	// resetCounted is set once the last reset has counted as a failure of its service.
	resetCounted bool
	consents     consents
}

type timer struct {
	at   boottime.Time
	path spec.Path
}

func (t timer) before(other timer) bool {
	return t.at < other.at || t.at == other.at && t.path < other.path
}

// nodeState is all that an instance reads of its node, but for the lease.
type nodeState struct {
	current, informed, inSafeMode bool
	frozen, drained               bool
	// overpromised is set while the published terms name a watchdog that the guard lacks.
	overpromised       bool
	paused, abandoning bool
	epoch              cluster.Epoch
}

// New adopts the services that an earlier run left with the guard.
func New(l *loop.Loop, f *follower.Follower, w *writer.Writer, m *membership.Member, fencer *fencing.Fencer) *Services {
	s := &Services{
		Loop: l, follower: f, writer: w, member: m, fencing: fencer, wakeAt: loop.Never,
		plan: &placement.Decisions{}, timers: btree.NewBTreeGOptions(timer.before, btree.Options{NoLocks: true}),
		instances: map[spec.Path]*instance{}, dirty: map[spec.Path]bool{},
		working: map[spec.Path]bool{}, queued: map[spec.Path]bool{}, unwritten: map[spec.Path]bool{},
	}
	for _, path := range slices.Sorted(maps.Keys(l.Config.Records)) {
		s.instance(path).adopt(l.Config.Records[path])
	}
	return s
}

func (s *Services) view() *view.View { return s.follower.View() }

// ReviewAll has every service looked at in the next round.
func (s *Services) ReviewAll() { s.reviewAll = true }

// RewriteAll has every slot and report compared with Consul's in the next batch.
func (s *Services) RewriteAll() {
	for path := range s.instances {
		s.unwritten[path] = true
	}
}

// NoteChanges marks the services that a change of the view touches.
func (s *Services) NoteChanges(changes view.Changes, factsChanged bool) {
	s.reviewAll = s.reviewAll || factsChanged
	if changes.Nodes {
		s.reviewCopies()
	}
	for _, path := range changes.Services {
		s.dirty[path] = true
	}
}

// TakePlan marks those of the newly decided services for which the plan says something else.
func (s *Services) TakePlan(plan *placement.Decisions, decided []spec.Path) {
	for _, path := range decided {
		was, now := s.plan.Of(path), plan.Of(path)
		if (was == nil) != (now == nil) ||
			now != nil && (was.Hold != now.Hold || was.Settle != now.Settle || len(now.Stops)+len(now.Starts) > 0) {
			s.dirty[path] = true
		}
	}
	s.plan, s.provisionings = plan, s.view().Provisionings()
	for _, path := range s.provisionings {
		s.dirty[path] = true
	}
}

// Interrupt implements [membership.Services].
func (s *Services) Interrupt() {
	for _, path := range slices.Sorted(maps.Keys(s.instances)) {
		s.instances[path].runner.Interrupt(s.Now())
	}
	s.reviewAll = true
	s.Again()
}

// Run advances the instances that have been marked, or whose time has come.
func (s *Services) Run() {
	intent := s.view().NodeIntent(s.Config.Name)
	now := nodeState{
		current: s.follower.Current(), informed: s.member.Informed(), inSafeMode: s.follower.InSafeMode(),
		frozen:  intent.Frozen || s.view().ClusterFreeze() != nil,
		drained: intent.Drained || s.member.Leaving(), paused: s.member.Pausing(), abandoning: s.member.Abandoning(),
		epoch: s.member.Epoch(), overpromised: s.member.Overpromised(),
	}
	if s.reviewAll || now != s.state {
		s.reviewAll, s.state = false, now
		for _, path := range s.view().Traces() {
			s.dirty[path] = true
		}
		for path := range s.instances {
			s.dirty[path] = true
		}
	}
	if s.Now() >= s.wakeAt {
		s.markDue()
	}
	s.busy = len(s.queued) > 0 || len(s.working) >= s.maxParallel()
	for len(s.dirty) > 0 {
		paths := s.byPriority(s.dirty)
		s.dirty = map[spec.Path]bool{} // a map that was once large stays slow to go through
		for _, path := range paths {
			s.runService(path)
		}
		if len(s.queued) > 0 && len(s.working) < s.maxParallel() {
			maps.Copy(s.dirty, s.queued)
			s.queued = map[spec.Path]bool{}
		}
	}
	s.booted = s.booted || now.current
	if s.Due(s.wakeAt) {
		s.Again()
	}
}

func (s *Services) markDue() {
	s.wakeAt = loop.Never
	for next, waiting := s.timers.Min(); waiting; next, waiting = s.timers.Min() {
		if s.Now() < next.at {
			s.wakeAt = next.at
			return
		}
		s.timers.Delete(next)
		s.dirty[next.path] = true
	}
}

// byPriority lists a set of services, the most urgent first.
func (s *Services) byPriority(set map[spec.Path]bool) []spec.Path {
	priorities := make(map[spec.Path]int, len(set))
	for path := range set {
		if service := s.view().Service(path); service != nil && service.Policy != nil {
			priorities[path] = service.Policy.Priority
		}
	}
	return slices.SortedFunc(maps.Keys(set), func(a, b spec.Path) int {
		return cmp.Or(cmp.Compare(priorities[a], priorities[b]), cmp.Compare(a, b))
	})
}

func (s *Services) maxParallel() int {
	return max(1, s.view().Settings().Nodes[s.Config.Name].MaxParallel)
}

func (s *Services) runService(path spec.Path) {
	in := s.instances[path]
	if in == nil {
		if !s.state.current || !s.concerns(path) && s.publishedReport(path) == nil {
			return
		}
		in = s.instance(path)
	}
	s.timers.Delete(timer{in.wakeAt, path})
	in.advance()
	s.wakeAt = min(s.wakeAt, in.wakeAt)
	if s.state.current && !s.concerns(path) && in.spent() {
		in.runner.Close()
		s.Ports.Host.Forget(path)
		delete(s.instances, path)
		delete(s.unwritten, path)
	} else if in.wakeAt != loop.Never {
		s.timers.Set(timer{in.wakeAt, path})
	}
}

// candidate reports whether the service's file lists this node.
func (s *Services) candidate(service *view.Service) bool {
	if service == nil || service.Policy == nil || s.Config.Witness {
		return false
	}
	return slices.Contains(service.Policy.Nodes, s.Config.Name) || slices.Contains(service.Policy.DRPNodes, s.Config.Name)
}

// concerns reports whether the node may run the service, holds it, or is about to.
func (s *Services) concerns(path spec.Path) bool {
	service := s.view().Service(path)
	if service == nil {
		return false
	}
	return s.candidate(service) || s.plannedStart(path) != nil ||
		slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool { return slot.Held() && slot.Owner == s.Config.Name })
}

func (s *Services) plannedStart(path spec.Path) *placement.Start {
	if decision := s.plan.Of(path); decision != nil {
		for i, start := range decision.Starts {
			if start.Node == s.Config.Name {
				return &decision.Starts[i]
			}
		}
	}
	return nil
}

// InstanceOf is a service as this node runs it or would, or nil.
func (s *Services) InstanceOf(path spec.Path) *spec.Instance {
	if in := s.instances[path]; in != nil && in.unfit == "" {
		return in.runner.Spec()
	}
	return nil
}

// Recheck has every resource checked now, at which drivers write lost records anew.
func (s *Services) Recheck() {
	s.Handle(func() {
		for _, path := range slices.Sorted(maps.Keys(s.instances)) {
			in := s.instances[path]
			in.runner.Hasten()
			in.touch()
		}
	})
}
