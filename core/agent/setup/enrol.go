package setup

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/peer"
)

// Grant is a member's answer to a node that enrols.
type Grant struct {
	// Node is the name under which the caller's key is allowed.
	Node      string `json:"node"`
	ClusterID string `json:"cluster_id"`
	// Membership is nil unless Consul is managed. Consul is how the member reaches any other.
	Membership *managed.Membership `json:"charter,omitempty"`
	Consul     Consul              `json:"consul,omitzero"`
}

// Enrol asks a member for a grant. Each end checks the other's key.
func Enrol(ctx context.Context, key *peer.Key, own, member netip.AddrPort, memberKey string) (grant Grant, err error) {
	text, err := key.Enrol(ctx, own, member, memberKey)
	if err == nil {
		err = json.Unmarshal(text, &grant)
	}
	return grant, err
}

// ClusterID tries the way to Consul, and the token's right to write. It returns the
// id of the cluster that is there, if one is.
func (c Consul) ClusterID(ctx context.Context) (string, error) {
	config, err := c.Config()
	if err != nil {
		return "", err
	}
	consul, err := consul.New(config, c.Prefix)
	if err != nil {
		return "", err
	}
	// A read that is not allowed just finds nothing.
	for range max(len(c.Addresses), 1) {
		if _, err = consul.Txn(ctx, []kv.Op{kv.Delete("trial")}); err == nil {
			break
		}
	}
	var entries []kv.Entry
	if err == nil {
		entries, err = consul.Read(ctx, []kv.Key{kv.IdentityKey}, kv.Consistent)
	}
	if err != nil {
		return "", fmt.Errorf("Consul cannot be used: %w; check --consul, --prefix, the token and the TLS files", err)
	}
	for _, entry := range entries {
		if identity, ok := entry.Record.(*cluster.Identity); ok {
			return identity.ID, nil
		}
	}
	return "", nil
}
