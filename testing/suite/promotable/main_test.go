// Package promotable runs stock promotable OCF agents, with their real servers, in the lab.
package promotable

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	agents     = "/usr/lib/ocf/resource.d/"
	floatingIP = "10.77.0.100"
	dataDir    = lab.Local + "/db"
)

// newLab has fence devices, which an OCF agent needs to fail over, and names that resolve, by which the agents find their primary.
func newLab(t *testing.T, programs ...string) *lab.Lab {
	for _, program := range programs {
		sandbox.NeedProgram(t, program)
	}
	hosts := filepath.Join(t.TempDir(), "hosts")
	require.NoError(t, os.WriteFile(hosts, []byte("127.0.0.1 localhost\n10.77.0.1 n1\n10.77.0.2 n2\n10.77.0.3 n3\n"), 0o644))
	require.NoError(t, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, "")) // in the sandbox's mount namespace
	t.Cleanup(func() { _ = unix.Unmount("/etc/hosts", unix.MNT_DETACH) })
	// A lease that lapsed by itself would crash a primary, from which not every agent recovers.
	l := lab.New(t, lab.WithLongLease(lab.Config{BMC: true}))
	l.Apply("cluster", l.FenceConfig())
	l.Observe(lab.Address(floatingIP))
	t.Cleanup(func() {
		for _, n := range l.Nodes() {
			if t.Failed() {
				log, _ := os.ReadFile(n.StateDir + "/logs/db/app#1.log")
				t.Logf("the agent's output on %s:\n%s", n, log[max(0, len(log)-6000):])
			}
		}
	})
	return l
}

func serviceFile(agent, params string) string {
	return fmt.Sprintf(`[DEFAULT]
nodes = n1 n2 n3
orchestrate = ha
[ip#1]
name = %s
[app#1]
type = ocf
agent = %s
promotable = true
instance = db
params = %s
check_interval = 5s
timeout = 2m
`, floatingIP, agent, params)
}

// waitHealthy waits until a primary sees that each of these nodes could take over.
func waitHealthy(l *lab.Lab, primary *lab.Node, replicas ...*lab.Node) {
	l.WaitOK(fmt.Sprint("healthy replicas on ", replicas), func() error {
		var status struct {
			Services []struct {
				Instances []struct {
					Node     string
					Replicas []struct {
						Healthy   bool
						Following string
					}
				}
			}
		}
		raw := primary.Status().Raw
		if err := json.Unmarshal(raw, &status); err != nil {
			return err
		}
		var healthy []string
		for _, service := range status.Services {
			for _, in := range service.Instances {
				if len(in.Replicas) == 1 && in.Replicas[0].Healthy && in.Replicas[0].Following == primary.Name {
					healthy = append(healthy, in.Node)
				}
			}
		}
		if slices.ContainsFunc(replicas, func(n *lab.Node) bool { return !slices.Contains(healthy, n.Name) }) {
			return fmt.Errorf("the status is %s", raw)
		}
		return nil
	})
}

// server is a replicated store of words.
type server struct {
	// write goes through the service's address, and may be repeated.
	write func(word string) error
	// read lists a node's words in alphabetical order.
	read func(n *lab.Node) lab.Result
	// takesWrites asks a node's own server.
	takesWrites func(n *lab.Node) bool
	// repair, if set, is what an admin has to do for a primary that has lost power.
	repair func(n *lab.Node)
}

// switchOverAndLosePower writes a word under each of three primaries. Every node must end up with all three.
func (s server) switchOverAndLosePower(t *testing.T, l *lab.Lab) {
	var words []string
	replicated := func(primary *lab.Node, nodes ...*lab.Node) {
		for _, n := range nodes {
			l.WaitOK(fmt.Sprint(n, " to have ", words), func() error {
				if result := s.read(n); !slices.Equal(strings.Fields(result.Stdout), words) {
					return fmt.Errorf("it says %q %s", result.Stdout, result.Stderr)
				}
				return nil
			})
			require.Equal(t, n == primary, s.takesWrites(n), n.Name)
		}
		waitHealthy(l, primary, slices.DeleteFunc(nodes, func(n *lab.Node) bool { return n == primary })...)
	}
	write := func(word string) {
		l.WaitOK("a write to be acknowledged", func() error { return s.write(word) })
		words = append(words, word)
	}

	first := l.WaitUp("db")
	waitHealthy(l, first, l.Except(first)...)
	write("a")
	replicated(first, l.Except()...)

	second := l.Except(first, l.ConsulLeader())[0]
	first.Holdfast("switch", "db", "--to", second.Name)
	l.WaitUp("db", second)
	write("b")
	replicated(second, l.Except()...)

	second.PowerOff()
	third := l.WaitUp("db", l.Except(second)...)
	write("c")
	replicated(third, l.Except(second)...)

	second.PowerOn()
	if s.repair != nil {
		s.repair(second)
	}
	replicated(third, l.Except()...)
	t.Log(third.Holdfast("events"))
}
