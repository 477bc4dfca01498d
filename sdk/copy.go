package sdk

import (
	"context"
	"fmt"
	"slices"
	"time"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

// Replicator is a driver whose resources keep a copy of their data on each node. It
// says so by [Type.Copies], and its service then starts only on the newest copy.
type Replicator interface {
	// ReadCopy describes this node's copy, whether or not the service runs here.
	ReadCopy(ctx context.Context, r Resource) (Copy, error)
	// Promote makes this node's copy the one that the grant's owner writes to. It comes
	// before anything that could write, and what it records must outlast a power loss.
	Promote(ctx context.Context, r Resource, grant Grant) (Copy, error)
}

// CallCopies is offered by a [Replicator].
const CallCopies Call = "copies"

// Version names one state of a resource's data.
type Version struct {
	// Cluster and Token name the owner that wrote it: see [Grant].
	Cluster string `json:"cluster"`
	Token   uint64 `json:"fencing_token"`
	// Position rises as that owner's data moves on.
	Position uint64 `json:"position"`
	// Time is by the owner's wall clock. It is shown, never compared.
	Time time.Time `json:"time,omitzero"`
}

// IsZero reports whether there is no version.
func (v Version) IsZero() bool { return v.Token == 0 }

// SameOwner reports whether one owner wrote both versions.
func (v Version) SameOwner(other Version) bool {
	return v.Cluster == other.Cluster && v.Token == other.Token
}

// Includes reports whether v is no older than other. The versions of the given cluster are newer than those of any other.
func (v Version) Includes(other Version, cluster string) bool {
	if v.IsZero() || other.IsZero() || v.Cluster != other.Cluster {
		return other.IsZero() || !v.IsZero() && v.Cluster == cluster
	}
	return v.Token > other.Token || v.Token == other.Token && v.Position >= other.Position
}

// CopyState says whether a service could run on a copy.
type CopyState string

// The states of a copy.
const (
	// CopyBlank has never held data.
	CopyBlank CopyState = "blank"
	CopyWhole CopyState = "whole"
	// CopyPartial lacks some or all of the data that it should have.
	CopyPartial CopyState = "partial"
	// CopyUnreadable cannot be looked at for now. The rest of the [Copy] is as last known.
	CopyUnreadable CopyState = "unreadable"
)

// Copy is one node's copy of a resource's data.
type Copy struct {
	State CopyState `json:"state"`
	// Detail says, in one line, why it is partial or unreadable.
	Detail string `json:"detail,omitempty"`
	// Version is the last that it received, or that another node confirmed receiving
	// from it. It is zero for data without a history.
	Version Version `json:"version,omitzero"`
	// Ahead names the owner under which it may have been written to since, on this node.
	Ahead Version `json:"ahead,omitzero"`
	// Digest is for a whole copy with neither. A first start waits for an operator's choice if two digests differ.
	Digest string `json:"digest,omitempty"`

	// Mirror is set if what this node receives becomes its copy. A resource with no
	// mirror on any node is a backup, and has no say in where its service runs.
	Mirror bool `json:"mirror,omitempty"`
	// Shared is set if the copy lies on storage that moves with the service, and so is
	// one and the same on every node that says so.
	Shared bool `json:"shared,omitempty"`
	// ToNodes and ToDRP say who gets a copy while this node is the owner.
	ToNodes bool `json:"to_nodes,omitempty"`
	ToDRP   bool `json:"to_drpnodes,omitempty"`

	// SetAside lists where data is kept that had diverged, oldest first.
	SetAside []string `json:"set_aside,omitempty"`
}

// LastRun marks the run that an owner makes after its programs have stopped. If another
// node confirms that run, the owner's copy is no longer [Copy.Ahead].
type LastRun string

// The reasons for a last run.
const (
	BeforeMove LastRun = "move"
	// BeforeStop leaves the service down, so its files may be changed by hand afterwards.
	BeforeStop LastRun = "stop"
)

// ReadCopy calls [Replicator.ReadCopy].
func (c Client) ReadCopy(ctx context.Context, r Resource) (Copy, error) {
	response, err := c.rpc.ReadCopy(ctx, &driverv1.ReadCopyRequest{Resource: c.toProto(r)})
	return copyFromProto(response.GetCopy(), err)
}

// Promote calls [Replicator.Promote].
func (c Client) Promote(ctx context.Context, r Resource, grant Grant) (Copy, error) {
	response, err := c.rpc.Promote(ctx, &driverv1.PromoteRequest{Resource: c.toProto(r), Grant: grantToProto(grant)})
	return copyFromProto(response.GetCopy(), err)
}

func (s *server) ReadCopy(ctx context.Context, request *driverv1.ReadCopyRequest) (*driverv1.ReadCopyResponse, error) {
	replicator, ok := s.driver.(Replicator)
	if !ok {
		return nil, errUnsupported
	}
	found, err := replicator.ReadCopy(s.open(ctx, request.GetResource()))
	return &driverv1.ReadCopyResponse{Copy: copyToProto(found)}, err
}

func (s *server) Promote(ctx context.Context, request *driverv1.PromoteRequest) (*driverv1.PromoteResponse, error) {
	replicator, ok := s.driver.(Replicator)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	response := &driverv1.PromoteResponse{}
	return response, s.granted(ctx, r, request.GetGrant(), func(ctx context.Context, r Resource, grant Grant) error {
		promoted, err := replicator.Promote(ctx, r, grant)
		response.Copy = copyToProto(promoted)
		return err
	})
}

func copyToProto(c Copy) *driverv1.Copy {
	return &driverv1.Copy{
		State: string(c.State), Detail: wireText(c.Detail), Version: versionToProto(c.Version), Ahead: versionToProto(c.Ahead),
		Mirror: c.Mirror, Shared: c.Shared, ToNodes: c.ToNodes, ToDrpnodes: c.ToDRP, SetAside: convertAll(c.SetAside, wireText),
		Digest: wireText(c.Digest),
	}
}

func copyFromProto(m *driverv1.Copy, err error) (Copy, error) {
	if err != nil {
		return Copy{}, callError(err)
	}
	if !slices.Contains([]CopyState{CopyBlank, CopyWhole, CopyPartial, CopyUnreadable}, CopyState(m.GetState())) {
		return Copy{}, fmt.Errorf("the driver reported the unknown state %q", m.GetState())
	}
	return Copy{
		State: CopyState(m.GetState()), Detail: m.GetDetail(), Version: versionFromProto(m.GetVersion()), Ahead: versionFromProto(m.GetAhead()),
		Mirror: m.GetMirror(), Shared: m.GetShared(), ToNodes: m.GetToNodes(), ToDRP: m.GetToDrpnodes(), SetAside: m.GetSetAside(),
		Digest: m.GetDigest(),
	}, nil
}

func versionToProto(v Version) *driverv1.Version {
	m := &driverv1.Version{Cluster: v.Cluster, FencingToken: v.Token, Position: v.Position}
	if !v.Time.IsZero() {
		m.UnixTime = v.Time.Unix()
	}
	return m
}

func versionFromProto(m *driverv1.Version) Version {
	v := Version{Cluster: m.GetCluster(), Token: m.GetFencingToken(), Position: m.GetPosition()}
	if m.GetUnixTime() != 0 {
		v.Time = time.Unix(m.GetUnixTime(), 0).UTC()
	}
	return v
}
