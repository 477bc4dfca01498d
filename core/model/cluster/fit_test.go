package cluster

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestLargestReportFitsATransaction(t *testing.T) {
	message := strings.Repeat("<", MaxMessage)
	var report Instance
	for i := range spec.MaxResources {
		id := "task#" + strings.Repeat("x", 110) + strconv.Itoa(i)
		report.Resources = append(report.Resources,
			ResourceStatus{ID: id, Detail: message, Job: true, Info: map[string]string{"a": message}})
		report.Runs = append(report.Runs, Run{Resource: id, Error: message})
		if i <= spec.MaxFailureCount {
			report.Failures = append(report.Failures, Failure{Resource: id, Reason: message})
		}
	}
	shared := report.Failures
	report.Fit()
	assert.LessOrEqual(t, report.storedSize(), MaxReport)
	assert.Contains(t, report.Runs[0].Error, "<<<")
	assert.Equal(t, message, shared[0].Reason)
}
