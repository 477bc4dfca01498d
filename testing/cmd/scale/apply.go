package main

import (
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	timedApplies = 20
	// applyPause lets each agent save its view and update the catalog before the next apply.
	applyPause = time.Second
)

// measureApplies gives the processor time of one more service, beyond what idle nodes spend. The others
// hold slots but have no resources, so that one machine can carry ten thousand.
func measureApplies(t lab.T, s size, lease time.Duration) []figure {
	c := startCluster(t, s.nodes, lease)
	files := make([]string, s.services)
	for i := range files {
		files[i] = c.WriteFile(fmt.Sprintf("empty%05d.conf", i), "[DEFAULT]\nnodes = *\norchestrate = ha\nplacement = spread\n")
	}
	for some := range slices.Chunk(files, 10*filesPerApply) {
		c.agents[0].Holdfast(append([]string{"apply"}, some...)...)
		c.awaitQuiet()
	}
	log.Print("All services are stored.")
	apply := func(i int) {
		c.agents[0].Holdfast("apply", c.writeService(i))
		c.awaitPrograms(i + 1)
		time.Sleep(applyPause)
	}
	for i := range s.nodes { // the first on each node launches its drivers
		apply(i)
	}
	c.awaitQuiet()

	began, before := time.Now(), c.processorTime()
	for i := range timedApplies {
		apply(s.nodes + i)
	}
	took, after := time.Since(began), c.processorTime()
	time.Sleep(took)
	busy, idle := after-before, c.processorTime()-after
	each := func(d time.Duration) float64 { return d.Seconds() * 1000 / timedApplies / float64(s.nodes) }
	return []figure{
		{"one apply: processor ms a node", each(busy - idle)},
		{"left out as idle: ms", each(idle)},
	}
}

// processorTime is what all agents and guards have used so far.
func (c *cluster) processorTime() (total time.Duration) {
	for _, n := range c.agents {
		total += n.Usage(n.Agent(), n.Guard()).CPU
	}
	return total
}
