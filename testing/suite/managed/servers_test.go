package managed

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestTheManagedConsulOutlastsChanges(t *testing.T) {
	t.Parallel()
	l := bareMachines(t, 5)
	n1, witness, passerBy, members := l.Node("n1"), l.Node("n4"), l.Node("n5"), l.Nodes()[:4]
	l.Observe(lab.Address(webAddress), lab.Running("labserver"))
	n1.Holdfast("cluster", "init", "--listen", n1.IP6)
	n1.Start("holdfast", steadyAgent...)
	settled(t, n1)
	l.Node("n2").Holdfast("cluster", "init") // by mistake
	for _, n := range members[1:3] {
		n.Sh(joinLine(t, n1, n) + " --listen " + n.IP6)
		n.Start("holdfast", steadyAgent...)
	}
	l.WaitMembers(members[:3]...)
	witness.Sh(joinLine(t, n1, witness) + " --witness")
	witness.Start("holdfast", steadyAgent...)
	l.WaitMembers(members...)
	roles, _ := settled(t, n1)
	require.Equal(t, []string{"n4"}, roles[managed.Client])
	require.Regexp(t, `n4 +up, witness`, n1.Holdfast("node", "list"))
	n1.Holdfast("apply", webFile(t, l))
	owner := l.WaitUp("web", n1)
	program := owner.Process("labserver")

	t.Log("a Consul that dies is started again")
	dead := witness.ConsulProcess()
	dead.Kill()
	require.NotEqual(t, dead.PID, witness.ConsulProcess().PID)

	t.Log("a node that was off while the secrets were replaced finds its way back")
	token := read(t, consulFile(witness, "token"))
	witness.PowerOff()
	passerBy.Sh(joinLine(t, n1, passerBy))
	n1.Holdfast("node", "remove", "n5")
	settled(t, n1)
	require.NotEqual(t, token, read(t, consulFile(n1, "token")))
	witness.PowerOn()
	witness.Start("holdfast", steadyAgent...)
	l.WaitMembers(members...)
	require.Equal(t, read(t, consulFile(n1, "token")), read(t, consulFile(witness, "token")))
	require.True(t, program.Alive(), "replacing the secrets disturbed the service")

	t.Log("the leader is revoked, and the client takes its seat")
	roles, _ = settled(t, n1)
	leader := l.Node(roles[managed.Leader][0])
	rest := slices.DeleteFunc(slices.Clone(members), func(n *lab.Node) bool { return n == leader })
	rest[0].Holdfast("node", "revoke", leader.Name)
	roles, tolerates := settled(t, rest[0])
	require.Empty(t, roles[managed.Client])
	require.Equal(t, 1, tolerates)
	l.WaitUp("web", rest...)
	require.Equal(t, leader != owner, program.Alive())

	t.Log("all lose power at once")
	for _, n := range members {
		n.PowerOff()
	}
	for _, n := range rest {
		n.PowerOn()
		n.Start("holdfast", steadyAgent...)
	}
	l.WaitMembers(rest...)
	l.Probe(webEndpoint).WaitFor(rest...)
}

func TestFiveNodesOutlastTheLossOfTwo(t *testing.T) {
	t.Parallel()
	l := bareMachines(t, 5)
	nodes, n1 := l.Nodes(), l.Node("n1")
	l.Observe(lab.Address(webAddress), lab.Running("labserver"))
	n1.Holdfast("cluster", "init")
	n1.Start("holdfast", "agent")
	settled(t, n1)
	for i, n := range nodes[1:] {
		n.Sh(joinLine(t, n1, n))
		n.Start("holdfast", "agent")
		l.WaitMembers(nodes[:i+2]...)
	}
	roles, tolerates := settled(t, n1)
	require.Len(t, roles[managed.Server], 4)
	require.Equal(t, 2, tolerates)

	n1.Holdfast("apply", webFile(t, l))
	owner, other := l.WaitUp("web", n1), l.Node(roles[managed.Leader][0])
	if other == owner {
		other = l.Node("n2")
	}
	owner.PowerOff()
	other.PowerOff()
	l.Probe(webEndpoint).WaitFor(l.Except(owner, other)...)
}
