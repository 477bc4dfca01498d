// Package agent runs a node on a real machine: it wires the node's ports to
// Consul, the peers, the guard and the drivers, and owns its goroutine.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"

	"github.com/holdfast-ha/holdfast/core/agent/savedview"
	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/host/caps"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/host/guard"
	"github.com/holdfast-ha/holdfast/core/host/machine"
	"github.com/holdfast-ha/holdfast/core/host/probe"
	"github.com/holdfast-ha/holdfast/core/host/secrets"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// lastCallsTimeout keeps a stalled disk from holding a restart up.
const lastCallsTimeout = 3 * time.Second

// ErrRestart asks the caller of [Agent.Wait] to execute the agent again.
var ErrRestart = errors.New("the agent is to be restarted")

// Config is an agent's flags.
type Config struct {
	Node     string
	StateDir string
	// RunDir is chosen by the agent if it is empty.
	RunDir     string
	Listen     netip.AddrPort
	Consul     *api.Config
	Prefix     string
	Lease      time.Duration
	MaxPeers   int
	Witness    bool
	Joined     bool
	Watchdog   guard.Watchdog
	CgroupRoot string
	DriverDirs []string
	Groups     access.Groups
	Monitoring Monitoring
	API        API
	Version    string
	Log        hclog.Logger

	// Managed agents run a Consul of their own. Reach is what others tell a newcomer of theirs.
	Managed bool
	Reach   setup.Consul
	// AllowOpenConsul accepts one that gives the cluster's keys to callers without a token.
	AllowOpenConsul bool

	// Self starts this agent again, and Guard starts its guard.
	Self  guard.Command
	Guard func(guard.Dirs) guard.Command
	// Revived is set if the guard started this agent.
	Revived bool
	// CanRestart, if set, says why a new agent would not start.
	CanRestart func(context.Context) error
}

// Agent is a running agent.
type Agent struct {
	config Config
	log    hclog.Logger
	// ctx ends with the agent, and with it all that the ports have under way.
	ctx  context.Context
	stop context.CancelFunc

	loop    *loop
	node    *node.Node
	consul  *consul.Client
	keeper  *managed.Keeper
	allowed peer.AllowList
	peers   *peer.Client
	guard   *guard.Client
	drivers *drivers.Host
	caps    *caps.Keeper
	probes  *probe.Runner
	values  *secrets.Files
	// deadline is the one that the guard was last given.
	deadline atomic.Int64

	monitors monitors
	// apiListener is nil unless the API is served over the network.
	apiListener net.Listener
	checkups    singleflight.Group
	// unvetted is why Consul may not be read yet, or nil.
	unvetted atomic.Pointer[error]

	// scanning keeps lists of drivers in order.
	scanning   sync.Mutex
	saving     sync.Mutex
	saver      savedview.Writer
	saveFailed bool

	// reviving guards lost, and keeps to one recovery at a time.
	reviving sync.Mutex
	lost     map[string]lostNode

	mu      sync.Mutex
	changed chan struct{}

	// lastCalls are the calls that are worth finishing before the process ends.
	lastCalls sync.WaitGroup
	ended     chan ending
	closers   []func()
}

type ending struct {
	goodbye guard.Goodbye
	err     error
}

// Start returns once the agent answers on its sockets. It joins the cluster in the background.
func Start(config Config) (*Agent, error) {
	a := &Agent{config: config, log: config.Log, changed: make(chan struct{}), ended: make(chan ending, 1), lost: map[string]lostNode{}}
	a.ctx, a.stop = context.WithCancel(context.Background())
	a.loop = newLoop(a.ctx)
	if err := a.start(); err != nil {
		goodbye := guard.Leaving
		if config.Revived {
			goodbye = "" // so that the guard tries again
		}
		a.close(goodbye)
		return nil, err
	}
	return a, nil
}

func (a *Agent) start() error {
	config := a.config
	key, err := peer.LoadKey(config.StateDir)
	if err != nil {
		return err
	}
	unlock, err := lockStateDir(config.StateDir, config.Revived, config.Log)
	if err != nil {
		return err
	}
	a.closers = append(a.closers, unlock)
	listener, err := new(net.ListenConfig).Listen(a.ctx, "tcp", config.Listen.String())
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	a.closers = append(a.closers, func() { _ = listener.Close() })
	if a.consul, err = a.connectConsul(key); err != nil {
		return err
	}
	if err := a.listenForAPI(); err != nil {
		return err
	}
	if err := a.prepareMonitors(); err != nil {
		return err
	}
	run, err := openRunDir(config)
	if run.unlock != nil {
		a.closers = append(a.closers, run.unlock)
	}
	if err != nil {
		return err
	}
	memory, err := a.recall()
	if err != nil {
		return err
	}
	nodeConfig := node.Config{
		Name: config.Node, Key: key.Public(), Address: listener.Addr().String(), Boot: run.Boot, FreshBoot: run.fresh,
		Lease: config.Lease, MaxPeers: config.MaxPeers, Witness: config.Witness, Version: config.Version, StateDir: config.StateDir,
		Log:        a.log,
		Remembered: memory.Entries, LastReset: run.reset, Joined: config.Joined,
	}
	if nodeConfig.Machine, err = machine.ID(config.Listen.Addr()); err != nil {
		return err
	}
	if err := a.startHelpers(run, &nodeConfig); err != nil {
		return err
	}
	keys, err := secrets.NodeKeys(key)
	if err != nil {
		return err
	}
	a.values = secrets.NewFiles(a.drivers.SharedRunDir(), keys)
	if err := a.vetConsul(nodeConfig); err != nil {
		return err
	}
	a.peers = peer.NewClient(key, &a.allowed)
	ports := port.Ports{
		Clock: clock{a.loop}, Consul: consulPort{a}, Peers: peerPort{a}, Guard: guardPort{a}, Host: newHostPort(a), Observer: observer{a},
	}
	if a.keeper != nil {
		ports.Server = serverPort{a}
	}
	a.node = node.New(nodeConfig, ports)
	a.allowed.Set(a.node.View().Allowed())
	a.wantValues()
	go a.loop.run(a.node.Wake, func() server.State { return server.State{View: a.node.View().Freeze(), Condition: a.node.Condition()} })
	go a.remember()
	go a.dropOrphanedLogs()
	go a.keepVetting()
	go a.watchMembership(key.Public())
	go a.noteDrivers()
	go a.keepValues()
	go a.keepEncrypted()
	return a.serve(listener, key, memory.At)
}

// startHelpers starts the guard and the host of the drivers.
func (a *Agent) startHelpers(run runDir, nodeConfig *node.Config) (err error) {
	config := a.config
	if err := os.Setenv(tether.SocketVariable, guard.TetherSocket(run.path)); err != nil {
		return err
	}
	a.drivers, err = drivers.NewHost(drivers.Config{
		Dirs: config.DriverDirs, RunDir: run.path, StateDir: config.StateDir, GroupRoot: run.GroupRoot, Log: a.log,
		Launched: a.registerDriver, Cap: a.enforceCaps, Changed: func() { go a.noteDrivers() },
		LeaseDeadline: func() boottime.Time { return min(boottime.Time(a.deadline.Load()), boottime.Now().Add(config.Lease)) },
	})
	if err != nil {
		return err
	}
	a.closers = append(a.closers, a.drivers.Close)
	a.caps = a.newCapKeeper(run)
	a.probes = probe.NewRunner(config.Node, filepath.Join(run.GroupRoot, "@probes"), a.drivers.SharedRunDir())
	a.closers = append(a.closers, a.probes.Close)
	dirs := guard.Dirs{Run: run.path, SharedRun: a.drivers.SharedRunDir(), State: config.StateDir}
	client, inherited, err := guard.Connect(guard.Config{
		Dirs: dirs, Guard: config.Guard(dirs), Agent: config.Self, Lease: config.Lease, Watchdog: config.Watchdog, Log: a.log,
	})
	a.guard, nodeConfig.Records, nodeConfig.Deadline = client, inherited.Records, inherited.Deadline
	nodeConfig.LeaseRecord = inherited.Lease
	return err
}

func (a *Agent) serve(listener net.Listener, key *peer.Key, savedAt time.Time) error {
	stopPeers, err := peer.Serve(listener, key, &a.allowed, peerHandler{a})
	if err != nil {
		return err
	}
	a.closers = append(a.closers, stopPeers)
	local, err := server.Listen(server.Config{
		Agent: a, Node: a.config.Node, StateDir: a.config.StateDir, Drivers: a.drivers, Consul: a.consul, Keeper: a.keeper,
		SavedAt: savedAt, Log: a.log, Values: a.values,
		Groups: a.config.Groups,
	})
	if err != nil {
		return err
	}
	a.closers = append(a.closers, func() { local.Close() })
	if err := a.serveAPI(local); err != nil {
		return err
	}
	a.serveMonitors(local)
	a.log.Info("the agent is running", "node", a.config.Node, "listen", listener.Addr(), "lease", a.config.Lease, "version",
		a.config.Version)
	return nil
}

// Wait returns when the agent has ended, and has let go of its sockets and drivers.
func (a *Agent) Wait() error {
	end := <-a.ended
	if end.goodbye == guard.Leaving && end.err == nil {
		a.awaitPartner()
	}
	a.lastCalls.Go(func() { a.saveView(a.saver.SaveWhole) }) // a release that knows no view.log may be started next
	finished := make(chan struct{})
	go func() {
		a.lastCalls.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(lastCallsTimeout):
	}
	if end.goodbye == guard.Leaving {
		if err := a.values.Close(); err != nil {
			a.log.Warn("cannot remove the secrets from memory", "error", err)
		}
	}
	a.close(end.goodbye)
	return end.err
}

func (a *Agent) close(goodbye guard.Goodbye) {
	if a.guard != nil {
		a.guard.Part(goodbye)
	}
	a.stop()
	for i := len(a.closers) - 1; i >= 0; i-- {
		a.closers[i]()
	}
}

func (a *Agent) end(goodbye guard.Goodbye, err error) {
	select {
	case a.ended <- ending{goodbye, err}:
	default:
	}
}

// Leave hands the node's services over, and ends the agent.
func (a *Agent) Leave() {
	go func() {
		a.awaitReadyPartner()
		a.loop.post(a.node.Leave)
	}()
}

// Quit ends the agent at once. The guard cuts what is left when the lease ends.
func (a *Agent) Quit() {
	a.end(guard.Leaving, errors.New("ended without handing the services over"))
}

// Pause ends the agent under a long lease, for another to adopt its services.
func (a *Agent) Pause(ctx context.Context) error { return a.pause(ctx, nil) }

// Restart is like [Agent.Pause], but has [Agent.Wait] return [ErrRestart].
func (a *Agent) Restart(ctx context.Context) error {
	if check := a.config.CanRestart; check != nil {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return a.pause(ctx, ErrRestart)
}

func (a *Agent) pause(ctx context.Context, outcome error) error {
	paused := make(chan error, 1)
	a.loop.post(func() {
		a.node.Pause(func(err error) {
			if paused <- err; err == nil {
				a.log.Info("ending for a planned restart; the services run on")
				a.end(guard.Restarting, outcome)
			}
		})
	})
	select {
	case err := <-paused:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// State is what the node last published. Every goroutine but the node's reads this.
func (a *Agent) State(ctx context.Context) (server.State, error) { return a.loop.state(ctx) }

// OnLoop runs f on the goroutine that keeps the lease, and waits for it. f must be quick.
func (a *Agent) OnLoop(ctx context.Context, f func(*node.Node)) error {
	return a.loop.request(ctx, func() { f(a.node) })
}

// Changed is closed at the next change of the view.
func (a *Agent) Changed() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.changed
}
