package lab_test

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func put(t *testing.T, n *lab.Node, value string) {
	t.Helper()
	_, err := n.Consul().KV().Put(&api.KVPair{Key: "key", Value: []byte(value)}, nil)
	require.NoError(t, err)
}

func get(t *testing.T, n *lab.Node) string {
	t.Helper()
	pair, _, err := n.Consul().KV().Get("key", nil)
	require.NoError(t, err)
	if pair == nil {
		return ""
	}
	return string(pair.Value)
}

func TestConsulElectsAfterFaults(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{NoAgent: true}})
	old := l.ConsulLeader()
	put(t, old, "kept")
	old.PowerOff()
	require.Equal(t, "kept", get(t, l.ConsulLeader()))
	old.PowerOn()
	l.WaitConsul()

	old = l.ConsulLeader()
	old.Isolate()
	require.NotSame(t, old, l.ConsulLeader())
	l.Heal()
	l.WaitConsul()
}

func TestChosenNodeLeadsConsul(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{NoAgent: true}})
	chosen := l.Except(l.ConsulLeader())[0]
	l.MakeConsulLeader(chosen)
	require.Same(t, chosen, l.ConsulLeader())
}

func TestConsulIsRestoredAndWiped(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{PerNode: map[string]lab.NodeConfig{
		"n1": {NoAgent: true}, "n2": {NoAgent: true, Consul: lab.ConsulClient}, "n3": bareNode,
	}})
	put(t, l.Node("n2"), "old")
	snapshot := l.SaveSnapshot()
	put(t, l.Node("n3"), "new")
	l.RestoreSnapshot(snapshot)
	require.Equal(t, "old", get(t, l.Node("n3")))
	l.WipeConsul()
	require.Empty(t, get(t, l.Node("n2")))
}
