package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
)

// ConfirmDown records an operator's word that a node is off. It is refused while
// any member still hears that machine.
func (n *Node) ConfirmDown(target, by string, done func(error)) {
	n.handle(func() {
		member, known := n.view.Live.Member(target)
		switch {
		case n.trouble() != "" && (n.halted() || !n.awaitsMembers() || !n.current()):
			done(errors.New(n.trouble()))
			return
		case !known:
			done(fmt.Errorf("%s has never been a member", target))
			return
		}
		others := slices.DeleteFunc(n.livePeers(), func(peer *cluster.Member) bool { return peer.Node == target })
		n.inquire(others, target, func(answers map[string]port.Hearsay) {
			answers[n.config.Name] = n.hearsay(target)
			hearer := ""
			for _, name := range slices.Sorted(maps.Keys(answers)) {
				if answers[name].Heard || answers[name].Leased || name == target {
					hearer = name
				}
			}
			if c := n.rollCalls.open; n.awaitsMembers() {
				switch {
				case c.answered[target] || hearer != "":
					hearer = cmp.Or(hearer, n.config.Name)
					done(fmt.Errorf("%s is not down: %s has heard from it within its lease", target, hearer))
					return
				case !member.Live() && n.trouble() != "":
					done(errors.New(n.trouble()))
					return
				case member.Live() && !n.excuse(member, by):
					done(nil)
					return
				}
			}
			n.submit(n.confirmation(member, hearer, by), func(_ command.Change, err error) { done(err) })
		})
	})
}

func (n *Node) confirmation(member view.Member, hearer, by string) command.Command {
	target := member.Node
	return func(v *view.View) (command.Change, error) {
		present, _ := v.Live.Member(target)
		if hearer == "" && (present.Epoch != member.Epoch || present.Heartbeat != member.Heartbeat) {
			hearer = n.config.Name
		}
		// If the name is in use again, the word can only be about an earlier machine.
		ops := amendDepartures(v, target, func(departure *cluster.Departure) {
			if hearer == "" || departure.Machine != present.Machine {
				departure.Proof, departure.FenceError = spec.ProofOperator, ""
			}
		})
		switch {
		case hearer != "" && len(ops) == 0:
			return command.Change{}, fmt.Errorf("%s is not down: %s has heard from it within its lease", target, hearer)
		case hearer != "":
		case present.Live():
			ops = append(ops, n.eviction(present, "an operator confirmed it down", spec.ProofOperator).ops...)
		default:
			ops = append(ops, present.Entry.Unchanged())
		}
		return command.Change{Ops: ops, Events: []cluster.Event{{Kind: cluster.EventFence, Message: target + " is confirmed down", By: by}}}, nil
	}
}
