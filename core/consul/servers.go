package consul

import (
	"context"

	"github.com/hashicorp/consul/api"
)

// gossipAlive is the status of an agent that the others hear.
const gossipAlive = 1

// Servers lists Raft's peers as IP:PORT. It needs neither a quorum nor a token.
func (c *Client) Servers(ctx context.Context) ([]string, error) {
	servers, err := c.client.Status().PeersWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	return servers, c.explain(err)
}

// Gossiping has the IP addresses of the Consul agents that are alive, as far as the token may see them.
func (c *Client) Gossiping(ctx context.Context) (map[string]bool, error) {
	var members []api.AgentMember
	_, err := c.client.Raw().Query("/v1/agent/members", &members, new(api.QueryOptions).WithContext(ctx))
	alive := map[string]bool{}
	for _, member := range members {
		alive[member.Addr] = alive[member.Addr] || member.Status == gossipAlive
	}
	return alive, c.explain(err)
}
