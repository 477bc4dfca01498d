package instance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

// outcome carries a command out, and waits for the end of its operation.
func outcome(c *fake.Cluster, subject cluster.Subject, do command.Command) cluster.Progress {
	c.Do(do)
	var latest cluster.Operation
	c.Until("the operation has ended", func() bool {
		all := c.Consul.Get(kv.OperationsKey(subject)).Record.(*cluster.Operations).Latest
		latest = all[len(all)-1]
		return latest.State != cluster.Waiting
	})
	return latest.Progress
}

func TestAFrozenClusterFreezesANodeThatJoinsLater(t *testing.T) {
	c, whole := fake.NewCluster(t), cluster.Subject{Cluster: true}
	require.Equal(t, cluster.Done, outcome(c, whole, command.FreezeCluster("ann")).State)
	c.Do(command.Allow("n4", "key of n4", "ann"))
	m := c.Add("n4")
	n4 := node.New(m.Config, m.Ports())
	m.Wake, m.Peer = n4.Wake, n4
	c.Apply("web", "[DEFAULT]\nnodes = n4\norchestrate = ha\n[ip#1]\naddr = 192.0.2.1\n")
	c.Run(10 * fake.Lease)
	assert.Contains(t, outcome(c, cluster.Subject{Node: "n4"}, command.NodeThaw.On("n4", "ann")).Message, "the whole cluster is frozen")
	require.Equal(t, "holdfast cluster thaw", n4.View().Plan().Of("web").Wait.Remedy)

	c.Do(command.NodeFreeze.On("n2", "ann"))
	assert.Equal(t, "thawed, but `holdfast node thaw` is still needed for n2", outcome(c, whole, command.ThawCluster("ann")).Message)
	c.Until("it runs", func() bool { return len(n4.View().Input().Owners("web")) > 0 })
}

func TestCommandsForOneInstanceSayWhatTheyDid(t *testing.T) {
	c := webOnN1(t)
	do := func(a command.Action) string { return outcome(c, cluster.Subject{Service: "web"}, a.On("web")).Message }
	assert.Equal(t, "restarted on n1", do(command.Action{Verb: command.Restart, Node: "n1"}))
	assert.Equal(t, "it does not run on n2, but on n1", do(command.Action{Verb: command.Restart, Node: "n2"}))
	assert.Equal(t, "reloaded on n1", do(command.Action{Verb: command.Reload}))
	assert.Contains(t, do(command.Action{Verb: command.Abort, Force: true}), "nothing was hanging")

	c.N1.FailStops = true
	assert.Contains(t, do(command.Action{Verb: command.Stop}), "its stop failed on n1")
	assert.Equal(t, "cleared on n2", do(command.Action{Verb: command.Clear, Node: "n2", AssumeStopped: true}))
	require.True(t, slot(c).Held(), "the word was given for another node")
	assert.Equal(t, "cleared on n1", do(command.Action{Verb: command.Clear, Node: "n1", AssumeStopped: true}))
	assert.False(t, slot(c).Held())
}
