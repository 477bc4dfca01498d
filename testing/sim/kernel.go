package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// longestLinger is how long an address's lifetime may outlast the deadline.
const longestLinger = 2250 * time.Millisecond

// lingering is an address that carries no traffic, but answers pings.
type lingering struct {
	addr         netip.Addr
	since, until instant
}

func addressOf(name string) netip.Addr {
	number := numberOf(name) + 1
	return netip.AddrFrom4([4]byte{10, 0, byte(number >> 8), byte(number)})
}

func (r *resource) address() (netip.Addr, bool) {
	if len(r.spec.Claims) == 0 {
		return netip.Addr{}, false
	}
	return r.spec.Claims[0].Address()
}

func (m *machine) end(how string, chosen func(*resource) bool) {
	m.running = slices.DeleteFunc(m.running, func(r *resource) bool {
		gone := chosen(r)
		if gone {
			m.noteEnd(r, how)
			m.unrecorded = append(m.unrecorded, r.service)
			r.changed()
		}
		return gone
	})
}

func (g *guard) endsInKernel(service spec.Path, r *spec.Resource) bool {
	return g.machine.clock() >= g.deadline && g.covers(service, r)
}

// leaveToKernel is the tether and the packet filter, which matter once the guard is down.
// No deadline changes until it is up again.
func (g *guard) leaveToKernel() {
	m, w := g.machine, g.machine.world
	m.later(max(m.until(g.deadline), 0)+w.upTo(w.setup.longestCut()), func() {
		m.end("is ended by the kernel", func(r *resource) bool {
			if !g.down || !g.endsInKernel(r.service, r.spec) {
				return false
			}
			w.tell(m.name, "has %s %s ended by its kernel", r.service, r.spec.ID)
			if addr, ok := r.address(); ok {
				m.lingering = append(m.lingering, lingering{addr, w.now, w.now + oneOf(w, longestLinger, w.upTo(longestLinger))})
			}
			return true
		})
	})
}

func (m *machine) lingers(addr netip.Addr) (lingering, bool) {
	for _, l := range m.lingering {
		if l.addr == addr && m.world.now < l.until {
			return l, true
		}
	}
	return lingering{}, false
}

func (m *machine) answers(addr netip.Addr) bool {
	if !m.on() {
		return false
	}
	_, lingers := m.lingers(addr)
	return lingers || slices.ContainsFunc(m.running, func(r *resource) bool {
		held, _ := r.address()
		return held == addr
	})
}

func (p peerPort) Ping(addrs []netip.Addr, timeout time.Duration, done func([]netip.Addr, error)) {
	w := p.world
	var answered []netip.Addr
	for _, addr := range addrs {
		for _, other := range w.machines {
			if other == p.machine || !other.answers(addr) {
				continue
			}
			there, arrives := w.transit(p.number, other.number)
			if back, returns := w.transit(other.number, p.number); arrives && returns && there+back < timeout {
				answered = append(answered, addr)
			}
		}
		if !slices.Contains(answered, addr) {
			w.checker.silentAt[addr] = w.now
		}
	}
	w.after(timeout, func() { p.deliver(func() { done(answered, nil) }) })
}

// checkLingering is the promise that no address is raised while its last holder is seen to have it.
// One that has lately missed a ping is not seen, and harmless all the same.
func (w *world) checkLingering(m *machine, started *resource) {
	addr, _ := started.address()
	silentAt := w.checker.silentAt[addr]
	for _, other := range w.machines {
		if other == m || !other.on() {
			continue
		}
		if l, lingers := other.lingers(addr); lingers && (silentAt == 0 || silentAt < l.since-3*w.setup.lease) {
			w.fail(OneHolder, "two holders: %s raises %s while %s has answered every ping for it", m.name, addr, other.name)
		}
	}
}
