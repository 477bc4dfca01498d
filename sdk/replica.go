package sdk

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Promoter is a driver of promotable resources, which it marks by [Validation.Replication]. Such a resource runs
// as a replica on each of its service's nodes, and is promoted to the primary on the service's owner.
//
// Start, Stop and Status are about the replica, whatever its role:
//   - Start leaves it a replica that follows nobody, unless it was running as one already. It demotes a primary of its own.
//   - Where the copy is blank or foreign, Start starts nothing and Status says [NotApplicable].
//   - Provision makes the first data only for the leader, which is then promoted. On the others it prepares for Follow.
//
// The claims and cuts of its [Validation] are those of the primary role.
type Promoter interface {
	// ReadReplica describes this node's copy, whether or not it runs. It comes every few seconds, and during other calls.
	ReadReplica(ctx context.Context, r Resource) (Replica, error)
	// WatchReplica is like [Watcher.Watch] for ReadReplica, apart from positions and lag. It also runs during other calls.
	WatchReplica(ctx context.Context, r Resource, changed func()) error
	// Inform tells of a change of [Resource.Topology]. It comes during other calls, and must not wait for them.
	Inform(ctx context.Context, r Resource) error
	// Follow has the replica receive from the topology's primary, and returns once it does. It may fill a blank copy, or
	// rewind one that has diverged. It follows each Start and each change of the primary, and is repeated until it succeeds.
	Follow(ctx context.Context, r Resource) error
	// Detach returns once the replica can confirm nothing more to any primary, until the next Follow.
	// It also comes for a replica that does not run.
	Detach(ctx context.Context, r Resource) error
	// Promote makes the replica the primary. From its first commit on, it is as Confirm would leave it.
	// It records the grant as the copy's [Version] first, so that this outlasts a power loss.
	Promote(ctx context.Context, r Resource, grant Grant, confirming []string) error
	// Confirm has each commit wait until one of these nodes has it on disk, or for nobody if there are none. It
	// returns once that is in force, with a version that holds every commit which was acknowledged before.
	Confirm(ctx context.Context, r Resource, grant Grant, confirming []string) (Version, error)
	// Demote returns nil only when the copy takes no more writes. It also follows a failed Promote, and the guard's
	// cut. It may leave the replica stopped, as a Start follows. [Urgent] and [StopGrace] apply.
	Demote(ctx context.Context, r Resource) error
}

// CallReplicas is offered by a [Promoter].
const CallReplicas Call = "replicas"

// ErrNoReplica is for a [Promoter.Promote] that cannot go ahead while none of the confirming nodes is connected.
// The agent records that the primary is alone, if the resource allows that, and calls again.
var ErrNoReplica = errors.New("no replica is connected")

// Replication says which writes a promotable resource keeps through a failover.
type Replication string

// The kinds of replication.
const (
	// Synchronous loses no acknowledged commit. A primary whose replicas are all gone goes on alone.
	Synchronous Replication = "synchronous"
	// Strict is Synchronous, but such a primary's commits wait.
	Strict Replication = "strict"
	// Asynchronous commits wait for nobody. A failover needs a replica that was in sync.
	Asynchronous Replication = "asynchronous"
	// Scored leaves it to the driver: [Replica.Score] says which node is promoted. Confirm is never called.
	Scored Replication = "scored"
)

// Waits reports whether commits wait for a replica.
func (r Replication) Waits() bool { return r == Synchronous || r == Strict }

// Role is what a copy is doing.
type Role string

// The roles.
const (
	RoleStopped Role = "stopped"
	RoleReplica Role = "replica"
	RolePrimary Role = "primary"
)

// MaxFacts bounds the names and values of [Replica.Facts] together, in bytes.
const MaxFacts = 8 << 10

// Replica is one node's copy of a promotable resource.
type Replica struct {
	// State is [CopyUnreadable] too while the position is not known, as before the log has been replayed.
	State CopyState `json:"state"`
	// Detail says, in one line, why it is not whole, or what it is doing.
	Detail string `json:"detail,omitempty"`
	Role   Role   `json:"role"`
	// Version names the primary whose history the copy lies on. A replica names a primary once it holds all which that
	// had at its promotion, and no later than it holds anything else of it. The position is what has reached its disk.
	Version Version `json:"version,omitzero"`
	// Foreign marks data that holdfast has neither made nor adopted. It is promoted only with [Grant.Adopt].
	Foreign bool `json:"foreign,omitempty"`
	// Unfit says why it may not be promoted, whatever its version.
	Unfit string `json:"unfit,omitempty"`
	// Score ranks the nodes under [Scored], the highest first.
	Score int64 `json:"score,omitempty"`
	// Streaming is set while it receives from the topology's primary.
	Streaming bool `json:"streaming,omitempty"`
	// Followers are the replicas that are connected to a primary, sorted by node.
	Followers []Follower `json:"followers,omitempty"`
	// RestartPending is set while a setting waits for a restart. `holdfast restart` then restarts the replicas too.
	RestartPending bool `json:"restart_pending,omitempty"`
	// Facts reach the driver on the other nodes, in [Member.Facts]. They are stored in clear, and each change is a write to Consul.
	Facts map[string]string `json:"facts,omitempty"`
	// SetAside lists where data is kept that had diverged, oldest first.
	SetAside []string `json:"set_aside,omitempty"`
}

// Follower is a replica as its primary sees it.
type Follower struct {
	Node string `json:"node"`
	// InSync is set if it is close enough to confirm commits or, under [Asynchronous], to take over.
	InSync   bool          `json:"in_sync,omitempty"`
	LagBytes uint64        `json:"lag_bytes,omitempty"`
	Lag      time.Duration `json:"lag,omitempty"`
}

// Topology is how a promotable resource stands in the cluster.
type Topology struct {
	// Serial orders the topologies of one cluster: a call that began earlier may carry an older one.
	Serial  uint64 `json:"serial"`
	Cluster string `json:"cluster"`
	// Primary is the node that is, or is about to be, the primary under Token. It is empty once that has ended.
	Primary string `json:"primary,omitempty"`
	Token   uint64 `json:"fencing_token,omitempty"`
	// Promoted is set once its Promote has succeeded, until it is demoted.
	Promoted bool `json:"promoted,omitempty"`
	// Previous is the last primary, while there is none.
	Previous string `json:"previous,omitempty"`
	// Members are the service's nodes, this one included, in the order of its file.
	Members []Member `json:"members"`
}

// Member is one of those nodes. Role and Facts are what it has last reported, even if it is down.
type Member struct {
	Node string `json:"node"`
	// Address is the one at which its agent is reached, without a port. It is empty until the node has joined.
	Address string            `json:"address,omitempty"`
	Live    bool              `json:"live,omitempty"`
	Role    Role              `json:"role,omitempty"`
	Facts   map[string]string `json:"facts,omitempty"`
}

// Member returns the zero value for a node that is none.
func (t Topology) Member(node string) Member {
	if i := slices.IndexFunc(t.Members, func(m Member) bool { return m.Node == node }); i >= 0 {
		return t.Members[i]
	}
	return Member{}
}
