package fake

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

// ErrUnreachable is the answer of whatever a test has cut off or broken.
var ErrUnreachable = errors.New("unreachable")

// Peer answers other machines.
type Peer interface {
	Vouch(from string, request port.VouchRequest) port.VouchAnswer
	Liveness(about string) port.Liveness
}

// Machine is the ports of one node. Its exported fields are the faults that a test may set, and what it may look at.
type Machine struct {
	Config loop.Config
	// Wake and Peer are set by the test to what runs here.
	Wake func()
	Peer Peer

	// Frozen holds back everything that would reach the agent.
	Frozen            bool
	NoConsul, NoPeers bool
	// Lag has stale reads and watches see the state as of this index, unless it is 0.
	Lag uint64
	// OwnServer answers stale reads and watches, unless it is nil.
	OwnServer *sim.KV
	// LoseAnswers has transactions take effect, and fail.
	LoseAnswers bool

	// NoGuard fails every call of the guard, and NoRecords those that would keep a record.
	NoGuard, NoRecords bool
	Watchdog           time.Duration
	Deadline           boottime.Time
	Records            map[spec.Path]*port.Record
	// Answering are the addresses that answer this machine's pings.
	Answering []netip.Addr

	Host
	Events []cluster.Event
	Ended  bool

	world   *World
	wakeAt  boottime.Time
	inbox   []func()
	watches []*watch
}

// Add makes a machine on which nothing runs yet.
func (w *World) Add(name string) *Machine {
	m := &Machine{world: w, Records: map[spec.Path]*port.Record{}, Config: loop.Config{
		Name: name, Key: "key of " + name, Address: name, Machine: "machine " + name, Boot: "boot",
		Lease: Lease, MaxPeers: 16, Log: hclog.NewNullLogger(),
	}}
	m.Host = Host{machine: m, Running: map[string]bool{}}
	w.machines = append(w.machines, m)
	return m
}

// Ports are those for the node on this machine.
func (m *Machine) Ports() port.Ports {
	return port.Ports{Clock: clock{m}, Consul: consul{m}, Peers: peers{m}, Guard: guard{m}, Host: &m.Host, Observer: observer{m}}
}

// Said reports whether one of the node's events contains a text.
func (m *Machine) Said(text string) bool {
	return slices.ContainsFunc(m.Events, func(e cluster.Event) bool { return strings.Contains(e.Message, text) })
}

func (m *Machine) deliver(f func()) { m.inbox = append(m.inbox, f) }

func (m *Machine) step() {
	if m.Frozen || m.Wake == nil {
		return
	}
	inbox := m.inbox
	m.inbox = nil
	for _, f := range inbox {
		f()
	}
	m.watches = slices.DeleteFunc(m.watches, m.answerWatch)
	if m.world.now >= m.wakeAt {
		m.wakeAt = loop.Never
		m.Wake()
	}
}

type clock struct{ *Machine }

func (c clock) Now() boottime.Time      { return c.world.now }
func (c clock) Wall() time.Time         { return time.Unix(0, int64(c.world.now)) }
func (c clock) WakeAt(at boottime.Time) { c.wakeAt = at }
func (c clock) Random() uint64          { c.world.random++; return c.world.random }

type observer struct{ *Machine }

func (observer) Changed()                {}
func (o observer) SaveView(done func())  { o.deliver(done) }
func (o observer) Event(e cluster.Event) { o.Events = append(o.Events, e) }
func (o observer) Ended(error)           { o.Machine.Ended = true }

type guard struct{ *Machine }

func (g guard) Extend(deadline boottime.Time, done func(time.Duration, error)) {
	if g.NoGuard {
		g.deliver(func() { done(0, ErrUnreachable) })
		return
	}
	g.Deadline = deadline
	g.deliver(func() { done(g.Watchdog, nil) })
}

func (g guard) Record(service spec.Path, record *port.Record, done func(error)) {
	if g.NoGuard || g.NoRecords {
		g.deliver(func() { done(ErrUnreachable) })
		return
	}
	g.Records[service] = record
	g.deliver(func() { done(nil) })
}

func (g guard) RecordLease(_ *port.LeaseRecord, done func(error)) { g.deliver(func() { done(nil) }) }

func (guard) Cut() {}

type peers struct{ *Machine }

func ask[T any](from *Machine, to *cluster.Member, answer func(Peer) T, done func(T, error)) {
	from.world.soon(func() {
		result, err := *new(T), ErrUnreachable
		for _, m := range from.world.machines {
			if m.Config.Name == to.Node && m.Peer != nil && !m.Frozen && !m.NoPeers && !from.NoPeers {
				result, err = answer(m.Peer), nil
			}
		}
		from.deliver(func() { done(result, err) })
	})
}

func (p peers) Vouch(to *cluster.Member, request port.VouchRequest, _ time.Duration, done func(port.VouchAnswer, error)) {
	ask(p.Machine, to, func(peer Peer) port.VouchAnswer { return peer.Vouch(p.Config.Name, request) }, done)
}

func (p peers) Inquire(to *cluster.Member, about string, _ time.Duration, done func(port.Liveness, error)) {
	ask(p.Machine, to, func(peer Peer) port.Liveness { return peer.Liveness(about) }, done)
}

func (p peers) Ping(_ []netip.Addr, _ time.Duration, done func([]netip.Addr, error)) {
	p.deliver(func() { done(p.Answering, nil) })
}
