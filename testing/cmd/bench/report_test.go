package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func samplesOf(c caseName, on systemName, m metric, values ...float64) (samples []sample) {
	for _, value := range values {
		samples = append(samples, sample{Case: c, System: on, Figures: figures{m: value}})
	}
	return samples
}

func TestRunsAreMergedJudgedAndPlotted(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	for i, samples := range [][]sample{
		samplesOf(powerLoss, holdfast, gap, 9, 2),
		samplesOf(powerLoss, holdfast, gap, 3),
		samplesOf(powerLoss, keepalived, gap, 2, 3),
		samplesOf(leaderLoss, holdfast, gap, 3, 3, 6),
		samplesOf(crowd, holdfast, allRun, 3),
		samplesOf(blip, holdfast, failovers, 0, 0, 1),
		samplesOf(pythonMove, holdfast, gap, 0.01),
	} {
		paths = append(paths, filepath.Join(dir, string(rune('a'+i))))
		require.NoError(t, results{Runs: []*run{{Began: time.Unix(int64(i), 0), Samples: samples}}}.save(paths[i], ""))
	}
	all, err := load(append(paths, paths[0]))
	require.NoError(t, err)

	var report strings.Builder
	require.NoError(t, all.print(&report))
	for _, line := range []string{
		`power-loss .* holdfast +3 +2 to 9 +3 +-`,
		`power-loss .* keepalived +2.5 +2 to 3 +2 +1.2`,
		`0.9 x keepalived +1.2 +MISSED`,
		`leader-loss .* 1.5 x holdfast's power-loss, at worst +2 +MISSED`,
		`hundred .* 1.1 x holdfast's power-loss +1 +met`,
		`move .* 0.4 x pacemaker +- +not measured`,
		`blip +failovers +holdfast +0 +1 +MISSED`,
	} {
		assert.Regexp(t, line, report.String())
	}

	svg, err := all.plot()
	require.NoError(t, err)
	var drawn struct {
		Dots []struct{} `xml:"g>g>circle"`
	}
	require.NoError(t, xml.Unmarshal(svg, &drawn))
	assert.Len(t, drawn.Dots, 10)
}

func TestAFileOfAnotherKindIsRefusedByName(t *testing.T) {
	for _, text := range []string{"", "{}", `{"runs": [null]}`, "<svg/>"} {
		path := filepath.Join(t.TempDir(), "other.json")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := load([]string{path})
		assert.ErrorContains(t, err, path)
	}
}

func TestTheDefaultPlanMeasuresAllThatATargetNeeds(t *testing.T) {
	planned := map[systemName][]caseName{}
	for _, s := range (selection{}).plan() {
		for _, c := range s.cases {
			planned[s.system.name] = append(planned[s.system.name], c.name)
		}
	}
	for _, target := range targets {
		assert.Contains(t, planned[target.system], target.of)
		if target.isRatio() {
			assert.Contains(t, planned[target.against.system], target.against.of)
		}
	}
}
