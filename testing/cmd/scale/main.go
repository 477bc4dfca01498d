// Command scale measures what a cluster costs at one size and at ten times it, in
// the lab or the simulator, and whether a long run leaks.
package main

import (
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

func parseSizes(text string) (sizes []size, err error) {
	for field := range strings.SplitSeq(text, ",") {
		var s size
		if _, err := fmt.Sscanf(field, "%dx%d", &s.nodes, &s.services); err != nil || s.nodes < 3 || s.services < 1 {
			return nil, fmt.Errorf("%q is no size: write NODESxSERVICES, with at least 3 nodes", field)
		}
		sizes = append(sizes, s)
	}
	return sizes, nil
}

// figure is one cell of the table.
type figure struct {
	name  string
	value float64
}

func main() {
	log.SetFlags(0)
	inLab := flag.String("lab", "", "measure real agents at these `sizes`, such as 3x100,32x1000")
	simulated := flag.String("sim", "", "measure the simulator at these `sizes`, such as 25x1000,250x10000")
	applies := flag.String("apply", "", "measure the processor time of one apply on real agents at these `sizes`, such as 3x1000,3x10000")
	lease := flag.Duration("lease", 10*time.Second, "the lease of the real agents")
	endure := flag.Duration("endure", 0, "keep three real agents busy for so long, and show what they hold")
	flag.Parse()
	switch {
	case *simulated != "":
		compare(*simulated, measureSimulated)
	case *inLab != "":
		compareInLab(*inLab, *lease, measureLab)
	case *applies != "":
		compareInLab(*applies, *lease, measureApplies)
	case *endure > 0:
		lab.Program(func(t lab.T) { watchForLeaks(t, *endure, *lease) })
	default:
		flag.Usage()
		os.Exit(2)
	}
}

func compareInLab(sizes string, lease time.Duration, measure func(lab.T, size, time.Duration) []figure) {
	lab.Program(func(t lab.T) {
		compare(sizes, func(s size) (figures []figure, err error) {
			if !lab.Scope(t.Context(), func(t lab.T) { figures = measure(t, s, lease) }) {
				t.FailNow()
			}
			return figures, nil
		})
	})
}

func compare(text string, measure func(size) ([]figure, error)) {
	sizes, err := parseSizes(text)
	if err != nil {
		log.Fatal(err)
	}
	columns := make([][]figure, len(sizes))
	for i, s := range sizes {
		log.Printf("Measuring %s.", s)
		if columns[i], err = measure(s); err != nil {
			log.Fatalf("%s: %v", s, err)
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, s := range sizes {
		fmt.Fprintf(table, "\t%s", s)
	}
	fmt.Fprintln(table)
	for row, first := range columns[0] {
		fmt.Fprint(table, first.name)
		for _, column := range columns {
			fmt.Fprintf(table, "\t%.2f", column[row].value)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
}

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
)
