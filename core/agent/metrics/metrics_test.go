package metrics

import (
	"context"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
)

func TestOnlyAPairHasAPairState(t *testing.T) {
	states := func(pair *report.Pair) map[string]float64 {
		registry := prometheus.NewRegistry()
		registry.MustRegister(viewCollector(func(context.Context) (report.Status, error) { return report.Status{Pair: pair}, nil }))
		families, err := registry.Gather()
		require.NoError(t, err)
		values := map[string]float64{}
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == "holdfast_pair_state" {
					values[metric.GetLabel()[0].GetValue()] = metric.GetGauge().GetValue()
				}
			}
		}
		return values
	}
	assert.Empty(t, states(nil))
	assert.Equal(t, map[string]float64{"redundant": 0, "forming": 0, "alone": 1, "degraded": 0}, states(&report.Pair{State: report.PairAlone}))
}
