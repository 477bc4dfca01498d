package main

import (
	"runtime/debug"

	"github.com/holdfast-ha/holdfast/testing/sim"
)

func measureSimulated(s size) ([]figure, error) {
	debug.SetGCPercent(30) // every node's copy of the state is in this one process
	scale, err := sim.Measure(s.nodes, s.services)
	if err != nil {
		return nil, err
	}
	nodes := float64(s.nodes)
	perSecond := nodes * scale.Idle.Span.Seconds()
	figures := []figure{
		{"idle: requests/s a node", float64(scale.Idle.Requests) / perSecond},
		{"idle: KiB/s a node", float64(scale.Idle.Bytes) / kibibyte / perSecond},
		{"idle: vouches/s a node", float64(scale.Idle.Vouches) / perSecond},
	}
	event := func(name string, cost sim.Cost) {
		cost = cost.Beyond(scale.Idle)
		figures = append(figures,
			figure{name + ": virtual s until all run", cost.Took.Seconds()},
			figure{name + ": requests a node", float64(cost.Requests) / nodes},
			figure{name + ": KiB a node", float64(cost.Bytes) / kibibyte / nodes},
			figure{name + ": of that, by watches", float64(cost.Watched) / kibibyte / nodes},
			figure{name + ": processor ms a node", cost.Busy.Seconds() * 1000 / nodes},
		)
	}
	event("one apply", scale.Apply)
	event("a node's loss", scale.Loss)
	return append(figures, figure{"heap: MiB a node", float64(scale.HeapPerNode) / mebibyte}), nil
}
