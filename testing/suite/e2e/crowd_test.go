package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// strangersOf waits until a node names two peers, and returns the other members.
func strangersOf(t *testing.T, l *lab.Lab, n *lab.Node) (strangers []*lab.Node) {
	l.Wait("the terms of "+n.Name, func() bool {
		pair, _, err := n.Consul().KV().Get(consul.DefaultPrefix+string(kv.MemberKey(n.Name)), nil)
		require.NoError(t, err)
		var member cluster.Member
		require.NoError(t, json.Unmarshal(pair.Value, &member))
		strangers = slices.DeleteFunc(l.Except(n), func(other *lab.Node) bool {
			return slices.ContainsFunc(member.Terms.Peers, func(peer cluster.Peer) bool { return peer.Node == other.Name })
		})
		return len(member.Terms.Peers) == 2
	})
	return strangers
}

func TestNodesThatCountOnFewPeers(t *testing.T) {
	t.Parallel()
	flags := []string{"--max-peers", "2"}
	client := lab.NodeConfig{Consul: lab.ConsulClient, AgentFlags: flags}
	l := lab.New(t, lab.Config{
		Nodes: 5, NodeConfig: lab.NodeConfig{AgentFlags: flags}, PerNode: map[string]lab.NodeConfig{"n4": client, "n5": client},
	})
	owner := follower(l)
	l.Apply("cluster", fmt.Sprintf("[stonith#%s]\ncmd = /bin/true\n", owner))
	heir := strangersOf(t, l, owner)[0]
	web := newService(l, "web", 0)
	probe := web.run(owner, heir)
	undisturbed := web.undisturbed(t, owner)

	t.Log("a device that lies is found out by a member that neither sees nor hears the node")
	owner.BlockConsul()
	var lying lab.Result
	l.Wait("the fencing to be tried", func() bool {
		lying = heir.CLI("node", "fence", owner.Name)
		return !strings.Contains(lying.Stderr, "Consul")
	})
	require.Contains(t, lying.Stderr, "still running")
	undisturbed()

	t.Log("that member takes over once the node's own peers have voted")
	owner.PowerOff()
	probe.WaitFor(heir)
	l.Heal()
	owner.PowerOn()
	l.WaitMembers(l.Nodes()...)
}
