package port

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Peers reaches the other agents.
type Peers interface {
	Vouch(to *cluster.Member, request VouchRequest, timeout time.Duration, done func(VouchAnswer, error))
	Inquire(to *cluster.Member, about string, timeout time.Duration, done func(Liveness, error))
	// Ping gives the addresses at which another host has answered within the timeout.
	Ping(addrs []netip.Addr, timeout time.Duration, done func(answered []netip.Addr, err error))
}

// VouchRequest asks a peer not to vote against its sender for a lease.
type VouchRequest struct {
	// Epoch is 0 from a node that asks for nothing, and only makes itself heard.
	Epoch   cluster.Epoch
	Machine string
	// Returning asks not to be fenced: the sender is cleaning up, or about to join.
	Returning bool
	Seen      Seen
}

// VouchAnswer is a peer's reply.
type VouchAnswer struct {
	Granted bool
	// Since is the answering member's [cluster.Member.Since].
	Since cluster.Epoch
	Seen  Seen
}

// Liveness is what one member knows of another.
type Liveness struct {
	// Leased is set if it may still hold a lease by this member's account.
	Leased bool
	// Heard is set if its machine has called within a lease.
	Heard bool
	// InSafeMode is set if the answering member has found Consul wiped or restored.
	InSafeMode bool
}

// Transaction names one batch of one node. Its index alone would not do: a restored
// Consul goes on counting, and may use an index a second time.
type Transaction struct {
	Cluster         string
	Generation      uint64
	Node            string
	Sequence, Index uint64
}

// Seen goes with every request for a vouch and every answer. It holds the sender's own
// last transaction, the newest in its view, and the newest that it has only been told of.
// Each may be the zero value.
type Seen [3]Transaction

// Compare orders the transactions of one cluster, the oldest first.
func (t Transaction) Compare(other Transaction) int {
	return cmp.Or(cmp.Compare(t.Generation, other.Generation), cmp.Compare(t.Index, other.Index))
}

// LackedBy reports whether a state with this identity and this change log of the writer's lacks the transaction.
func (t Transaction) LackedBy(identity *cluster.Identity, changeLog kv.Entry) bool {
	switch {
	case identity == nil:
		return true
	case t.Cluster != identity.ID:
		return false
	case t.Generation != identity.Generation:
		return t.Generation > identity.Generation
	}
	return !kv.Includes(changeLog, t.Sequence, t.Index)
}

// SyncRequest is a run's wish to reach its resource on another node.
type SyncRequest struct {
	From     string
	Service  spec.Path
	Resource string
	Token    cluster.Token
	// Revision is that of the sender's file.
	Revision uint64
}
