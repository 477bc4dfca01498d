package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestCommitsOutliveARestoreThatOnlyThePrimaryWouldNotice(t *testing.T) {
	s := newStory(t, lab.WithLongLease(lab.Config{
		Nodes: 4, NodeConfig: lab.NodeConfig{Consul: lab.NoConsul}, PerNode: map[string]lab.NodeConfig{"n4": {NoAgent: true}},
	}))
	n1, n2, n3 := s.Node("n1"), s.Node("n2"), s.Node("n3")
	require.Equal(t, n1, s.provision(head+database.Resources(vip, ""), 2))

	t.Log("The primary goes on alone, and Consul then loses the record of that.")
	for _, n := range []*lab.Node{n2, n3} {
		n.BlockConsul()
	}
	snapshot := s.SaveSnapshot()
	n2.PowerOff()
	n3.PowerOff()
	s.awaitSays(n1, "most members are silent", "events")
	s.settle(0)
	s.writer.Await(n1)
	n1.PowerOff()
	s.RestoreSnapshot(snapshot)
	for _, n := range []*lab.Node{n2, n3} {
		n.PowerOn()
		n.UnblockConsul()
	}
	s.awaitSays(n2, "n1 has not been seen since the other nodes came back", "status", "db")

	t.Log("It tells the others when it is back.")
	n1.PowerOn()
	for _, n := range []*lab.Node{n1, n2, n3} {
		s.awaitSays(n, "holdfast cluster recover", "status")
	}
	n1.Holdfast("cluster", "recover")
	require.Equal(t, n1, s.settle(2))
	s.requireNoLoss()

	t.Log("After a plain loss of power, the operator's word lets a replica take over.")
	for _, n := range []*lab.Node{n1, n2, n3} {
		n.PowerOff()
	}
	n2.PowerOn()
	n3.PowerOn()
	s.awaitSays(n2, "holdfast node confirm-down n1", "status", "db")
	n2.Holdfast("node", "confirm-down", "n1")
	s.settle(1)
	s.requireNoLoss()
}
