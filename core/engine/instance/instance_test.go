package instance_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

const file = "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\n[ip#1]\naddr = 192.0.2.1\n"

func webOnN1(t *testing.T) *fake.Cluster {
	c := fake.NewCluster(t)
	c.Apply("web", file)
	c.UntilOn("web", "n1")
	c.Run(fake.Lease)
	return c
}

func slot(c *fake.Cluster) *cluster.Slot {
	return c.Consul.Get(kv.SlotKey("web", 0)).Record.(*cluster.Slot)
}

func TestNothingStartsUntilTheGuardHasItsRecord(t *testing.T) {
	c := fake.NewCluster(t)
	c.N1.NoRecords, c.N2.NoRecords = true, true
	c.Apply("web", file)
	c.Run(10 * fake.Lease)
	require.False(t, slot(c).Held(), "a node that cannot start does not sit on the slot")
	require.Empty(t, c.Owners("web"))
	require.Contains(t, placement.Explain(c.N3.Engine.View().Input(), "web").Why, "n1 cannot run it for now: its record for the guard")
	written := c.Consul.Get(kv.InstanceKey("web", "n1")).Index
	c.Run(10 * fake.Lease)
	require.Equal(t, written, c.Consul.Get(kv.InstanceKey("web", "n1")).Index, "nothing is written while it lasts")
	c.N1.NoRecords = false
	c.UntilOn("web", "n1")
	assert.True(t, c.N1.Records["web"].Armed)
	assert.NotEmpty(t, c.N1.Records["web"].Cuts)
}

func TestASwitchHandsOverUnderAHigherToken(t *testing.T) {
	c := webOnN1(t)
	before := slot(c).Token
	c.Do(command.Action{Verb: command.Switch, To: "n2"}.On("web"))
	c.Until("n2 has started", func() bool { return c.N2.Running["web"] })
	assert.Equal(t, []string{"n2"}, c.Owners("web"))
	assert.Greater(t, slot(c).Token, before)
}

func TestANodeThatHasNotSeenItsDrainTakesNoSlot(t *testing.T) {
	c := webOnN1(t)
	c.N2.Frozen = true
	c.Do(command.NodeDrain.On("n1", "ann"))
	c.Until("n1 has released the slot", func() bool { return !slot(c).Held() })
	c.N2.Lag = c.Consul.Get(kv.LatestKey).Index
	c.Do(command.NodeDrain.On("n2", "ann"))
	c.N2.Frozen = false
	c.Run(fake.Lease / 2)
	assert.Equal(t, "n1", slot(c).Owner)
}

func TestAForcedStopIsDoneOnceEachNodeHasLookedAgain(t *testing.T) {
	c := webOnN1(t)
	stop := func() cluster.Operation {
		return c.Consul.Get(kv.OperationsKey(cluster.Subject{Service: "web"})).Record.(*cluster.Operations).Latest[0]
	}
	c.N2.Frozen = true
	c.Do(command.Action{Verb: command.Stop, Standby: true}.On("web"))
	c.Run(fake.Lease / 3)
	require.False(t, slot(c).Held())
	require.Equal(t, cluster.Waiting, stop().State)
	c.N2.Frozen = false
	c.Until("the stop is done", func() bool { return stop().State == cluster.Done })
}

func TestEachOwnerIsGivenTheNoteOfTheOneBefore(t *testing.T) {
	c := fake.NewCluster(t)
	c.N1.Note, c.N2.Note = "first", "second"
	c.Apply("web", file)
	c.UntilOn("web", "n1")
	c.Until("the note is stored", func() bool { return slot(c).Notes["ip#1"] == "first" })
	for _, to := range []string{"n2", "n1"} {
		c.Do(command.Action{Verb: command.Switch, To: to}.On("web"))
		c.UntilOn("web", to)
		c.Run(fake.Lease)
	}
	assert.Equal(t, []string{"first", "second"}, []string{c.N2.Given, c.N1.Given})
}

func TestADriverThatDoubtsItsDataStartsOnlyOnTheOperatorsWord(t *testing.T) {
	c := fake.NewCluster(t)
	c.N1.StaleData, c.N2.StaleData = assert.AnError, assert.AnError
	c.Apply("web", file)
	c.Run(20 * fake.Lease)
	c.Do(command.Action{Verb: command.Start, To: "n2"}.On("web"))
	c.Run(20 * fake.Lease)
	assert.Empty(t, c.N1.Running)
	assert.Empty(t, c.N2.Running)
	c.Do(command.Action{Verb: command.Start, To: "n2", AcceptDataLoss: true}.On("web"))
	c.UntilOn("web", "n2")
}

func TestASlotIsKeptWhileItsStopHasFailed(t *testing.T) {
	c := webOnN1(t)
	c.N1.FailStops = true
	c.Do(command.Action{Verb: command.Switch, To: "n2"}.On("web"))
	c.Run(20 * fake.Lease)
	assert.True(t, slot(c).Held())
	assert.Equal(t, "n1", slot(c).Owner)
	assert.Equal(t, []string{"n1"}, c.Owners("web"))
}

func TestAServiceWaitsForAClaimThatAnotherHolds(t *testing.T) {
	c := webOnN1(t)
	c.Apply("twin", file)
	c.Run(10 * fake.Lease)
	require.Empty(t, c.Owners("twin"))
	c.Do(command.Action{Verb: command.Stop}.On("web"))
	c.Until("the twin has started", func() bool { return len(c.Owners("twin")) > 0 })
	assert.Empty(t, c.Owners("web"))
}

func TestALeaseThatComesBackStartsTheServiceUnderTheSameSlot(t *testing.T) {
	c := webOnN1(t)
	before := slot(c).Token
	cut := func(off bool) {
		for _, n := range []*fake.Node{c.N1, c.N2, c.N3} {
			n.NoConsul, n.NoPeers = off, off
		}
	}
	cut(true)
	c.Until("it has stopped", func() bool { return len(c.Owners("web")) == 0 })
	cut(false)
	c.UntilOn("web", "n1")
	assert.Equal(t, before, slot(c).Token)
}

func TestARestartedAgentAdoptsWhatRunsWithoutStoppingIt(t *testing.T) {
	c := webOnN1(t)
	before := slot(c).Token
	c.N1.Frozen, c.N1.Peer = true, nil
	next := c.Add("n1")
	next.Running, next.Config.Records, next.Config.Deadline = c.N1.Running, c.N1.Records, c.N1.Deadline
	next.FailStops = true // a stop would show in the phase
	restarted := node.New(next.Config, next.Ports())
	next.Wake, next.Peer = restarted.Wake, restarted
	c.Run(10 * fake.Lease)
	assert.Equal(t, before, slot(c).Token)
	assert.Equal(t, cluster.Running, restarted.View().Service("web").Instances["n1"].Phase)
	assert.Empty(t, restarted.Condition().Trouble)
}

func TestAnAddressThatStillAnswersIsShownAsWhatATakeoverWaitsFor(t *testing.T) {
	c := webOnN1(t)
	c.N2.Answering = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	c.N1.PowerOff()
	c.Until("the wait is shown", func() bool {
		wait := placement.Explain(c.N3.Engine.View().Input(), "web").Decision.Wait
		return wait != nil && strings.Contains(wait.Reason, "n2 waits, as one of its addresses still answers")
	})
	c.N2.Answering = nil
	c.UntilOn("web", "n2")
}
