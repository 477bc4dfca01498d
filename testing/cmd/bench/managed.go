package main

import (
	"encoding/json"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// managedCluster is a cluster whose agents run Consul, formed with the commands of the manual.
type managedCluster struct{ holdfastCluster }

func (h managedCluster) settle() (leader *lab.Node) {
	switchOn(h.lab)
	if len(h.lab.Nodes()) == 2 {
		h.lab.WaitRedundant()
	}
	h.awaitServices()
	h.lab.Wait("a Consul leader, and a vote for every node", func() bool {
		var consul struct{ Nodes []struct{ Name, Role string } }
		_ = json.Unmarshal([]byte(h.lab.Nodes()[0].CLI("cluster", "consul", "-o", "json").Stdout), &consul) // it then has no leader
		leader = nil
		for _, node := range consul.Nodes {
			if node.Role == "leader" {
				leader = h.lab.Node(node.Name)
			} else if node.Role != "server" {
				return false
			}
		}
		return leader != nil
	})
	return leader
}
