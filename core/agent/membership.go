package agent

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"

	"github.com/holdfast-ha/holdfast/core/agent/savedview"
	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/peer"
)

// Remembered returns the name and the cluster's id that a state directory's last view has, if any.
func Remembered(stateDir string) (name, clusterID string, err error) {
	saved, err := savedview.Read(stateDir)
	if identity := view.ReadLive(saved.Entries).Identity; identity != nil {
		clusterID = identity.ID
	}
	return saved.Node, clusterID, err
}

// openKeeper has the agent use a Consul of its own.
func (a *Agent) openKeeper(key *peer.Key) (err error) {
	a.keeper, err = managed.Open(managed.Config{
		StateDir: a.config.StateDir, Key: key, Listen: a.config.Listen, Standing: a.standing, Log: a.log.Named("consul"),
		Ask: func(ctx context.Context, other managed.Party) (managed.Membership, error) {
			grant, err := setup.Enrol(ctx, key, a.config.Listen, other.Address, other.Key)
			if err != nil {
				return managed.Membership{}, err
			}
			if grant.Membership == nil {
				return managed.Membership{}, errors.New("it does not use the managed Consul")
			}
			return *grant.Membership, nil
		},
		Inspect: func(ctx context.Context, other managed.Party) (state managed.RaftState, err error) {
			text, err := a.peers.InspectRaft(ctx, &cluster.Member{Node: other.Name, Address: other.Address.String()})
			if err == nil {
				err = json.Unmarshal(text, &state)
			}
			return state, err
		},
	})
	if err == nil {
		a.config.Consul = a.keeper.ClientConfig()
	}
	return err
}

func (a *Agent) standing(ctx context.Context) (managed.Standing, error) {
	s := managed.Standing{Allowed: map[string]bool{}, Joined: map[string]bool{}, Live: map[string]bool{}, Counted: map[string]bool{}}
	state, err := a.State(ctx)
	if err != nil {
		return s, err
	}
	s.InTouch, s.MayPair, s.Partners = state.Condition.Trouble == "", state.View.Level() >= spec.Level2, map[string]cluster.Partner{}
	for _, allowed := range state.View.Allowed() {
		s.Allowed[allowed.Key] = true
	}
	for _, member := range state.View.Live.Members {
		if s.Joined[member.Node] = true; member.Live() {
			s.Live[member.Node], s.Counted[member.Node], s.Partners[member.Node] = true, true, member.Terms.Partner
			if state.View.Rests(member.Member) {
				s.Resting = member.Node
			}
			for _, counted := range member.Terms.Peers {
				s.Counted[counted.Node] = true
			}
		}
	}
	return s, nil
}

// watchMembership starts the managed Consul, if there is one. It has a node leave
// that finds itself revoked: another Consul would take its heartbeats for good.
func (a *Agent) watchMembership(key string) {
	if a.keeper != nil {
		a.keeper.Start(a.ctx)
	}
	for {
		changed := a.Changed()
		state, err := a.State(a.ctx)
		if err != nil {
			return
		}
		list := state.View.Allowed()
		listed := slices.ContainsFunc(list, func(entry *cluster.Allowed) bool { return entry.Key == key })
		if state.Condition.Member != nil && len(list) > 0 && !listed {
			break
		}
		select {
		case <-changed:
		case <-a.ctx.Done():
		}
	}
	a.log.Error("this node has been revoked")
	a.Leave()
}

func (h peerHandler) InspectRaft(ctx context.Context) ([]byte, error) {
	if h.keeper == nil {
		return nil, errors.New("it does not use the managed Consul")
	}
	state, err := h.keeper.InspectRaft(ctx)
	if err != nil {
		return nil, err
	}
	return json.Marshal(state)
}

func (h peerHandler) Enrol(ctx context.Context, from, key string, address netip.AddrPort) ([]byte, error) {
	state, err := h.State(ctx)
	if err != nil {
		return nil, err
	}
	grant := setup.Grant{Node: from, Consul: h.config.Reach, ClusterID: state.View.Facts().ClusterID}
	if h.keeper != nil {
		membership, err := h.keeper.Enrol(ctx, managed.Party{Name: from, Key: key, Address: address})
		if err != nil {
			return nil, err
		}
		grant.Membership = &membership
	}
	return json.Marshal(grant)
}
