package lease

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Holder works out until when a node may run services in one epoch (rules 1 to 4).
type Holder struct {
	terms cluster.Terms
	// proposed terms may or may not have been written.
	proposed *cluster.Terms
	// heartbeatSent is when the last confirmed heartbeat was sent.
	heartbeatSent boottime.Time
	vouchAsked    map[cluster.Peer]boottime.Time
	// answered is when the last request of either kind was sent that had a yes.
	answered, reconnected boottime.Time
}

// NewHolder starts from the first confirmed heartbeat of an agent's run.
func NewHolder(terms cluster.Terms, sent boottime.Time) *Holder {
	return &Holder{terms: terms, heartbeatSent: sent, answered: sent, vouchAsked: map[cluster.Peer]boottime.Time{}}
}

// RecallHolder starts from the one or two terms that an earlier run may have written (rule 9). Only vouches renew it.
func RecallHolder(terms []cluster.Terms) *Holder {
	h := NewHolder(terms[0], 0)
	if len(terms) > 1 {
		h.proposed = &terms[1]
	}
	return h
}

// KeepVouches has those count that a recalled holder has been given, or is about to be.
func (h *Holder) KeepVouches(recalled *Holder) {
	if recalled != nil {
		h.vouchAsked = recalled.vouchAsked
	}
}

// Terms are those of the last confirmed heartbeat.
func (h *Holder) Terms() cluster.Terms { return h.terms }

// Proposed returns the terms that await confirmation, if any do.
func (h *Holder) Proposed() (cluster.Terms, bool) {
	if h.proposed == nil {
		return cluster.Terms{}, false
	}
	return *h.proposed, true
}

// CountsOn reports whether the present or the proposed terms name a node.
func (h *Holder) CountsOn(node string) bool {
	return h.terms.Names(node) || h.proposed != nil && h.proposed.Names(node)
}

// Confirmed records that a heartbeat is known to have been written. Heartbeats
// must be confirmed in the order in which Consul took them.
func (h *Holder) Confirmed(terms cluster.Terms, sent boottime.Time) {
	h.noteAnswer(sent)
	h.heartbeatSent = max(h.heartbeatSent, sent)
	if h.proposed != nil && terms.Equal(*h.proposed) {
		h.terms, h.proposed = terms, nil
	}
}

// Vouched records a peer's yes to a request that was sent at asked.
func (h *Holder) Vouched(peer cluster.Peer, asked boottime.Time) {
	h.noteAnswer(asked)
	h.vouchAsked[peer] = max(h.vouchAsked[peer], asked)
}

func (h *Holder) noteAnswer(sent boottime.Time) {
	if sent.Sub(h.answered) > time.Duration(h.terms.Lease)/2 {
		h.reconnected = sent
	}
	h.answered = max(h.answered, sent)
}

// Reconnected is when the node last got through again, after half a lease in
// which neither Consul nor a peer had answered. It is 0 if that never happened, or h is nil.
func (h *Holder) Reconnected() boottime.Time {
	if h == nil {
		return 0
	}
	return h.reconnected
}

// Propose begins a change of terms, which may shorten the deadline at once. The
// guard must hold the new deadline before a heartbeat carries the terms. Propose
// declines while another change is under way, or until a renewal under the old
// terms leaves time for this one.
func (h *Holder) Propose(now boottime.Time, terms cluster.Terms) bool {
	shorter := time.Duration(min(h.terms.Lease, terms.Lease))
	if h.proposed != nil || terms.Equal(h.terms) || now.Sub(h.heartbeatSent) > shorter/2 {
		return false
	}
	h.proposed = new(cluster.Terms) // &terms would allocate on every call
	*h.proposed = terms
	return true
}

// Deadline is when the node must have stopped, unless it is renewed before.
func (h *Holder) Deadline(now boottime.Time) boottime.Time {
	return h.DeadlineWithin(now, time.Duration(h.terms.Lease))
}

// DeadlineWithin is [Holder.Deadline] for a node that takes no longer lease than this, whatever its terms.
func (h *Holder) DeadlineWithin(now boottime.Time, longest time.Duration) boottime.Time {
	renewed, length := h.renewed(now, h.terms), min(h.terms.Lease, cluster.Duration(longest))
	if h.proposed != nil {
		renewed, length = min(renewed, h.renewed(now, *h.proposed)), min(length, h.proposed.Lease)
	}
	return renewed.Add(Held(time.Duration(length)))
}

// VouchesNeeded is how many peers make a strict majority with the node itself, unless the terms ask for more.
func VouchesNeeded(terms cluster.Terms) int {
	needed := (len(terms.Peers) + 1) / 2
	return max(needed, terms.Vouches)
}

// renewed is the latest moment from which a lease may be counted under terms.
func (h *Holder) renewed(now boottime.Time, terms cluster.Terms) boottime.Time {
	needed := VouchesNeeded(terms)
	if needed == 0 {
		return now
	} else if needed > len(terms.Peers) {
		return h.heartbeatSent
	}
	asked := make([]boottime.Time, 0, 16)
	for _, peer := range terms.Peers {
		asked = append(asked, h.vouchAsked[peer])
	}
	slices.Sort(asked)
	return max(h.heartbeatSent, asked[len(asked)-needed])
}
