package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Change is what a simulation supposes. Files are applied first; once that has
// played out, the nodes fail and are drained together.
type Change struct {
	Fail  []string
	Drain []string
	// FailProbes begin to fail together with those.
	FailProbes []ProbeFailure
	// Apply adds or replaces services. A nil policy deletes one.
	Apply map[spec.Path]*spec.Policy
	// Needs tells what the drivers say of an applied file, where that is known.
	Needs map[spec.Path]Needs
	// Intents are what a command would store. They take effect together with the failures.
	Intents map[spec.Path]*cluster.Intent
}

// Needs is what a service's slot would record.
type Needs struct {
	Proof spec.Proof
	// Claims are by node.
	Claims map[string][]sdk.Claim
}

// Check refuses a change that names a node or a probe which the cluster does not have.
func (c Change) Check(input *Input) error {
	for _, name := range slices.Concat(c.Fail, c.Drain) {
		if input.node(name) == nil {
			return fmt.Errorf("%s is not a node of this cluster: `holdfast node list` names them", name)
		}
	}
	for _, failure := range c.FailProbes {
		if err := failure.check(input); err != nil {
			return err
		}
	}
	return nil
}

// Forecast is what would follow from a change if every action succeeded.
type Forecast struct {
	// Steps are in order. Those of one round happen side by side.
	Steps []Step
	// Unmet are the services that the change leaves down or short of an instance,
	// and any others that are left waiting.
	Unmet []Unmet
	// Refusals are the commands that would fail.
	Refusals []Refusal
	// Services is the state at the end.
	Services []Summary
	// Notes are what the forecast has had to assume or leave out.
	Notes []string
}

// StepKind is what happens in a step.
type StepKind string

// The kinds of step.
const (
	// StepLose is an instance that goes down with its node.
	StepLose  StepKind = "lose"
	StepProve StepKind = "prove"
	StepStop  StepKind = "stop"
	StepStart StepKind = "start"
)

// Step is one thing that happens. A proof concerns a node, and no one service.
type Step struct {
	Round   int
	Kind    StepKind
	Service spec.Path
	Node    string
	Reason  string
}

// Unmet is a service that does not end up as it was or should be.
type Unmet struct {
	Service spec.Path
	// Down is set if it runs nowhere.
	Down   bool
	Reason string
	Remedy string
}

// Refusal is why a command on a service would fail.
type Refusal struct {
	Service spec.Path
	Reason  string
}

type simulation struct {
	*world
	Forecast
	round int
	// reasons keeps why a slot was taken until its start is no longer on hold.
	reasons map[cluster.Token]string
	// unheard nodes have failed, but too few are left to evict them.
	unheard []string
	// quorumLoss is set once the failures have left nothing able to start or move.
	quorumLoss *QuorumLoss
	last       Plan
}

// Simulate plays [Place] forward from a change until nothing more happens.
func Simulate(input *Input, change Change) Forecast {
	s := &simulation{world: newWorld(input), reasons: map[cluster.Token]string{}, round: 1}
	s.Steps, s.Unmet = []Step{}, []Unmet{}
	if err := change.Check(input); err != nil {
		s.Notes = append(s.Notes, err.Error())
	}
	s.settleProbes(nil)
	if len(change.Apply) > 0 {
		for _, path := range slices.Sorted(maps.Keys(change.Apply)) {
			s.apply(path, change.Apply[path], change.Needs[path])
		}
		s.settle()
	}
	before := map[spec.Path]int{}
	for _, summary := range slices.Concat(Summarize(input), Summarize(s.Input)) {
		before[summary.Path] = max(before[summary.Path], len(summary.RunningOn))
	}
	for _, name := range change.Drain {
		if node := s.node(name); node != nil {
			node.Drained = true
		}
	}
	for _, path := range slices.Sorted(maps.Keys(change.Intents)) {
		s.ask(s.service(path), change.Intents[path])
	}
	s.settleProbes(change.FailProbes)
	if s.fail(change.Fail); s.quorumLoss == nil {
		s.settle()
	} else {
		s.last = Place(s.Input)
	}
	s.Services = Summarize(s.Input)
	s.listUnmet(before, change)
	return s.Forecast
}

func (s *simulation) step(kind StepKind, path spec.Path, node, reason string) {
	s.Steps = append(s.Steps, Step{Round: s.round, Kind: kind, Service: path, Node: node, Reason: reason})
}

func (s *simulation) nextRound() {
	if len(s.Steps) > 0 {
		s.round = s.Steps[len(s.Steps)-1].Round + 1
	}
}

func (s *simulation) apply(path spec.Path, policy *spec.Policy, needs Needs) {
	svc := s.service(path)
	if policy == nil {
		if svc != nil {
			svc.Intent.Deleting = true
		}
		return
	}
	if svc == nil {
		svc = &Service{Path: path, Intent: cluster.Intent{Probe: 1}, Instances: map[string]*cluster.Instance{}}
		s.world.Services = append(s.world.Services, svc)
		slices.SortFunc(s.world.Services, func(a, b *Service) int { return cmp.Compare(a.Path, b.Path) })
		if needs.Proof == "" {
			s.Notes = append(s.Notes, "the proof that "+string(path)+" needs is not known: a fence device is assumed")
		}
	}
	svc.Policy, svc.Unreadable = policy, ""
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if !s.live(node) {
			continue
		}
		s.catchUp(svc, node)
		report := svc.edit(node.Name)
		report.Proof = cmp.Or(needs.Proof, report.Proof)
		if needs.Claims != nil {
			report.Claims = needs.Claims[node.Name]
		}
		if held := s.slotOn(svc, node); held != nil && needs.Proof.Covers(held.Proof) {
			slot := *held
			slot.Proof = needs.Proof
			svc.put(&slot)
		}
	}
}

// ask stores an intent. A restart is the owners' own affair, so placement would show no step of it.
func (s *simulation) ask(svc *Service, intent *cluster.Intent) {
	svc.Intent = *intent
	request := intent.Request
	if request == nil {
		return
	}
	s.token = max(s.token, request.Before)
	for _, node := range s.summarize(svc).RunningOn {
		if request.Kind == cluster.RequestRestart && cmp.Or(request.Node, node) == node {
			s.step(StepStop, svc.Path, node, "it is restarted")
			s.step(StepStart, svc.Path, node, "it is restarted")
		}
	}
}

// settle plays rounds until one changes nothing. Slow proofs arrive only then.
func (s *simulation) settle() {
	limit := 10 * (len(s.world.Services) + 1) * (len(s.Nodes) + 1)
	for range limit {
		for _, svc := range s.world.Services {
			for i := range s.Nodes {
				if s.live(&s.Nodes[i]) {
					s.catchUp(svc, &s.Nodes[i])
				}
			}
		}
		s.last = Place(s.Input)
		changed := s.play() || s.bringProofs()
		s.nextRound()
		if !changed {
			return
		}
	}
	s.Notes = append(s.Notes, fmt.Sprintf("services were still moving after %d rounds", limit))
}

// play carries out the last plan, and reports whether anything changed.
func (s *simulation) play() bool {
	changed := false
	decided := map[*Service]bool{}
	for i := range s.last.Decisions {
		decision := &s.last.Decisions[i]
		svc := s.service(decision.Service)
		decided[svc] = true
		if finish := decision.Finish; finish != nil && finish.Error != "" {
			s.Refusals = append(s.Refusals, Refusal{Service: svc.Path, Reason: finish.Error})
		}
		changed = s.act(svc, decision) || changed
		changed = s.conclude(svc, decision) || changed
	}
	for _, svc := range s.world.Services {
		if !decided[svc] {
			changed = s.act(svc, &Decision{}) || changed
		}
	}
	return changed
}

// act does what the owners of one service would.
func (s *simulation) act(svc *Service, decision *Decision) bool {
	changed := len(decision.Starts) > 0
	for _, start := range decision.Starts {
		s.take(svc, start)
		s.reasons[s.token] = start.Reason
	}
	for _, slot := range svc.Slots {
		phase := svc.phase(slot)
		if s.owner(slot) == nil || phase == cluster.StopFailed {
			continue
		}
		asked := slices.IndexFunc(decision.Stops, func(stop Stop) bool { return stop.Slot == slot.Number })
		request := svc.Intent.Request
		switch {
		case asked >= 0 || phase == cluster.Stopping:
			stop := Stop{Cause: cluster.ReleaseStopped, Reason: "its stop was under way"}
			if asked >= 0 {
				stop = decision.Stops[asked]
			}
			s.replicate(svc, slot, true)
			svc.release(slot.Number, stop.Cause)
			svc.rest(slot.Owner)
			s.step(StepStop, svc.Path, slot.Owner, stop.Reason)
		case phase == cluster.Starting || phase == cluster.Idle && !decision.Hold:
			svc.run(slot)
			s.replicate(svc, slot, false)
			s.step(StepStart, svc.Path, slot.Owner, cmp.Or(s.reasons[slot.Token], "it holds the slot there"))
		case request != nil && svc.placing() == nil && svc.Instances[slot.Owner].Handled.Request != request.ID:
			svc.edit(slot.Owner).Handled = cluster.Outcome{Request: request.ID}
		default:
			continue
		}
		changed = true
	}
	return changed
}

// bringProofs lets watchdogs and fence devices give the proofs that are waited for.
func (s *simulation) bringProofs() bool {
	changed := false
	for _, decision := range s.last.Decisions {
		for _, unproved := range decision.Unproved {
			eviction, node := s.eviction(unproved.Node, unproved.Epoch), s.node(unproved.Node)
			switch {
			case eviction.Proof.Covers(unproved.Need):
				continue
			case eviction.Watchdog > 0 && eviction.Proof != "" && spec.ProofWatchdog.Covers(unproved.Need):
				s.prove(eviction, spec.ProofWatchdog)
				s.step(StepProve, "", unproved.Node, "its watchdog resets it within "+eviction.Watchdog.String())
			case node != nil && node.HasFenceDevice && !s.live(node) && eviction.FenceError == "" && spec.ProofDevice.Covers(unproved.Need):
				s.prove(eviction, spec.ProofDevice)
				s.step(StepProve, "", unproved.Node, "its fence device switches it off")
			case node != nil && node.HasFabricDevice && !s.live(node) && eviction.FenceError == "" && spec.ProofFabric.Covers(unproved.Need):
				s.prove(eviction, spec.ProofFabric)
				s.step(StepProve, "", unproved.Node, "its fabric device cuts off its storage")
			default:
				continue
			}
			changed = true
		}
	}
	return changed
}

func (s *simulation) listUnmet(before map[spec.Path]int, change Change) {
	p := newPlanner(s.Input)
	waits := map[spec.Path]*Wait{}
	for _, decision := range s.last.Decisions {
		waits[decision.Service] = decision.Wait
	}
	for i, svc := range s.world.Services {
		running := len(s.Forecast.Services[i].RunningOn)
		unmet := Unmet{Service: svc.Path, Down: running == 0}
		unheard := slices.IndexFunc(s.unheard, func(name string) bool { return s.mayRunOn(svc, name) })
		switch wait := waits[svc.Path]; {
		case s.quorumLoss != nil && (unheard >= 0 || running < before[svc.Path]):
			unmet.Reason, unmet.Remedy = s.quorumLoss.Reason, s.quorumLoss.Remedy
		case unheard >= 0:
			name := s.unheard[unheard]
			unmet.Reason, unmet.Remedy = "too few nodes are left to evict "+name, confirmDown(name)
		case wait != nil:
			unmet.Reason, unmet.Remedy = wait.Reason, wait.Remedy
		case running == 0 && (before[svc.Path] > 0 || change.Apply[svc.Path] != nil),
			running < before[svc.Path] && running < p.target(svc):
			unmet.Reason, unmet.Remedy = p.whyIdle(svc)
		default:
			continue
		}
		s.Unmet = append(s.Unmet, unmet)
	}
}
