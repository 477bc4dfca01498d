package membership

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

var errFewMembers = errors.New("a restart now could interrupt services, as most members are out of the cluster; " +
	"start them, or run `holdfast node remove NODE` for those that are gone for good")

// pause is the way to a planned restart.
type pause struct {
	// done is told when the agent may exit.
	done func(error)
	ends boottime.Time
	// later begins with the long lease, and known is set once as many peers as must vouch would miss that, or allow for it.
	later laterHeartbeats
	known bool
}

// Pausing reports whether the agent is about to restart.
func (m *Member) Pausing() bool { return m.shutdown.pause.done != nil }

// Pause prepares a planned restart. Once done gets nil the node has ended, with
// a lease long enough for the next run to adopt its services.
func (m *Member) Pause(done func(error)) {
	m.Handle(func() {
		switch {
		case m.shutdown.leaving || m.Pausing():
			done(loop.ErrEnded)
		case m.Trouble() != "" && m.services.Armed():
			done(fmt.Errorf("a restart now would interrupt services: %s", m.Trouble()))
		case m.amongFew() && m.services.Armed():
			done(errFewMembers)
		default:
			m.shutdown.pause = pause{done: done, ends: m.Now().Add(writer.CommandTimeout + 2*m.Interval())}
		}
	})
}

// amongFew reports whether too few members are live for the long lease ever to be known.
func (m *Member) amongFew() bool {
	terms := m.wantedTerms()
	return terms.Vouches > len(terms.Peers) && m.Config.Lease < lease.Restart
}

func (m *Member) resumeFromPause(err error) {
	if done := m.shutdown.pause.done; done != nil {
		m.shutdown.pause = pause{}
		m.Again()
		done(err)
	}
}

func (m *Member) reconcilePause() {
	busy, armed := m.services.Busy(), m.services.Armed()
	stated := m.holder != nil && time.Duration(m.holder.Terms().Lease) >= lease.Restart
	if m.awaitsHiddenPause() {
		stated, m.shutdown.pause.known = false, false
	} else if stated && !m.shutdown.pause.known {
		m.notePeersThatKnow(m.holder.Terms())
	}
	leased, overdue := stated && m.guarding.end().Sub(m.Now()) > lease.Restart*3/4, m.Due(m.shutdown.pause.ends)
	switch {
	case !busy && (leased && m.writer.Idle() || !armed && (m.Trouble() != "" || m.amongFew() || overdue)):
		m.Stop()
		m.resumeFromPause(nil)
	case !overdue:
	case busy:
		m.resumeFromPause(errors.New("a start or a stop is still under way; try again when it has ended"))
	case m.InTouch() && !m.shutdown.pause.known && !m.hostsConsul():
		m.resumeFromPause(errors.New("the other nodes could not be told of the restart, as too many are silent; see `holdfast status`"))
	default:
		m.resumeFromPause(errors.New("the other nodes could not be told of the restart: " + cmp.Or(m.Trouble(), "Consul does not confirm it")))
	}
}

func (m *Member) notePeersThatKnow(terms cluster.Terms) {
	p, knowing := &m.shutdown.pause, 0
	if p.later.first == nil {
		p.later = heartbeatsAfter(m.entry.Index)
	}
	for _, peer := range terms.Peers {
		if m.hasWrittenSince(p.later, peer) || m.allowsForPause(peer.Node) {
			knowing++
		}
	}
	if p.known = knowing >= lease.VouchesNeeded(terms); p.known {
		m.Again()
	}
}

// allowsForPause is true of a peer that is amid a planned restart of its own, and so will go by [Member.hiddenPauseEnd].
func (m *Member) allowsForPause(name string) bool {
	peer, known := m.view().Live.Member(name)
	return known && peer.Live() && time.Duration(peer.Terms.Lease) >= lease.Restart &&
		!slices.ContainsFunc(m.view().Live.Votes, func(v *cluster.Vote) bool { return v.Voter.Node == name && v.Target == m.Config.Name })
}

// noteReturn is given the terms that this node had in Consul while it was away.
func (m *Member) noteReturn(own cluster.Terms) {
	// The lease that a quick restart inherits was renewed too lately for a restore since.
	quick := m.guarding.inherited.Sub(m.Now()) > lease.Restart-m.shortestAbsence()/2
	if !m.hostsConsul() && !quick && time.Duration(own.Lease) >= lease.Restart {
		m.pausesEnd = m.Now().Add(lease.Restart + lease.Margin(lease.Restart))
	}
}

// hiddenPauseEnd is when a member's lease ends if it has begun a planned restart that a restore has lost, or 0.
func (m *Member) hiddenPauseEnd(member view.Member) boottime.Time {
	if member.BeatAfter(m.arrival.index) {
		return 0
	}
	return m.pausesEnd
}

// awaitsHiddenPause reports whether this node holds a vote back for that. Meanwhile it keeps the long lease in
// its terms and makes no quick restart, so that its next run holds the vote back too.
func (m *Member) awaitsHiddenPause() bool {
	return m.Now() < m.pausesEnd && slices.ContainsFunc(m.follower.Naming(), func(name string) bool {
		peer, _ := m.view().Live.Member(name)
		return time.Duration(peer.Terms.Lease) < lease.Restart && !m.Due(m.hiddenPauseEnd(peer))
	})
}
