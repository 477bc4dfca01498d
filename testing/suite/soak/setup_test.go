package soak

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestEachStepOfASetUpOutlastsAPowerLoss(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1, LoseUnsynced: true, NodeConfig: lab.NodeConfig{NoAgent: true, Consul: lab.ManagedConsul}})
	n := l.Node("n1")
	reset := func() {
		n.PowerOff()
		n.PowerOn()
	}
	key := n.Holdfast("node", "key")
	reset()
	require.Equal(t, key, n.Holdfast("node", "key"))

	n.Holdfast("cluster", "init", "--node", n.Name, "--listen", n.IP+":"+lab.AgentPort)
	reset()
	n.StartAgent()
	l.WaitMembers(n)

	l.Apply("web", "[DEFAULT]\nnodes = n1\norchestrate = ha\n[app#1]\ntype = simple\nstart = sleep 600")
	reset()
	n.StartAgent()
	l.WaitUp("web", n)
}
