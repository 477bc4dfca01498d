package placement

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// referee restates the hard rules naively, sharing no logic with the planner.
type referee struct{ *Input }

func (r referee) find(path spec.Path) *Service {
	for _, svc := range r.Services {
		if svc.Path == path {
			return svc
		}
	}
	return nil
}

func (r referee) headOf(svc *Service) *Service {
	for _, other := range r.Services {
		if other.Policy != nil && slices.Contains(other.Policy.Subgroups, svc.Path) {
			return other
		}
	}
	return svc
}

// dangerous slots may have a running instance behind them.
func (r referee) dangerous(slot *cluster.Slot) bool {
	return slot.Released == "" && !slices.ContainsFunc(r.Evictions, func(d *cluster.Eviction) bool {
		return d.Node == slot.Owner && d.Epoch == slot.Epoch && d.Proof.Covers(slot.Proof)
	})
}

func (r referee) alive(node Node) bool {
	return (node.State == cluster.Active || node.State == cluster.Leaving) &&
		!slices.ContainsFunc(r.Evictions, func(d *cluster.Eviction) bool { return d.Node == node.Name && d.Epoch == node.Epoch })
}

func (r referee) holders(svc *Service) (nodes []string) {
	for _, slot := range svc.Slots {
		if r.dangerous(slot) {
			nodes = append(nodes, slot.Owner)
		}
	}
	return nodes
}

func (r referee) up(path spec.Path, where string) bool {
	svc := r.find(path)
	return svc != nil && slices.ContainsFunc(svc.Slots, func(slot *cluster.Slot) bool {
		report, node := svc.Instances[slot.Owner], *r.node(slot.Owner)
		return (where == "" || where == slot.Owner) && slot.Held() && r.alive(node) && node.Epoch == slot.Epoch &&
			report != nil && report.Token == slot.Token && report.Phase == cluster.Running && report.Avail != spec.Warn && report.Avail != spec.Down
	})
}

func (r referee) leadsTo(from, to spec.Path, depth int) bool {
	svc := r.find(from)
	return from == to || depth > 0 && svc != nil && svc.Policy != nil &&
		slices.ContainsFunc(svc.Policy.HardAffinity, func(next spec.Path) bool { return r.leadsTo(next, to, depth-1) })
}

// offence says which hard rule a start breaks, if it lands on this input.
func (r referee) offence(svc *Service, start Start) string {
	node, policy, head := *r.node(start.Node), svc.Policy, r.headOf(svc)
	holders, request := r.holders(svc), head.Intent.Request
	slot := svc.slot(start.Slot)
	switch {
	case policy == nil || head.Intent.Stopped || svc.Intent.Deleting || svc.Intent.Failed != "":
		return "it should stay down"
	case head.Intent.Frozen && request == nil:
		return "it is frozen"
	case slot != nil && r.dangerous(slot):
		return "the slot is not free"
	case policy.Topology != spec.Flex && (len(holders) > 0 || start.Slot != 0):
		return "it would run twice"
	case slices.Contains(holders, node.Name):
		return "it would run twice on one node"
	case head == svc && policy.Topology == spec.Flex && len(holders) >= policy.FlexTarget:
		return "it would pass its target"
	case !r.alive(node) || node.State == cluster.Leaving || node.Witness || node.Newcomer || node.Drained || node.Frozen && head == svc:
		return "the node takes nothing"
	case !slices.Contains(slices.Concat(policy.Nodes, policy.DRPNodes), node.Name) || slices.Contains(policy.DisabledOn, node.Name),
		slices.ContainsFunc(policy.PossibleOwners, func(o spec.Restriction) bool { return !slices.Contains(o.Nodes, node.Name) }),
		r.Domains[policy.Domain].Restricted &&
			!slices.ContainsFunc(r.Domains[policy.Domain].Members, func(m spec.DomainMember) bool { return m.Node == node.Name }),
		node.Env == "PRD" && policy.Env != "" && policy.Env != "PRD" && !slices.Contains(node.AllowEnvs, policy.Env):
		return "the file does not allow the node"
	case head != svc && !slices.Contains(r.holders(head), node.Name):
		return "its leader is elsewhere"
	}
	for _, other := range r.Nodes {
		report := svc.Instances[other.Name]
		current := report != nil && report.Epoch == other.Epoch
		switch {
		case !r.alive(other):
		case !other.Witness && slices.Contains(slices.Concat(policy.Nodes, policy.DRPNodes), other.Name) &&
			(!current || report.Probe != svc.Intent.Probe && report.Unfit == ""):
			return other.Name + " has not reported"
		case !current || slices.Contains(holders, other.Name):
		case report.Phase != cluster.Idle:
			return other.Name + " is not idle"
		case report.Obstacle != "" && (request == nil || !request.Adopt) && (policy.Topology != spec.Flex || other.Name == node.Name),
			report.Obstacle != "" && policy.Topology != spec.Flex && other.Name != node.Name:
			return other.Name + " reports an obstacle"
		}
	}
	report := svc.Instances[node.Name]
	if report.Unfit != "" || slices.ContainsFunc(report.Failures, func(f cluster.Failure) bool {
		return f.Final && f.Cleared == svc.Intent.Cleared
	}) {
		return "it cannot run there"
	}
	for _, parent := range policy.Parents {
		if other := r.find(parent.Service); (other == nil || r.headOf(other) != svc && other != head) && !r.up(parent.Service, parent.Node) {
			return "a parent is not up"
		}
	}
	for _, other := range r.Services {
		for _, held := range other.Slots {
			if other != svc && held.Held() && slices.ContainsFunc(held.Claims, func(c sdk.Claim) bool { return slices.Contains(report.Claims, c) }) {
				return "a claim is held by " + string(other.Path)
			}
		}
		if r.headOf(other) == head || request != nil && request.ForceAffinity {
			continue
		}
		there := slices.Contains(r.holders(other), node.Name)
		switch {
		case there && (policy.Exclusive || other.Policy != nil && other.Policy.Exclusive):
			return "exclusive, with " + string(other.Path)
		case there && slices.Contains(policy.HardAntiAffinity, other.Path):
			return "hard_anti_affinity, with " + string(other.Path)
		case slices.Contains(policy.HardAffinity, other.Path) && !r.up(other.Path, node.Name) &&
			!r.leadsTo(other.Path, svc.Path, len(r.Services)):
			return "hard_affinity, without " + string(other.Path)
		}
	}
	return ""
}

// requireSafe checks a plan against the hard rules, with its starts landing
// first to last and last to first.
func requireSafe(t require.TestingT, input *Input, plan Plan) {
	type landing struct {
		path  spec.Path
		start Start
	}
	var landings []landing
	r := referee{input}
	for _, decision := range plan.Decisions {
		svc := r.find(decision.Service)
		for _, start := range decision.Starts {
			require.NotEmpty(t, start.Reason)
			require.NotContains(t, decision.Lost, start.Slot)
			landings = append(landings, landing{svc.Path, start})
		}
		for _, stop := range decision.Stops {
			slot, node := svc.slot(stop.Slot), *r.node(stop.Node)
			require.NotEmpty(t, stop.Reason)
			require.True(t, slot.Held() && slot.Owner == node.Name && slot.Epoch == node.Epoch && r.alive(node),
				"%s: only a live owner stops", svc.Path)
			asked := svc.Intent.Request != nil || svc.Intent.Stopped || svc.Intent.Deleting || node.State == cluster.Leaving
			require.True(t, !svc.Intent.Frozen && svc.Policy != nil || asked || r.headOf(svc) != svc, "%s must be left alone", svc.Path)
		}
		for _, number := range decision.Lost {
			require.True(t, svc.slot(number).Held() && !r.dangerous(svc.slot(number)), "%s: slot %d is not proved harmless", svc.Path, number)
		}
		if decision.Remove {
			require.True(t, svc.Intent.Deleting && !slices.ContainsFunc(svc.Slots, (*cluster.Slot).Held), "%s may not be removed", svc.Path)
		}
	}
	for range min(2, len(landings)) {
		w := newWorld(input)
		for _, l := range landings {
			svc := w.service(l.path)
			require.Empty(t, referee{w.Input}.offence(svc, l.start), "%s on %s", l.path, l.start.Node)
			w.take(svc, l.start)
		}
		slices.Reverse(landings)
	}
}

// requireShortcutSound checks that skipping settled services changes no plan.
func requireShortcutSound(t require.TestingT, input *Input, plan Plan) {
	require.Equal(t, render(newPlanner(input).decideAll(slices.Clone(input.Services))), render(plan))
}

func render(plan Plan) (lines []string) {
	for _, d := range plan.Decisions {
		say := func(format string, args ...any) {
			lines = append(lines, string(d.Service)+": "+fmt.Sprintf(format, args...))
		}
		for _, stop := range d.Stops {
			say("stop slot %d on %s as %s: %s", stop.Slot, stop.Node, stop.Cause, stop.Reason)
		}
		for _, start := range d.Starts {
			say("start slot %d on %s: %s", start.Slot, start.Node, start.Reason)
		}
		if d.Hold {
			say("hold")
		}
		for _, number := range d.Lost {
			say("slot %d is lost", number)
		}
		for _, unproved := range d.Unproved {
			say("needs the proof %s for %s, epoch %d", unproved.Need, unproved.Node, unproved.Epoch)
		}
		if d.Fail != "" {
			say("failed")
		}
		if d.Wait != nil {
			say("%s: %s%s", map[bool]string{false: "waits", true: "stuck"}[d.Wait.Stuck], d.Wait.Reason, bracket(d.Wait.Remedy))
		}
		if d.Finish != nil && d.Finish.Error == "" {
			say("request done")
		} else if d.Finish != nil {
			say("request refused: %s", d.Finish.Error)
		}
		if d.Remove {
			say("remove")
		}
	}
	return lines
}

func bracket(remedy string) string {
	if remedy == "" {
		return ""
	}
	return " [" + remedy + "]"
}
