package node

import (
	"time"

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

func (n *Node) guardAnswers() bool {
	return n.guarding.answeredAt != 0 && n.now.Sub(n.guarding.answeredAt) < 2*n.config.Lease
}

func (n *Node) overpromised() bool {
	if n.member.holder == nil {
		return false
	}
	promised := time.Duration(n.member.holder.Terms().Watchdog)
	return promised != 0 && (n.guarding.watchdog == 0 || n.guarding.watchdog > promised)
}

func (n *Node) deadline() boottime.Time {
	switch {
	case n.parting.silent, n.awaitsMembers():
		return 0
	case n.member.holder != nil:
		return n.member.holder.Deadline(n.now)
	}
	return n.guarding.inherited
}

// noticeLapse stops everything once the deadline has passed. The node keeps its
// slots: if the lease comes back, nobody else can have had them.
func (n *Node) noticeLapse() {
	g := &n.guarding
	if !g.leased || n.now < g.end() {
		return
	}
	g.leased, g.lapsed = false, true
	n.ports.Guard.Cut()
	n.event(cluster.Event{Kind: cluster.EventLease, Message: "the lease has ended: stopping all services"})
	n.interruptServices()
}

func (n *Node) tendGuard() {
	g := &n.guarding
	if !g.leased && n.now < g.end() && n.now < n.deadline() {
		g.leased, n.services.reviewAll, n.writer.stale = true, true, true
		if g.lapsed {
			g.regained = n.now
			n.event(cluster.Event{Kind: cluster.EventLease, Message: "the lease holds again"})
		}
	}
	deadline := n.deadline()
	if deadline < g.earliest {
		g.earliest = deadline
		n.noticeLapse()
	}
	if g.leased {
		n.due(g.end())
	}
	if g.pending {
		return
	}
	gain := deadline.Sub(g.earliest)
	urgent := deadline < g.latest || gain > n.interval()/2 || gain > 0 && deadline > n.now && g.earliest.Sub(n.now) < n.config.Lease/2
	pause := n.interval()
	if g.failed {
		pause = n.retry()
	}
	if urgent && !g.failed || g.sentAt == 0 || n.due(g.sentAt.Add(pause)) {
		n.extend(deadline)
	}
}

func (n *Node) extend(deadline boottime.Time) {
	g := &n.guarding
	g.pending, g.sentAt, g.latest = true, n.now, max(g.latest, deadline)
	n.ports.Guard.Extend(deadline, then(n, func(watchdog time.Duration, err error) {
		if err != nil && !g.failed {
			n.log.Error("the guard does not answer", "error", err)
		}
		if g.pending, g.failed = false, err != nil; err == nil {
			g.earliest, g.latest, g.answeredAt, g.watchdog = deadline, deadline, n.now, watchdog
		}
	}))
}
