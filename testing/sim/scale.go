package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	// candidates is how many nodes each service of a measured cluster may run on.
	candidates = 3
	idleLeases = 2
	// consulPace stands for the time that a real agent takes to read and to think, in
	// which changes pile up. Without it each would be fetched and planned for alone.
	consulPace = 20 * time.Millisecond
)

// Cost is what one event took of a whole cluster.
type Cost struct {
	Traffic
	// Took is the virtual time until the services ran, and Span that for which traffic was counted.
	Took, Span time.Duration
	// Busy is real time, for all nodes and the simulator on one processor.
	Busy time.Duration
}

// Scale is what a cluster of one size costs.
type Scale struct {
	Start, Idle, Apply, Loss Cost
	// HeapPerNode includes the node's share of the simulator.
	HeapPerNode uint64
}

// Measure starts a cluster with the default lease, lets it idle, applies one more
// service, and cuts a node's power. All promises are checked meanwhile.
func Measure(nodes, services int) (Scale, error) {
	w := newLargeWorld(nodes)
	for range services + 1 {
		w.addSpreadService()
	}
	last := w.setup.services[services]
	w.foundLarge()
	var scale Scale
	scale.Start = w.cost(func() { w.load(w.setup.services[:services]) }, w.running(services))
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	scale.HeapPerNode = memory.HeapAlloc / uint64(nodes)
	scale.Idle = w.cost(func() { w.runFor(idleLeases * lease.Default) }, func() bool { return true })
	scale.Apply = w.cost(func() { w.apply(last) }, w.running(services+1))
	scale.Loss = w.cost(func() { w.machines[nodes/2].powerOff("power loss") }, w.running(services+1))
	return scale, w.failure
}

func newLargeWorld(nodes int) *world {
	w := &world{random: rand.New(rand.NewPCG(1, 1)), maxEvents: math.MaxInt, meter: &meter{sizes: map[kv.Key]sized{}}}
	w.setup = setup{lease: lease.Default, shortestLease: lease.Default, maxPeers: lease.DefaultMaxPeers}
	for i := range nodes {
		m := &machine{world: w, number: i, name: fmt.Sprint("n", i+1), lease: lease.Default, rate: 1, pace: consulPace}
		w.machines = append(w.machines, m)
	}
	w.connect()
	return w
}

func (w *world) addSpreadService() {
	i := len(w.setup.services)
	s := &service{path: spec.Path(fmt.Sprint("s", i+1)), address: fmt.Sprint("a", i+1), program: "v1", general: "recovery = restart\n"}
	for step := range candidates {
		s.nodes += " " + w.machines[(i+step)%len(w.machines)].name
	}
	w.setup.services = append(w.setup.services, s)
}

func (w *world) foundLarge() {
	founder := w.machines[0]
	founder.powerOn()
	w.await("a founder", func() bool { return founder.agent.node.Condition().Trouble == "" })
	for _, m := range w.machines[1:] {
		w.submit("node allow "+m.name, command.Allow(m.name, "key of "+m.name, "operator"))
		w.await("an allowed node", func() bool { return len(founder.agent.node.View().Allowed()) > m.number })
	}
	for _, m := range w.machines[1:] {
		w.after(w.upTo(w.setup.lease/6), m.powerOn)
	}
	w.await("all members", func() bool { return w.memberAmiss() == "" })
}

// load writes services as another node's apply would, but faster than agents can follow.
func (w *world) load(services []*service) {
	v := w.machines[0].agent.node.View()
	for _, s := range services {
		change, err := command.Apply([]command.Edit{{Source: s.source()}}, "operator")(v)
		if err != nil {
			w.fail(SoundRun, "%s cannot be applied: %v", s.path, err)
		}
		_, written, _ := w.consul.Txn(append(change.Ops, kv.ChangeLogOps(w.consul.Get(kv.ChangeLogKey("loader")), 0, change.Ops)...))
		w.consul.wrote(written)
	}
}

// running tells whether so many services run, each with its address and its program.
func (w *world) running(services int) func() bool {
	return func() bool { return len(w.everything()) == 2*services }
}

func (w *world) await(what string, condition func() bool) {
	for giveUp := w.now + time.Minute; w.failure == nil && !condition(); w.runFor(10 * time.Millisecond) {
		if w.now > giveUp {
			w.fail(ComesBack, "waiting for %s in vain", what)
		}
	}
}

// cost lasts until every agent has followed all that the event led to.
func (w *world) cost(event func(), over func() bool) Cost {
	traffic, began, busy := w.meter.Traffic, w.now, time.Now()
	event()
	w.await("the services", over)
	cost := Cost{Took: w.now - began}
	for quiet := false; !quiet && w.failure == nil; {
		index := w.consul.List(kv.ChangeLogs, w.consul.Index()).Cursor
		w.runFor(lease.Interval(w.setup.lease))
		quiet = !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.on() && m.agent.node.View().Index() != index })
	}
	cost.Traffic, cost.Busy, cost.Span = w.meter.since(traffic), time.Since(busy), w.now-began
	return cost
}

// Beyond is the cost without what an idle cluster spends in the same time.
func (c Cost) Beyond(idle Cost) Cost {
	share := func(amount int64) int64 { return int64(float64(amount) * c.Span.Seconds() / idle.Span.Seconds()) }
	c.Traffic = c.since(Traffic{share(idle.Requests), share(idle.Bytes), share(idle.Vouches), share(idle.Watched)})
	c.Busy -= time.Duration(share(int64(idle.Busy)))
	return c
}
