package lab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// AgentPort is where agents listen for each other.
const AgentPort = "7420"

// LongLease outlasts a crash of the agent, or a stall, on a machine that is overloaded. The default lease may not.
const LongLease = 10 * time.Second

// WithLongLease gives the agents [LongLease], for a test in which no lease may lapse by itself. It slows only takeovers.
func WithLongLease(config Config) Config {
	config.AgentFlags = append(slices.Clone(config.AgentFlags), "--lease", LongLease.String())
	return config
}

// Status is the output of `holdfast status -o json`.
type Status struct {
	Nodes    []NodeStatus    `json:"nodes"`
	Services []ServiceStatus `json:"services"`
	// Raw is the whole output, for the fields that are not above.
	Raw json.RawMessage `json:"-"`
}

// NodeStatus is a node in [Status].
type NodeStatus struct {
	Name  string `json:"name"`
	State string `json:"state"`
}

// ServiceStatus is a service in [Status].
type ServiceStatus struct {
	Name      string   `json:"name"`
	Status    string   `json:"status"`
	RunningOn []string `json:"running_on"`
}

// Node returns the zero value for a node that is not listed.
func (s Status) Node(name string) NodeStatus {
	return first(s.Nodes, func(n NodeStatus) bool { return n.Name == name })
}

// Service returns the zero value for a service that is not listed.
func (s Status) Service(name string) ServiceStatus {
	return first(s.Services, func(service ServiceStatus) bool { return service.Name == name })
}

func first[E any](list []E, matches func(E) bool) (found E) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i]
	}
	return found
}

// CLI runs holdfast on the node, whatever comes of it.
func (n *Node) CLI(args ...string) Result { return n.Run("holdfast", args...) }

// lagging matches the refusals of an agent that has yet to see what was done through another, or to reach Consul again.
var lagging = regexp.MustCompile(`there is no service|is under way; wait|it is not running, so|; nothing was changed`)

// Holdfast runs a holdfast command that has to succeed, and returns its output. It is repeated while the agent's view lags.
func (n *Node) Holdfast(args ...string) string {
	n.lab.t.Helper()
	var result Result
	command := fmt.Sprintf("%s: holdfast %s", n, strings.Join(args, " "))
	n.lab.WaitOK(command, func() error {
		if result = n.CLI(args...); lagging.MatchString(result.Stdout + result.Stderr) {
			return result.Err()
		}
		return nil
	})
	if err := result.Err(); err != nil {
		n.lab.t.Fatalf("%s: %v", command, err)
	}
	return strings.TrimSpace(result.Stdout)
}

// Holdfast is [Node.Holdfast] on the first node whose agent runs.
func (l *Lab) Holdfast(args ...string) string {
	l.t.Helper()
	return l.anyAgent().Holdfast(args...)
}

// Apply applies a service file, which may be indented as for [Lab.WriteFile].
func (l *Lab) Apply(service, text string) string {
	l.t.Helper()
	return l.Holdfast("apply", l.WriteFile(service+".conf", text))
}

// TryStatus asks the node's agent once.
func (n *Node) TryStatus() (Status, error) {
	result := n.CLI("status", "-o", "json")
	if err := result.Err(); err != nil {
		return Status{}, err
	}
	status := Status{Raw: []byte(result.Stdout)}
	err := json.Unmarshal(status.Raw, &status)
	return status, err
}

// Status is the view of the node's agent, once that answers.
func (n *Node) Status() Status {
	n.lab.t.Helper()
	return n.WaitStatus("an answer", func(Status) bool { return true })
}

// WaitStatus waits until the view of the node's agent meets a condition.
func (n *Node) WaitStatus(what string, condition func(Status) bool) (status Status) {
	n.lab.t.Helper()
	n.lab.WaitOK(fmt.Sprintf("%s in the status on %s", what, n), func() (err error) {
		if status, err = n.TryStatus(); err == nil && !condition(status) {
			return errors.New(string(status.Raw))
		}
		return err
	})
	return status
}

// WaitUp waits until a service is up on just one node, and returns that. It must
// be one of those given, or by default any whose agent runs. Only they are asked,
// so name the nodes to leave out one that is frozen or cut off.
func (l *Lab) WaitUp(service string, on ...*Node) (owner *Node) {
	l.t.Helper()
	if len(on) == 0 {
		on = l.agents()
	}
	l.WaitOK(fmt.Sprintf("%s to be up on one of %v", service, on), func() error {
		last := errors.New("no agent runs")
		for _, n := range on {
			status, err := n.TryStatus()
			if err != nil {
				last = err
				continue
			}
			last = errors.New(string(status.Raw))
			if s := status.Service(service); s.Status == "up" && len(s.RunningOn) == 1 {
				if owner = first(on, func(n *Node) bool { return n.Name == s.RunningOn[0] && n.IsOn() }); owner != nil {
					return nil
				}
			}
			break
		}
		return last
	})
	return owner
}

// WaitMembers waits until each of these nodes sees them all "up". By default
// they are all whose agent runs.
func (l *Lab) WaitMembers(nodes ...*Node) {
	l.t.Helper()
	if len(nodes) == 0 {
		nodes = l.agents()
	}
	for _, viewer := range nodes {
		viewer.WaitStatus(fmt.Sprintf("%v to be up", nodes), func(s Status) bool {
			return !slices.ContainsFunc(nodes, func(n *Node) bool { return s.Node(n.Name).State != "up" })
		})
	}
}

// Admit puts a node on the allow list, through another.
func (l *Lab) Admit(n *Node) {
	l.t.Helper()
	member := first(l.agents(), func(other *Node) bool { return other != n })
	if member == nil {
		l.t.Fatalf("no agent runs that could admit %s", n)
	}
	member.Holdfast("node", "allow", n.Name, n.Holdfast("node", "key", "--state-dir", n.StateDir))
}

// StartAgent starts the agent again, without waiting for it.
func (n *Node) StartAgent() {
	n.lab.t.Helper()
	n.lab.must(n.startAgent())
}

// StopAgent sends the agent SIGTERM and waits for it to end.
func (n *Node) StopAgent() {
	n.lab.t.Helper()
	for _, agent := range n.Processes("holdfast", "agent") {
		agent.Signal(unix.SIGTERM)
		n.lab.Wait("the agent to end on "+n.label, func() bool { return !agent.Alive() })
	}
}

func (n *Node) startAgent() error {
	args := []string{"agent", "--state-dir", n.StateDir}
	if n.Config.Consul != ManagedConsul {
		args = append(args, "--node", n.Name, "--listen", net.JoinHostPort(n.IP, AgentPort), "--consul", n.consulAddress())
	}
	return n.start(cmp.Or(n.Config.AgentBinary, "holdfast"), append(args, n.Config.AgentFlags...)...)
}

func (l *Lab) agents() []*Node {
	return l.nodesWhere(func(n *Node) bool { return len(n.Processes("holdfast", "agent")) > 0 })
}

func (l *Lab) anyAgent() *Node {
	l.t.Helper()
	agents := l.agents()
	if len(agents) == 0 {
		l.t.Fatalf("no agent runs")
	}
	return agents[0]
}

func (l *Lab) formCluster() {
	l.t.Helper()
	nodes := l.nodesWhere(func(n *Node) bool { return !n.Config.NoAgent })
	if len(nodes) == 0 {
		return
	}
	if nodes[0].Config.Consul == ManagedConsul {
		l.formManagedCluster(nodes)
		return
	}
	nodes[0].StartAgent()
	l.WaitMembers(nodes[0])
	for _, n := range nodes[1:] {
		l.Admit(n)
		n.StartAgent()
	}
	l.WaitMembers(nodes...)
}
