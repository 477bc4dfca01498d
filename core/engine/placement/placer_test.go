package placement

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// follower tells a placer what has changed in a world, as a view does. The world changes in place, so the placer gets copies.
type follower struct {
	placer   Placer
	services map[spec.Path]*Service
	last     *Decisions
}

func (f *follower) update(input *Input) (*Decisions, []spec.Path) {
	present, changed := map[spec.Path]*Service{}, map[spec.Path]*Service{}
	for _, svc := range input.Services {
		if present[svc.Path] = f.services[svc.Path]; !reflect.DeepEqual(svc, present[svc.Path]) {
			present[svc.Path] = svc.copied()
			changed[svc.Path] = present[svc.Path]
		}
	}
	for path := range f.services {
		if present[path] == nil {
			changed[path] = nil
		}
	}
	f.services = present
	nodes := *input
	nodes.Nodes, nodes.Evictions, nodes.Services = slices.Clone(nodes.Nodes), slices.Clone(nodes.Evictions), nil
	nodes.Domains = maps.Clone(nodes.Domains)
	for i := range nodes.Nodes {
		nodes.Nodes[i].Probes = slices.Clone(nodes.Nodes[i].Probes)
	}
	return f.placer.Update(&nodes, changed)
}

func (s *Service) copied() *Service {
	svc := *s
	svc.Slots, svc.Instances = slices.Clone(s.Slots), maps.Clone(s.Instances)
	return &svc
}

// requireSame holds the placer's decisions, with their reasons and their order, against the reference's plan.
func (f *follower) requireSame(t require.TestingT, input *Input, reference Plan) {
	decisions, decided := f.update(input)
	var pending []Decision
	for _, want := range reference.Decisions {
		require.Equal(t, &want, decisions.Of(want.Service))
		if want.pending() {
			pending = append(pending, want)
		}
	}
	require.Equal(t, len(reference.Decisions), decisions.all.Len(), "it keeps a decision too many")
	require.Equal(t, pending, decisions.Pending)
	leaders := newPlanner(input).leaders
	require.Equal(t, len(leaders), decisions.leaders.Len())
	for path, want := range leaders {
		leader, _ := decisions.LeaderOf(path)
		require.Equal(t, want.Path, leader)
	}
	if f.last != nil {
		for _, path := range slices.Concat(f.last.all.Keys(), decisions.all.Keys()) {
			if !reflect.DeepEqual(f.last.Of(path), decisions.Of(path)) {
				require.Contains(t, decided, path, "a changed decision is not listed")
			}
		}
	}
	f.last = decisions
}

// reconfigure does one thing that changes who depends on whom.
func (g *game) reconfigure() {
	var names []string
	for _, node := range g.Nodes {
		names = append(names, node.Name)
	}
	paths := []spec.Path{"1.a", "2.b", "c", "d", "e", "f", "g"}
	path := oneOf(g, paths...)
	others := slices.DeleteFunc(slices.Clone(paths), func(other spec.Path) bool { return other == path })
	policy := g.policy(names, others, others)
	if g.oneIn(2) {
		policy.SoftAffinity, policy.SoftAntiAffinity = nil, nil // so that more decisions are kept
	}
	if g.oneIn(4) {
		policy.Subgroups = someOf(g, 4, others)
	}
	switch svc := g.service(path); {
	case svc == nil:
		g.add(path, policy)
		slices.SortFunc(g.Services, func(a, b *Service) int { return strings.Compare(string(a.Path), string(b.Path)) })
	case g.oneIn(8):
		g.conclude(svc, &Decision{Remove: true})
	case g.oneIn(7):
		svc.Policy, svc.Unreadable = nil, "line 1: unknown keyword"
	case g.oneIn(4):
		svc.edit(oneOf(g, names...)).Claims = []sdk.Claim{"address:shared"}
	case g.oneIn(3):
		delete(svc.Instances, oneOf(g, names...))
	default:
		svc.Policy, svc.Unreadable = policy, ""
	}
}

func TestPlacerDecidesAsTheReferenceDoesAfterAnyChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, f := newGame(t), &follower{}
		check := func(plan Plan) {
			if !g.oneIn(6) { // or else several changes come together
				f.requireSame(g, g.Input, plan)
			}
		}
		for range 5 + g.below(25) {
			for range 1 + g.below(25) {
				if !g.step(check) {
					break
				}
			}
			oneOf(g, g.disturb, g.reconfigure)()
		}
	})
}

func TestPlacerLeavesAloneWhatAChangeDoesNotTouch(t *testing.T) {
	w, f := fleet(100, 3, spec.PlaceNodesOrder, evenly), &follower{}
	for _, svc := range w.Services[50:] {
		svc.Intent.Frozen = true
	}
	parent, child := w.Services[0], w.Services[1]
	child.Policy.Parents = []spec.Relation{{Service: parent.Path}}
	before, decided := f.update(w.Input)
	require.Len(t, decided, 50)

	parent.edit(parent.Slots[0].Owner).Avail = spec.Down
	w.Nodes[0].Load = cluster.Load{Average15: 3}
	w.add("web", &spec.Policy{Nodes: []string{"node00"}, Orchestrate: spec.OrchestrateHA})
	after, decided := f.update(w.Input)
	assert.ElementsMatch(t, []spec.Path{child.Path, "web"}, decided)
	assert.True(t, after.Of(child.Path).Hold)
	assert.Nil(t, before.Of(child.Path), "earlier decisions do not change")
	assert.Same(t, before.Of(w.Services[50].Path), after.Of(w.Services[50].Path))
}

func BenchmarkPlacerAfterOneChange(b *testing.B) {
	for _, services := range []int{1000, 10000} {
		b.Run(fmt.Sprint(services, " services"), func(b *testing.B) {
			w, f := fleet(services, 32, spec.PlaceSpread, evenly), &follower{}
			f.update(w.Input)
			added := w.add("web", w.Services[0].Policy)
			for b.Loop() {
				decisions, _ := f.placer.Update(f.placer.nodes, map[spec.Path]*Service{added.Path: added})
				require.Len(b, decisions.Pending, 1)
			}
		})
	}
}
