package placement

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// game is a random cluster whose agents act one small step at a time.
type game struct {
	*world
	t *rapid.T
	// begun are the stops that owners have started on, by token.
	begun map[cluster.Token]cluster.ReleaseCause
}

// oneIn shrinks towards false. It takes a remainder because rapid favours the
// ends of a range.
func (g *game) oneIn(n int) bool { return g.below(n) == n-1 }

func (g *game) below(n int) int {
	return int(uint64(rapid.Uint32().Draw(g.t, "n"))*2654435761>>7) % n
}

func oneOf[T any](g *game, values ...T) T { return values[g.below(len(values))] }

func someOf[T any](g *game, odds int, values []T) (chosen []T) {
	for _, value := range values {
		if g.oneIn(odds) {
			chosen = slices.Insert(chosen, g.below(len(chosen)+1), value)
		}
	}
	return chosen
}

func newGame(t *rapid.T) *game {
	g := &game{t: t, begun: map[cluster.Token]cluster.ReleaseCause{}}
	names := []string{"n1", "n2", "n3", "n4"}[:2+g.below(3)]
	paths := []spec.Path{"1.a", "2.b", "c", "d", "e"}[:1+g.below(5)]
	g.world = clusterOf(names...)
	domain := spec.Domain{Ordered: g.oneIn(2), Restricted: g.oneIn(2)}
	for _, name := range someOf(g, 2, names) {
		domain.Members = append(domain.Members, spec.DomainMember{Node: name, Priority: g.below(3)})
	}
	g.Domains["rack"] = domain
	for i, path := range paths {
		svc := g.add(path, g.policy(names, slices.Delete(slices.Clone(paths), i, i+1), paths[:i]))
		proof, shared := oneOf(g, spec.ProofLease, spec.ProofLease, spec.ProofWatchdog), g.oneIn(8)
		for name, report := range svc.Instances {
			report.Proof, report.Claims = proof, []sdk.Claim{sdk.Claim("address:" + string(path) + name)}
			if shared {
				report.Claims = []sdk.Claim{"address:shared"}
			}
		}
	}
	if len(paths) > 1 && g.oneIn(3) {
		g.Services[0].Policy.Subgroups = someOf(g, 2, paths[1:])
	} else if len(paths) > 1 && g.oneIn(4) {
		g.Services[0].Policy.HardAffinity, g.Services[1].Policy.HardAffinity = paths[1:2:2], paths[:1:1]
	}
	return g
}

func (g *game) policy(names []string, others, earlier []spec.Path) *spec.Policy {
	policy := &spec.Policy{
		Nodes: someOf(g, 1, names), Topology: spec.Failover, Priority: g.below(3),
		Orchestrate: oneOf(g, spec.OrchestrateHA, spec.OrchestrateHA, spec.OrchestrateHA, spec.OrchestrateStart, spec.OrchestrateNo),
		Placement: oneOf(g, spec.PlaceNodesOrder, spec.PlaceNodesOrder, spec.PlaceShift, spec.PlaceSpread, spec.PlaceLoadAvg,
			spec.PlaceScore, spec.PlaceLastStart, spec.PlaceInstallOrder, spec.PlaceNone),
		Failback: g.oneIn(2), Exclusive: g.oneIn(10), DisabledOn: someOf(g, 20, names), PreferredOwners: someOf(g, 5, names),
		AntiAffinityClasses: someOf(g, 3, []string{"sql"}), HardAffinity: someOf(g, 12, others), HardAntiAffinity: someOf(g, 8, others),
		SoftAffinity: someOf(g, 5, others), SoftAntiAffinity: someOf(g, 5, others), Probes: someOf(g, 2, []string{"disk", "link"}),
	}
	if g.oneIn(5) {
		policy.Nodes, policy.DRPNodes = policy.Nodes[1:], policy.Nodes[:g.below(2)]
	}
	if g.oneIn(5) {
		policy.Domain = "rack"
	}
	if g.oneIn(4) {
		policy.Topology, policy.FlexMin, policy.FlexTarget = spec.Flex, 1, 1+g.below(3)
	}
	for _, path := range someOf(g, 10, earlier) {
		policy.Parents = append(policy.Parents, spec.Relation{Service: path, Node: oneOf(g, "", "", "n1")})
	}
	for _, path := range someOf(g, 10, others) {
		policy.Children = append(policy.Children, spec.Relation{Service: path})
	}
	return policy
}

// disturb does one thing that an operator or a fault might.
func (g *game) disturb() {
	if len(g.Services) == 0 {
		return
	}
	svc, node := oneOf(g, g.Services...), &g.Nodes[g.below(len(g.Nodes))]
	intent := &svc.Intent
	switch g.below(20) {
	default:
		g.changeProbes(node)
	case 0, 1, 2:
		if g.live(node) {
			g.evict(node, spec.ProofLease)
			// The member record may lag the eviction record.
			node.State = oneOf(g, cluster.Evicted, cluster.Active)
		} else {
			g.rejoin(node)
			svc.edit(node.Name).FreshBoot = true
		}
	case 3:
		if len(g.Evictions) > 0 {
			g.prove(oneOf(g, g.Evictions...), spec.ProofOperator)
		}
	case 4:
		node.Frozen, node.Drained = g.oneIn(3), g.oneIn(3)
	case 5:
		node.Load = cluster.Load{Average15: float64(g.below(4)), MemoryFree: g.below(100)}
	case 6:
		intent.Frozen, intent.Stopped, intent.Deleting = g.oneIn(3), g.oneIn(4), intent.Deleting || g.oneIn(8)
		intent.Probe++
	case 7, 8, 9, 10:
		request := cluster.Request{Kind: oneOf(g, cluster.RequestSwitch, cluster.RequestStart, cluster.RequestGiveback)}
		if request.Kind != cluster.RequestGiveback {
			request.To = oneOf(g, "", node.Name)
		}
		g.request(svc, request)
	case 11, 12:
		if slot := g.slotOn(svc, node); slot != nil {
			svc.giveUp(slot)
		}
	case 13:
		svc.clear()
	case 14:
		if svc.Policy == nil {
			return
		}
		policy := *svc.Policy
		policy.Topology, policy.FlexTarget = oneOf(g, spec.Failover, spec.Flex), 1+g.below(3)
		if g.oneIn(2) {
			policy.PossibleOwners = []spec.Restriction{{Resource: "fs#1", Nodes: someOf(g, 2, policy.Nodes)}}
		}
		svc.Policy = &policy
	case 15:
		if g.live(node) {
			node.State = cluster.Leaving
		}
	}
}

func (g *game) changeProbes(node *Node) {
	node.Probes = nil
	for _, name := range []string{"disk", "link"} {
		state := oneOf(g, cluster.ProbePassing, cluster.ProbePassing, cluster.ProbeFailing, cluster.ProbeFailing, cluster.ProbePending)
		node.Probes = append(node.Probes, Probe{Name: name, State: state})
	}
	if !g.oneIn(3) {
		g.settleProbes(nil)
	}
}

// moves lists all that some agent could do next under a plan. Slots land before
// the reports that go with them, and a stop that has begun is finished.
func (g *game) moves(plan Plan) (moves []func()) {
	for _, svc := range g.Services {
		var decision Decision
		if i := slices.IndexFunc(plan.Decisions, func(d Decision) bool { return d.Service == svc.Path }); i >= 0 {
			decision = plan.Decisions[i]
		}
		for _, start := range decision.Starts {
			moves = append(moves, func() { g.take(svc, start) })
		}
		if len(decision.Lost) > 0 || decision.Finish != nil || decision.Fail != "" || decision.Remove {
			moves = append(moves, func() { g.conclude(svc, &decision) })
		}
		for _, slot := range svc.Slots {
			if move := g.ownerMove(svc, slot, &decision); move != nil {
				moves = append(moves, move)
			}
		}
		for i := range g.Nodes {
			node := &g.Nodes[i]
			report := svc.report(node)
			if g.live(node) && (report == nil || report.Probe != svc.Intent.Probe || active(report) && g.slotOn(svc, node) == nil) {
				moves = append(moves, func() { g.cleanUp(svc, node) })
			}
		}
	}
	return moves
}

func (g *game) ownerMove(svc *Service, slot *cluster.Slot, decision *Decision) func() {
	asked := slices.IndexFunc(decision.Stops, func(stop Stop) bool { return stop.Slot == slot.Number })
	report := func(phase cluster.Phase) func() {
		return func() {
			report := svc.edit(slot.Owner)
			report.Phase, report.Token, report.Avail = phase, slot.Token, spec.Down
		}
	}
	switch phase, cause := svc.phase(slot), g.begun[slot.Token]; {
	case g.owner(slot) == nil:
	case cause != "" && phase != cluster.Stopping:
		return report(cluster.Stopping)
	case cause != "":
		return func() { svc.release(slot.Number, cause) }
	case asked >= 0:
		return func() { g.begun[slot.Token] = decision.Stops[asked].Cause }
	case phase == cluster.Starting:
		return func() { svc.run(slot) }
	case phase == cluster.Idle && !decision.Hold:
		return report(cluster.Starting)
	}
	return nil
}

// step lands one move, and reports whether there was any.
func (g *game) step(check func(Plan)) bool {
	plan := Place(g.Input)
	check(plan)
	moves := g.moves(plan)
	if len(moves) > 0 {
		oneOf(g, moves...)()
	}
	return len(moves) > 0
}

// play mixes disturbances with steps, and then lets the cluster come to rest.
func (g *game) play(check func(Plan)) {
	for range g.below(12) {
		for range g.below(25) {
			g.step(check)
		}
		g.disturb()
	}
	for steps := 0; g.step(check); steps++ {
		require.Less(g.t, steps, 1000, "it never settles: %v\n%s", lazy(func() any { return render(Place(g.Input)) }), g)
	}
}

type lazy func() any

func (l lazy) String() string { return fmt.Sprint(l()) }

func (g *game) String() string {
	text, err := json.Marshal(g.Input)
	require.NoError(g.t, err)
	return string(text)
}

// Errorf adds the input, which Simulate and Explain can load, to a failure.
func (g *game) Errorf(format string, args ...any) {
	g.t.Errorf(format+"\n%q\n%s", append(args, render(Place(g.Input)), g)...)
}

func (g *game) FailNow() { g.t.FailNow() }

func TestHardRulesHoldAndTheClusterSettlesWhateverTheOrderOfActions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newGame(t)
		g.play(func(plan Plan) {
			requireSafe(g, g.Input, plan)
			requireShortcutSound(g, g.Input, plan)
		})
	})
}

func TestAtRestNothingHangsWithoutSayingWhy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newGame(t)
		g.play(func(Plan) {})
		for _, svc := range g.Services {
			e := Explain(g.Input, svc.Path)
			require.NotEmpty(g, e.Why)
			require.Len(g, e.Nodes, len(g.Nodes))
			for _, slot := range svc.Slots {
				node := g.owner(slot)
				require.False(g, node != nil && node.State == cluster.Leaving, "%s keeps a node from leaving", svc.Path)
			}
			if e.Leader != "" {
				require.Subset(g, referee{g.Input}.holders(g.service(e.Leader)), e.RunningOn, "%s runs without its leader", svc.Path)
				continue
			}
			short := !svc.keptDown() && !svc.Intent.Frozen && svc.Policy.Orchestrate == spec.OrchestrateHA &&
				svc.Policy.Placement != spec.PlaceNone && len(e.RunningOn) < newPlanner(g.Input).target(svc)
			if short || svc.Intent.Request != nil || svc.Intent.Deleting {
				require.NotNil(g, e.Decision.Wait, "%s hangs without a reason", svc.Path)
			}
		}
	})
}

func TestEqualInputsGiveEqualPlansAndAreNotChanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newGame(t)
		g.play(func(plan Plan) {
			if !g.oneIn(40) {
				return
			}
			saved := g.String()
			var loaded Input
			require.NoError(t, json.Unmarshal([]byte(saved), &loaded))
			require.Equal(g, plan, Place(&loaded))
			for _, decision := range plan.Decisions {
				require.Equal(g, decision, Explain(g.Input, decision.Service).Decision)
			}
			change := Change{Fail: []string{"n1"}, Drain: []string{"n2"}}
			forecast := Simulate(g.Input, change)
			require.Equal(g, forecast, Simulate(&loaded, change))
			require.NotContains(g, fmt.Sprint(forecast.Notes), "still moving")
			require.Equal(t, saved, g.String())
		})
	})
}
