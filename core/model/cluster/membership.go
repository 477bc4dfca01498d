// Package cluster defines the records that agents keep in Consul. Their JSON is a
// stored format. A record is never changed once it is shared: copy it first.
package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Format is the version of backups and of the files in the state directory.
const Format = 1

// Identity is written by the agent that founds the cluster.
type Identity struct {
	// Format is the cluster's feature level. Every release refuses to take part if it is above its own.
	Format spec.Level `json:"format"`
	ID     string     `json:"id"`
	// Generation rises each time the records are rebuilt after Consul lost them.
	Generation uint64 `json:"generation"`
}

// SameGeneration reports whether two identities are of one cluster, with no rebuild between them.
func (i *Identity) SameGeneration(other *Identity) bool {
	return i.ID == other.ID && i.Generation == other.Generation
}

// Upgrade exists while a rolling upgrade keeps services from old agents. It is a record of its own, as those drop [Intent.KeptFrom].
type Upgrade struct {
	// Kept says of each such service whether an operator has frozen it as well.
	Kept map[spec.Path]bool `json:"kept"`
}

func (*Upgrade) record() {}

// SafeMode tells all agents that one of them found Consul wiped or restored.
type SafeMode struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// Cluster is the id of that agent's cluster, which need not be the one in Consul.
	Cluster string `json:"cluster,omitempty"`
}

// Allowed is an entry of the allow list.
type Allowed struct {
	Node string `json:"node"`
	// Key is empty for a node that has been revoked.
	Key string `json:"key"`
	// Order is the node's place in the order of installation.
	Order int `json:"order"`
}

// Epoch counts a node's memberships. An evicted node joins again under the next.
type Epoch uint64

// MemberState is where a node stands in its epoch.
type MemberState string

// The member states.
const (
	Active MemberState = "active"
	// Leaving nodes hand their services over. They still vouch and vote.
	Leaving MemberState = "leaving"
	Left    MemberState = "left"
	Evicted MemberState = "evicted"
)

// Member is a node's heartbeat. Its key is locked by the agent's session.
type Member struct {
	Node  string      `json:"node"`
	State MemberState `json:"state"`
	Epoch Epoch       `json:"epoch"`
	// Since is the first epoch in which this machine bore the name.
	Since   Epoch  `json:"since"`
	Address string `json:"address"`
	Machine string `json:"machine"`
	Boot    string `json:"boot"`
	// Witness nodes run no services.
	Witness bool `json:"witness,omitempty"`
	// Level is the feature level of the node's build. It is lost if 0.1.0 evicts the node, which then counts as old until it is back.
	Level spec.Level `json:"level,omitempty"`
	// Heartbeat makes each write differ from the last, or its index would not rise.
	Heartbeat uint64 `json:"heartbeat"`
	Terms     Terms  `json:"terms"`
}

// Live reports whether the epoch has not ended.
func (m *Member) Live() bool { return m.State == Active || m.State == Leaving }

// FeatureLevel is the level that the member is known to have.
func (m *Member) FeatureLevel() spec.Level { return max(spec.Level1, m.Level) }

// Peer is how others name this member in their terms.
func (m *Member) Peer() Peer { return Peer{Node: m.Node, Since: m.Since} }

// SameStanding reports whether only the heartbeat's counter tells two records apart.
func (m *Member) SameStanding(other *Member) bool {
	return m == other || m.Node == other.Node && m.State == other.State && m.Epoch == other.Epoch &&
		m.Address == other.Address && m.Witness == other.Witness && m.Level == other.Level && m.Terms.Equal(other.Terms)
}

// MemberChange is written together with each change of a member's standing. Its index
// tells agents that do not follow that member to read it again.
type MemberChange struct {
	Node      string      `json:"node"`
	State     MemberState `json:"state"`
	Epoch     Epoch       `json:"epoch"`
	Heartbeat uint64      `json:"heartbeat"`
}

// Peer names a node and the machine behind it, so that a second machine under
// the same name cannot vote while the first still vouches.
type Peer struct {
	Node  string `json:"node"`
	Since Epoch  `json:"since"`
}

// Terms are the conditions under which a node holds its lease.
type Terms struct {
	Lease Duration `json:"lease"`
	// Peers are sorted by name.
	Peers []Peer `json:"peers"`
	// Vouches is how many of them must vouch, where a majority is not enough. If it is more than there are, only Consul renews the lease.
	Vouches int `json:"vouches,omitempty"`
	// Watchdog is the timeout of the node's armed watchdog, or 0.
	Watchdog Duration `json:"watchdog,omitzero"`
	// Partner is set in a pair, in place of Peers. Nobody can vote such a node out, so its lease needs no answer.
	Partner Partner `json:"partner,omitzero"`
}

// Partner is the other node of a pair: two members that both run a server of the managed Consul.
type Partner struct {
	Node string `json:"node"`
	// Epoch is the partner's, once this node has seen that name it in turn. It promises not to go on alone without a proof.
	Epoch Epoch `json:"epoch"`
	// Ready is set while this node could carry on without it: its own server holds every committed write.
	Ready bool `json:"ready,omitempty"`
}

// Names reports whether a node is among the peers, or is the partner.
func (t Terms) Names(node string) bool {
	return t.Partner.Node == node || slices.ContainsFunc(t.Peers, func(peer Peer) bool { return peer.Node == node })
}

// Equal reports whether two terms say the same.
func (t Terms) Equal(other Terms) bool {
	return t.Lease == other.Lease && t.Watchdog == other.Watchdog && t.Partner == other.Partner && t.Vouches == other.Vouches &&
		slices.Equal(t.Peers, other.Peers)
}

// Vote is one peer's vote against one heartbeat.
type Vote struct {
	Voter  Peer   `json:"voter"`
	Target string `json:"target"`
	// Heartbeat is the ModifyIndex of the target's member key.
	Heartbeat uint64 `json:"heartbeat_index"`
	// Unseen is set by a voter that has not heard from the target since a long absence of its own.
	Unseen bool `json:"unseen,omitempty"`
}

// Eviction records an epoch that ended without a clean leave. It is kept while
// a slot still names that epoch.
type Eviction struct {
	Node    string `json:"node"`
	Epoch   Epoch  `json:"epoch"`
	Machine string `json:"machine"`
	Reason  string `json:"reason"`
	// Watchdog is the timeout in the epoch's last terms.
	Watchdog Duration `json:"watchdog,omitzero"`
	// Proof is the strongest so far. It is empty if another machine took the name.
	Proof spec.Proof `json:"proof,omitempty"`
	// UnseenAt is set, to its view's token, by a member that has not heard from the node since it was itself away
	// from Consul. If that was restored meanwhile, the node may have done more than it shows.
	UnseenAt Token `json:"unseen_at,omitempty"`
	// FenceError is why the last attempt to fence the node failed.
	FenceError string `json:"fence_error,omitempty"`
}

// FenceLock keeps other nodes from fencing its target, and the target from joining.
type FenceLock struct {
	Target string `json:"target"`
	By     string `json:"by"`
	// ByEpoch ties the lock to the fencing node's membership.
	ByEpoch Epoch `json:"by_epoch"`
}

// Duration is stored as text, such as "3s".
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

func (d Duration) String() string { return time.Duration(d).String() }
