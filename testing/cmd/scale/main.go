// Command scale measures what a cluster costs at one size and at ten times it, in
// the lab or the simulator, and whether a long run leaks.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// size is written NODESxSERVICES.
type size struct{ nodes, services int }

func (s size) String() string { return fmt.Sprintf("%d nodes, %d services", s.nodes, s.services) }

// sizesFlag defines a flag that takes a list of sizes.
func sizesFlag(name, usage string) *[]size {
	sizes := new([]size)
	flag.Func(name, usage, func(text string) error {
		for field := range strings.SplitSeq(text, ",") {
			var s size
			if _, err := fmt.Sscanf(field, "%dx%d", &s.nodes, &s.services); err != nil || s.nodes < 3 || s.services < 1 {
				return fmt.Errorf("%q is no size: write NODESxSERVICES, with at least 3 nodes", field)
			}
			*sizes = append(*sizes, s)
		}
		return nil
	})
	return sizes
}

// figure is one cell of the table.
type figure struct {
	name  string
	value float64
}

type column struct {
	title   string
	figures []figure
}

func main() {
	log.SetFlags(0)
	inLab := sizesFlag("lab", "measure real agents at these `sizes`, such as 3x100,32x1000")
	atOnce := sizesFlag("at-once", "apply all services at once at these `sizes`, with this build and with the last release")
	simulated := sizesFlag("sim", "measure the simulator at these `sizes`, such as 25x1000,250x10000")
	applies := sizesFlag("apply", "measure the processor time of one apply on real agents at these `sizes`, such as 3x1000,3x10000")
	lease := flag.Duration("lease", 10*time.Second, "the lease of the real agents")
	endure := flag.Duration("endure", 0, "keep three real agents busy for so long, and show what they hold")
	flag.Parse()
	switch {
	case *simulated != nil:
		compareSimulated(*simulated)
	case *inLab != nil:
		compareInLab(*inLab, *lease, measureLab)
	case *atOnce != nil:
		_, _ = lab.BuildReleased(context.Background()) // while there is a network; the measurement reports a failure
		lab.Program(func(t lab.T) { compareWithRelease(t, *atOnce, *lease) })
	case *applies != nil:
		compareInLab(*applies, *lease, measureApplies)
	case *endure > 0:
		lab.Program(func(t lab.T) { watchForLeaks(t, *endure, *lease) })
	default:
		flag.Usage()
		os.Exit(2)
	}
}

func compareSimulated(sizes []size) {
	var columns []column
	for _, s := range sizes {
		log.Printf("Measuring %s.", s)
		figures, err := measureSimulated(s)
		if err != nil {
			log.Fatalf("%s: %v", s, err)
		}
		columns = append(columns, column{s.String(), figures})
	}
	printTable(columns)
}

func compareInLab(sizes []size, lease time.Duration, measure func(lab.T, size, time.Duration) []figure) {
	lab.Program(func(t lab.T) {
		var columns []column
		for _, s := range sizes {
			columns = append(columns, inScope(t, s.String(), func(t lab.T) []figure { return measure(t, s, lease) }))
		}
		printTable(columns)
	})
}

// inScope takes the lab of one measurement down before the next.
func inScope(t lab.T, title string, measure func(lab.T) []figure) column {
	log.Printf("Measuring %s.", title)
	measured := column{title: title}
	if !lab.Scope(t.Context(), func(t lab.T) { measured.figures = measure(t) }) {
		t.FailNow()
	}
	return measured
}

func printTable(columns []column) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, c := range columns {
		fmt.Fprintf(table, "\t%s", c.title)
	}
	fmt.Fprintln(table)
	for row, first := range columns[0].figures {
		fmt.Fprint(table, first.name)
		for _, c := range columns {
			fmt.Fprintf(table, "\t%.2f", c.figures[row].value)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
}

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
)
