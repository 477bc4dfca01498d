package membership

import "time"

// Contact is whom a node reaches, which it knows even without Consul.
type Contact struct {
	// Isolated is set while it has lost its lease, and does not know whether it was evicted.
	Isolated bool
	// Heard are the peers that have called within their leases.
	Heard map[string]bool
}

// Contact is as of the last round.
func (m *Member) Contact() Contact {
	contact := Contact{Isolated: m.guarding.lapsed && !m.guarding.leased && m.epoch != 0 && !m.shutdown.silent, Heard: map[string]bool{}}
	for name, call := range m.heard {
		if peer, known := m.view().Live.Member(name); known && m.Now().Sub(call.at) < time.Duration(peer.Terms.Lease) {
			contact.Heard[name] = true
		}
	}
	return contact
}
