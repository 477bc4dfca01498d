// Package sdk is what the author of a holdfast driver imports.
//
// A driver is a program named holdfast-driver-NAME whose main calls [Serve].
// It keeps no state that it cannot find again in the kernel or on disk, since
// the agent may kill or replace it at any moment.
package sdk

import (
	"context"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Driver is what every driver implements. Calls for different resources arrive
// concurrently. Each can be repeated, and must return when its context ends: a
// driver that is still at it 5 s later is ended and replaced.
type Driver interface {
	Describe() Description
	// Validate checks a resource and names what it holds. Unless onNode is set
	// it runs on any machine, perhaps unprivileged, and must not inspect it.
	Validate(ctx context.Context, r Resource, onNode bool) Validation
	// Start returns once the resource is usable. Starting what runs succeeds.
	Start(ctx context.Context, r Resource, grant Grant) error
	// Stop returns nil only when nothing of the resource's own is left.
	// It follows a failed Start too, and leaves alone what is foreign.
	Stop(ctx context.Context, r Resource) error
	// Status asks the system. An error means "cannot tell", never "down".
	Status(ctx context.Context, r Resource) (Status, error)
}

// Watcher is a driver that notices changes between checks.
type Watcher interface {
	// Watch runs while the resource should be up, until ctx ends. It calls
	// changed once when it is watching, then whenever the status may differ.
	// For a resource with nothing to watch, it returns nil at once.
	Watch(ctx context.Context, r Resource, changed func()) error
}

// Reloader is a driver with keywords marked Live.
type Reloader interface {
	// Reload applies a change of live keywords to a running resource.
	Reload(ctx context.Context, previous, r Resource, grant Grant) error
}

// Rereader is a driver that answers `holdfast reload`.
type Rereader interface {
	// Reread has a running resource read its own configuration again, without
	// a restart. It returns [ErrUnsupported] for one that has no way to.
	Reread(ctx context.Context, r Resource, grant Grant) error
}

// Adopter is a driver that would not know a resource again which an admin has restarted by hand.
// Other drivers get a Start with [Grant.Adopt] if a check then says [Status.Foreign].
type Adopter interface {
	// Adopt takes over what runs in the place of a started resource, and starts nothing. It follows
	// a freeze, before the resource is recovered or stopped. An error says that something may
	// be there which cannot be taken over, and keeps the agent from doing either.
	Adopt(ctx context.Context, r Resource) (Adoption, error)
}

// Adoption is the result of [Adopter.Adopt].
type Adoption string

// The results.
const (
	NothingToAdopt Adoption = ""
	Adopted        Adoption = "adopted"
	// Unconfined is adopted too, and Stop ends it, but the resource's [Cut] does not.
	Unconfined Adoption = "unconfined"
)

// Provisioner is a driver that can create what its resources need. Of the nodes
// that share a resource, only the leader creates or destroys its data.
type Provisioner interface {
	// Provision never overwrites data. It reports whether it made anything.
	Provision(ctx context.Context, r Resource, leader bool) (created bool, err error)
	Unprovision(ctx context.Context, r Resource, leader bool) error
}

// Runner is a driver of resources in [StageJob].
type Runner interface {
	// Run does the job once and returns when it has ended.
	Run(ctx context.Context, r Resource, grant Grant) error
}

// Informer is a driver that reports facts about a resource.
type Informer interface {
	Info(ctx context.Context, r Resource) (map[string]string, error)
}

// Grant is the node's right to run a resource.
type Grant struct {
	// FencingToken rises with every change of the service's owner.
	FencingToken uint64
	// LeaseDeadline is when the node's lease ends unless it is renewed. Serve
	// refuses a call that arrives later. A call may outlast it: if the lease
	// does end, the guard kills the driver and its process group.
	LeaseDeadline boottime.Time
	// Handover says that the cluster ran this resource before and has seen it
	// stopped or fenced, so that a search for another holder need not delay it.
	Handover bool
	// Adopt asks to take over a foreign resource without restarting it.
	Adopt bool
	// Cluster is the id of the cluster. Fencing tokens of two clusters cannot be compared.
	Cluster string
	// Last is set for the run that an owner makes as it gives the service up.
	Last LastRun
	// Note, for a start, is the latest [Status.Note] of the resource on any node.
	Note string
	// AcceptDataLoss is an operator's word that a start may go ahead on data that is not known to be the latest.
	AcceptDataLoss bool
}

// State is how a resource is doing.
type State string

// The states that a driver reports.
const (
	Up   State = "up"
	Down State = "down"
	// Warn is a resource that is there but does not work. It counts as a failure.
	Warn State = "warn"
	// NotApplicable is a resource with nothing to test.
	NotApplicable State = "n/a"
)

// Status is the result of one check.
type Status struct {
	State State
	// Detail tells an admin why, in one line, such as "exited with status 3".
	Detail string
	// Foreign marks a resource that is present though holdfast did not start it.
	Foreign bool
	// Condition says what the node lacks for the resource to work, such as "eth0 has no carrier". With
	// it, Down or Warn is no failure. Where the resource does not run, it rules the node out while it lasts.
	Condition string
	// Doubtful marks a Warn that cannot tell whether the resource runs here at all. If that holds
	// a start up, the agent settles it by a Stop with [Resource.Started] set.
	Doubtful bool
	// Note is for the cluster to keep, and to give to the next start: what only the owner can know.
	// It should seldom change, and is ignored if it is empty or longer than [MaxNote].
	Note string
	// Reservation is for a running resource that has scsireserv. If it is empty, the last one stays in force.
	Reservation Reservation
	// Primary marks a promotable resource that is, or may be, in that role.
	Primary bool
}

// Reservation is how far a resource's disks are closed to other nodes.
type Reservation string

// The states of a reservation.
const (
	ReservationHeld Reservation = "held"
	// ReservationIncomplete lacks a path or a disk. If the resource is up, it gets a [Reloader.Reload], which
	// may register: during any Reload of such a resource, no node takes over on the lease alone.
	ReservationIncomplete Reservation = "incomplete"
	// ReservationUnreliable is the best that the disks allow, and no proof.
	ReservationUnreliable Reservation = "unreliable"
)

// MaxNote is the limit of [Status.Note], in bytes.
const MaxNote = 2048
