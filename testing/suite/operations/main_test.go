// Package operations tests what surrounds a cluster: access, monitoring and installation.
package operations

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	webIP       = "10.77.0.100"
	webEndpoint = webIP + ":8080"
)

// web prefers the nodes in the order given.
func web(program string, nodes ...*lab.Node) string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	return fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\nrecovery = restart\n%s[ip#1]\nname = %s\n"+
		"[app#1]\ntype = simple\nstart = %s\n",
		strings.Join(names, " "), lab.LeaseSuffices(), webIP, program)
}

// leaderLast orders the nodes so that losing the first costs Consul no election.
func leaderLast(l *lab.Lab) []*lab.Node {
	leader := l.ConsulLeader()
	return append(l.Except(leader), leader)
}

// sh runs a script outside any node.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func checkout(t *testing.T) string {
	t.Helper()
	dir, err := lab.Checkout()
	require.NoError(t, err)
	return dir
}

func contains(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("%q is not in:\n%s", part, text)
	}
	return nil
}
