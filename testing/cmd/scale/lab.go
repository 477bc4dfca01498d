package main

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	// idleWindow takes in the catalog's audit, which comes once a minute.
	idleWindow  = time.Minute
	quietWindow = 3 * time.Second
	statusRuns  = 5
)

// traffic is what the agents had asked of Consul at one moment.
type traffic struct {
	at              time.Time
	requests, bytes float64
}

func (c *cluster) traffic() traffic {
	return traffic{time.Now(), float64(c.requests.Load()), float64(c.bytes.Load())}
}

func measureLab(t lab.T, s size, lease time.Duration) []figure {
	c := startCluster(t, s.nodes, lease)
	nodes, figures := float64(s.nodes), c.measureAtOnce(s.services)
	c.awaitQuiet()

	const processor = "process_cpu_seconds_total"
	busy, before := c.metrics(c.agents[1])[processor], c.traffic()
	time.Sleep(idleWindow)
	after, agent := c.traffic(), c.metrics(c.agents[1])
	seconds := after.at.Sub(before.at).Seconds()
	idleRequests, idleBytes := (after.requests-before.requests)/seconds, (after.bytes-before.bytes)/seconds
	figures = append(figures,
		figure{"idle: requests/s a node", idleRequests / nodes},
		figure{"idle: KiB/s a node", idleBytes / kibibyte / nodes},
		figure{"idle: % of a core an agent", 100 * (agent[processor] - busy) / seconds},
		figure{"idle: MiB resident an agent", agent["process_resident_memory_bytes"] / mebibyte},
		figure{"status: ms", c.statusTime().Seconds() * 1000},
	)

	event := func(name string, cause func()) {
		before := c.traffic()
		cause()
		c.awaitPrograms(s.services + 1)
		took := time.Since(before.at)
		c.awaitQuiet()
		after := c.traffic()
		seconds := after.at.Sub(before.at).Seconds()
		figures = append(figures,
			figure{name + ": s until all run", took.Seconds()},
			figure{name + ": requests a node", (after.requests - before.requests - idleRequests*seconds) / nodes},
			figure{name + ": KiB a node", (after.bytes - before.bytes - idleBytes*seconds) / kibibyte / nodes},
		)
	}
	event("one apply", func() { c.agents[0].Holdfast("apply", c.writeService(s.services)) })
	event("a node's loss", c.agents[len(c.agents)/2].PowerOff)
	return figures
}

// awaitQuiet returns once the state has not changed for a while.
func (c *cluster) awaitQuiet() {
	for last := uint64(0); ; time.Sleep(quietWindow) {
		_, meta, err := c.consul.Consul().KV().Keys(consul.DefaultPrefix+string(kv.ChangeLogs), "", nil)
		if c.must(err); meta.LastIndex == last {
			return
		}
		last = meta.LastIndex
	}
}

func (c *cluster) statusTime() time.Duration {
	times := make([]time.Duration, statusRuns)
	for i := range times {
		began := time.Now()
		c.agents[0].Holdfast("status")
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[len(times)/2]
}
