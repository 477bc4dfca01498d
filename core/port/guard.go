package port

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Guard is the process that cuts services off when the lease ends.
type Guard interface {
	// Extend sets the deadline, which may be earlier than the last. The answer is
	// the timeout of the armed watchdog, or 0. After an error the guard may hold
	// either deadline, until a later call succeeds.
	Extend(deadline boottime.Time, done func(watchdog time.Duration, err error))
	// Record keeps what may be running of a service where the guard and the next
	// run of the agent find it. A nil record removes it.
	Record(service spec.Path, record *Record, done func(error))
	// RecordLease keeps a record for the next run of the agent in this boot, or removes it. After
	// a success that run finds this record or none; after an error it may also find the last.
	RecordLease(record *LeaseRecord, done func(error))
	// Cut does the guard's work at once, in case the guard is gone.
	Cut()
}

// LeaseRecord is what a restarted agent needs to ask for vouches, and to vouch, before Consul answers.
type LeaseRecord struct {
	Epoch cluster.Epoch `json:"epoch"`
	Since cluster.Epoch `json:"since"`
	// Terms are those last confirmed and, if there are any, those that may have been written since.
	Terms []cluster.Terms `json:"terms"`
	Peers []RecordedPeer  `json:"peers"`
}

// RecordedPeer is a member that the node's terms name, or whose terms name the node.
type RecordedPeer struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	// VouchFor is its live epoch, or 0 if the node may have voted against its latest heartbeat.
	VouchFor cluster.Epoch `json:"vouch_for,omitempty"`
}

// Record is what may be running of one service.
type Record struct {
	// Armed is set from before the resources that need the slot are started until
	// they are verified stopped.
	Armed bool          `json:"armed"`
	Cuts  []sdk.Cut     `json:"cuts,omitempty"`
	Token cluster.Token `json:"fencing_token"`
	Saved Saved         `json:"saved"`
}

// Saved is what a restarted agent needs to adopt an instance, or to stop it.
type Saved struct {
	// Spec holds each resource with the parameters that it may be running with.
	Spec    spec.Instance `json:"spec"`
	Phase   cluster.Phase `json:"phase"`
	Started []string      `json:"started,omitempty"`
	// Own are the resources that have been seen to run as holdfast's.
	Own []string `json:"own,omitempty"`
	// Mounts are the disks that the service's commands have mounted.
	Mounts []string `json:"mounts,omitempty"`
	// Began is when the service's start began.
	Began boottime.Time `json:"began,omitempty"`
}

// Reset says why holdfast reset its node.
type Reset struct {
	Reason string `json:"reason"`
	// Service and Resource are set if a monitor action did it.
	Service  spec.Path `json:"service,omitempty"`
	Resource string    `json:"resource,omitempty"`
}
