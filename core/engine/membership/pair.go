package membership

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: while a node's terms say that it is ready, its Consul server holds every
// committed write, and its partner goes on alone only with proof that this node is off.

// pairing is the way to being ready.
type pairing struct {
	// question is not nil while Consul is being asked for the vote; replacing it disowns the request.
	question *bool
	askAt    boottime.Time
	// votedAt is when this node's server was found to have a vote.
	votedAt boottime.Time
}

// Seating is the zero value unless Consul is managed.
func (m *Member) Seating() port.Seating {
	if m.Ports.Server == nil {
		return port.Seating{}
	}
	return m.Ports.Server.Seating()
}

func (m *Member) heldPartner() cluster.Partner {
	if m.holder == nil {
		return cluster.Partner{}
	}
	return m.holder.Terms().Partner
}

// wantedPartner is the zero value outside a pair. A partner that has left is named until this node has gone on alone.
func (m *Member) wantedPartner() cluster.Partner {
	if m.Ports.Server == nil || len(m.follower.Named()) > 1 {
		return cluster.Partner{}
	}
	held := m.heldPartner()
	if m.goingAlone {
		return held // to name its epoch now would let the partner become ready
	}
	other := m.view().Partner(m.Config.Name)
	if other == nil || (!other.Live() || m.view().Rests(other)) && !m.Seating().Shared || m.rests(other) {
		return cluster.Partner{}
	}
	// A heartbeat that was sent after the server had its vote has been committed on that server, and so has all before it.
	complete := m.pairing.votedAt != 0 && m.seenSent > m.pairing.votedAt
	partner := cluster.Partner{Node: other.Node}
	partner.Ready = held.Node == other.Node && (held.Ready || complete) && m.Seating().Serves && !m.shutdown.leaving
	if other.Live() && other.Terms.Partner.Node == m.Config.Name {
		partner.Epoch = other.Epoch
	}
	return partner
}

// rests reports whether this node is drained, runs nothing, and is not needed for Consul.
func (m *Member) rests(partner *cluster.Member) bool {
	return m.view().MayRest(m.Config.Name) && (!m.Seating().Serves || partner.Terms.Partner.Ready) && !m.services.Armed()
}

// stated is the partner that the view shows in this node's own terms.
func (m *Member) stated() cluster.Partner {
	if own, known := m.view().Live.Member(m.Config.Name); known && own.Epoch == m.epoch {
		return own.Terms.Partner
	}
	return cluster.Partner{}
}

// Released reports whether the partner is not ready, and cannot become so without this node's word.
// That holds once its epoch has ended. One that rests must have dropped out before this node took its word back.
func (m *Member) Released(partner *cluster.Member) bool {
	promised := slices.ContainsFunc(m.possibleTerms(), func(t cluster.Terms) bool { return t.Partner.Epoch != 0 })
	return m.Informed() && (!partner.Live() || m.view().Rests(partner) && !promised && m.stated() == m.heldPartner())
}

// ReconcilePair finds out whether this node's server has a vote, once the partner knows of this epoch.
// Until then the partner may believe that this node has left, and go on alone without fencing it.
func (m *Member) ReconcilePair() {
	p, held := &m.pairing, m.heldPartner()
	if held.Node == "" || held.Ready {
		*p = pairing{}
		return
	}
	other, known := m.view().Live.Member(held.Node)
	if !known || p.question != nil || p.votedAt != 0 || !m.Informed() {
		return
	}
	promised := other.Terms.Partner.Node == m.Config.Name && other.Terms.Partner.Epoch == m.epoch
	if other.Live() && !promised || m.stated() != held || !m.Due(p.askAt) {
		return
	}
	question := new(bool)
	p.question = question
	m.Ports.Server.HasVote(held.Node, m.Timeout(), loop.Then(m.Loop, func(has bool, err error) {
		if p.question != question {
			return
		}
		if p.question, p.askAt = nil, m.Now().Add(min(m.Interval(), time.Second)); has && err == nil {
			p.votedAt = m.Now()
		}
	}))
}

// possibleTerms are those that may be in Consul, also before Consul has answered this run.
func (m *Member) possibleTerms() []cluster.Terms {
	switch {
	case m.holder != nil:
		if proposed, ok := m.holder.Proposed(); ok {
			return []cluster.Terms{m.holder.Terms(), proposed}
		}
		return []cluster.Terms{m.holder.Terms()}
	case m.recalled.record != nil:
		return m.recalled.record.Terms
	}
	return nil
}

// ReadyWithout names the partner that this node could carry on without, if there is one.
func (m *Member) ReadyWithout() string {
	if !m.Seating().Serves || m.shutdown.leaving || m.shutdown.silent || m.follower.InSafeMode() {
		return ""
	}
	terms := m.possibleTerms()
	if len(terms) == 0 || slices.ContainsFunc(terms, func(t cluster.Terms) bool { return !t.Partner.Ready }) {
		return ""
	}
	return terms[0].Partner.Node
}

// mayCallItselfReady reports whether some later run in this boot might.
func (m *Member) mayCallItselfReady() bool {
	return slices.ContainsFunc(m.possibleTerms(), func(t cluster.Terms) bool { return t.Partner.Ready })
}

// GoAlone makes this node Consul's only server. It declines if the partner has joined again since the loss.
func (m *Member) GoAlone(loss port.Loss, done func(error)) (begun bool) {
	partner, known := m.view().Live.Member(loss.Node)
	if !known || partner.Epoch != loss.Epoch || m.ReadyWithout() != loss.Node {
		return false
	}
	m.goingAlone = true
	m.Ports.Server.GoAlone(loss, func(err error) {
		m.Handle(func() {
			m.goingAlone = false
			m.writer.Review()
			done(err)
		})
	})
	return true
}

// LastHeard is when a peer last showed that it keeps its lease, or else since when this node has listened.
func (m *Member) LastHeard(peer string) boottime.Time {
	at := max(m.startedAt, m.guarding.regained, m.heard[peer].leasedAt)
	if m.voter != nil {
		if silence, known := m.voter.Silence(m.Now(), peer); known {
			at = max(at, m.Now().Add(-silence))
		}
	}
	return at
}

// Hears reports whether a peer may be running, by what this node has heard of it.
func (m *Member) Hears(peer string) bool {
	liveness := m.liveness(peer)
	return liveness.Heard || liveness.Leased || m.Now() < m.startedAt.Add(m.Interval()*2)
}

// SetPartnerTrouble keeps what is being done about a silent partner, for the operator.
func (m *Member) SetPartnerTrouble(trouble string) { m.partnerTrouble = trouble }

// pairTrouble explains an outage of Consul that the other node's absence causes.
func (m *Member) pairTrouble() string {
	other := m.Seating().Other
	switch {
	case m.partnerTrouble != "":
		return m.partnerTrouble
	case other == "" || m.follower.LastError() == nil || m.ReadyWithout() != "" || m.Hears(other):
		return ""
	case m.Seating().Serves && !m.Seating().Shared:
		return "" // this node is the only server
	}
	return other + " does not answer and may have newer records than this node, which therefore starts nothing and fences nobody; " +
		"start " + other + " or, if it is off and you can do without what it did last, run `holdfast node confirm-down " + other + "` here"
}
