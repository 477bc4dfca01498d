// Command simulate runs the cluster simulator over a range of seeds, or replays one.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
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
	script := flag.String("story", "", "play the story in this file, instead of random faults")
	meddle := flag.Bool("meddle", false, "add dozens of commands of an operator to the random faults")
	pairs := flag.Bool("pairs", false, "make every cluster a pair")
	replicated := flag.Bool("replicated", false, "give every cluster a replicated service")
	flag.Parse()
	debug.SetGCPercent(800)
	run, err := runOf(*script, sim.Focus{Meddling: *meddle, Paired: *pairs, Replicated: *replicated})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if *replay != 0 {
		if run(*replay, os.Stdout).Err != nil {
			os.Exit(1)
		}
		return
	}
	if *digest {
		printDigests(run, *first, *seeds)
		return
	}
	var next, ran atomic.Uint64
	var faults, failed, simulated atomic.Int64
	var workers sync.WaitGroup
	began := time.Now()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seeds && failed.Load() < *tolerate; i = next.Add(1) - 1 {
				outcome := run(*first+i, nil)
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
		fmt.Println("for a timeline, run it again with -replay SEED")
		os.Exit(1)
	}
}

type runFunc func(seed uint64, timeline io.Writer) sim.Outcome

// runOf plays the story in a file, or without one random faults.
func runOf(path string, focus sim.Focus) (runFunc, error) {
	if path == "" {
		return focus.Run, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	story, err := sim.ReadStory(string(text))
	if err != nil {
		return nil, err
	}
	return story.Run, nil
}

// printDigests hashes the timelines, and apart from them how many events each run had and
// when it ended. A change of wording alters only the first.
func printDigests(run runFunc, first, seeds uint64) {
	timelines, events := sha256.New(), sha256.New()
	for seed := first; seed < first+seeds; seed++ {
		outcome := run(seed, timelines)
		_, _ = fmt.Fprintln(events, outcome.Events, outcome.Took)
	}
	fmt.Printf("timelines %.8x, events %.8x\n", timelines.Sum(nil), events.Sum(nil))
}
