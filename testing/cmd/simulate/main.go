// Command simulate runs the cluster simulator over a range of seeds, or replays one.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-ha/holdfast/testing/sim"
)

func main() {
	first := flag.Uint64("first", 1, "the first seed")
	seeds := flag.Uint64("seeds", 1000, "how many seeds to run")
	replay := flag.Uint64("replay", 0, "print the timeline of this seed")
	tolerate := flag.Int64("failures", 1, "stop after this many failed seeds")
	digest := flag.Bool("digest", false, "print digests of the seeds' runs, to show that a change alters no behaviour")
	flag.Parse()
	debug.SetGCPercent(1600)
	if *replay != 0 {
		if sim.Run(*replay, os.Stdout).Err != nil {
			os.Exit(1)
		}
		return
	}
	if *digest {
		printDigests(*first, *seeds)
		return
	}
	var next, ran atomic.Uint64
	var faults, failed, simulated atomic.Int64
	var workers sync.WaitGroup
	began := time.Now()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seeds && failed.Load() < *tolerate; i = next.Add(1) - 1 {
				outcome := sim.Run(*first+i, nil)
				ran.Add(1)
				faults.Add(int64(outcome.Faults))
				simulated.Add(int64(outcome.Took))
				if outcome.Err != nil {
					failed.Add(1)
					fmt.Printf("seed %d fails %v\n", *first+i, outcome.Err)
				}
			}
		})
	}
	workers.Wait()
	fmt.Printf("%d seeds, %d faults, %.0f simulated hours, %d failed, in %s\n",
		ran.Load(), faults.Load(), time.Duration(simulated.Load()).Hours(), failed.Load(), time.Since(began).Round(time.Second))
	if failed.Load() > 0 {
		fmt.Println("for a timeline: go run ./testing/cmd/simulate -replay SEED")
		os.Exit(1)
	}
}

// printDigests hashes the timelines, and apart from them how many events each run had and
// when it ended. A change of wording alters only the first.
func printDigests(first, seeds uint64) {
	timelines, events := sha256.New(), sha256.New()
	for seed := first; seed < first+seeds; seed++ {
		outcome := sim.Run(seed, timelines)
		_, _ = fmt.Fprintln(events, outcome.Events, outcome.Took)
	}
	fmt.Printf("timelines %.8x, events %.8x\n", timelines.Sum(nil), events.Sum(nil))
}
