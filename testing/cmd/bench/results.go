package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// metric names a figure and its unit.
type metric string

const (
	gap        metric = "gap_s"
	afterLease metric = "after_lease_s"
	firstRuns  metric = "first_runs_s"
	allRun     metric = "all_run_s"
	rss        metric = "rss_mib"
	pss        metric = "pss_mib"
	cpu        metric = "cpu_percent"
	consulRSS  metric = "consul_rss_mib"
	consulCPU  metric = "consul_cpu_percent"
	failovers  metric = "failovers"
	lostRows   metric = "lost_rows"
	busy       metric = "busy_percent"
	lasted     metric = "lasted_s"
)

// metrics are in the order of the report.
var metrics = []metric{failovers, gap, lostRows, afterLease, allRun, firstRuns, rss, pss, cpu, consulRSS, consulCPU, busy, lasted}

var metricTitles = map[metric]string{
	gap: "client's gap, s", afterLease: "lease and margin's end to first reply, s",
	allRun: "until all run, s", firstRuns: "until the first runs, s",
	rss: "RSS, MiB", pss: "PSS, MiB", cpu: "CPU, % of a core",
	consulRSS: "Consul's RSS beside it, MiB", consulCPU: "Consul's CPU beside it, % of a core",
	failovers: "failovers", lostRows: "acknowledged rows lost", busy: "processors busy, %", lasted: "length, s",
}

// counted metrics are summed over the trials.
func (m metric) counted() bool { return m == failovers || m == lostRows }

type figures map[metric]float64

// sample is what one trial found.
type sample struct {
	Case    caseName   `json:"case"`
	System  systemName `json:"system"`
	Figures figures    `json:"figures"`
	// OwnerLeads is whether the owner led Consul or was the DC.
	OwnerLeads bool `json:"owner_leads"`
	// Load is the machine's load average over the minute before.
	Load float64 `json:"load"`
	// Stolen is the share of the processors' time that a hypervisor kept from the machine during the trial.
	Stolen float64 `json:"stolen_percent"`
}

func (s sample) String() string {
	text := fmt.Sprintf("%-18s %-13s", s.System, s.Case)
	for _, m := range metrics {
		if value, measured := s.Figures[m]; measured {
			text += fmt.Sprintf(" %s=%s", m, number(value))
		}
	}
	return fmt.Sprintf("%s owner_leads=%t load=%.1f stolen=%.0f%%", text, s.OwnerLeads, s.Load, s.Stolen)
}

type run struct {
	Began    time.Time `json:"began"`
	Seconds  float64   `json:"seconds"`
	Machine  string    `json:"machine"`
	InMemory bool      `json:"in_memory"`
	Versions []string  `json:"versions"`
	Samples  []sample  `json:"samples"`
}

// results are what -json writes.
type results struct {
	Runs []*run `json:"runs"`
}

func describeRun(t lab.T, sessions []session) *run {
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad pointer
	r := &run{
		Began: time.Now(), InMemory: *inMemory,
		Machine: fmt.Sprintf("%d cores, %s, Linux %s", runtime.NumCPU(), runtime.GOARCH, unix.ByteSliceToString(system.Release[:])),
	}
	commands := [][]string{{"consul", "version"}}
	for _, s := range sessions {
		commands = append(commands, s.system.versionCommand())
	}
	for _, command := range commands {
		output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
		if version, _, _ := strings.Cut(string(output), "\n"); err == nil && !slices.Contains(r.Versions, version) {
			r.Versions = append(r.Versions, version)
		}
	}
	return r
}

// load counts a run once, however many of the files hold it.
func load(paths []string) (all results, err error) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return all, err
		}
		var some results
		if err := json.Unmarshal(text, &some); err != nil {
			return all, fmt.Errorf("%s: %w", path, err)
		}
		if len(some.Runs) == 0 || slices.Contains(some.Runs, nil) {
			return all, fmt.Errorf("%s was not written by -json", path)
		}
		for _, r := range some.Runs {
			if !slices.ContainsFunc(all.Runs, func(known *run) bool { return known.Began.Equal(r.Began) }) {
				all.Runs = append(all.Runs, r)
			}
		}
	}
	return all, nil
}

// save leaves out a file whose path is empty.
func (r results) save(jsonPath, svgPath string) error {
	write := func(path string, render func() ([]byte, error)) error {
		if path == "" {
			return nil
		}
		text, err := render()
		if err != nil {
			return err
		}
		return os.WriteFile(path, append(text, '\n'), 0o644)
	}
	return errors.Join(write(jsonPath, func() ([]byte, error) { return json.MarshalIndent(r, "", " ") }), write(svgPath, r.plot))
}

// series is one figure of all trials of a case on a system, in rising order.
type series []float64

func (r results) series(c caseName, on systemName, m metric) (values series) {
	for _, run := range r.Runs {
		for _, s := range run.Samples {
			if value, measured := s.Figures[m]; measured && s.Case == c && s.System == on {
				values = append(values, value)
			}
		}
	}
	slices.Sort(values)
	return values
}

func (s series) median() float64 { return (s[(len(s)-1)/2] + s[len(s)/2]) / 2 }
func (s series) max() float64    { return s[len(s)-1] }

func (s series) sum() (total float64) {
	for _, value := range s {
		total += value
	}
	return total
}

func number(value float64) string { return fmt.Sprintf("%.3g", value) }
