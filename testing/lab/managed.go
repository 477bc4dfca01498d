package lab

import (
	"encoding/json"
	"net"
	"regexp"
)

var joinCommand = regexp.MustCompile(`holdfast cluster join .*`)

// formManagedCluster gives the commands of the manual.
func (l *Lab) formManagedCluster(nodes []*Node) {
	l.t.Helper()
	founder := nodes[0]
	founder.Holdfast("cluster", "init", "--node", founder.Name, "--listen", net.JoinHostPort(founder.IP, AgentPort))
	founder.StartAgent()
	l.WaitMembers(founder)
	for _, n := range nodes[1:] {
		n.Sh(joinCommand.FindString(founder.Holdfast("node", "allow", n.Name, n.Holdfast("node", "key"))))
		n.StartAgent()
	}
	l.WaitMembers(nodes...)
}

// Redundant reports whether the node is one of a pair that could do without either.
func (s Status) Redundant() bool {
	var status struct{ Pair struct{ State string } }
	return json.Unmarshal(s.Raw, &status) == nil && status.Pair.State == "redundant"
}

// WaitRedundant waits until both nodes of a pair say so.
func (l *Lab) WaitRedundant() {
	l.t.Helper()
	for _, n := range l.Nodes() {
		n.WaitStatus("a redundant pair", Status.Redundant)
	}
}
