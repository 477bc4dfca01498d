package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// wordLasts is how long a recovery may rely on a `node confirm-down` that Consul could not record.
	wordLasts = 30 * time.Minute
	// reviveTimeout lets Consul start on this node, and then on the other survivors.
	reviveTimeout = time.Minute
	revivePoll    = 200 * time.Millisecond
	answerTimeout = 1500 * time.Millisecond
)

// lostNode is an operator's word that a node is off. It lapses if Consul shows a later heartbeat.
type lostNode struct {
	at        time.Time
	heartbeat uint64
}

// ConfirmLost implements [server.Agent]. The survivor of a pair recovers at once, as nobody else is left to confirm.
func (a *Agent) ConfirmLost(ctx context.Context, target, by string) (string, error) {
	state, err := a.State(ctx)
	if err != nil || a.keeper == nil || state.Condition.Trouble == "" || state.Condition.ReadyWithout == target {
		return "", err
	}
	if !a.revivalUnfinished(state.View) && a.keeper.HasQuorum(ctx) {
		return "", nil
	}
	member, known := state.View.Live.Member(target)
	if !known {
		return "", fmt.Errorf("%s has never been a member", target)
	}
	if err := a.requireSilent(ctx, member.Member); err != nil {
		return "", err
	}
	if a.keeper.Seating().Other == target {
		summary, err := a.Recover(ctx, []string{target}, by)
		return "confirmed down; " + summary, err
	}
	a.reviving.Lock()
	defer a.reviving.Unlock()
	a.lost[target] = lostNode{at: time.Now(), heartbeat: member.Entry.Index}
	return "confirmed down on this node only, as Consul has no quorum; when all lost nodes are, run `holdfast cluster recover` here", nil
}

// answers reports whether a member's agent does.
func (a *Agent) answers(ctx context.Context, member *cluster.Member) bool {
	ctx, cancel := context.WithTimeout(ctx, min(a.config.Lease, answerTimeout))
	defer cancel()
	_, err := a.peers.Inquire(ctx, member, member.Node)
	return err == nil
}

func (a *Agent) requireSilent(ctx context.Context, member *cluster.Member) error {
	heard := member.Node == a.config.Node || a.answers(ctx, member)
	if err := a.OnLoop(ctx, func(n *node.Node) { heard = heard || n.Liveness(member.Node).Heard }); err != nil {
		return err
	}
	if heard {
		return fmt.Errorf("%s is not down: %s has heard from it within its lease", member.Node, a.config.Node)
	}
	return nil
}

// revivalUnfinished reports whether this node has made itself the only server, and has yet to rebuild the records.
func (a *Agent) revivalUnfinished(v *view.View) bool {
	membership := a.keeper.Membership()
	alone := membership.Alone
	others := slices.ContainsFunc(membership.Nodes, func(p managed.Party) bool { return p.Server && p.Name != a.config.Node })
	return alone.By == a.config.Node && len(alone.Lost) > 0 && !others &&
		v.Live.Identity != nil && v.Live.Identity.Generation <= alone.Generation
}

// revive gives a managed Consul that has lost most of its servers a quorum again, and puts the cluster in safe mode,
// since the lost servers may have had later records. It returns all the nodes that are confirmed down.
func (a *Agent) revive(ctx context.Context, lost []string) ([]string, error) {
	state, err := a.State(ctx)
	if err != nil {
		return nil, err
	}
	v, unfinished := state.View, a.revivalUnfinished(state.View)
	if !unfinished && a.keeper.HasQuorum(ctx) {
		return lost, nil
	}
	if v.Live.Identity == nil {
		return nil, errors.New("this node has no copy of the cluster's records; run this on another")
	}
	maps.DeleteFunc(a.lost, func(name string, word lostNode) bool {
		member, _ := v.Live.Member(name)
		return time.Since(word.at) > wordLasts || member.Entry.Index != word.heartbeat
	})
	lost = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(lost, maps.Keys(a.lost)))))
	survivors, err := a.survivors(ctx, v, lost)
	if err == nil && !unfinished {
		err = a.keeper.Revive(ctx, lost, v.Live.Identity.Generation)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, reviveTimeout)
	defer cancel()
	for {
		err := a.keeper.Refound(ctx)
		if err == nil {
			err = a.enterSafeMode(ctx, survivors)
		}
		if err == nil {
			return lost, nil
		}
		if sleep.For(ctx, revivePoll) != nil {
			return nil, fmt.Errorf("this node is now Consul's only server, but %w; see `holdfast cluster consul`, and run this again", err)
		}
	}
}

// survivors are the other members that answer. Every live one that does not must be confirmed down.
func (a *Agent) survivors(ctx context.Context, v *view.View, lost []string) (survivors []string, err error) {
	var silent []string
	for _, member := range v.Live.Members {
		switch {
		case slices.Contains(lost, member.Node):
			if err := a.requireSilent(ctx, member.Member); err != nil {
				return nil, err
			}
		case member.Node == a.config.Node:
		case a.answers(ctx, member.Member):
			if member.FeatureLevel() < spec.Level2 {
				return nil, fmt.Errorf("the release on %s cannot follow a Consul that has lost most of its servers; "+
					"switch it off, confirm it down too, and upgrade it before it returns", member.Node)
			}
			survivors = append(survivors, member.Node)
		case member.Live():
			silent = append(silent, member.Node)
		}
	}
	if len(silent) > 0 {
		return nil, fmt.Errorf("no answer from %s, and Consul has no quorum; start the agent there, or run "+
			"`holdfast node confirm-down NODE` here for each that is off. Nothing was changed", strings.Join(silent, ", "))
	}
	return survivors, nil
}

// enterSafeMode fails until the survivors follow this node's Consul, and this node's view has all that its Raft log had.
func (a *Agent) enterSafeMode(ctx context.Context, survivors []string) error {
	ctx, cancel := context.WithTimeout(ctx, lastViewTimeout)
	defer cancel()
	membership := a.keeper.Membership()
	for _, party := range membership.Nodes {
		if !slices.Contains(survivors, party.Name) {
			continue
		}
		if theirs, err := a.keeper.Ask(ctx, party); err != nil || theirs.Alone.Serial != membership.Alone.Serial || party.ShutOut {
			return fmt.Errorf("%s does not follow it", party.Name)
		}
	}
	changeLogs, err := a.consul.Read(ctx, []kv.Key{kv.ChangeLogs}, kv.Logged)
	if err != nil {
		return fmt.Errorf("it does not answer: %w", consul.Plain(err))
	}
	var state server.State
	err = a.await(ctx, func(s server.State) bool {
		state = s
		return s.Condition.InSafeMode || s.View.Index() >= kv.Newest(changeLogs)
	})
	if err == nil && !state.Condition.InSafeMode {
		safeMode := &cluster.SafeMode{Node: a.config.Node, Reason: "Consul has lost most of its servers", Cluster: state.View.Facts().ClusterID}
		if _, err = a.consul.Txn(ctx, []kv.Op{kv.Put(kv.SafeModeKey, safeMode)}); err == nil {
			err = a.await(ctx, func(s server.State) bool { return s.Condition.InSafeMode })
		}
	}
	if err != nil {
		return fmt.Errorf("this node does not follow it: %w", err)
	}
	return nil
}
