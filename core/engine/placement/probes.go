package placement

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// RuleProbe rules out a node that fails a probe.
const RuleProbe Rule = "probe"

// Probe is how one probe stands on a node.
type Probe struct {
	Name  string             `json:"name"`
	State cluster.ProbeState `json:"state"`
	// Reason is why it fails.
	Reason string `json:"reason,omitempty"`
	// Healthier are the nodes that are known not to share the fault, and not merely to be later in noticing it or its end.
	Healthier []string `json:"healthier,omitempty"`
}

// Probe returns nil for one that the node does not run.
func (n *Node) Probe(name string) *Probe {
	if i := slices.IndexFunc(n.Probes, func(probe Probe) bool { return probe.Name == name }); i >= 0 {
		return &n.Probes[i]
	}
	return nil
}

// probesIn yields the node's probes in a state that the service, its companions or their subgroups name.
func (p *planner) probesIn(state cluster.ProbeState, svc *Service, node *Node) iter.Seq[*Probe] {
	return func(yield func(*Probe) bool) {
		for i := range node.Probes {
			if probe := &node.Probes[i]; probe.State == state && p.heeds(svc, probe.Name) && !yield(probe) {
				return
			}
		}
	}
}

func (p *planner) heeds(svc *Service, probe string) bool {
	return p.namesProbe(svc, probe) || slices.ContainsFunc(p.companions(svc), func(other *Service) bool { return p.namesProbe(other, probe) })
}

func (p *planner) namesProbe(svc *Service, probe string) bool {
	for member := range p.group(svc) {
		if slices.Contains(member.Policy.Probes, probe) {
			return true
		}
	}
	return false
}

func (p *planner) failingProbes(svc *Service, node *Node) (count int) {
	for range p.probesIn(cluster.ProbeFailing, svc, node) {
		count++
	}
	return count
}

// byProbes rules a node out if another that has the service, or could take it, fails fewer of its probes.
// So a probe that fails everywhere rules out none, and probes alone never keep a service down.
func (p *planner) byProbes(svc *Service, node *Node) (r ruling) {
	if r = p.byCompanions(svc, node); r.applies() {
		return r
	}
	failing := p.failingProbes(svc, node)
	if failing == 0 {
		return r
	}
	for i := range p.Nodes {
		if other := &p.Nodes[i]; p.failingProbes(svc, other) < failing && p.hasOrCouldTake(svc, i) {
			r = ruling{rule: RuleProbe, words: p.failureWords(svc, node, other), passing: p.awaitProbes(svc, other) != nil}
			if !r.passing {
				break
			}
		}
	}
	return r
}

func (p *planner) hasOrCouldTake(svc *Service, index int) bool {
	node := &p.Nodes[index]
	if slot := p.slotOn(svc, node); slot != nil {
		return !node.emptying() && !failedPhase(svc.phase(slot)) && !p.misfit(svc, node).applies()
	}
	if companions := p.companions(svc); companions != nil {
		return p.couldGather(companions, node)
	}
	return !p.mayRunOn(svc, node.Name) && !p.unsuited(svc, node, index).applies() && !p.contested(svc, node).applies()
}

// failureWords name a probe that the node fails: if it can, one that the other node, which may be nil, does not.
func (p *planner) failureWords(svc *Service, node, other *Node) (w words) {
	for probe := range p.probesIn(cluster.ProbeFailing, svc, node) {
		w = words{" fails the probe ", probe.Name, " (" + probe.Reason + ")"}
		if other == nil || !other.fails(probe.Name) {
			break
		}
	}
	return w
}

func (n *Node) fails(name string) bool {
	probe := n.Probe(name)
	return probe != nil && probe.State == cluster.ProbeFailing
}

// awaitProbes keeps a service from a node that may be about to fail a probe.
func (p *planner) awaitProbes(svc *Service, node *Node) *hindrance {
	for probe := range p.probesIn(cluster.ProbePending, svc, node) {
		return passing("%s has no result of the probe %s yet", node.Name, probe.Name)
	}
	return nil
}

// healthier reports whether an instance would be better off on another node, and that is known to last.
func (p *planner) healthier(svc *Service, to, from *Node) bool {
	for probe := range p.probesIn(cluster.ProbeFailing, svc, from) {
		if there := to.Probe(probe.Name); there != nil && there.State != cluster.ProbeFailing && !slices.Contains(probe.Healthier, to.Name) {
			return false
		}
	}
	return p.failingProbes(svc, to) < p.failingProbes(svc, from)
}

// leaveFailingNodes moves an instance whose node fails a probe, one at a time. As after a failure, it does not wait for children,
// which nothing would stop.
func (j *job) leaveFailingNodes() {
	for _, slot := range j.owned {
		node := j.node(slot.Owner)
		if len(j.out.Stops)+len(j.out.Starts) > 0 || j.leftAlone(node) || j.failingProbes(j.svc, node) == 0 {
			continue
		}
		to, h := j.healthierNode(node)
		why := ruling{words: j.failureWords(j.svc, node, to)}.reason(node)
		switch {
		case h == nil:
			j.move(slot, to, why)
		case j.runsOnHealthier(node):
			j.stop(slot, cluster.ReleaseMoved, why) // so that it is owed an instance, whatever its orchestrate
		case j.svc.phase(slot) == cluster.Running: // until then, it may wait for something that matters more
			h.Reason, h.Stuck = why+", but it stays: "+h.Reason, false
			j.wait(h)
		}
		j.blame(slot, RuleProbe)
	}
}

// healthierNode finds where an instance on a failing node would go.
func (j *job) healthierNode(from *Node) (*Node, *hindrance) {
	failing := j.failingProbes(j.svc, from)
	better := func(node Node) bool {
		return j.live(&node) && j.svc.Lists(node) && j.failingProbes(j.svc, &node) < failing
	}
	if !slices.ContainsFunc(j.Nodes, better) {
		return nil, passing("no other node passes")
	}
	to, h := j.refuge("")
	if companions := j.companions(j.svc); companions != nil && h != nil {
		to, h = j.commonRefuge(companions)
	}
	switch {
	case h != nil:
		return nil, h
	case j.healthier(j.svc, to.node, from):
		return to.node, nil
	case better(*to.node):
		return nil, passing("%s has yet to show that it does not share the fault", to.node.Name)
	}
	return nil, passing("no node that passes can take it")
}

// runsOnHealthier reports whether a flex service can do without its instance on a failing node.
func (j *job) runsOnHealthier(from *Node) bool {
	return j.svc.flex() && slices.ContainsFunc(j.owned, func(slot *cluster.Slot) bool {
		node := j.node(slot.Owner)
		return j.upOn(j.svc, node) && j.healthier(j.svc, node, from) && j.hasOrCouldTake(j.svc, j.nodeIndex(node.Name))
	})
}

// ProbeFailure supposes that a probe fails on a node or, without one, on all that run it.
type ProbeFailure struct{ Probe, Node string }

// ParseProbeFailure reads PROBE or PROBE@NODE.
func ParseProbeFailure(text string) ProbeFailure {
	probe, node, _ := strings.Cut(strings.ToLower(text), "@")
	return ProbeFailure{Probe: probe, Node: node}
}

func (f ProbeFailure) covers(node Node) bool {
	return (f.Node == "" || f.Node == node.Name) && node.Probe(f.Probe) != nil
}

func (f ProbeFailure) check(input *Input) error {
	switch {
	case slices.ContainsFunc(input.Nodes, f.covers):
		return nil
	case f.Node == "":
		return fmt.Errorf("no node runs a probe called %q: `holdfast status` lists the probes", f.Probe)
	}
	return fmt.Errorf("%s runs no probe called %q: `holdfast status` lists the nodes and their probes", f.Node, f.Probe)
}

// settleProbes makes the probes fail, takes those without a result to pass, and lets the nodes finish comparing theirs.
func (w *world) settleProbes(failures []ProbeFailure) {
	for i := range w.Nodes {
		node := &w.Nodes[i]
		node.Probes = slices.Clone(node.Probes)
		for _, failure := range failures {
			if failure.covers(*node) && !node.fails(failure.Probe) {
				*node.Probe(failure.Probe) = Probe{Name: failure.Probe, State: cluster.ProbeFailing, Reason: "as supposed"}
			}
		}
	}
	for i := range w.Nodes {
		for k := range w.Nodes[i].Probes {
			probe := &w.Nodes[i].Probes[k]
			if probe.Healthier = nil; probe.State != cluster.ProbeFailing {
				probe.State = cluster.ProbePassing
				continue
			}
			for _, other := range w.Nodes {
				if !other.fails(probe.Name) {
					probe.Healthier = append(probe.Healthier, other.Name)
				}
			}
		}
	}
}
