package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// target bounds a median of holdfast's by a multiple of a peer's or, without a peer, by a number.
type target struct {
	of     caseName
	metric metric
	system systemName
	limit  float64
	peer   systemName
}

var targets = []target{
	{powerLoss, gap, holdfast, 0.9, keepalived},
	{powerLoss, gap, holdfast, 0.6, pacemaker},
	{leaderLoss, gap, holdfast, 0.85, pacemaker},
	{pairLoss, gap, holdfast, 1, pacemaker},
	{powerLoss, gap, holdfastShort, 0.12, keepalived},
	{powerLoss, afterLease, holdfast, 0.1, ""},
	{move, gap, holdfast, 0.4, pacemaker},
	{kill, gap, holdfast, 0.05, pacemaker},
	{crowd, allRun, holdfast, 0.35, pacemakerDefaults},
	{idle, rss, holdfast, 0.5, pacemaker},
	{idle, cpu, holdfast, 1, pacemaker},
	{blip, failovers, holdfast, 0, ""},
	{saturated, failovers, holdfast, 0, ""},
	{primaryLoss, gap, holdfast, 0.2, patroni},
	{primaryCut, gap, holdfast, 0.2, patroni},
	{switchover, gap, holdfast, 0.7, patroni},
	{primaryLoss, lostRows, holdfast, 0, ""},
	{primaryCut, lostRows, holdfast, 0, ""},
	{switchover, lostRows, holdfast, 0, ""},
}

type verdict string

const (
	met        verdict = "met"
	missed     verdict = "MISSED"
	unmeasured verdict = "not measured"
)

// judge returns the figure that the limit applies to.
func (t target) judge(r results) (float64, verdict) {
	own, peers := r.series(t.of, t.system, t.metric), r.series(t.of, t.peer, t.metric)
	if len(own) == 0 || t.peer != "" && len(peers) == 0 {
		return 0, unmeasured
	}
	value := own.median()
	switch {
	case t.metric.counted():
		value = own.sum()
	case t.peer != "":
		value /= peers.median()
	}
	if value <= t.limit {
		return value, met
	}
	return value, missed
}

func (r results) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table)
	for _, run := range r.Runs {
		fmt.Fprintln(table, run)
	}
	fmt.Fprintln(table, "\nCASE\tFIGURE\tSYSTEM\tMEDIAN\tRANGE\tTRIALS\tHOLDFAST/THIS")
	for _, c := range cases {
		for _, m := range metrics {
			r.printFigure(table, c, m)
		}
	}
	fmt.Fprintln(table, "\nCASE\tFIGURE\tSYSTEM\tAT MOST\tFOUND\tTARGET")
	for _, t := range targets {
		limit, found := number(t.limit), "-"
		if t.peer != "" {
			limit += " x " + string(t.peer)
		}
		value, verdict := t.judge(r)
		if verdict != unmeasured {
			found = number(value)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", t.of, metricTitles[t.metric], t.system, limit, found, verdict)
	}
	return table.Flush()
}

func (r results) printFigure(table io.Writer, c benchCase, m metric) {
	own := r.series(c.name, holdfast, m)
	for _, s := range systems {
		values := r.series(c.name, s.name, m)
		if len(values) == 0 {
			continue
		}
		middle, spread, ratio := number(values.median()), number(values[0])+" to "+number(values.max()), "-"
		switch {
		case m.counted():
			middle, spread = number(values.sum()), "in all"
		case len(own) > 0 && s.name != holdfast && s.name != holdfastShort:
			ratio = number(own.median() / values.median())
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%s\n", c.name, metricTitles[m], s.name, middle, spread, len(values), ratio)
	}
}

func (r *run) String() string {
	files, load, stolen := "on disk", 0.0, 0.0
	if r.InMemory {
		files = "in memory"
	}
	for _, s := range r.Samples {
		load, stolen = max(load, s.Load), max(stolen, s.Stolen)
	}
	return fmt.Sprintf("%s, for %s: %s; load up to %.1f; up to %.0f%% of the processors stolen; files %s; %s",
		r.Began.Format(time.DateTime), time.Duration(r.Seconds)*time.Second, r.Machine, load, stolen, files, strings.Join(r.Versions, "; "))
}
