package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// figure is what the trials of a case found on a system.
type figure struct {
	of     caseName
	metric metric
	system systemName
}

// target bounds a figure's median by a multiple of another's or, without another, by a number.
type target struct {
	figure
	limit   float64
	against figure
	// worst bounds the highest trial instead.
	worst bool
}

func (f figure) atMost(limit float64) target { return target{figure: f, limit: limit} }

// times compares with the same figure of another system.
func (t target) times(peer systemName) target {
	t.against = figure{t.of, t.metric, peer}
	return t
}

var failover = figure{powerLoss, gap, holdfast}

var targets = []target{
	failover.atMost(0.9).times(keepalived),
	figure{blip, failovers, holdfast}.atMost(0),
	figure{saturated, failovers, holdfast}.atMost(0),
	{figure: figure{leaderLoss, gap, holdfast}, worst: true, limit: 1.5, against: failover},
	figure{powerLoss, gap, holdfastShort}.atMost(0.12).times(keepalived),
	figure{quiet, failovers, holdfastShort}.atMost(0),
	figure{pythonMove, gap, holdfast}.atMost(0.4).times(pacemaker),
	{figure: figure{crowd, allRun, holdfast}, limit: 1.1, against: failover},
	figure{idle, rss, holdfast}.atMost(1).times(released),
	figure{idle, pss, holdfast}.atMost(1).times(released),
	figure{idle, cpu, holdfast}.atMost(1).times(released),
	figure{pairLoss, gap, holdfast}.atMost(1).times(pacemaker),
	figure{primaryLoss, gap, holdfast}.atMost(0.2).times(patroni),
	figure{primaryCut, gap, holdfast}.atMost(0.2).times(patroni),
	figure{switchover, gap, holdfast}.atMost(0.7).times(patroni),
	figure{primaryLoss, lostRows, holdfast}.atMost(0),
	figure{primaryCut, lostRows, holdfast}.atMost(0),
	figure{switchover, lostRows, holdfast}.atMost(0),
}

func (t target) isRatio() bool { return t.against != figure{} }

func (t target) bound() string {
	text := number(t.limit)
	if t.isRatio() {
		text += " x " + string(t.against.system)
	}
	if t.isRatio() && t.against.of != t.of {
		text += "'s " + string(t.against.of)
	}
	if t.worst {
		text += ", at worst"
	}
	return text
}

type verdict string

const (
	met        verdict = "met"
	missed     verdict = "MISSED"
	unmeasured verdict = "not measured"
)

// judge returns the figure that the limit applies to.
func (t target) judge(r results) (float64, verdict) {
	own, peers := r.series(t.of, t.system, t.metric), r.series(t.against.of, t.against.system, t.against.metric)
	if len(own) == 0 || t.isRatio() && len(peers) == 0 {
		return 0, unmeasured
	}
	value := own.median()
	switch {
	case t.metric.counted():
		value = own.sum()
	case t.worst:
		value = own.max()
	}
	if t.isRatio() {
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
		found := "-"
		value, verdict := t.judge(r)
		if verdict != unmeasured {
			found = number(value)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", t.of, metricTitles[t.metric], t.system, t.bound(), found, verdict)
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
