package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// compareWithRelease applies all services at once at each size, with this build and then with the last release.
func compareWithRelease(t lab.T, sizes []size, lease time.Duration) {
	released, err := lab.BuildReleased(t.Context())
	if err != nil {
		t.Fatalf("building the last release: %v", err)
	}
	path := os.Getenv("PATH")
	builds := []struct{ name, path string }{{"this build", path}, {"released", released + ":" + path}}
	var columns []column
	for _, s := range sizes {
		for _, build := range builds {
			if err := os.Setenv("PATH", build.path); err != nil {
				t.Fatalf("%v", err)
			}
			columns = append(columns, inScope(t, fmt.Sprintf("%s, %s", s, build.name), func(t lab.T) []figure {
				return startCluster(t, s.nodes, lease).measureAtOnce(s.services)
			}))
		}
	}
	printTable(columns)
}

func (c *cluster) measureAtOnce(services int) []figure {
	log.Print("All nodes have joined.")
	consul := func() time.Duration { return c.consul.Usage(c.consul.ConsulProcess()).CPU }
	before, agentsBefore, consulBefore := c.traffic(), c.processorTime(), consul()
	c.applyServices(services)
	after, nodes := c.traffic(), float64(len(c.agents))
	log.Print("All services run.")
	return []figure{
		{"apply of all: s until all run", after.at.Sub(before.at).Seconds()},
		{"apply of all: processor s of agents and guards", (c.processorTime() - agentsBefore).Seconds()},
		{"apply of all: processor s of Consul", (consul() - consulBefore).Seconds()},
		{"apply of all: requests a node", (after.requests - before.requests) / nodes},
		{"apply of all: KiB a node", (after.bytes - before.bytes) / kibibyte / nodes},
	}
}
