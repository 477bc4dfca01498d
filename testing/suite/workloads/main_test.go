// Package workloads runs real programs, and a driver of another module's, in the lab.
package workloads

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const floatingIP = "10.77.0.100"

// fencedLab has fence devices, since none of these workloads moves on the lease alone.
// It also returns a node that does not lead Consul, whose loss then costs no election.
func fencedLab(t *testing.T) (*lab.Lab, *lab.Node) {
	l := lab.New(t, lab.Config{BMC: true})
	l.Apply("cluster", l.FenceConfig())
	return l, l.Except(l.ConsulLeader())[0]
}

// highlyAvailable is the head of a service file that prefers one node.
func highlyAvailable(l *lab.Lab, first *lab.Node) string {
	others := l.Except(first)
	return fmt.Sprintf("[DEFAULT]\nnodes = %s %s %s\norchestrate = ha\nrecovery = restart\n", first, others[0], others[1])
}

// waitSays waits until the output of a holdfast command has a text.
func waitSays(l *lab.Lab, n *lab.Node, text string, args ...string) {
	l.WaitOK(fmt.Sprintf("`holdfast %s` to say %q", strings.Join(args, " "), text), func() error {
		if result := n.CLI(args...); !strings.Contains(result.Stdout, text) {
			return fmt.Errorf("it says:\n%s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}
