package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// bootTakes is what a machine's clock shows when its agent first starts.
const bootTakes = 5 * time.Second

// savePause is the longest that an agent takes to save a view by itself.
const savePause = 300 * time.Millisecond

// machine is one node's hardware, kernel and disk.
type machine struct {
	world  *world
	number int
	name   string
	// rate is how fast its clock runs.
	rate     float64
	lease    time.Duration
	watchdog time.Duration
	witness  bool
	// lag is how far behind its nearest Consul server is.
	lag time.Duration
	// pace is how long each of its stale reads takes.
	pace time.Duration
	// votesTake and actionsTake hold up its votes and evictions, and its drivers' starts and stops.
	votesTake, actionsTake time.Duration
	// stopsFail is set while none of its drivers' stops works.
	stopsFail bool
	// miswired is set while its fence device controls a machine that is off.
	miswired bool
	// deviceDead is set while that does not answer.
	deviceDead bool
	// raisedUnleased is set once it was given a longer lease while it had none, and so could write no batch for its peers to miss.
	raisedUnleased bool
	// conditions has each as often as it has struck.
	conditions []condition
	uplink     uplink

	// The state directory.
	remembered []kv.Entry
	resetNote  *port.Reset
	server     server

	boots int
	// agent is nil while none runs.
	agent *agent
	// kernel is nil while the machine is off.
	*kernel
}

// kernel is all that a loss of power ends.
type kernel struct {
	bootedAt instant
	fresh    bool
	reset    *port.Reset
	guard    guard
	// running is what the drivers have started, oldest first.
	running []*resource
	// calls are those that a kill of the drivers would end.
	calls []*driverCall
	// lingering are the addresses that only the kernel has cut, whose lifetimes have yet to end.
	lingering []lingering
	// unrecorded are the services that have been cut since their records were written.
	unrecorded []spec.Path
}

func (w *world) machine(name string) *machine { return w.machines[numberOf(name)] }

func (m *machine) on() bool { return m.kernel != nil }

func (m *machine) clock() boottime.Time {
	return boottime.Time(bootTakes + time.Duration(float64(m.world.now-m.bootedAt)*m.rate))
}

// until is the true time until the machine's clock shows at.
func (m *machine) until(at boottime.Time) time.Duration {
	return time.Duration(float64(min(at.Sub(m.clock()), time.Hour))/m.rate) + 2
}

// later runs f after a delay, unless the machine has lost power meanwhile.
func (m *machine) later(delay time.Duration, f func()) {
	k := m.kernel
	m.world.after(delay, func() {
		if m.kernel == k {
			f()
		}
	})
}

func (m *machine) powerOn() {
	if m.on() {
		return
	}
	m.boots++
	m.kernel = &kernel{bootedAt: m.world.now, fresh: true, reset: m.resetNote, guard: guard{machine: m, records: map[spec.Path]*port.Record{}}}
	m.resetNote = nil
	m.world.tell(m.name, "boots")
	m.startAgent()
}

func (m *machine) powerOff(why string) {
	if m.on() {
		m.world.tell(m.name, "is off: %s", why)
		m.world.note("%s is off", m.name)
		m.killAgent()
		m.kernel = nil
	}
}

func (m *machine) reboot(why string) {
	m.powerOff(why)
	m.world.after(m.world.between(50*time.Millisecond, 4*m.lease), m.powerOn)
}

// agent is one run of an agent's process.
type agent struct {
	*machine
	node *node.Node
	dead bool
	// frozen agents get their backlog when they thaw.
	frozen  bool
	backlog []func()

	// ending is set once it has been asked to leave or to restart.
	ending bool
	// slowGuard is set while the guard takes long to answer.
	slowGuard bool
	// steppingDown is set while it makes its Consul the only server.
	steppingDown bool
	// saved is the last view that surely is on the disk, and saveDue is set while a later one waits to be.
	saved   *view.View
	saveDue bool

	wakeAt boottime.Time
	// alarm is the time of the earliest wake-up that is scheduled, or 0.
	alarm boottime.Time
}

func (m *machine) startAgent() {
	if !m.on() || m.agent != nil {
		return
	}
	m.world.tell(m.name, "starts its agent, with a lease of %s", m.lease)
	a := &agent{machine: m}
	m.agent = a
	// An agent that finds a lease, and a record that says nothing of a cut, takes the cut for a failure.
	if len(m.unrecorded) > 0 && m.clock() < m.guard.deadline {
		m.world.setup.failuresExpected = true
	}
	m.guard.revive()
	var server port.Server
	if m.world.setup.paired {
		server = serverPort{a}
	}
	a.node = node.New(node.Config{
		Name: m.name, Key: "key of " + m.name, Address: m.name, Machine: "machine " + m.name, Boot: fmt.Sprint("boot ", m.boots),
		Lease: m.lease, MaxPeers: m.world.setup.maxPeers, Witness: m.witness, Log: hclog.NewNullLogger(),
		Remembered: m.remembered, Records: maps.Clone(m.guard.records), Deadline: m.guard.deadline, FreshBoot: m.fresh, LastReset: m.reset,
		LeaseRecord: m.guard.lease,
	}, port.Ports{
		Clock: a, Consul: consulPort{a}, Peers: peerPort{a},
		Guard: conditionedGuard{guardPort{a}}, Host: conditionedHost{hostPort{a}}, Observer: a, Server: server,
	})
	if server != nil {
		a.keepConsul()
	}
	m.fresh = false
	a.WakeAt(m.clock())
}

func (m *machine) killAgent() {
	a := m.agent
	if a == nil {
		return
	}
	// The view is saved with a delay, so the disk may have an older one.
	v := a.saved
	if m.world.restored && !a.saveDue || m.world.chance(0.5) {
		v = a.node.View()
	}
	if v != nil && v.Live.Identity != nil && v.Index() != 0 {
		if m.remembered = v.Entries(); m.world.chance(0.1) { // seldom, as it is slow
			text, err := json.Marshal(m.remembered)
			if err = errors.Join(err, json.Unmarshal(text, &m.remembered)); err != nil {
				m.world.fail(SoundRun, "the view cannot be saved: %v", err)
			}
		}
	}
	a.dead, m.agent = true, nil
	m.killDrivers()
}

func (a *agent) deliver(f func()) {
	switch {
	case a.dead:
	case a.frozen:
		a.backlog = append(a.backlog, f)
	default:
		f()
	}
}

// soon delivers a local answer.
func (a *agent) soon(f func()) {
	a.world.after(a.world.upTo(time.Millisecond), func() { a.deliver(f) })
}

func (a *agent) thaw() {
	backlog := a.backlog
	a.frozen, a.backlog = false, nil
	a.world.random.Shuffle(len(backlog), func(i, j int) { backlog[i], backlog[j] = backlog[j], backlog[i] })
	for _, f := range backlog {
		a.deliver(f)
	}
}

func (a *agent) Now() boottime.Time { return a.clock() }
func (a *agent) Random() uint64     { return a.world.random.Uint64() }

// Wall jumps about by hours, which must not matter.
func (a *agent) Wall() time.Time {
	return time.Unix(1e9, 0).Add(a.world.now + time.Duration(a.world.events%7-3)*time.Hour)
}

func (a *agent) WakeAt(at boottime.Time) {
	if a.wakeAt = at; a.dead || a.alarm != 0 && a.alarm <= at {
		return
	}
	a.alarm = at
	a.world.after(a.until(at), func() {
		if a.dead || a.alarm != at {
			return
		}
		if a.alarm = 0; a.clock() < a.wakeAt {
			a.WakeAt(a.wakeAt)
			return
		}
		a.deliver(a.node.Wake)
	})
}

// Changed has the view saved after a pause, as the agent does. That matters only to a restore.
func (a *agent) Changed() {
	if a.world.restored && !a.saveDue {
		a.saveDue = true
		a.world.after(a.world.upTo(savePause), func() {
			a.deliver(func() { a.saveDue, a.saved = false, a.node.View().Freeze() })
		})
	}
}

func (a *agent) SaveView(done func()) {
	a.soon(func() {
		a.saved = a.node.View().Freeze()
		done()
	})
}

func (a *agent) Event(event cluster.Event) {
	a.noteEvent(event)
	if a.world.timeline != nil {
		a.world.tell(a.name, "%s %s %s", event.Service, event.Resource, event.Message)
	}
}

func (a *agent) Ended(err error) {
	a.world.tell(a.name, "has ended its agent: %v", err)
	a.world.after(0, func() {
		if !a.dead {
			a.killAgent()
			a.guard.dismiss()
		}
	})
}

// epoch is the agent's, or 0.
func (a *agent) epoch() cluster.Epoch { return a.node.Epoch() }
