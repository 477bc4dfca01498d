package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/api/report"
)

func TestAWaitEndsOnlyWithAnOutcomeThatLasts(t *testing.T) {
	var w awaited
	now := time.Now()
	for i, step := range []struct {
		after time.Duration
		state report.State
		run   string
		want  report.State
	}{
		{0, report.Done, "first", report.Waiting},
		{steadyTime, report.Done, "restarted unseen", report.Waiting},
		{steadyTime, report.Waiting, "", report.Waiting},
		{0, report.Done, "restarted unseen", report.Waiting},
		{steadyTime, report.Done, "restarted unseen", report.Done},
		{0, report.Failed, "", report.Waiting},
		{failurePatience, report.Failed, "", report.Failed},
		{0, report.Done, "", report.Done},
	} {
		now = now.Add(step.after)
		assert.Equal(t, step.want, w.see(outcome{report.Result{State: step.state}, step.run}, now).State, "step %d", i)
	}
}
