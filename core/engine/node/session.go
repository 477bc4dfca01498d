package node

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// retiredSession is destroyed a lease after it was last of use. That changes the
// index of each slot that it holds, which would spoil a takeover under way.
type retiredSession struct {
	id kv.Session
	at boottime.Time
}

// haveSession reports whether the node has a session, and otherwise asks for one.
func (n *Node) haveSession() bool {
	m := &n.member
	if m.session != "" {
		return true
	}
	if !n.due(m.sessionAt) {
		return false
	}
	m.sessionAt = n.now.Add(n.interval())
	n.due(m.sessionAt)
	viewed := n.view
	n.ports.Consul.CreateSession(n.patience(), then(n, func(session kv.Session, err error) {
		switch n.noteAnswer(err); {
		case err != nil:
		case m.session == "" && viewed == n.view:
			m.session, m.sessionAt, m.swept = session, 0, false
		default:
			n.retire(session)
		}
	}))
	return false
}

func (n *Node) retire(session kv.Session) {
	n.member.retired = append(n.member.retired, retiredSession{session, n.now})
}

func (n *Node) dropSession() {
	if n.member.session != "" {
		n.log.Warn("the Consul session has ended; making a new one")
		n.retire(n.member.session)
		n.member.session = ""
	}
}

// sweepSessions destroys those of earlier runs, and those whose answers were lost.
func (n *Node) sweepSessions() {
	m := &n.member
	if !m.swept {
		m.swept = true
		n.ports.Consul.Sessions(then(n, func(sessions []kv.Session, _ error) {
			for _, session := range sessions {
				if session != m.session {
					n.retire(session)
				}
			}
		}))
	}
	m.retired = slices.DeleteFunc(m.retired, func(old retiredSession) bool {
		if !n.due(old.at.Add(n.config.Lease)) {
			return false
		}
		if old.id != "" && old.id != m.session {
			n.ports.Consul.DestroySession(old.id)
		}
		return true
	})
}
