package sim

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// fault strikes one machine, or the cluster around it.
type fault func(w *world, m *machine)

var faults = []fault{
	isolate, isolate, loseConsul, loseConsul, cutOneWay, split, badWeather, elect, lag, destroySession,
	freezeAgent, crashAgent, crashGuard, slowGuard, stall, killAll, losePower, losePower, restartAgent, shutDown, failResource, wipeCopy,
	passingFault, passingFault,
	func(w *world, _ *machine) { w.meddle() }, func(w *world, _ *machine) { w.meddle() }, func(w *world, _ *machine) { w.intervene() },
}

// span is how long a fault lasts. Most end near the moment at which a lease does.
func (w *world) span() time.Duration {
	lease := w.setup.lease
	return oneOf(w, w.between(lease/10, 5*lease), lease*3/4+w.upTo(lease/2), lease+w.upTo(2*lease))
}

// during undoes a fault after a span, or when all is healed.
func (w *world) during(who, what string, span time.Duration, undo func()) {
	w.faults++
	w.tell(who, "FAULT %s for %.3fs", what, span.Seconds())
	undone := false
	end := func() {
		if !undone {
			undone = true
			undo()
		}
	}
	w.undo = append(w.undo, end)
	w.after(span, end)
}

func (w *world) drop(who, what string, span time.Duration, dropped func(from, to int) bool) {
	add := func(n int) {
		for from := range w.cut {
			for to := range w.cut {
				if dropped(from, to) {
					w.cut[from][to] = max(w.cut[from][to]+n, 0)
				}
			}
		}
	}
	add(1)
	w.during(who, what, span, func() { add(-1) })
}

func isolate(w *world, m *machine) {
	w.drop(m.name, "is cut off", w.span(), func(from, to int) bool { return from == m.number || to == m.number })
}

func loseConsul(w *world, m *machine) {
	consul, both := w.consulEnd(), w.chance(0.6)
	w.drop(m.name, "loses Consul", 2*w.span(), func(from, to int) bool {
		return from == consul && to == m.number || both && from == m.number && to == consul
	})
}

func cutOneWay(w *world, m *machine) {
	outward, others := w.chance(0.5), w.random.Uint32()|w.random.Uint32()
	w.drop(m.name, "is cut off one way", w.span(), func(from, to int) bool {
		if !outward {
			from, to = to, from
		}
		return from == m.number && others&(1<<to) != 0
	})
}

func split(w *world, _ *machine) {
	sides := w.random.Uint32()
	w.drop("network", "splits", w.span(), func(from, to int) bool { return sides>>from&1 != sides>>to&1 })
}

func badWeather(w *world, _ *machine) {
	w.weather = weather{loss: oneOf(w, 0, 0.1, 0.5), lateness: oneOf(w, 0, 0.3, 1), longest: w.between(w.setup.lease/10, 2*w.setup.lease)}
	w.during("network", "loses and delays", 2*w.span(), func() { w.weather = weather{} })
}

func elect(w *world, _ *machine) {
	w.consul.elections++
	w.during("consul", "has no leader", w.span(), func() { w.consul.elections-- })
}

func lag(w *world, m *machine) {
	m.lag = w.between(5*time.Millisecond, 2*w.setup.lease)
	w.during(m.name, "reads stale", 2*w.span(), func() { m.lag = 0 })
}

func destroySession(w *world, m *machine) {
	w.faults++
	w.tell(m.name, "FAULT has its sessions destroyed")
	for _, session := range w.consul.Sessions(m.name) {
		w.consul.wrote(w.consul.DestroySession(session))
	}
}

func (m *machine) mayLoseAgent() bool { return m.agent != nil && !m.agent.frozen }

func freezeAgent(w *world, m *machine) {
	if a := m.agent; m.mayLoseAgent() {
		a.frozen = true
		w.during(m.name, "has its agent frozen", w.span(), a.thaw)
	}
}

func crashAgent(w *world, m *machine) {
	if m.mayLoseAgent() {
		m.killAgent()
		w.during(m.name, "has no agent", oneOf(w, w.upTo(m.lease/10), w.upTo(m.lease/10), w.span()), m.startAgent)
	}
}

func crashGuard(w *world, m *machine) {
	if m.agent != nil {
		w.faults++
		w.tell(m.name, "FAULT loses its guard")
		m.guard.crash()
	}
}

func slowGuard(w *world, m *machine) {
	if a := m.agent; a != nil {
		a.slowGuard = true
		w.during(m.name, "has a slow guard", w.span(), func() { a.slowGuard = false })
	}
}

// stall freezes all of a machine's holdfast processes.
func stall(w *world, m *machine) {
	crashGuard(w, m)
	freezeAgent(w, m)
}

// killAll kills agent and guard, and perhaps the tether, which takes its programs along.
func killAll(w *world, m *machine) {
	if m.agent == nil {
		return
	}
	crashGuard(w, m)
	m.killAgent()
	if w.chance(0.5) {
		m.killTether()
	}
	w.during(m.name, "has no process of holdfast", 2*w.span(), m.startAgent)
}

func (m *machine) killTether() {
	m.end("ends with its tether", func(r *resource) bool { return m.guard.covers(r.service, r.spec) && len(r.spec.Claims) == 0 })
}

func losePower(w *world, m *machine) {
	victims := []*machine{m}
	if w.chance(0.1) {
		victims = w.machines
	}
	for _, victim := range victims {
		victim.powerOff("power loss")
		w.during(victim.name, "has no power", 2*w.span(), victim.powerOn)
	}
	if w.chance(0.3) {
		elect(w, m)
	}
}

// restartAgent is a planned restart, perhaps with another lease.
func restartAgent(w *world, m *machine) {
	m.pauseAgent(func() {
		before := m.lease
		m.lease = oneOf(w, w.setup.lease, w.setup.shortestLease, 2*w.setup.lease)
		m.raisedUnleased = m.raisedUnleased || m.lease > before && m.clock() >= m.guard.deadline
		w.during(m.name, "restarts its agent", w.span()/4, m.startAgent)
	})
}

// pauseAgent has the agent end for a planned restart, and calls ended if it does.
func (m *machine) pauseAgent(ended func()) {
	w, a := m.world, m.agent
	if !m.mayLoseAgent() || a.ending {
		return
	}
	a.ending = true
	w.tell(m.name, "is to restart its agent")
	a.node.Pause(func(err error) {
		if a.ending = err == nil; err != nil {
			return
		}
		w.after(0, func() {
			if !a.dead {
				m.killAgent()
				ended()
			}
		})
	})
}

func shutDown(w *world, m *machine) {
	if a := m.agent; m.mayLoseAgent() && !a.ending {
		a.ending = true
		w.during(m.name, "is shut down", w.span(), m.startAgent)
		a.node.Leave()
	}
}

func failResource(w *world, m *machine) {
	if m.on() && len(m.running) > 0 {
		i := w.random.IntN(len(m.running))
		r := m.running[i]
		w.faults++
		w.setup.failuresExpected = true
		w.tell(m.name, "FAULT %s %s ends", r.service, r.spec.ID)
		m.running = slices.Delete(m.running, i, i+1)
		r.changed()
	}
}

// ambush aims faults at the moments that chance alone seldom hits: a vote, an
// eviction or a change of terms on its way. It returns how long the write is held up.
func (w *world) ambush(a *agent, ops []kv.Op) time.Duration {
	if a.votesTake > 0 && slices.ContainsFunc(ops, evicts) {
		return a.votesTake
	}
	if !w.troubled || !w.setup.ambushes {
		return 0
	}
	var aimed *machine
	for _, op := range ops {
		switch record := op.Record.(type) {
		case *cluster.Vote:
			aimed = w.machine(record.Target)
		case *cluster.Eviction:
			aimed = w.machine(record.Node)
		case *cluster.Member:
			if stored, ok := w.consul.Get(op.Key).Record.(*cluster.Member); ok && !stored.Terms.Equal(record.Terms) {
				aimed = a.machine
			}
		}
	}
	if aimed == nil || w.faults > maxFaults || !w.chance(0.5) {
		return 0
	}
	holdBack := oneOf(w, 0, w.between(w.setup.lease/20, w.setup.lease))
	w.after(oneOf(w, 0, w.upTo(5*time.Millisecond)), func() {
		if !w.troubled {
			return
		}
		if aimed != a.machine && w.chance(0.7) {
			w.reconnect(aimed)
		}
		oneOf(w, crashAgent, crashAgent, freezeAgent, isolate, loseConsul, lag, func(*world, *machine) {})(w, a.machine)
	})
	return holdBack
}

func evicts(op kv.Op) bool {
	switch op.Record.(type) {
	case *cluster.Vote, *cluster.Eviction:
		return true
	}
	return false
}

// reconnect gives a machine its peers back just too late, and perhaps Consul.
func (w *world) reconnect(m *machine) {
	w.tell(m.name, "reaches its peers again")
	for other := range w.cut {
		if other != w.consulEnd() || w.chance(0.3) {
			w.cut[m.number][other], w.cut[other][m.number] = 0, 0
		}
	}
}
