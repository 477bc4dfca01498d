package probing_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

const uplink = "[probe#uplink]\ntype = link\ninterface = eth1\n"

var errCarrier = errors.New("no carrier")

func webOnN1(t *testing.T, timing string) *fake.Cluster {
	c := fake.NewCluster(t)
	c.Apply("", uplink+timing)
	c.Apply("web", "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\nfailback = true\nprobes = uplink\n[ip#1]\naddr = 192.0.2.1\n")
	c.UntilOn("web", "n1")
	return c
}

func resultOf(c *fake.Cluster, node string) cluster.ProbeResult {
	return c.N3.Engine.View().NodeReport(node).Probe("uplink")
}

// owners counts the times that web has been taken by a node.
type owners struct {
	*fake.Cluster
	token cluster.Token
	moves int
}

func watch(c *fake.Cluster) *owners {
	return &owners{Cluster: c, token: c.N3.Engine.View().Service("web").Slots[0].Token}
}

func (o *owners) run(d time.Duration) {
	end := o.Now().Add(d)
	o.Until("the time is over", func() bool {
		if token := o.N3.Engine.View().Service("web").Slots[0].Token; token != o.token {
			o.token, o.moves = token, o.moves+1
		}
		return o.Now() >= end
	})
}

func TestAProbeFallsAndRisesAfterItsRunsInARow(t *testing.T) {
	c := webOnN1(t, "fall = 4\nrise = 6\n")
	runsUntil := func(state cluster.ProbeState) int {
		before := c.N2.ProbeRuns
		c.Until("the state has changed", func() bool { return resultOf(c, "n2").State == state })
		return c.N2.ProbeRuns - before
	}
	c.N2.ProbeError = errCarrier
	c.Run(3 * time.Second)
	c.N2.ProbeError = nil
	c.Run(time.Second)
	c.N2.ProbeError = errCarrier
	assert.Equal(t, 4, runsUntil(cluster.ProbeFailing))
	assert.Equal(t, "no carrier", resultOf(c, "n2").Reason)
	c.N2.ProbeError = nil
	assert.Equal(t, 6, runsUntil(cluster.ProbePassing))
	assert.True(t, c.N2.Said("the probe uplink fails: no carrier") && c.N2.Said("the probe uplink passes again"))
}

func TestEachNodeRunsAProbeOnceAndWritesOnlyChanges(t *testing.T) {
	c := webOnN1(t, "")
	c.Apply("db", "[DEFAULT]\nnodes = *\norchestrate = ha\nprobes = uplink\n[ip#1]\naddr = 192.0.2.2\n")
	c.N2.ProbeError = errCarrier
	c.Run(10 * time.Second)
	written, runs := c.Consul.Get(kv.LatestKey).Index, c.N3.ProbeRuns
	for i := range 30 {
		c.N2.ProbeError = fmt.Errorf("attempt %d has failed", i)
		c.Run(time.Second)
	}
	assert.Equal(t, 30, c.N3.ProbeRuns-runs)
	assert.Equal(t, written, c.Consul.Get(kv.LatestKey).Index)
}

func TestAMoveDoesNotWaitForTheNextInterval(t *testing.T) {
	c := webOnN1(t, "interval = 1m\nfall = 1\n")
	c.N1.ProbeError = errCarrier
	c.Until("n1 fails", func() bool { return resultOf(c, "n1").State == cluster.ProbeFailing })
	failed := c.Now()
	c.UntilOn("web", "n2")
	assert.Less(t, c.Now().Sub(failed), 2*time.Second)
}

func TestASharedFaultMovesNothingHoweverLateANodeNoticesItOrItsEnd(t *testing.T) {
	for _, timing := range []string{"interval@n1 = 100ms\ninterval = 30s\n", "interval@n2 = 100ms\ninterval = 30s\n"} {
		o := watch(webOnN1(t, timing+"fall = 1\nrise = 1\n"))
		for range 2 {
			o.N1.ProbeError, o.N2.ProbeError, o.N3.ProbeError = errCarrier, errCarrier, errCarrier
			o.run(40 * time.Second)
			require.Equal(t, cluster.ProbeFailing, resultOf(o.Cluster, "n2").State)
			o.N1.ProbeError, o.N2.ProbeError, o.N3.ProbeError = nil, nil, nil
			o.run(40 * time.Second)
		}
		assert.Zero(t, o.moves, timing)
		assert.False(t, o.N2.Said("flaps"))
	}
}

func TestAProbeThatFlapsSlowlyIsHeldDownEverLongerUntilItMovesNothing(t *testing.T) {
	o := watch(webOnN1(t, ""))
	for range 8 {
		o.N1.ProbeError = errCarrier
		o.run(8 * time.Second)
		o.N1.ProbeError = nil
		o.run(20 * time.Second)
	}
	assert.Equal(t, 5, o.moves)
	assert.Equal(t, "no carrier; it flaps, so it has to pass for 30s", resultOf(o.Cluster, "n1").Why())
	o.UntilOn("web", "n1")
}

func TestTheFirstFailureOfANewProbeKeepsStartsAwayButMovesNothingBeforeFall(t *testing.T) {
	c := fake.NewCluster(t)
	c.Apply("web", "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\nprobes = uplink\n[ip#1]\naddr = 192.0.2.1\n")
	c.UntilOn("web", "n1")
	o := watch(c)
	c.N1.ProbeError = errCarrier
	c.Apply("", uplink+"fall = 10\n")
	c.Apply("db", "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\nprobes = uplink\n[ip#1]\naddr = 192.0.2.2\n")
	o.run(8 * time.Second)
	assert.Equal(t, []string{"n2"}, c.Owners("db"))
	assert.Zero(t, o.moves)
	c.UntilOn("web", "n2")
}

func TestARemovedProbeIsNeitherRunNorReported(t *testing.T) {
	c := fake.NewCluster(t)
	c.Apply("", uplink)
	c.Until("n1 passes", func() bool { return resultOf(c, "n1").State == cluster.ProbePassing })
	edit := command.Edit{Replaces: uplink}
	edit.Source.Text = "[node]\n"
	c.Do(command.Apply([]command.Edit{edit}, "operator"))
	c.Until("the result is gone", func() bool { return resultOf(c, "n1").State == "" })
	runs := c.N1.ProbeRuns
	c.Run(5 * time.Second)
	assert.Equal(t, runs, c.N1.ProbeRuns)
}
