package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// WaitLimit is how long the lab waits for a condition.
	WaitLimit           = time.Minute
	pollInterval        = 25 * time.Millisecond
	longestPollInterval = 500 * time.Millisecond
	logTailLines        = 60
)

// Config describes a lab. The zero value is three nodes, each with a Consul server and an agent.
type Config struct {
	// Nodes is the number of nodes, which are named n1, n2...
	Nodes int
	// NodeConfig applies to every node that has no entry in PerNode.
	NodeConfig
	PerNode map[string]NodeConfig
	// BMC gives each node a [BMC], and an eth1 on a management network that no fault cuts.
	BMC bool
	// OnDisk leaves [Lab.Dir], and so Consul's data and the nodes' state, on the
	// file system of the temporary directory, where a sync takes its real time.
	OnDisk bool
	// LoseUnsynced makes a power loss drop what was not synced to a node's state directory, to [Local]
	// and to Consul's data, as it always does on a [Disk]. It needs root.
	LoseUnsynced bool
	// SampleInterval replaces the 5 ms of [Lab.Observe], which cost a tenth of a processor.
	SampleInterval time.Duration
}

// Lab is a running cluster. It is taken down when its test ends.
type Lab struct {
	// Dir is a directory that the test and all nodes share, in memory unless [Config.OnDisk] is set.
	Dir string

	t       T
	config  Config
	network *network
	closing atomic.Bool

	mu    sync.Mutex
	nodes []*Node
	disks []*Disk
}

var labCount atomic.Int32

// New starts a lab and returns once Consul has a leader and every agent is up.
func New(t T, config Config) *Lab {
	t.Helper()
	if os.Getenv(runVariable) == "" {
		t.Fatalf("lab.New works only under lab.Main or lab.Program")
	}
	l := &Lab{t: t, config: config}
	l.Dir = filepath.Join(os.TempDir(), fmt.Sprintf("%s-%d", os.Getenv(runVariable), labCount.Add(1)))
	l.must(os.Mkdir(l.Dir, 0o755))
	t.Cleanup(l.close)
	if config.OnDisk {
		l.must(os.Chmod(l.Dir, os.ModeSticky|0o777))
	} else {
		l.must(unix.Mount("lab", l.Dir, "tmpfs", 0, "mode=1777"))
	}
	var err error
	l.network, err = newNetwork()
	l.must(err)

	for i := range cmp.Or(config.Nodes, 3) {
		name := fmt.Sprintf("n%d", i+1)
		nodeConfig, special := config.PerNode[name]
		if !special {
			nodeConfig = config.NodeConfig
		}
		l.addMachine(name, name, nodeConfig)
	}
	for _, n := range l.Nodes() {
		l.must(n.powerOn(n.startConsul))
	}
	if len(l.consulServers()) > 0 {
		l.WaitConsul()
	}
	l.formCluster()
	return l
}

// Nodes lists every machine, on or off, oldest first.
func (l *Lab) Nodes() []*Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.nodes)
}

// Node finds a node by name. A clone is "NAME-clone".
func (l *Lab) Node(name string) *Node {
	l.t.Helper()
	found := l.nodesWhere(func(n *Node) bool { return n.label == name })
	if len(found) == 0 {
		l.t.Fatalf("the lab has no node %q", name)
	}
	return found[0]
}

// Except lists the other nodes.
func (l *Lab) Except(nodes ...*Node) []*Node {
	return l.nodesWhere(func(n *Node) bool { return !slices.Contains(nodes, n) })
}

func (l *Lab) nodesWhere(keep func(*Node) bool) []*Node {
	return slices.DeleteFunc(l.Nodes(), func(n *Node) bool { return !keep(n) })
}

// Binary returns the path of holdfast, a driver, a program of testing/cmd or anything on PATH.
func (l *Lab) Binary(name string) string {
	l.t.Helper()
	path, err := exec.LookPath(name)
	l.must(err)
	return path
}

// WriteFile puts an executable file in [Lab.Dir] and returns its path. The
// indentation of the text's first line is taken off every line.
func (l *Lab) WriteFile(name, text string) string {
	l.t.Helper()
	text = strings.TrimLeft(text, "\n")
	indent := text[:len(text)-len(strings.TrimLeft(text, "\t "))]
	text = strings.ReplaceAll(text[len(indent):], "\n"+indent, "\n")
	path := filepath.Join(l.Dir, name)
	l.must(os.MkdirAll(filepath.Dir(path), 0o755))
	l.must(os.WriteFile(path, []byte(strings.TrimRight(text, "\t\n")+"\n"), 0o755))
	return path
}

// Wait returns once the condition holds, and fails the test after [WaitLimit].
func (l *Lab) Wait(what string, condition func() bool) {
	l.t.Helper()
	l.WaitOK(what, func() error {
		if condition() {
			return nil
		}
		return errors.New("it did not happen")
	})
}

// WaitOK is [Lab.Wait] for a condition that can say why it does not hold.
func (l *Lab) WaitOK(what string, attempt func() error) {
	l.t.Helper()
	l.WaitOKWithin(WaitLimit, what, attempt)
}

// WaitOKWithin is [Lab.WaitOK] for what may take longer than [WaitLimit].
func (l *Lab) WaitOKWithin(limit time.Duration, what string, attempt func() error) {
	l.t.Helper()
	for deadline := time.Now().Add(limit); ; {
		began := time.Now()
		err := attempt()
		if err == nil {
			return
		}
		if cause := l.t.Context().Err(); cause != nil || time.Now().After(deadline) {
			l.t.Fatalf("waiting for %s: %v", what, cmp.Or(cause, err))
		}
		// An attempt that runs a program costs processor time, which the nodes need more.
		time.Sleep(min(max(pollInterval, 5*time.Since(began)), longestPollInterval))
	}
}

func (l *Lab) must(err error) {
	if err != nil {
		l.t.Helper()
		l.t.Fatalf("lab: %v", err)
	}
}

func (l *Lab) close() {
	l.closing.Store(true)
	var errs []error
	for _, n := range l.Nodes() {
		errs = append(errs, n.powerOff())
	}
	if l.t.Failed() {
		l.printLogs()
	}
	for _, disk := range l.disks {
		disk.close()
	}
	for _, n := range l.Nodes() {
		for _, v := range n.volumes {
			errs = append(errs, unix.Unmount(v.dir, unix.MNT_DETACH), v.loop.Close())
		}
	}
	if l.network != nil {
		l.network.close()
	}
	if !l.config.OnDisk {
		errs = append(errs, unix.Unmount(l.Dir, unix.MNT_DETACH))
	}
	errs = append(errs, os.RemoveAll(l.Dir))
	if err := errors.Join(errs...); err != nil {
		l.t.Errorf("taking the lab down: %v", err)
	}
}

func (l *Lab) printLogs() {
	for _, n := range l.Nodes() {
		name, limit := "holdfast", logTailLines
		if n.Log() == "" {
			name, limit = "consul", logTailLines/4
		}
		if lines := slices.Collect(strings.Lines(n.LogOf(name))); len(lines) > 0 {
			l.t.Logf("--- %s on %s ---\n%s", name, n, strings.Join(lines[max(0, len(lines)-limit):], ""))
		}
	}
}
