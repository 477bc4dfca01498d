package membership

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
)

// ConfirmDown records an operator's word that a node is off. It is refused while
// any member still hears that machine.
func (m *Member) ConfirmDown(target, by string, done func(error)) {
	m.Handle(func() {
		member, known := m.view().Live.Member(target)
		switch {
		case m.Trouble() != "" && (m.follower.InSafeMode() || !m.awaitsMembers() || !m.follower.Current()):
			done(errors.New(m.Trouble()))
			return
		case !known:
			done(fmt.Errorf("%s has never been a member", target))
			return
		}
		others := slices.DeleteFunc(m.follower.LivePeers(), func(peer *cluster.Member) bool { return peer.Node == target })
		m.Inquire(others, target, func(answers map[string]port.Liveness) {
			answers[m.Config.Name] = m.liveness(target)
			hearer := ""
			for _, name := range slices.Sorted(maps.Keys(answers)) {
				if answers[name].Heard || answers[name].Leased || name == target {
					hearer = name
				}
			}
			if c := m.quorumChecks.open; m.awaitsMembers() {
				switch {
				case c.answered[target] || hearer != "":
					hearer = cmp.Or(hearer, m.Config.Name)
					done(fmt.Errorf("%s is not down: %s has heard from it within its lease", target, hearer))
					return
				case !member.Live() && m.Trouble() != "":
					done(errors.New(m.Trouble()))
					return
				case member.Live() && !m.excuse(member, by):
					done(nil)
					return
				}
			}
			m.writer.Submit(m.confirmation(member, hearer, by), func(_ command.Change, err error) { done(err) })
		})
	})
}

func (m *Member) confirmation(member view.Member, hearer, by string) command.Command {
	target := member.Node
	return func(v *view.View) (command.Change, error) {
		present, _ := v.Live.Member(target)
		if hearer == "" && (present.Epoch != member.Epoch || present.Heartbeat != member.Heartbeat) {
			hearer = m.Config.Name
		}
		// If the name is in use again, the word can only be about an earlier machine.
		ops := AmendEvictions(v, target, func(eviction *cluster.Eviction) {
			if hearer == "" || eviction.Machine != present.Machine {
				eviction.Proof, eviction.FenceError = spec.ProofOperator, ""
			}
		})
		switch {
		case hearer != "" && len(ops) == 0:
			return command.Change{}, fmt.Errorf("%s is not down: %s has heard from it within its lease", target, hearer)
		case hearer != "":
		case present.Live():
			ops = append(ops, m.Evict(present, cluster.Eviction{Reason: "an operator confirmed it down", Proof: spec.ProofOperator}).Ops...)
		default:
			ops = append(ops, present.Entry.Unchanged())
		}
		ops = append(ops, command.NodeConfirmDown.Ended(v, target, by, time.Time{}, nil)...)
		return command.Change{Ops: ops, Events: []cluster.Event{{Kind: cluster.EventFence, Message: target + " is confirmed down", By: by}}}, nil
	}
}

// downConfirmation is an operator's, that a member is down, given while the node could not record it.
type downConfirmation struct {
	member    view.Member
	by        string
	submitted bool
}

// excuse takes an operator's word from a node that waits for the member to answer.
// It reports whether that lets the node go on, and so record it now.
func (m *Member) excuse(member view.Member, by string) bool {
	w := &downConfirmation{member: member, by: by}
	m.quorumChecks.down[member.Node] = w
	if c := m.quorumChecks.open; c != nil {
		w.submitted, _, _ = m.count(c)
	}
	return w.submitted
}

func (m *Member) recordConfirmations() {
	down := m.quorumChecks.down
	if len(down) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(down)) {
		w := down[name]
		present, known := m.view().Live.Member(name)
		switch {
		case !known || !present.Live() || present.Epoch != w.member.Epoch || present.Heartbeat != w.member.Heartbeat:
			delete(down, name)
		case !w.submitted && m.Informed() && m.InTouch() && m.guarding.leased:
			w.submitted = true
			m.writer.Submit(m.confirmation(w.member, "", w.by), func(_ command.Change, err error) {
				if err != nil {
					m.Log.Error("cannot record that "+name+" is down", "error", err)
				}
			})
		}
	}
}
