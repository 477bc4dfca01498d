package lab

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// Local is a directory whose contents differ on each node and last through
// reboots. It is the place for mount points.
const Local = "/run/local"

// NodeConfig describes a node.
type NodeConfig struct {
	Consul ConsulRole
	// NoAgent leaves holdfast out, unless the test calls [Node.StartAgent].
	NoAgent bool
	// AgentBinary is the holdfast that runs as the agent, by default the one on PATH.
	AgentBinary string
	// AgentFlags are added to `holdfast agent`.
	AgentFlags []string
	// Env is added to the environment of all that the lab starts on the node.
	Env []string
	// StateSize limits the state directory to so many bytes, for [Node.FillStateDir].
	StateSize int
}

// Node is one machine.
type Node struct {
	// Name is the host name, and the agent's.
	Name string
	// IP and IP6 are the addresses of eth0.
	IP, IP6 string
	// StateDir is the agent's state directory, for the test as for the node.
	StateDir string
	// Config is read whenever something is started, so a test may change flags and environment.
	Config NodeConfig
	// BMC is nil unless [Config.BMC] is set.
	BMC *BMC

	lab   *Lab
	label string // unlike Name, unique
	host  int
	id    uuid.UUID
	dir   string

	volumes []volume

	power   sync.Mutex // held while going on or off
	current atomic.Pointer[boot]
}

func (n *Node) String() string { return n.label }

// MAC is the hardware address of eth0.
func (n *Node) MAC() net.HardwareAddr { return serviceNet.mac(n.host) }

func (l *Lab) addMachine(name, label string, config NodeConfig) *Node {
	l.t.Helper()
	n := &Node{Name: name, Config: config, lab: l, label: label, id: uuid.New(), dir: filepath.Join(l.Dir, label)}
	n.host = len(l.Nodes()) + 1
	n.IP, n.IP6 = serviceNet.ip(n.host), serviceNet.ip6(n.host)
	n.StateDir = filepath.Join(n.dir, "state")
	l.must(os.Mkdir(n.dir, 0o755))
	l.must(os.Mkdir(n.StateDir, 0o755))
	l.must(os.Mkdir(n.LocalPath(""), 0o755))
	l.must(os.WriteFile(filepath.Join(n.dir, "machine-id"), fmt.Appendf(nil, "%x\n", n.id[:]), 0o444))
	if config.StateSize > 0 {
		l.must(unix.Mount("state", n.StateDir, "tmpfs", 0, fmt.Sprintf("mode=755,size=%d", config.StateSize)))
	}
	if l.config.LoseUnsynced {
		n.addVolumes()
	}
	if l.config.BMC {
		n.BMC = newBMC(n)
	}
	for _, disk := range l.allDisks() {
		disk.attach(n)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = append(l.nodes, n)
	return n
}

// AddNode adds a machine that is off. Follow with [Node.PowerOn] and [Lab.Admit].
func (l *Lab) AddNode(name string, config NodeConfig) *Node {
	l.t.Helper()
	return l.addMachine(name, name, config)
}

// Clone adds a machine, still off, with this node's name and a copy of its state
// directory. It has its own addresses and machine id, and a Consul client.
func (n *Node) Clone() *Node {
	l := n.lab
	l.t.Helper()
	config := n.Config
	if config.Consul == ConsulServer {
		config.Consul = ConsulClient
	}
	clone := l.addMachine(n.Name, n.label+"-clone", config)
	// A file may vanish under the copy while the agent runs.
	l.WaitOK("a copy of the state directory", func() error {
		return exec.CommandContext(l.t.Context(), "cp", "-af", n.StateDir+"/.", clone.StateDir).Run()
	})
	return clone
}

// LocalPath is where the test finds what the node has under [Local], whether it
// is on or off. It does not show the node's mounts; [Node.Path] does.
func (n *Node) LocalPath(name string) string { return filepath.Join(n.dir, "local", name) }

// Path is where the test finds a running node's file. Keep no such file open:
// that would keep its mount busy.
func (n *Node) Path(path string) string {
	n.lab.t.Helper()
	return n.running().path(path)
}

// FillStateDir uses up the space that [NodeConfig.StateSize] allows, until free is called.
func (n *Node) FillStateDir() (free func()) {
	l := n.lab
	l.t.Helper()
	if n.Config.StateSize == 0 {
		l.t.Fatalf("FillStateDir needs NodeConfig.StateSize")
	}
	ballast := filepath.Join(n.StateDir, "ballast")
	_ = os.WriteFile(ballast, make([]byte, n.Config.StateSize), 0o600) // it is meant to run out
	return func() { l.must(os.Remove(ballast)) }
}

// Log is all that the node's agent and guard have printed, over all boots.
func (n *Node) Log() string { return n.LogOf("holdfast") }

// LogOf is all that a program has printed that the lab or [Node.Start] started.
func (n *Node) LogOf(program string) string {
	text, _ := os.ReadFile(n.logPath(program))
	return string(text)
}

// WaitLog waits until [Node.Log] has the text.
func (n *Node) WaitLog(text string) {
	n.lab.t.Helper()
	n.lab.Wait(fmt.Sprintf("%s to log %q", n, text), func() bool { return strings.Contains(n.Log(), text) })
}

func (n *Node) logPath(program string) string {
	return filepath.Join(n.dir, filepath.Base(program)+".log")
}

func (n *Node) running() *boot {
	n.lab.t.Helper()
	b := n.current.Load()
	if b == nil {
		n.lab.t.Fatalf("%s is off", n)
	}
	return b
}

// IsOn reports whether the node has power.
func (n *Node) IsOn() bool { return n.current.Load() != nil }

// PowerOn boots the node and starts Consul and the agent, without waiting for them.
func (n *Node) PowerOn() {
	n.lab.t.Helper()
	n.lab.must(n.powerOn(n.startDaemons))
}

// PowerOff cuts the power: nothing says goodbye, and what was not synced to a [Disk] is lost. See also [Config.LoseUnsynced].
func (n *Node) PowerOff() {
	n.lab.t.Helper()
	n.lab.must(n.powerOff())
}

// Shutdown asks the agent to end, waits until it has, and turns the node off.
func (n *Node) Shutdown() {
	n.lab.t.Helper()
	n.StopAgent()
	n.PowerOff()
}

func (n *Node) startDaemons() error {
	if err := n.startConsul(); err != nil || n.Config.NoAgent {
		return err
	}
	return n.startAgent()
}

func (n *Node) powerOn(start func() error) error {
	n.power.Lock()
	defer n.power.Unlock()
	if n.IsOn() || n.lab.closing.Load() {
		return nil
	}
	b, err := n.boot()
	if err != nil {
		return fmt.Errorf("booting %s: %w", n, err)
	}
	n.current.Store(b)
	return cmp.Or(n.BMC.showPower(true), start())
}

func (n *Node) powerOff() error {
	n.power.Lock()
	defer n.power.Unlock()
	b := n.current.Load()
	if b == nil {
		return nil
	}
	// Nothing on the node may get to see the link or the disks go.
	for _, process := range b.processes.list() {
		process.Signal(unix.SIGSTOP)
	}
	errs := []error{n.lab.network.setCarrier(serviceNet.port(n.host), false)}
	disks := n.lab.allDisks()
	for _, disk := range disks {
		errs = append(errs, disk.cutPower(n, b))
	}
	n.current.Store(nil)
	errs = append(errs, n.halt(b))
	for _, disk := range disks {
		errs = append(errs, disk.awaitRelease(n))
	}
	for _, v := range n.volumes {
		errs = append(errs, v.loseUnsynced())
	}
	return cmp.Or(append(errs, n.BMC.showPower(false))...)
}
