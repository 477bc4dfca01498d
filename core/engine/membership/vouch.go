package membership

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// askPeers asks the members to vouch (rule 2), or only makes the node heard.
func (m *Member) askPeers() {
	holder, pause := cmp.Or(m.holder, m.recalled.holder), m.Interval()
	if m.shutdown.silent || !m.guardAnswers() {
		holder = nil
	}
	if holder != nil {
		end := max(m.deadlineOf(holder), m.deadline())
		switch {
		case m.Now() >= end:
		case end < m.askedAt.Add(lease.Held(m.Config.Lease)-pause*3/4):
			pause = m.Retry() // renewals have failed, so rounds come quickly until the lease is lost
		case m.confirmedSent < m.askedAt.Add(-pause):
			pause /= 2 // rounds stand in for the heartbeats too
		}
	}
	check := m.quorumChecks.open
	if check != nil && m.guarding.leased {
		pause = m.Retry()
	} else if check != nil {
		pause = min(pause, m.Timeout()/3)
	}
	next := m.askedAt.Add(pause)
	// Midway between heartbeats, a round halves the age that the last renewal can have when a blip begins.
	midway := m.confirmedSent.Add(m.Interval() / 2)
	if m.askedAt < midway.Add(-m.Interval()/4) && (midway < next || pause == m.Interval()) {
		next = midway
	}
	if check != nil && !check.sent && m.follower.Current() {
		check.sent = true
	} else if !m.Due(next) {
		return
	}
	m.askedAt = m.Now()
	m.Due(m.Now().Add(m.Retry()))
	request, asked := port.VouchRequest{Machine: m.Config.Machine, Returning: m.returning(), Seen: m.follower.Seen()}, m.Now()
	audience := m.audience(holder != nil && holder == m.holder && m.guarding.leased)
	if holder != nil {
		request.Epoch = m.epoch
	}
	if holder != nil && holder == m.recalled.holder {
		request.Epoch = m.recalled.record.Epoch
		for _, peer := range m.recalledAudience() {
			if !slices.ContainsFunc(audience, func(other *cluster.Member) bool { return other.Node == peer.Node }) {
				audience = append(audience, peer)
			}
		}
	}
	m.durabilities.round++
	round := m.durabilities.round
	for _, peer := range audience {
		m.Ports.Peers.Vouch(peer, request, m.Timeout(), loop.Then(m.Loop, func(answer port.VouchAnswer, err error) {
			if lacks := m.follower.Hear(peer.Node, answer.Seen); err == nil && !lacks && asked >= m.arrival.at {
				m.see(peer.Node)
			}
			if check.note(peer.Node, err == nil); err == nil {
				m.durabilities.answered[peer.Node] = max(m.durabilities.answered[peer.Node], round)
			}
			if err == nil && answer.Granted && holder != nil {
				holder.Vouched(cluster.Peer{Node: peer.Node, Since: answer.Since}, asked)
			}
		}))
	}
}

// returning reports whether fencing this node would be a waste.
func (m *Member) returning() bool {
	j := &m.joining
	switch {
	case m.guarding.leased:
		j.cleanAt = 0
		return false
	case m.shutdown.silent || m.services.Stuck():
		return false
	case m.services.Armed() || j.cleanAt == 0 || m.follower.Current() && m.follower.FenceLock(m.Config.Name) != nil:
		j.cleanAt = m.Now()
	}
	return m.Now().Sub(j.cleanAt) < 3*m.Config.Lease
}

// Vouch answers a peer's request.
func (m *Member) Vouch(from string, request port.VouchRequest) (answer port.VouchAnswer) {
	m.Handle(func() {
		if member, known := m.view().Live.Member(from); known && member.Machine == request.Machine {
			latest := call{at: m.Now(), returning: request.Returning, leasedAt: m.heard[from].leasedAt}
			if request.Epoch != 0 {
				latest.leasedAt = m.Now()
			}
			m.heard[from] = latest
		}
		if m.voter != nil && request.Epoch != 0 {
			standing := m.standing()
			// The vouch limit is counted from its last heartbeat, which only those that it names follow.
			if m.follower.InSafeMode() || !slices.Contains(m.follower.Naming(), from) {
				standing.HeartbeatSent = 0
			}
			answer = port.VouchAnswer{Granted: m.voter.Vouch(m.Now(), standing, from, request.Epoch), Since: m.record().Since}
		} else if m.recalled.record != nil && request.Epoch != 0 {
			answer = m.vouchByRecord(from, request.Epoch)
		}
		m.follower.Hear(from, request.Seen)
		answer.Seen = m.follower.Seen()
	})
	return answer
}

// Liveness answers a peer's inquiry.
func (m *Member) Liveness(about string) (liveness port.Liveness) {
	m.Handle(func() { liveness = m.liveness(about) })
	return liveness
}

func (m *Member) liveness(about string) port.Liveness {
	liveness := port.Liveness{InSafeMode: m.follower.InSafeMode(), Leased: m.leasedByRecord(about)}
	if member, known := m.view().Live.Member(about); known {
		call, heard := m.heard[about]
		liveness.Heard = heard && m.Now().Sub(call.at) < min(time.Duration(member.Terms.Lease), lease.Default)
	}
	if voter := m.voter; voter != nil {
		due, live := voter.Due(about)
		liveness.Leased = live && m.Now() < due
	}
	return liveness
}

// call is a peer's latest request.
type call struct {
	at        boottime.Time
	returning bool
	// leasedAt is when it last asked for a vouch, rather than only to be heard.
	leasedAt boottime.Time
}

// Returning reports whether a peer's latest request asked not to fence it, and when that came.
func (m *Member) Returning(peer string) (at boottime.Time, returning bool) {
	return m.heard[peer].at, m.heard[peer].returning
}

// Inquire asks members about a node. Those that do not answer are left out.
func (m *Member) Inquire(members []*cluster.Member, about string, done func(map[string]port.Liveness)) {
	answers, left := map[string]port.Liveness{}, len(members)
	if left == 0 {
		done(answers)
	}
	for _, member := range members {
		m.Ports.Peers.Inquire(member, about, m.Timeout()/3, loop.Then(m.Loop, func(liveness port.Liveness, err error) {
			if err == nil {
				answers[member.Node] = liveness
			}
			if left--; left == 0 {
				done(answers)
			}
		}))
	}
}
