package server

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// serversTimeout keeps a forecast from hanging on a Consul that does not answer.
const serversTimeout = 3 * time.Second

// consulServers says on which nodes Consul's quorum depends. It is nil if Consul does not tell.
func (a *api) consulServers(ctx context.Context, v *view.View) *placement.Consul {
	ctx, cancel := context.WithTimeout(ctx, serversTimeout)
	defer cancel()
	var hosts []string
	if a.Keeper != nil {
		for _, party := range a.Keeper.Membership().Nodes {
			if party.Server {
				hosts = append(hosts, party.Address.Addr().String())
			}
		}
	} else {
		peers, _ := a.Consul.Servers(ctx)
		for _, address := range peers {
			hosts = append(hosts, hostOf(address))
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	gossiping := sync.OnceValue(func() map[string]bool {
		alive, _ := a.Consul.Gossiping(ctx) // a server that is not known to be alive counts as down
		return alive
	})
	consul := &placement.Consul{Managed: a.Keeper != nil}
	for _, host := range hosts {
		var server placement.ConsulServer
		if member := memberAt(v, host); member != nil {
			// Consul runs on when its node's agent is stopped.
			server.Node, server.Down = member.Node, !member.Live() && (member.State != cluster.Left || !gossiping()[host])
		}
		consul.Servers = append(consul.Servers, server)
	}
	return consul
}

// memberAt prefers a live member to one that had the address before.
func memberAt(v *view.View, host string) *cluster.Member {
	there := slices.DeleteFunc(slices.Clone(v.Live.Members), func(m view.Member) bool { return hostOf(m.Address) != host })
	if len(there) == 0 {
		return nil
	}
	return there[max(0, slices.IndexFunc(there, view.Member.Live))].Member
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
