package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// outsideConsul is a cluster whose Consul has a machine to itself, the last.
func outsideConsul(t *testing.T, members int, lease time.Duration) (l *lab.Lab, nodes []*lab.Node, consul *lab.Node) {
	l = lab.New(t, lab.Config{
		Nodes: members + 1, NodeConfig: lab.NodeConfig{Consul: lab.NoConsul, AgentFlags: []string{"--lease", lease.String()}},
		PerNode: map[string]lab.NodeConfig{fmt.Sprint("n", members+1): {NoAgent: true}},
	})
	return l, l.Nodes()[:members], l.Nodes()[members]
}

// restoreOn gives a machine that is off a Consul of its own, from a snapshot. The old
// Consul's machine is off, and comes back as a client of the new one.
func restoreOn(l *lab.Lab, n, old *lab.Node, snapshot []byte) {
	old.PowerOff()
	n.Config, old.Config.Consul = lab.NodeConfig{NoAgent: true}, lab.ConsulClient
	n.PowerOn()
	l.WipeConsul()
	l.RestoreSnapshot(snapshot)
}

func TestAJoinerLearnsFromItsPeersThatItsConsulIsBehind(t *testing.T) {
	t.Parallel()
	l, nodes, consul := outsideConsul(t, 3, lab.LongLease)
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	web := newService(l, "web", 0)
	probe := web.run(nodes...)
	snapshot := l.SaveSnapshot()
	n1.PowerOff()
	token := probe.WaitFor(n2).Token
	undisturbed := web.undisturbed(t, n2)

	restoreOn(l, n1, consul, snapshot)
	l.Partition(n1)
	n1.StartAgent()
	waitSays(l, n1, "no answer from n2, n3", "status")
	web.requireNowhere(t, n1)
	l.Heal()
	waitSays(l, n1, "restored to an earlier state than n", "status")
	web.requireNowhere(t, n1)

	consul.PowerOn()
	for _, n := range nodes {
		waitSays(l, n, "holdfast cluster recover", "status")
	}
	n1.Holdfast("cluster", "recover")
	l.WaitMembers(nodes...)
	undisturbed()
	n1.Holdfast("switch", "web", "--to", "n3")
	require.Greater(t, probe.WaitFor(n3).Token, token)
}

// The snapshot has the last heartbeat of n1, so nothing in Consul looks wrong to it. It is half of the members, and so could evict n2.
func TestAnEvictedNodeGetsNoLeaseFromARestoredConsul(t *testing.T) {
	t.Parallel()
	l, nodes, consul := outsideConsul(t, 2, lab.LongLease)
	n1, n2 := nodes[0], nodes[1]
	web := newService(l, "web", 0)
	probe := web.run(nodes...)
	n1.BlockConsul()
	l.Drop(n1, n2)
	l.Drop(n2, n1)
	snapshot := l.SaveSnapshot()
	probe.WaitFor(n2)
	undisturbed := web.undisturbed(t, n2)

	consul.PowerOff() // or its answers to n1's watches would arrive in the end
	l.Partition(n1, consul)
	consul.PowerOn()
	l.RestoreSnapshot(snapshot)
	n1.UnblockConsul()
	waitSays(l, n1, "no answer from n2", "status")
	keepFor(2 * lab.LongLease)
	require.NotContains(t, n1.Log(), "the lease holds again")
	l.Heal()
	for _, n := range nodes {
		waitSays(l, n, "holdfast cluster recover", "status")
	}
	n1.Holdfast("cluster", "recover")
	l.WaitMembers(nodes...)
	undisturbed()
}

func TestALoneSurvivorGivesWayToAMajorityOnARestoredConsul(t *testing.T) {
	t.Parallel()
	l, nodes, consul := outsideConsul(t, 3, defaultLease)
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	web := newService(l, "web", 0)
	probe := web.run(nodes...)
	n1.PowerOff()
	n2.PowerOff()
	snapshot := l.SaveSnapshot()
	waitObeys(l, n3, "node", "confirm-down", "n1")
	waitObeys(l, n3, "node", "confirm-down", "n2")
	probe.WaitFor(n3)

	l.Partition(n3)
	consul.PowerOff() // or its answers to n3's watches would arrive in the end
	consul.PowerOn()
	l.RestoreSnapshot(snapshot)
	n1.PowerOn()
	n2.PowerOn()
	probe.WaitFor(n1)
	web.requireNowhere(t, n3)
}

func TestASurvivorIsItsOwnMajorityOnceTheOthersAreRemoved(t *testing.T) {
	t.Parallel()
	l, nodes, consul := outsideConsul(t, 3, defaultLease)
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	web := newService(l, "web", 0)
	web.run(nodes...)
	undisturbed := web.undisturbed(t, n1)
	n2.PowerOff()
	n3.PowerOff()
	waitObeys(l, n1, "node", "confirm-down", "n2")
	waitObeys(l, n1, "node", "confirm-down", "n3")
	require.ErrorContains(t, n1.CLI("node", "restart-agent").Err(), "holdfast node remove", "the others would not know of its longer lease")

	n1.Holdfast("node", "remove", "n2")
	n1.Holdfast("node", "remove", "n3")
	n1.Holdfast("node", "restart-agent")
	l.WaitMembers(n1)
	consul.PowerOff()
	keepFor(2 * defaultLease)
	undisturbed()
}

// To n2 and n3 this is an election in which n1 died. The lab fails the test if they start while n1 has its lease.
func TestAMajorityWaitsForTheLeaseThatAYoungSnapshotHides(t *testing.T) {
	t.Parallel()
	l, nodes, consul := outsideConsul(t, 3, lab.LongLease)
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	web := newService(l, "web", 0)
	probe := web.run(nodes...)
	for _, n := range []*lab.Node{n2, n3} {
		n.BlockConsul()
		l.Drop(n1, n)
		l.Drop(n, n1)
	}
	snapshot := l.SaveSnapshot()
	keepFor(lab.LongLease + lab.LongLease/5)

	consul.PowerOff() // or its answers to the others' watches would arrive in the end
	l.Partition(n1)
	consul.PowerOn()
	l.RestoreSnapshot(snapshot)
	n2.UnblockConsul()
	n3.UnblockConsul()
	probe.WaitFor(n2)
	web.requireNowhere(t, n1)
}

func TestAClusterStartsAfterATotalPowerLoss(t *testing.T) {
	t.Parallel()
	l, nodes, _ := outsideConsul(t, 3, defaultLease)
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	web := newService(l, "web", 0)
	probe := web.run(nodes...)
	for _, n := range nodes {
		n.PowerOff()
	}

	t.Log("a majority needs nobody's help")
	n2.PowerOn()
	n3.PowerOn()
	probe.WaitFor(n2)

	t.Log("a lone node needs the operator's word for the others")
	n1.PowerOn()
	l.WaitMembers(nodes...)
	for _, n := range nodes {
		n.PowerOff()
	}
	n1.PowerOn()
	waitSays(l, n1, "no answer from n2, n3", "status")
	n1.Holdfast("node", "confirm-down", "n2")
	waitSays(l, n1, "no answer from n3", "status")
	n1.Holdfast("node", "confirm-down", "n3")
	probe.WaitFor(n1)
}

func TestAClusterFoundedOnAWipedConsulIsHaltedByTheEarlierOne(t *testing.T) {
	t.Parallel()
	l, nodes, consul := outsideConsul(t, 3, lab.LongLease)
	n1, n2, n3 := nodes[0], nodes[1], nodes[2]
	web := newService(l, "web", 0)
	web.run(n2, n1, n3)
	undisturbed := web.undisturbed(t, n2)

	l.Partition(n1, consul)
	n1.PowerOff()
	for _, name := range []string{"view.json", "node.key"} {
		require.NoError(t, os.Remove(filepath.Join(n1.StateDir, name)))
	}
	l.WipeConsul()
	n1.PowerOn()
	l.WaitMembers(n1)
	l.Heal()
	waitSays(l, n1, "n1 was a member of an earlier cluster, whose services still run on n2", "status")
	require.Equal(t, 1, n1.CLI("apply", l.WriteFile("web.conf", web.text(n1))).Status)

	n1.StopAgent()
	waitObeys(l, n2, "cluster", "recover", "--confirm-down", "n1")
	l.WaitMembers(n2, n3)
	undisturbed()
}
