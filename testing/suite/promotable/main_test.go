// Package promotable runs stock promotable OCF agents, with their real servers, in the lab.
package promotable

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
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

// nameNodes has the nodes' names resolve, by which the agents find their primary. The mount is in the sandbox's namespace.
var nameNodes = sync.OnceValue(func() error {
	hosts, err := os.CreateTemp("", "hosts")
	if err != nil {
		return err
	}
	defer os.Remove(hosts.Name())
	_, err = hosts.WriteString("127.0.0.1 localhost\n10.77.0.1 n1\n10.77.0.2 n2\n10.77.0.3 n3\n")
	return errors.Join(err, hosts.Chmod(0o644), hosts.Close(), unix.Mount(hosts.Name(), "/etc/hosts", "", unix.MS_BIND, ""))
})

// newLab has fence devices, which an OCF agent needs to fail over.
func newLab(t *testing.T, programs ...string) *lab.Lab {
	t.Parallel()
	for _, program := range programs {
		sandbox.NeedProgram(t, program)
	}
	require.NoError(t, nameNodes())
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
	// pidFile has the server's process id in its first line.
	pidFile string
	// write goes through the service's address, and may be repeated.
	write func(word string) error
	// read lists a node's words in alphabetical order.
	read func(n *lab.Node) lab.Result
	// takesWrites asks a node's own server.
	takesWrites func(n *lab.Node) bool
	// electsOne is set for an agent that scores only the node which it elects, once there is no primary.
	electsOne bool
	// repair, if set, is what an admin has to do for a primary that has lost power.
	repair func(n *lab.Node)
}

// survive writes a word at first, and after each of a switchover, a crash of the server and a power loss. Every node must get them all.
func (s server) survive(t *testing.T, l *lab.Lab) {
	var words []string
	replicated := func(primary *lab.Node, nodes ...*lab.Node) {
		for _, n := range nodes {
			// MariaDB tries to reconnect once a minute, and an agent may start its server writable, and change that next.
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				result := s.read(n)
				require.Equal(t, strings.Join(words, "\n"), strings.TrimSpace(result.Stdout), result.Stderr)
				require.Equal(t, n == primary, s.takesWrites(n), "whether it takes writes")
				if s.electsOne && n != primary { // or a failover would go by an old election, and not to the furthest replica
					refusal := primary.CLI("switch", "db", "--to", n.Name, "--dry-run")
					require.Contains(t, refusal.Stdout+refusal.Stderr, "no promotion score")
				}
			}, 2*lab.WaitLimit, 250*time.Millisecond, n.Name)
		}
		if !s.electsOne {
			waitHealthy(l, primary, slices.DeleteFunc(nodes, func(n *lab.Node) bool { return n == primary })...)
		}
	}
	write := func(word string) {
		l.WaitOK("a write to be acknowledged", func() error { return s.write(word) })
		words = append(words, word)
	}

	first := l.WaitUp("db")
	replicated(first, l.Except()...)
	write("a")
	replicated(first, l.Except()...)

	second := l.Except(first, l.ConsulLeader())[0]
	first.Holdfast("switch", "db", "--to", second.Name, fmt.Sprint("--accept-data-loss=", s.electsOne))
	l.WaitUp("db", second)
	write("b")
	replicated(second, l.Except()...)

	second.Sh("kill -KILL $(head -1 " + s.pidFile + ")")
	write("c")
	third := l.WaitUp("db")
	replicated(third, l.Except()...)

	third.PowerOff()
	fourth := l.WaitUp("db", l.Except(third)...)
	write("d")
	replicated(fourth, l.Except(third)...)

	third.PowerOn()
	if s.repair != nil {
		s.repair(third)
	}
	replicated(fourth, l.Except()...)
	if !sandbox.Slow() || s.electsOne {
		return
	}

	pid := fourth.Must("head", "-1", s.pidFile)
	fourth.Holdfast("node", "restart-agent")
	write("e")
	replicated(fourth, l.Except()...)
	assert.Equal(t, pid, fourth.Must("head", "-1", s.pidFile), "a restart of holdfast's agent leaves the server alone")
	for i, commands := range [][]string{{"restart db"}, {"stop db", "start db"}, {"stop db --force", "start db"}} {
		for _, command := range commands {
			fourth.Holdfast(strings.Fields(command)...)
		}
		write(string(rune('f' + i)))
		replicated(l.WaitUp("db"), l.Except()...)
	}
}
