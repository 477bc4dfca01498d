package membership

import (
	"fmt"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// quorumChecks keep a node from acting on a restored Consul whose later state it never saw.
// A quorum check is a round of requests for vouches. It is over when enough members have
// answered, and Consul has all that they have seen. One comes before the node joins,
// before a heartbeat alone gives it a lease, and before it starts under a new slot.
type quorumChecks struct {
	open *quorumCheck
	// wanted, begun and over are the numbers of the latest quorum checks.
	wanted, begun, over uint64
	// down are the members that need not answer, on an operator's word.
	down map[string]*downConfirmation
}

type quorumCheck struct {
	began boottime.Time
	// forStart is set if only starts wait for it, while the node has its lease.
	forStart bool
	sent     bool
	// answered is false for a member to which a call has failed.
	answered map[string]bool
	// enoughAt is when enough had answered.
	enoughAt boottime.Time
}

// CheckQuorum begins a quorum check in place of any that is open.
func (m *Member) CheckQuorum() {
	r := &m.quorumChecks
	r.begun++
	r.open = &quorumCheck{began: m.Now(), answered: map[string]bool{}}
	m.Again()
}

// checkQuorumForStart returns the number of a quorum check whose requests have yet to be sent.
func (m *Member) checkQuorumForStart() uint64 {
	m.quorumChecks.wanted = m.quorumChecks.begun + 1
	m.Again()
	return m.quorumChecks.wanted
}

func (c *quorumCheck) note(member string, answered bool) {
	if c != nil {
		c.answered[member] = c.answered[member] || answered
	}
}

// awaitsMembers reports whether the node has no lease, and is to get none before a quorum check is over.
func (m *Member) awaitsMembers() bool { return m.quorumChecks.open != nil && !m.guarding.leased }

// mayTrustConsul reports whether the node may write.
func (m *Member) mayTrustConsul() bool {
	c := m.quorumChecks.open
	return (c == nil || c.forStart && m.guarding.leased) && !m.follower.DoubtsConsul()
}

// unanswered reports whether the node has waited for so long that it had better be evicted.
func (m *Member) unanswered() bool {
	return m.awaitsMembers() && m.Now().Sub(m.quorumChecks.open.began) >= m.Config.Lease
}

// audience is whom the node asks for vouches.
func (m *Member) audience(leased bool) []*cluster.Member {
	var members []*cluster.Member
	for _, member := range m.view().Live.Members {
		switch {
		case member.Node == m.Config.Name:
		case member.Live():
			// Any member may come to fence a node without a lease, so all must hear from that.
			if !leased || m.holder.CountsOn(member.Node) || m.unseen(member.Node) && m.InTouch() {
				members = append(members, member.Member)
			}
		case m.awaitsMembers():
			// It may have joined again in what Consul has lost.
			if allowed, ok := m.view().Entry(kv.AllowedKey(member.Node)).Record.(*cluster.Allowed); ok && allowed.Key != "" {
				members = append(members, member.Member)
			}
		}
	}
	return members
}

// count says whether a majority has answered, this node included, and which live members have not.
func (m *Member) count(c *quorumCheck) (majority bool, silent []string, allTried bool) {
	answers, live, allTried := 1, 0, true
	if m.follower.IsLive(m.Config.Name) {
		live++
	}
	for _, member := range m.audience(m.guarding.leased && m.holder != nil) {
		answered, tried := c.answered[member.Node]
		switch {
		case answered && member.Live():
			answers, live = answers+1, live+1
		case answered:
			answers++
		case m.quorumChecks.down[member.Node] != nil, m.Seating().Loss.Proves(member):
			continue
		case member.Live():
			silent = append(silent, member.Node)
		}
		allTried = allTried && tried
	}
	// Members whose epochs have ended may only break a tie, or the live ones could have gone on without any of those that answer.
	return answers > len(silent) && (live >= len(silent) || m.hostsConsul()), silent, allTried
}

func (m *Member) enoughAnswers(c *quorumCheck) bool {
	majority, _, allTried := m.count(c)
	if majority && (m.epoch != 0 || m.guarding.leased) {
		return true
	}
	if !allTried && !m.Due(c.began.Add(m.Timeout()/3)) {
		return false
	}
	// A node that has its lease has not been evicted. For any other, half would not do, as the other half can evict.
	return majority || m.guarding.leased
}

// ReconcileQuorumCheck begins a quorum check that is wanted, and ends one that has answers enough.
func (m *Member) ReconcileQuorumCheck() {
	m.follower.CheckTold()
	m.recordConfirmations()
	r := &m.quorumChecks
	if r.open == nil && r.wanted > r.begun {
		m.CheckQuorum()
		r.open.forStart = true
	}
	c := r.open
	if c == nil || m.follower.InSafeMode() || !m.follower.Current() {
		return
	}
	if c.enoughAt == 0 {
		if !m.enoughAnswers(c) {
			return
		}
		c.enoughAt = m.Now()
	}
	if m.follower.AwaitedSince() <= c.enoughAt {
		return
	}
	r.open, r.over = nil, r.begun
	m.Again()
}

// quorumCheckObstacle says for whom the node waits, once that is more than a moment.
func (m *Member) quorumCheckObstacle() string {
	c := m.quorumChecks.open
	if !m.awaitsMembers() || !m.follower.Current() || c.enoughAt != 0 || m.Now() < c.began.Add(m.Timeout()/3) {
		return ""
	}
	_, silent, _ := m.count(c)
	if len(silent) == 0 {
		return ""
	}
	const named = 10
	if len(silent) > named {
		silent = append(silent[:named], "and others")
	}
	return cluster.Shorten(fmt.Sprintf("no answer from %s, and this node runs nothing until most members answer; "+
		"start their agents, or run `holdfast node confirm-down NODE` here for each that is off", strings.Join(silent, ", ")))
}
