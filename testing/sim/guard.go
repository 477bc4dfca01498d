package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// guard is a model of package guard, and of the watchdog that it feeds.
type guard struct {
	machine *machine
	// The records and the deadline are in files, and outlive the process.
	records  map[spec.Path]*port.Record
	deadline boottime.Time
	lease    *port.LeaseRecord

	// down guards are dead or frozen.
	down bool
	// looking is the time of the next look, or 0.
	looking boottime.Time
	cutting bool
	// starving is when the watchdog was last fed, or 0 while it is being fed.
	starving instant
}

func (g *guard) armed() bool {
	for _, record := range g.records {
		if record.Armed {
			return true
		}
	}
	return false
}

func (g *guard) revive() {
	g.down = false
	g.enforce()
}

func (g *guard) crash() {
	g.down = true
	g.starve()
	g.leaveToKernel()
}

// dismiss follows an agent's goodbye. With nothing running the watchdog is disarmed.
func (g *guard) dismiss() {
	if !g.armed() {
		g.deadline, g.starving = 0, 0
	}
}

func (g *guard) starve() {
	m := g.machine
	if m.watchdog == 0 || g.starving != 0 {
		return
	}
	since := m.world.now
	g.starving = since
	m.later(time.Duration(float64(m.watchdog)/m.rate), func() {
		if g.starving == since {
			m.resetNote = &port.Reset{Reason: "its watchdog fired"}
			m.reboot("its watchdog fired")
		}
	})
}

func (g *guard) enforce() {
	m := g.machine
	switch {
	case g.down:
	case !g.armed():
		g.cutting, g.starving = false, 0
	case m.clock() < g.deadline:
		g.cutting, g.starving = false, 0
		if at := g.deadline; g.looking == 0 || at < g.looking {
			g.looking = at
			// The cut is not instant: that is what the margin is for.
			m.later(m.until(at)+m.world.upTo(m.world.setup.longestCut()), func() {
				if g.looking == at {
					g.looking = 0
					g.enforce()
				}
			})
		}
	default:
		if !g.cutting {
			m.world.tell(m.name, "is cut by its guard")
			m.killDrivers()
		}
		g.cutting = true
		g.cut()
		g.starve()
	}
}

// cut ends only what the records name.
func (g *guard) cut() {
	g.machine.lingering = nil
	g.machine.end("is cut", func(r *resource) bool { return g.covers(r.service, r.spec) })
}

func (g *guard) covers(service spec.Path, r *spec.Resource) bool {
	record := g.records[service]
	return record != nil && record.Armed && len(r.Cuts) > 0 && slices.Contains(record.Cuts, r.Cuts[0])
}

type guardPort struct{ *agent }

// askGuard has the guard do something. The agent replaces one that is down, which takes a while.
func (p guardPort) askGuard(do func(), done func(error)) {
	w, g := p.world, &p.guard
	delay := w.upTo(500 * time.Microsecond)
	if g.down || p.slowGuard {
		delay = w.between(time.Millisecond, p.lease)
	}
	if w.setup.promptGuards && !p.slowGuard {
		delay = min(delay, p.lease/10)
	}
	w.after(delay, func() {
		if p.dead {
			return
		}
		// A frozen agent cannot replace anything.
		if g.down && p.frozen {
			p.deliver(func() { done(errors.New("the guard does not answer")) })
			return
		}
		g.revive()
		do()
		g.enforce()
		p.soon(func() { done(nil) })
	})
}

func (p guardPort) Extend(deadline boottime.Time, done func(time.Duration, error)) {
	epoch := p.epoch()
	p.askGuard(func() {
		p.guard.deadline = deadline
		p.world.checkDeadline(p.machine, epoch)
	}, func(err error) { done(p.watchdog, err) })
}

func (p guardPort) Record(service spec.Path, record *port.Record, done func(error)) {
	p.askGuard(func() {
		p.unrecorded = slices.DeleteFunc(p.unrecorded, func(cut spec.Path) bool { return cut == service })
		if p.guard.records[service] = record; record == nil {
			delete(p.guard.records, service)
		}
	}, done)
}

// RecordLease may be cut short by the agent's death.
func (p guardPort) RecordLease(record *port.LeaseRecord, done func(error)) {
	takes := 100 * time.Microsecond
	if p.slowGuard && p.world.troubled {
		takes = p.world.upTo(p.lease / 2)
	}
	p.world.after(takes, func() {
		if !p.dead {
			p.guard.lease = record
			p.deliver(func() { done(nil) })
		}
	})
}

func (p guardPort) Cut() {
	if p.guard.armed() {
		p.killDrivers()
		p.guard.cut()
	}
}
