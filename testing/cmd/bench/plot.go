package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"math"
	"slices"
)

// The plot is panels in two columns, each with a scale of its own from 0. A bar
// is a median, and a dot a trial.
const (
	columns     = 2
	panelWidth  = 460
	barsWidth   = 240
	titleHeight = 34
	rowHeight   = 20
	footHeight  = 34
)

//go:embed plot.svg.tmpl
var plotText string

var plotTemplate = template.Must(template.New("plot").Parse(plotText))

var plotted = []struct {
	of     caseName
	metric metric
}{
	{powerLoss, gap}, {leaderLoss, gap}, {pythonMove, gap}, {kill, gap}, {idle, rss}, {idle, cpu}, {crowd, allRun}, {pairLoss, gap},
	{primaryLoss, gap}, {switchover, gap},
}

type panel struct {
	X, Y  int
	Title string
	Bars  []bar
}

type bar struct {
	Y             int
	Label, Median string
	Own           bool
	// Length, Dots and End are in pixels from 0.
	Length, End float64
	Dots        []float64
}

func (r results) plot() ([]byte, error) {
	var panels []panel
	for _, p := range plotted {
		if bars := r.bars(p.of, p.metric); len(bars) > 0 {
			c := cases[slices.Index(caseNames(), p.of)]
			panels = append(panels, panel{Title: c.title + ": " + metricTitles[p.metric], Bars: bars})
		}
	}
	top := 0
	for line := range slices.Chunk(panels, columns) {
		rows := 0
		for i := range line {
			line[i].X, line[i].Y, rows = i*panelWidth, top, max(rows, len(line[i].Bars))
		}
		top += titleHeight + rows*rowHeight
	}
	var svg bytes.Buffer
	err := plotTemplate.Execute(&svg, struct {
		Width, Height int
		Panels        []panel
	}{columns * panelWidth, top + footHeight, panels})
	return bytes.TrimSpace(svg.Bytes()), err
}

func (r results) bars(c caseName, m metric) (bars []bar) {
	longest := math.SmallestNonzeroFloat64
	for _, s := range systems {
		if values := r.series(c, s.name, m); len(values) > 0 {
			longest = max(longest, values.max())
		}
	}
	pixels := func(value float64) float64 { return math.Round(10*barsWidth*value/longest) / 10 }
	for _, s := range systems {
		values := r.series(c, s.name, m)
		if len(values) == 0 {
			continue
		}
		b := bar{
			Y: titleHeight + len(bars)*rowHeight, Label: s.title, Median: number(values.median()),
			Own: s.name == holdfast || s.name == holdfastShort, Length: pixels(values.median()), End: pixels(values.max()),
		}
		for _, value := range values {
			b.Dots = append(b.Dots, pixels(value))
		}
		bars = append(bars, b)
	}
	return bars
}
