package peers

import (
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	// sharedDir is under [lab.Lab.Dir], and ownDir under each node's [lab.Local].
	sharedDir = "pacemaker"
	ownDir    = "pacemaker"
)

// PacemakerConfig is what differs from Pacemaker's defaults, besides these:
// resources stay where they are, a fenced node stays off, and a new cluster
// elects its coordinator after 1 s instead of 20 and fences nobody for being late.
type PacemakerConfig struct {
	// Token is corosync's token timeout, or 0 for its default.
	Token time.Duration
	// Hasty is for tests, not for comparisons: links come up sooner, and Pacemaker
	// does not slow down under the machine's load, which namespaces do not hide.
	Hasty       bool
	Primitives  []Primitive
	Groups      []Group
	Promotables []Promotable
}

// Pacemaker is a cluster of all nodes of a lab. It needs root.
type Pacemaker struct {
	t   lab.T
	lab *lab.Lab
}

// StartPacemaker returns once the resources have started.
func StartPacemaker(t lab.T, l *lab.Lab, config PacemakerConfig) *Pacemaker {
	t.Helper()
	p := &Pacemaker{t: t, lab: l}
	type node struct {
		ID       int
		Name, IP string
	}
	cluster := struct {
		PacemakerConfig
		Nodes  []node
		Fences []Primitive
	}{PacemakerConfig: config, Fences: p.fenceDevices()}
	for i, n := range l.Nodes() {
		cluster.Nodes = append(cluster.Nodes, node{ID: i + 1, Name: n.Name, IP: n.IP})
	}
	l.WriteFile(sharedDir+"/etc/corosync.conf", render(t, "corosync.conf", cluster))
	l.WriteFile(sharedDir+"/cib.xml", render(t, "cib.xml", cluster))
	l.WriteFile(sharedDir+"/ocf/lab/program", render(t, "program.sh", cluster))
	ServeSwitch(t, l)
	logOnFailure(t, l, "Pacemaker", func(n *lab.Node) string { return n.LogOf("setpriv") + p.notices(n) })
	p.Start(l.Nodes()...)
	p.WaitIdle()
	return p
}

// Start starts corosync and Pacemaker again on nodes that have booted or were stopped.
func (p *Pacemaker) Start(nodes ...*lab.Node) {
	p.t.Helper()
	places := struct{ Own, Shared string }{filepath.Join(lab.Local, ownDir), filepath.Join(p.lab.Dir, sharedDir)}
	for _, n := range nodes {
		n.Sh(render(p.t, "pacemaker-node.sh", places))
		startDaemon(n, "corosync", "-f")
	}
	for _, n := range nodes {
		p.lab.WaitOK("corosync's quorum on "+n.Name, func() error { return n.Run("corosync-quorumtool", "-s").Err() })
		startDaemon(n, "pacemakerd")
	}
}

// Stop shuts Pacemaker down on all nodes, and then corosync, as their units would. The coordinator
// goes last, as a node that loses it while shutting down can hang in the election.
func (p *Pacemaker) Stop() {
	p.t.Helper()
	coordinator := p.WaitIdle()
	p.terminate("pacemakerd", p.lab.Except(coordinator)...)
	p.terminate("pacemakerd", coordinator)
	p.terminate("corosync", p.lab.Nodes()...)
}

func (p *Pacemaker) terminate(program string, nodes ...*lab.Node) {
	p.t.Helper()
	for _, n := range nodes {
		n.Process(program).Signal(unix.SIGTERM)
	}
	for _, n := range nodes {
		waitGone(p.lab, n, n.Processes(program))
	}
}

// Daemons lists the processes of corosync and Pacemaker on a node.
func (p *Pacemaker) Daemons(n *lab.Node) []lab.Process {
	return slices.DeleteFunc(n.Processes(""), func(process lab.Process) bool {
		program := filepath.Base(process.Args[0])
		return program != "corosync" && !strings.HasPrefix(program, "pacemaker")
	})
}

// Log is all that Pacemaker has logged on a node, over all boots.
func (p *Pacemaker) Log(n *lab.Node) string {
	text, _ := os.ReadFile(n.LocalPath(ownDir + "/log/pacemaker/pacemaker.log"))
	return string(text)
}

func (p *Pacemaker) notices(n *lab.Node) string {
	lines := slices.Collect(strings.Lines(p.Log(n)))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "info: ") }), "")
}

// WaitIdle waits until every node that runs Pacemaker is online and nothing is
// left to do. It returns the coordinator, which Pacemaker calls the DC.
func (p *Pacemaker) WaitIdle() (coordinator *lab.Node) {
	p.t.Helper()
	p.lab.WaitOK("Pacemaker to be idle", func() (err error) {
		if coordinator, err = p.idleCoordinator(); err != nil {
			time.Sleep(200 * time.Millisecond) // its tools are costly to poll
		}
		return err
	})
	return coordinator
}

func (p *Pacemaker) idleCoordinator() (*lab.Node, error) {
	members := slices.DeleteFunc(p.lab.Nodes(), func(n *lab.Node) bool { return len(p.Daemons(n)) == 0 })
	if len(members) == 0 {
		return nil, errors.New("it runs nowhere")
	}
	output := members[0].Run("crm_mon", "--output-as", "xml", "--exclude", "all", "--include", "dc,nodes")
	type node struct {
		Name        string `xml:"name,attr"`
		Online      bool   `xml:"online,attr"`
		Pending     bool   `xml:"pending,attr"`
		Coordinator bool   `xml:"is_dc,attr"`
	}
	var status struct {
		Nodes []node `xml:"nodes>node"`
	}
	if err := errors.Join(output.Err(), xml.Unmarshal([]byte(output.Stdout), &status)); err != nil {
		return nil, err
	}
	online := slices.DeleteFunc(status.Nodes, func(n node) bool { return !n.Online || n.Pending })
	i := slices.IndexFunc(online, func(n node) bool { return n.Coordinator })
	if i < 0 || len(online) != len(members) {
		return nil, fmt.Errorf("%v are not all online under a coordinator:\n%s", members, output.Stdout)
	}
	coordinator := p.lab.Node(online[i].Name)
	if state := coordinator.Run("crmadmin", "--status", coordinator.Name); !strings.Contains(state.Stdout, "S_IDLE") {
		return nil, errors.New(state.Stdout + state.Stderr)
	}
	return coordinator, nothingPending(coordinator)
}

// nothingPending asks the scheduler, since the coordinator is also idle just before
// it notices a change. `crm_resource --wait` would do the same, after sleeping for 2 s.
func nothingPending(n *lab.Node) error {
	const path = "/run/transition.xml"
	if err := n.Run("crm_simulate", "--live-check", "--quiet", "--save-graph", path).Err(); err != nil {
		return err
	}
	graph, err := os.ReadFile(n.Path(path))
	if err == nil && strings.Contains(string(graph), "<synapse") {
		return fmt.Errorf("actions are pending:\n%s", graph)
	}
	return err
}
