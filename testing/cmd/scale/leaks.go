package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	leakServices = 10
	leakSamples  = 12
	leakPause    = time.Second
)

// watchForLeaks moves, breaks, deletes and applies services all the time, and
// prints what the nodes hold at intervals.
func watchForLeaks(t lab.T, length, lease time.Duration) {
	c := startCluster(t, 3, lease)
	c.applyServices(leakServices)
	fmt.Println("minute  rounds  MiB resident  descriptors  agents' goroutines  Consul keys" +
		"  MiB of: files  agents  guards  drivers  agents' heap goal")
	began := time.Now()
	for round, samples := 0, 0; samples < leakSamples; round++ {
		c.churn(round)
		time.Sleep(leakPause)
		if time.Since(began) >= length*time.Duration(samples+1)/leakSamples {
			samples++
			held := c.holdings()
			fmt.Printf("%6.0f  %6d  %12.1f  %11d  %18.0f  %11d",
				time.Since(began).Minutes(), round+1, held.mebibytes, held.descriptors, held.goroutines, held.keys)
			fmt.Printf("  %13.1f  %6.1f  %6.1f  %7.1f  %17.1f\n", held.files, held.agents, held.guards, held.drivers, held.heapGoal)
		}
	}
}

func (c *cluster) churn(round int) {
	n, i := c.agents[round%len(c.agents)], round%leakServices
	n.Holdfast("switch", serviceName(i))
	if programs := n.Processes("sleep"); len(programs) > 0 {
		programs[0].Signal(unix.SIGKILL)
		c.Wait("the program to end", func() bool { return !programs[0].Alive() })
	}
	c.awaitPrograms(leakServices)
	n.Holdfast("clear", "*")
	n.Holdfast("delete", serviceName(i))
	n.Holdfast("apply", c.writeService(i))
	c.awaitPrograms(leakServices)
}

// holdings are summed over the three nodes' agents, guards and drivers.
type holdings struct {
	mebibytes, goroutines float64
	descriptors, keys     int
	// These add up to mebibytes: pages of mapped files, and each kind of process's other pages.
	files, agents, guards, drivers float64
	// heapGoal, in MiB, follows what the agents' last collections found alive.
	heapGoal float64
}

func (c *cluster) holdings() (held holdings) {
	c.awaitQuiet()
	for _, n := range c.agents {
		metrics := c.metrics(n)
		held.goroutines += metrics["go_goroutines"]
		held.heapGoal += metrics["go_memstats_next_gc_bytes"] / mebibyte
		for _, program := range []string{"holdfast", "holdfast-driver-ip", "holdfast-driver-app"} {
			for _, process := range n.Processes(program) {
				dir := n.Path(fmt.Sprint("/proc/", process.PID))
				open, _ := os.ReadDir(dir + "/fd") // it may have ended meanwhile
				statm, _ := os.ReadFile(dir + "/statm")
				var virtual, resident, files int
				_, _ = fmt.Sscan(string(statm), &virtual, &resident, &files)
				held.descriptors += len(open)
				held.mebibytes += pagesInMebibytes(resident)
				held.files += pagesInMebibytes(files)
				switch own := pagesInMebibytes(resident - files); {
				case program != "holdfast":
					held.drivers += own
				case slices.Contains(process.Args, "guard"):
					held.guards += own
				default:
					held.agents += own
				}
			}
		}
	}
	keys, _, err := c.consul.Consul().KV().Keys(consul.DefaultPrefix, "", nil)
	c.must(err)
	held.keys = len(keys)
	return held
}

func pagesInMebibytes(pages int) float64 { return float64(pages*os.Getpagesize()) / mebibyte }
