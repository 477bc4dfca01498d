package membership

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Session is the node's with Consul, or empty.
func (m *Member) Session() kv.Session { return m.session }

// retiredSession is destroyed a lease after it was last of use. That changes the
// index of each slot that it holds, which would spoil a takeover under way.
type retiredSession struct {
	id kv.Session
	at boottime.Time
}

// haveSession reports whether the node has a session, and otherwise asks for one.
func (m *Member) haveSession() bool {
	if m.session != "" {
		return true
	}
	if !m.Due(m.sessionAt) {
		return false
	}
	m.sessionAt = m.Now().Add(m.Interval())
	m.Due(m.sessionAt)
	viewed := m.view()
	m.Ports.Consul.CreateSession(m.Timeout(), loop.Then(m.Loop, func(session kv.Session, err error) {
		switch m.NoteAnswer(err); {
		case err != nil:
		case m.session == "" && viewed == m.view():
			m.session, m.sessionAt, m.swept = session, 0, false
		default:
			m.retire(session)
		}
	}))
	return false
}

func (m *Member) retire(session kv.Session) {
	m.retired = append(m.retired, retiredSession{session, m.Now()})
}

func (m *Member) dropSession() {
	if m.session != "" {
		m.Log.Warn("the Consul session has ended; making a new one")
		m.retire(m.session)
		m.session = ""
	}
}

// sweepSessions destroys those of earlier runs, and those whose answers were lost.
func (m *Member) sweepSessions() {
	if !m.swept {
		m.swept = true
		m.Ports.Consul.Sessions(loop.Then(m.Loop, func(sessions []kv.Session, _ error) {
			for _, session := range sessions {
				if session != m.session {
					m.retire(session)
				}
			}
		}))
	}
	m.retired = slices.DeleteFunc(m.retired, func(old retiredSession) bool {
		if !m.Due(old.at.Add(m.Config.Lease)) {
			return false
		}
		if old.id != "" && old.id != m.session {
			m.Ports.Consul.DestroySession(old.id)
		}
		return true
	})
}
