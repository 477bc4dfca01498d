package node

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// rollCalls keep a node from acting on a restored Consul whose later state it never saw.
// A roll call is a round of requests for vouches. It is over when enough members have
// answered, and Consul has all that they have seen. One comes before the node joins,
// before a heartbeat alone gives it a lease, and before it starts under a new slot.
type rollCalls struct {
	open *rollCall
	// wanted, begun and over are the numbers of the latest roll calls.
	wanted, begun, over uint64
	// down are the members that need not answer, on an operator's word.
	down map[string]*word
}

type rollCall struct {
	began boottime.Time
	// forStart is set if only starts wait for it, while the node has its lease.
	forStart bool
	sent     bool
	// answered is false for a member to which a call has failed.
	answered map[string]bool
	// enoughAt is when enough had answered.
	enoughAt boottime.Time
}

// word is an operator's, that a member is down, given while the node could not record it.
type word struct {
	member    view.Member
	by        string
	submitted bool
}

// callRoll begins a roll call in place of any that is open.
func (n *Node) callRoll() {
	r := &n.rollCalls
	r.begun++
	r.open, n.again = &rollCall{began: n.now, answered: map[string]bool{}}, true
}

// callRollForStart returns the number of a roll call whose requests have yet to be sent.
func (n *Node) callRollForStart() uint64 {
	n.rollCalls.wanted, n.again = n.rollCalls.begun+1, true
	return n.rollCalls.wanted
}

func (c *rollCall) note(member string, answered bool) {
	if c != nil {
		c.answered[member] = c.answered[member] || answered
	}
}

// awaitsMembers reports whether the node has no lease, and is to get none before a roll call is over.
func (n *Node) awaitsMembers() bool { return n.rollCalls.open != nil && !n.guarding.leased }

// mayTrustConsul reports whether the node may write.
func (n *Node) mayTrustConsul() bool {
	c := n.rollCalls.open
	return (c == nil || c.forStart && n.guarding.leased) && !n.doubtsConsul()
}

// unanswered reports whether the node has waited for so long that it had better be evicted.
func (n *Node) unanswered() bool {
	return n.awaitsMembers() && n.now.Sub(n.rollCalls.open.began) >= n.config.Lease
}

// audience is whom the node asks for vouches.
func (n *Node) audience(leased bool) []*cluster.Member {
	var members []*cluster.Member
	for _, member := range n.view.Live.Members {
		switch {
		case member.Node == n.config.Name:
		case member.Live():
			// Any member may come to fence a node without a lease, so all must hear from that.
			if !leased || n.member.holder.CountsOn(member.Node) {
				members = append(members, member.Member)
			}
		case n.awaitsMembers():
			// It may have joined again in what Consul has lost.
			if allowed, ok := n.view.Entry(kv.AllowedKey(member.Node)).Record.(*cluster.Allowed); ok && allowed.Key != "" {
				members = append(members, member.Member)
			}
		}
	}
	return members
}

// count says how many have answered, this node included, and which live members have not.
func (n *Node) count(c *rollCall) (answers int, silent []string, allTried bool) {
	answers, allTried = 1, true
	for _, member := range n.audience(n.guarding.leased && n.member.holder != nil) {
		answered, tried := c.answered[member.Node]
		switch {
		case answered:
			answers++
		case n.rollCalls.down[member.Node] != nil:
			continue
		case member.Live():
			silent = append(silent, member.Node)
		}
		allTried = allTried && tried
	}
	return answers, silent, allTried
}

func (n *Node) enoughAnswers(c *rollCall) bool {
	answers, silent, allTried := n.count(c)
	majority := answers > len(silent)
	if majority && (n.member.epoch != 0 || n.guarding.leased) {
		return true
	}
	if !allTried && !n.due(c.began.Add(n.patience()/3)) {
		return false
	}
	// A node that has its lease has not been evicted. One that was a member in this run needs as many as could evict.
	return majority || n.guarding.leased || n.member.holder != nil && n.rollCalls.over > 0 && answers == len(silent)
}

func (n *Node) tendRollCall() {
	n.tendTold()
	n.tendWords()
	r := &n.rollCalls
	if r.open == nil && r.wanted > r.begun {
		n.callRoll()
		r.open.forStart = true
	}
	c := r.open
	if c == nil || n.halted() || !n.current() {
		return
	}
	if c.enoughAt == 0 {
		if !n.enoughAnswers(c) {
			return
		}
		c.enoughAt = n.now
	}
	if n.telling.oldest() <= c.enoughAt {
		return
	}
	r.open, r.over, n.again = nil, r.begun, true
	maps.Copy(n.services.dirty, n.services.working)
}

// rollCallObstacle says for whom the node waits, once that is more than a moment.
func (n *Node) rollCallObstacle() string {
	c := n.rollCalls.open
	if !n.awaitsMembers() || !n.current() || c.enoughAt != 0 || n.now < c.began.Add(n.patience()/3) {
		return ""
	}
	_, silent, _ := n.count(c)
	if len(silent) == 0 {
		return ""
	}
	return cluster.Shorten(fmt.Sprintf("too few members answer to show that Consul has not been restored to an earlier state: "+
		"start their agents, or run `holdfast node confirm-down NODE` here for each that is off; no answer from %s",
		strings.Join(silent, ", ")))
}

// excuse takes an operator's word from a node that waits for the member to answer.
// It reports whether that lets the node go on, and so record it now.
func (n *Node) excuse(member view.Member, by string) bool {
	w := &word{member: member, by: by}
	n.rollCalls.down[member.Node] = w
	if c := n.rollCalls.open; c != nil {
		answers, silent, _ := n.count(c)
		w.submitted = answers > len(silent)
	}
	return w.submitted
}

func (n *Node) tendWords() {
	down := n.rollCalls.down
	if len(down) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(down)) {
		w := down[name]
		present, known := n.view.Live.Member(name)
		switch {
		case !known || !present.Live() || present.Epoch != w.member.Epoch || present.Heartbeat != w.member.Heartbeat:
			delete(down, name)
		case !w.submitted && n.informed() && n.inTouch() && n.guarding.leased:
			w.submitted = true
			n.submit(n.confirmation(w.member, "", w.by), func(_ command.Change, err error) {
				if err != nil {
					n.log.Error("cannot record that "+name+" is down", "error", err)
				}
			})
		}
	}
}
