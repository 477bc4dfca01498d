package membership

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// guarding is what the node knows of its guard's deadline. The node holds the
// lease only for as long as the guard surely agrees.
type guarding struct {
	// The guard's deadline lies between earliest and latest.
	earliest, latest boottime.Time
	// inherited stands in for the holder's deadline until there is a holder.
	inherited boottime.Time

	pending    bool
	sentAt     boottime.Time
	answeredAt boottime.Time
	failed     bool
	watchdog   time.Duration

	leased bool
	// lapsed is set once a lease has been lost, and regained when it came back.
	lapsed   bool
	regained boottime.Time
}

func (g *guarding) inherit(now, deadline boottime.Time) {
	g.earliest, g.latest, g.inherited, g.leased = deadline, deadline, deadline, now < deadline
}

func (g *guarding) end() boottime.Time { return g.earliest }

// Leased reports whether the node may run services.
func (m *Member) Leased() bool { return m.guarding.leased }

// LeaseEnd is the earliest that the guard's deadline can be.
func (m *Member) LeaseEnd() boottime.Time { return m.guarding.end() }

func (m *Member) guardAnswers() bool {
	return m.guarding.answeredAt != 0 && m.Now().Sub(m.guarding.answeredAt) < 2*m.Config.Lease
}

// Overpromised reports whether the published terms name a watchdog that the guard lacks.
func (m *Member) Overpromised() bool {
	if m.holder == nil {
		return false
	}
	promised := time.Duration(m.holder.Terms().Watchdog)
	return promised != 0 && (m.guarding.watchdog == 0 || m.guarding.watchdog > promised)
}

func (m *Member) deadline() boottime.Time {
	switch {
	case m.shutdown.silent, m.awaitsMembers():
		return 0
	case m.holder != nil:
		return m.deadlineOf(m.holder)
	case m.recalled.holder != nil:
		return max(m.guarding.inherited, m.deadlineOf(m.recalled.holder))
	}
	return m.guarding.inherited
}

// deadlineOf renews the long lease of a planned restart only once no restore can hide it. Until then, what the guard has stands.
func (m *Member) deadlineOf(holder *lease.Holder) boottime.Time {
	deadline := holder.Deadline(m.Now())
	if m.hostsConsul() || m.shutdown.pause.known {
		return deadline
	}
	return min(deadline, max(m.guarding.earliest, holder.DeadlineWithin(m.Now(), m.Config.Lease)))
}

// NoticeLapse stops everything once the deadline has passed. The node keeps its
// slots: if the lease comes back, nobody else can have had them.
func (m *Member) NoticeLapse() {
	g := &m.guarding
	if !g.leased || m.Now() < g.end() {
		return
	}
	g.leased, g.lapsed, m.recalled.holder = false, true, nil
	m.Ports.Guard.Cut()
	m.writer.Event(cluster.Event{Kind: cluster.EventLease, Message: "the lease has ended: stopping all services"})
	m.services.Interrupt()
}

// ReconcileGuard keeps the guard's deadline up with the lease.
func (m *Member) ReconcileGuard() {
	g := &m.guarding
	if !g.leased && m.Now() < g.end() && m.Now() < m.deadline() {
		g.leased = true
		m.services.ReviewAll()
		m.writer.Review()
		if g.lapsed {
			g.regained = m.Now()
			m.writer.Event(cluster.Event{Kind: cluster.EventLease, Message: "the lease holds again"})
		}
	}
	deadline := m.deadline()
	if deadline < g.earliest {
		g.earliest = deadline
		m.NoticeLapse()
	}
	if g.leased {
		m.Due(g.end())
	}
	if g.pending {
		return
	}
	gain := deadline.Sub(g.earliest)
	urgent := deadline < g.latest || gain > m.Interval()*3/4 || gain > 0 && deadline > m.Now() && g.earliest.Sub(m.Now()) < m.Config.Lease/2
	pause := m.Interval()
	if g.failed {
		pause = m.Retry()
	}
	if urgent && !g.failed || g.sentAt == 0 || m.Due(g.sentAt.Add(pause)) {
		m.extend(deadline)
	}
}

func (m *Member) extend(deadline boottime.Time) {
	g := &m.guarding
	g.pending, g.sentAt, g.latest = true, m.Now(), max(g.latest, deadline)
	m.Ports.Guard.Extend(deadline, loop.Then(m.Loop, func(watchdog time.Duration, err error) {
		if err != nil && !g.failed {
			m.Log.Error("the guard does not answer", "error", err)
		}
		if g.pending, g.failed = false, err != nil; err == nil {
			g.earliest, g.latest, g.answeredAt, g.watchdog = deadline, deadline, m.Now(), watchdog
		}
	}))
}
