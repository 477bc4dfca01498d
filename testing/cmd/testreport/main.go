// Command testreport sums up the output of `go test -json`: a line a package,
// the output of what failed, why tests were skipped, and what took longest. With
// CI set, a skipped test is a failure.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

type subject struct{ Package, Test string }

type event struct {
	subject
	Action, Output string
	// Elapsed is in seconds.
	Elapsed float64
}

const (
	slowestShown = 10
	slowSeconds  = 5
)

func main() {
	if err := report(os.Stdin, os.Stdout, os.Getenv("CI") != ""); err != nil {
		fmt.Fprintln(os.Stderr, "testreport:", err)
		os.Exit(1)
	}
}

func report(in io.Reader, out io.Writer, strict bool) error {
	held := map[subject][]string{}
	tests := map[string]int{}
	broken := false
	var slowPackages, slowTests []event
	var causes []string
	for decoder := json.NewDecoder(in); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		switch e.Action {
		case "build-output":
			fmt.Fprint(out, e.Output)
		case "output":
			if !strings.HasPrefix(e.Output, "=== ") && e.Output != "PASS\n" {
				held[e.subject] = append(held[e.subject], e.Output)
			}
		case "abort": // go test itself failed
			broken = true
		case "pass", "fail", "skip":
			broken = broken || e.Action == "fail"
			if e.Test != "" {
				tests[e.Action]++
			}
			if e.Elapsed >= slowSeconds && e.Test == "" {
				slowPackages = append(slowPackages, e)
			} else if e.Elapsed >= slowSeconds {
				slowTests = append(slowTests, e)
			}
			if e.Action == "fail" {
				causes = append(causes, failedAssertion(held[e.subject])...)
			}
			// Passed tests and packages without tests are not worth a line.
			quiet := e.Test != "" && e.Action == "pass" || e.Test == "" && e.Action == "skip"
			for other, lines := range held {
				// A package's end also ends the tests that a crash or a timeout cut short.
				if other == e.subject || e.Test == "" && other.Package == e.Package {
					if !quiet {
						fmt.Fprint(out, strings.Join(lines, ""))
					}
					delete(held, other)
				}
			}
		}
	}
	printSlowest(out, "packages", slowPackages)
	printSlowest(out, "tests", slowTests)
	fmt.Fprint(out, strings.Join(causes, ""))
	fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", tests["pass"], tests["fail"], tests["skip"])
	switch {
	case broken:
		return errors.New("tests failed")
	case strict && tests["skip"] > 0:
		return errors.New("no test may be skipped in CI")
	}
	return nil
}

// failedAssertion is repeated at the end, as the logs of a lab bury it.
func failedAssertion(lines []string) []string {
	const longest = 15
	first := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "Error Trace:") })
	if first >= 0 {
		return lines[first:min(len(lines), first+longest)]
	}
	// Without an assertion, the cause is what the test said last before the lab's logs.
	logs := slices.IndexFunc(lines, func(line string) bool { return strings.HasSuffix(line, " ---\n") })
	return lines[max(0, logs-longest):max(0, logs)]
}

func printSlowest(out io.Writer, what string, ended []event) {
	if len(ended) == 0 {
		return
	}
	slices.SortStableFunc(ended, func(a, b event) int { return cmp.Compare(b.Elapsed, a.Elapsed) })
	fmt.Fprintf(out, "The slowest %s:\n", what)
	for _, e := range ended[:min(len(ended), slowestShown)] {
		name := strings.TrimPrefix(e.Package, "github.com/holdfast-ha/holdfast/") + " " + e.Test
		fmt.Fprintf(out, "%5.0f s  %s\n", e.Elapsed, strings.TrimSpace(name))
	}
}
