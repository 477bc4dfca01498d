package fencing_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

const device = "[fence#switch]\nagent = fence_fake\n"

// webOnN1 runs a service whose takeover needs a proof.
func webOnN1(c *fake.Cluster, proof string) {
	c.Apply("web", "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\nfencing = "+proof+"\n[ip#1]\naddr = 192.0.2.1\n")
	c.UntilOn("web", "n1")
}

func attempts(c *fake.Cluster) []string { return slices.Concat(c.N1.Fenced, c.N2.Fenced, c.N3.Fenced) }

func TestOneMemberFencesALostOwnerAndThenItsServiceMoves(t *testing.T) {
	c := fake.NewCluster(t)
	c.Apply("", device)
	webOnN1(c, "device")
	c.N1.PowerOff()
	c.UntilOn("web", "n2")
	assert.Equal(t, []string{"n1"}, attempts(c))
}

func TestAFailedFenceProvesNothingAndIsTriedAgain(t *testing.T) {
	c := fake.NewCluster(t)
	c.Apply("", device)
	webOnN1(c, "device")
	c.N2.FenceError, c.N3.FenceError = fake.ErrUnreachable, fake.ErrUnreachable
	c.N1.PowerOff()
	c.Until("several attempts have failed", func() bool { return len(attempts(c)) > 4 })
	require.Empty(t, c.Owners("web"))
	c.N3.FenceError = nil
	c.UntilOn("web", "n2")
}

func TestNobodyIsFencedForAServiceThatTheLeaseFrees(t *testing.T) {
	c := fake.NewCluster(t)
	c.Apply("", device)
	webOnN1(c, "lease")
	c.N1.PowerOff()
	c.UntilOn("web", "n2")
	assert.Empty(t, attempts(c))
}

func TestAWatchdogGetsItsWholeTimeoutAfterTheLease(t *testing.T) {
	c := fake.NewCluster(t)
	c.N1.Watchdog, c.N2.Watchdog = 10*time.Second, 10*time.Second
	c.Run(fake.Lease) // until the heartbeats state it
	webOnN1(c, "watchdog")
	c.N1.PowerOff()
	c.UntilOn("web", "n2")
	assert.Greater(t, c.Now().Sub(c.N1.Deadline), c.N1.Watchdog)
}

func TestTheLeaseIsNoProofWhileTheServicesAddressAnswers(t *testing.T) {
	c := fake.NewCluster(t)
	webOnN1(c, "lease")
	c.N2.Answering = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	c.N1.Frozen = true
	c.Run(20 * fake.Lease)
	require.Equal(t, []string{"n1"}, c.Owners("web"))
	require.True(t, c.N2.Said("192.0.2.1 still answers"))
	c.N1.PowerOff()
	c.N2.Answering = nil
	c.UntilOn("web", "n2")
}

func TestADeviceThatReportsARunningNodeOffHasFailed(t *testing.T) {
	c := fake.NewCluster(t)
	c.Apply("", device)
	webOnN1(c, "device")
	var failure error
	c.N2.Engine.Fence("n1", "operator", func(err error) { failure = err })
	c.Run(20 * fake.Lease)
	require.ErrorContains(t, failure, "it is still running")
	kept := c.N2.Engine.View().Operations(cluster.Subject{Node: "n1"}).Latest
	require.Len(t, kept, 1)
	assert.Equal(t, cluster.Progress{State: cluster.Failed, Message: failure.Error()}, kept[0].Progress)
	assert.Equal(t, []string{"n1"}, c.Owners("web"))
}

func TestADeviceThatHasCalledARunningNodeOffIsNotUsed(t *testing.T) {
	c := fake.NewCluster(t)
	c.N2.CheckError = port.ErrTargetOff
	c.Apply("", device)
	webOnN1(c, "device")
	var checks []cluster.FenceCheck
	c.N2.Engine.TestFence("n1", func(results []cluster.FenceCheck) { checks = results })
	c.Run(fake.Lease)
	require.Len(t, checks, 1)
	require.Contains(t, checks[0].Error, "has called n1 off")
	c.N1.PowerOff()
	c.Run(20 * fake.Lease)
	assert.Empty(t, attempts(c))
	assert.Empty(t, c.Owners("web"))
}
