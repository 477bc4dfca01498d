package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestOnlyAChangeToWhatFailedVoidsItsFailure(t *testing.T) {
	const steps = "fs#1 app#1 app#2"
	for name, c := range map[string]struct {
		edit  func(*spec.Instance)
		stays bool
	}{
		"its keyword":          {edit: func(in *spec.Instance) { in.Resources[1].Keywords["v"] = "2" }},
		"what it rests on":     {edit: func(in *spec.Instance) { in.Resources[0].Keywords["v"] = "2" }},
		"the limit of a start": {edit: func(in *spec.Instance) { in.Timeouts.Start *= 2 }},
		"its removal":          {edit: func(in *spec.Instance) { in.Resources = in.Resources[:1] }},
		"another resource":     {edit: func(in *spec.Instance) { in.Resources[2].Keywords["v"] = "2" }, stays: true},
		"its restarts":         {edit: func(in *spec.Instance) { in.Resources[1].Restart = 5 }, stays: true},
	} {
		b := newBench(instanceOf(steps))
		b.fails["start app#1"] = true
		b.pass(time.Second)
		next := instanceOf(steps)
		c.edit(next)
		b.Configure(next)
		b.pass(time.Second)
		assert.Equal(t, c.stays, len(b.report().Failures) == 1, name)
	}
}

func TestAStartOrAStopThatHasFailedIsTriedAgainOnceItIsMended(t *testing.T) {
	version := func(v string) *spec.Instance {
		in := instanceOf("app#1")
		in.Rollback, in.Resources[0].Keywords["v"], in.Resources[0].LiveKeywords = false, v, []string{"v"}
		return in
	}
	b := newBench(version("1"))
	b.fails["start app#1"] = true
	b.pass(time.Second)
	assert.Equal(t, cluster.StartFailed, b.Phase())
	clear(b.fails)
	b.Configure(version("2"))
	assert.Equal(t, "stop app#1 1, start app#1 2", b.pass(time.Second))

	b.fails["stop app#1"], b.want.Mode = true, Off
	b.pass(time.Second)
	clear(b.fails)
	b.Configure(version("3"))
	assert.Equal(t, "stop app#1 3", b.pass(time.Second))
	assert.True(t, b.Empty())
}
