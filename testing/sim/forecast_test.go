package sim

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
)

// `holdfast simulate` plays placement forward on a model of the agents. This holds that model to the agents themselves.
func TestForecastOfALossOrADrainIsWhatTheAgentsDo(t *testing.T) {
	t.Parallel()
	const services = 6
	for seed := range uint64(20) {
		w := newLargeWorld(4)
		w.random = rand.New(rand.NewPCG(seed, 1))
		for i := range services {
			w.addSpreadService()
			w.setup.services[i].general += "placement = " + oneOf(w, "nodes order", "spread", "install order", "last start") + "\n"
			if i > 0 {
				w.setup.services[i].general += oneOf(w, "", "parents = s1\n", "hard_anti_affinity = s1\n", "failback = true\n")
			}
		}
		w.foundLarge()
		w.cost(func() { w.load(w.setup.services) }, w.running(services))
		v, struck := w.machines[0].agent.node.View(), w.machines[1+seed%3]

		change, strike := placement.Change{Fail: []string{struck.name}}, func() { struck.powerOff("power loss") }
		if seed%2 == 0 {
			change, strike = placement.Change{Drain: []string{struck.name}}, func() { w.submit("drain", command.NodeDrain.On(struck.name, "")) }
		}
		before := placement.Summarize(v.Input())
		forecast := placement.Simulate(v.Input(), change)
		strike()
		w.runFor(4 * w.setup.lease)
		require.NoError(t, w.failure)
		require.Equal(t, forecast.Services, placement.Summarize(v.Input()), "seed %d", seed)
		ranThere := slices.ContainsFunc(before, func(s placement.Summary) bool { return slices.Contains(s.RunningOn, struck.name) })
		require.True(t, !ranThere || !slices.EqualFunc(before, forecast.Services, sameNodes), "seed %d: nothing has moved", seed)
	}
}

func sameNodes(a, b placement.Summary) bool { return slices.Equal(a.RunningOn, b.RunningOn) }
