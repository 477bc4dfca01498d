package main

import (
	"encoding/json"
	"fmt"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
)

// holdfastPair is two nodes with the managed Consul.
type holdfastPair struct{ holdfastCluster }

// switchConfig is a cluster.conf with the fence agent that Pacemaker gets too.
func switchConfig(t lab.T, l *lab.Lab) string {
	text := "[fence#switch]\nagent = " + peers.ServeSwitch(t, l) + "\n"
	for _, n := range l.Nodes() {
		text += fmt.Sprintf("option.port@%s = %[1]s\n", n.Name)
	}
	return text
}

func (h holdfastPair) settle() (leader *lab.Node) {
	switchOn(h.lab)
	h.lab.WaitRedundant()
	h.awaitServices()
	h.lab.Wait("a Consul leader", func() bool {
		var consul struct{ Nodes []struct{ Name, Role string } }
		_ = json.Unmarshal([]byte(h.lab.Nodes()[0].CLI("cluster", "consul", "-o", "json").Stdout), &consul) // it then has no leader
		for _, node := range consul.Nodes {
			if node.Role == "leader" {
				leader = h.lab.Node(node.Name)
			}
		}
		return leader != nil
	})
	return leader
}

// cutPairsPower strikes a follower and the leader in turn, as the owner of a pair is as often the one as the other.
func cutPairsPower(t *trial) figures { return cutPower(t.number%2 == 1)(t) }
