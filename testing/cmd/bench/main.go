// Command bench runs holdfast, its last release, Pacemaker, keepalived and Patroni, one after
// another, in the same kind of lab with the same client and the same service, and compares them.
//
// The service is labserver behind a floating address. The client sends it a
// datagram every 5 ms, and the gap is the longest time without an answer. Faults
// strike at a random phase of the managers' timers. Consul's data, holdfast's
// state and Pacemaker's CIB are on the disk of the temporary directory.
// The cases of PostgreSQL have a client that inserts a row instead, and checks
// afterwards that each acknowledged one is there.
//
// Given files that -json wrote, it runs nothing and reports on them together.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

var (
	trials       = flag.Int("trials", 5, "`number` of trials of each case on each system")
	leaderTrials = flag.Int("leader-trials", 30, "`number` of trials of leader-loss on holdfast, whose worst counts")
	quietWindow  = flag.Duration("quiet", 10*time.Minute, "length of the one trial of quiet; 0 leaves it out")
	idleWindow   = flag.Duration("idle", 10*time.Second, "length of a trial of idle")
	saturation   = flag.Duration("saturation", 10*time.Minute, "length of the one trial of saturation; 0 leaves it out")
	inMemory     = flag.Bool("in-memory", false, "keep the nodes' files in memory, where a sync costs nothing")
	jsonPath     = flag.String("json", "", "write every sample to this `file`")
	svgPath      = flag.String("svg", "", "write a plot to this `file`")
)

func main() {
	log.SetFlags(0)
	var chosen selection
	flag.Func("cases", "`list` of cases, with commas; by default all", oneOf(&chosen.cases, caseNames()))
	flag.Func("systems", "`list` of systems, with commas; by default each case's usual ones", oneOf(&chosen.systems, systemNames()))
	flag.Usage = usage
	flag.Parse()
	if flag.NArg() > 0 {
		if err := merge(flag.Args()); err != nil {
			log.Fatal(err)
		}
		return
	}
	if *trials < 1 || *leaderTrials < 1 || *idleWindow <= 0 {
		log.Fatal("-trials, -leader-trials and -idle must be above 0")
	}
	sessions := chosen.plan()
	if len(sessions) == 0 {
		log.Fatal("none of these cases can be run on these systems: see -help")
	}
	if slices.ContainsFunc(sessions, func(s session) bool { return s.system.name == released }) {
		_, _ = releasedDir() // while there is a network; its sessions report a failure
	}
	lab.Program(func(t lab.T) { measure(t, sessions) })
}

func usage() {
	out := flag.CommandLine.Output()
	fmt.Fprint(out, "Usage: bench [FLAG...]               measures\n       bench [FLAG...] FILE.json...  merges earlier runs\n\n")
	flag.PrintDefaults()
	fmt.Fprintln(out, "\nCases, and their usual systems:")
	for _, c := range cases {
		fmt.Fprintf(out, "  %-13s %s %v\n", c.name, c.title, c.usual)
	}
	fmt.Fprintln(out, "\nSystems:")
	for _, s := range systems {
		fmt.Fprintf(out, "  %-19s %s\n", s.name, s.title)
	}
}

// oneOf parses a flag's list of names.
func oneOf[Name ~string](chosen *[]Name, known []Name) func(string) error {
	return func(list string) error {
		for word := range strings.SplitSeq(list, ",") {
			name := Name(strings.ToLower(strings.TrimSpace(word)))
			if !slices.Contains(known, name) {
				return fmt.Errorf("%q is none of %v", word, known)
			}
			*chosen = append(*chosen, name)
		}
		return nil
	}
}

func merge(paths []string) error {
	all, err := load(paths)
	if err != nil {
		return err
	}
	return errors.Join(all.print(os.Stdout), all.save(*jsonPath, *svgPath))
}
