package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/port"
)

// server is a model of the managed Consul on one machine of a pair, and of the keeper that runs it.
// The two share one [KV]. What the model keeps is how much of it each has on its disk.
type server struct {
	// On the disk: the Consul membership, Raft's voters, and how far its log goes.
	membership consulMembership
	voters     [2]bool
	commits    int
	index      uint64
	// reseat is peers.json, which the next start carries out.
	reseat bool

	// process is the boot in which Consul was started, or 0 if it was killed.
	process  int
	serving  bool
	electsAt instant
}

type consulMembership struct {
	serial           int
	servers, shutOut [2]bool
	aloneBy          *machine
	loss             port.Loss
}

// pairUp has the first of two machines found a managed Consul.
func (w *world) pairUp() {
	w.setup.paired = true
	for _, m := range w.machines {
		m.server.membership.servers[0] = true
	}
	w.machines[0].server.voters[0] = true
}

func (m *machine) partner() *machine { return m.world.machines[1-m.number] }

func (m *machine) runsConsul() bool { return m.on() && m.server.process == m.boots }

func (m *machine) linked() bool { return m.world.cut[0][1]+m.world.cut[1][0] == 0 }

// reachesServer reports whether this machine's Consul gets an answer from a server.
func (m *machine) reachesServer(s *machine) bool {
	return m.runsConsul() && s.runsConsul() && s.server.serving &&
		(m == s || m.linked() && !s.server.membership.shutOut[m.number] && !m.server.membership.shutOut[s.number])
}

// leader is the server that would take this machine's write, or nil.
func (m *machine) leader() *machine {
	for _, s := range []*machine{m, m.partner()} {
		other := s.partner()
		hasQuorum := !s.server.voters[other.number] || s.reachesServer(other) && s.server.commits >= other.server.commits
		if m.reachesServer(s) && s.server.voters[s.number] && m.world.now >= s.server.electsAt && hasQuorum {
			return s
		}
	}
	return nil
}

// commit follows each request that a leader has served.
func (m *machine) commit() {
	c := m.world.consul
	if m.server.commits != c.commits {
		m.world.fail(OneConsul, "the Consul on %s serves without %d committed writes", m.name, c.commits-m.server.commits)
	}
	c.commits++
	for _, s := range m.world.machines {
		if m.server.voters[s.number] || m.reachesServer(s) {
			s.server.commits, s.server.index, s.server.voters = c.commits, c.index, m.server.voters
		}
	}
}

// source is the server that answers this machine's stale reads, or nil.
func (m *machine) source() *server {
	for _, s := range []*machine{m, m.partner()} {
		if m.reachesServer(s) && s.server.voters != [2]bool{} {
			return &s.server
		}
	}
	return nil
}

// startConsul also restarts one whose role has changed.
func (m *machine) startConsul() {
	s := &m.server
	serves := s.membership.servers[m.number]
	if m.runsConsul() && s.serving == serves {
		return
	}
	if !serves {
		s.voters, s.commits, s.index = [2]bool{}, 0, 0
	} else if s.reseat {
		s.voters, s.reseat = s.membership.servers, false
	}
	s.process, s.serving = m.boots, serves
	if m.world.consul.commits > 0 {
		s.electsAt = m.world.now + time.Second + m.world.upTo(time.Second)
	}
}

// keepConsul is one round of the keeper, and of Consul's own promotion of a new server.
func (a *agent) keepConsul() {
	defer a.world.after(time.Second, func() { a.deliver(a.keepConsul) })
	if a.steppingDown {
		return
	}
	other, s := a.partner(), &a.server
	if theirs := other.server.membership; theirs.serial > s.membership.serial && a.linked() && other.agent != nil && !other.agent.frozen {
		s.membership = theirs
	}
	if a.startConsul(); a.leader() != a.machine {
		return
	}
	v := a.node.View()
	own, _ := v.Live.Member(a.name)
	partner, known := v.Live.Member(other.name)
	switch m := &s.membership; {
	case m.shutOut[other.number] && other.runsConsul() && !other.server.serving && a.linked():
		m.serial, m.shutOut[other.number] = m.serial+1, false
	case !m.servers[other.number] && !m.shutOut[other.number] && known && partner.Live() && !v.Rests(partner.Member) &&
		own.Member != nil && own.Terms.Partner.Ready:
		m.serial, m.servers[other.number] = m.serial+1, true
	case !s.voters[other.number] && a.reachesServer(other):
		a.world.tell(other.name, "gets a vote in Consul")
		s.voters[other.number] = true
		a.ambushServers()
	}
}

// ambushServers aims a fault at a step down to one server, or back up to two.
func (a *agent) ambushServers() {
	w := a.world
	if !w.troubled || w.faults > maxFaults || !w.chance(0.4) {
		return
	}
	w.after(w.between(time.Millisecond, 3*time.Second), func() {
		if w.troubled {
			oneOf(w, losePower, losePower, crashAgent, freezeAgent, isolate)(w, oneOf(w, w.machines...))
		}
	})
}

type serverPort struct{ *agent }

func (p serverPort) Seating() port.Seating {
	m := p.server.membership
	seating := port.Seating{Other: p.partner().name, Serves: m.servers[p.number], Shared: !slices.Contains(m.servers[:], false)}
	if m.aloneBy == p.machine {
		seating.Loss = m.loss
	}
	return seating
}

func (p serverPort) HasVote(_ string, timeout time.Duration, done func(bool, error)) {
	leader := p.leader()
	p.request(p.world.consulEnd(), timeout, 0, func(x *exchange) {
		has := leader != nil && leader.server.voters[p.number] && p.server.membership.servers[p.number]
		x.reply(func() { done(has, nil) })
	}, func() { done(false, errTimeout) })
}

// GoAlone takes its steps one by one, for faults to come between.
func (p serverPort) GoAlone(loss port.Loss, done func(error)) {
	w, s := p.world, &p.server
	p.steppingDown = true
	p.ambushServers()
	step := func(do func()) { w.after(w.between(time.Millisecond, 100*time.Millisecond), func() { p.deliver(do) }) }
	step(func() {
		if !s.membership.servers[p.number] {
			p.steppingDown = false
			done(errors.New("this node no longer has Consul's data"))
			return
		}
		s.process = 0
		step(func() {
			w.tell(p.name, "is to be Consul's only server")
			w.note("%s goes on alone", p.name)
			m := consulMembership{serial: s.membership.serial + 1024, aloneBy: p.machine, loss: loss}
			m.servers[p.number], m.shutOut[1-p.number] = true, s.membership.servers[1-p.number] || s.membership.shutOut[1-p.number]
			s.membership, s.reseat = m, true
			step(func() {
				p.steppingDown = false
				p.startConsul()
				done(nil)
			})
		})
	})
}

// cutLink parts the two machines, and nothing else. One with a device goes on, and it is one that runs no less than the other.
func (w *world) cutLink() {
	w.runFor(w.setup.lease)
	before := map[*machine][]*resource{}
	slots := map[*machine]int{}
	for _, m := range w.machines {
		before[m] = slices.Clone(m.running)
	}
	for _, slot := range w.checker.slots {
		if slot.Held() {
			slots[w.machine(slot.Owner)]++
		}
	}
	span := 3*w.setup.lease + 30*time.Second
	w.drop("link", "is down", span, func(from, to int) bool { return from+to == 1 })
	w.runFor(span)
	kept := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool {
		return !m.on() || slices.ContainsFunc(before[m], func(r *resource) bool { return !slices.Contains(m.running, r) })
	})
	if !slices.ContainsFunc(kept, func(m *machine) bool { return slots[m] >= slots[m.partner()] }) || !w.setup.devices && len(kept) < 2 {
		w.fail(RidesOut, "a failure of the link has interrupted the node that ran more")
	}
}
