package sdk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

// ReadReplica calls [Promoter.ReadReplica].
func (c Client) ReadReplica(ctx context.Context, r Resource) (Replica, error) {
	response, err := c.rpc.ReadReplica(ctx, &driverv1.ReadReplicaRequest{Resource: c.toProto(r)})
	if err != nil {
		return Replica{}, callError(err)
	}
	return replicaFromProto(response.GetReplica())
}

// WatchReplica calls [Promoter.WatchReplica], and returns when ctx or the watch ends.
func (c Client) WatchReplica(ctx context.Context, r Resource, changed func()) error {
	return c.watch(ctx, &driverv1.WatchRequest{Resource: c.toProto(r), Replica: true}, changed)
}

// Inform calls [Promoter.Inform].
func (c Client) Inform(ctx context.Context, r Resource) error {
	_, err := c.rpc.Inform(ctx, &driverv1.InformRequest{Resource: c.toProto(r)})
	return callError(err)
}

// Follow calls [Promoter.Follow].
func (c Client) Follow(ctx context.Context, r Resource) error {
	_, err := c.rpc.Follow(ctx, &driverv1.FollowRequest{Resource: c.toProto(r)})
	return callError(err)
}

// Detach calls [Promoter.Detach].
func (c Client) Detach(ctx context.Context, r Resource) error {
	_, err := c.rpc.Detach(ctx, &driverv1.DetachRequest{Resource: c.toProto(r)})
	return callError(err)
}

// PromoteReplica calls [Promoter.Promote].
func (c Client) PromoteReplica(ctx context.Context, r Resource, grant Grant, confirming []string) error {
	response, err := c.rpc.PromoteReplica(ctx,
		&driverv1.PromoteReplicaRequest{Resource: c.toProto(r), Grant: grantToProto(grant), Confirming: confirming})
	if response.GetNoReplica() {
		return ErrNoReplica
	}
	return callError(err)
}

// Confirm calls [Promoter.Confirm].
func (c Client) Confirm(ctx context.Context, r Resource, grant Grant, confirming []string) (Version, error) {
	response, err := c.rpc.Confirm(ctx, &driverv1.ConfirmRequest{Resource: c.toProto(r), Grant: grantToProto(grant), Confirming: confirming})
	return versionFromProto(response.GetVersion()), callError(err)
}

// Demote calls [Promoter.Demote], on the terms that [WithStop] has put in ctx.
func (c Client) Demote(ctx context.Context, r Resource) error {
	return c.stop(ctx, &driverv1.StopRequest{Resource: c.toProto(r), Urgent: Urgent(ctx), Demote: true})
}

// promoting makes a call of a driver that has to be a [Promoter].
func (s *server) promoting(ctx context.Context, m *driverv1.Resource, call func(context.Context, Promoter, Resource) error) error {
	promoter, ok := s.driver.(Promoter)
	if !ok {
		return errUnsupported
	}
	ctx, r := s.open(ctx, m)
	return wireCondition(call(ctx, promoter, r))
}

func (s *server) ReadReplica(ctx context.Context, request *driverv1.ReadReplicaRequest) (*driverv1.ReadReplicaResponse, error) {
	response := &driverv1.ReadReplicaResponse{}
	return response, s.promoting(ctx, request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		found, err := p.ReadReplica(ctx, r)
		response.Replica = replicaToProto(found)
		return err
	})
}

func (s *server) watchReplica(request *driverv1.WatchRequest, stream grpc.ServerStreamingServer[driverv1.WatchResponse]) error {
	return s.promoting(stream.Context(), request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		return relayChanges(stream, func(changed func()) error { return p.WatchReplica(ctx, r, changed) })
	})
}

func (s *server) Inform(ctx context.Context, request *driverv1.InformRequest) (*driverv1.InformResponse, error) {
	return &driverv1.InformResponse{}, s.promoting(ctx, request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		return p.Inform(ctx, r)
	})
}

func (s *server) Follow(ctx context.Context, request *driverv1.FollowRequest) (*driverv1.FollowResponse, error) {
	return &driverv1.FollowResponse{}, s.promoting(ctx, request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		return s.turns.take(ctx, r, func() error { return p.Follow(ctx, r) })
	})
}

func (s *server) Detach(ctx context.Context, request *driverv1.DetachRequest) (*driverv1.DetachResponse, error) {
	return &driverv1.DetachResponse{}, s.promoting(ctx, request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		return s.turns.take(ctx, r, func() error { return p.Detach(ctx, r) })
	})
}

func (s *server) PromoteReplica(ctx context.Context, request *driverv1.PromoteReplicaRequest) (*driverv1.PromoteReplicaResponse, error) {
	err := s.promoting(ctx, request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		return s.granted(ctx, r, request.GetGrant(), func(ctx context.Context, r Resource, grant Grant) error {
			return p.Promote(ctx, r, grant, request.GetConfirming())
		})
	})
	if errors.Is(err, ErrNoReplica) {
		return &driverv1.PromoteReplicaResponse{NoReplica: true}, nil
	}
	return &driverv1.PromoteReplicaResponse{}, err
}

func (s *server) Confirm(ctx context.Context, request *driverv1.ConfirmRequest) (*driverv1.ConfirmResponse, error) {
	response := &driverv1.ConfirmResponse{}
	return response, s.promoting(ctx, request.GetResource(), func(ctx context.Context, p Promoter, r Resource) error {
		return s.granted(ctx, r, request.GetGrant(), func(ctx context.Context, r Resource, grant Grant) error {
			version, err := p.Confirm(ctx, r, grant, request.GetConfirming())
			response.Version = versionToProto(version)
			return err
		})
	})
}

func replicaToProto(c Replica) *driverv1.Replica {
	return &driverv1.Replica{
		State: string(c.State), Detail: wireText(c.Detail), Role: string(c.Role), Version: versionToProto(c.Version),
		Foreign: c.Foreign, Unfit: wireText(c.Unfit), Score: c.Score, Streaming: c.Streaming, RestartPending: c.RestartPending,
		Facts: c.Facts, SetAside: convertAll(c.SetAside, wireText),
		Followers: convertAll(c.Followers, func(f Follower) *driverv1.Follower {
			return &driverv1.Follower{Node: f.Node, InSync: f.InSync, LagBytes: f.LagBytes, LagNanoseconds: int64(f.Lag)}
		}),
	}
}

func replicaFromProto(m *driverv1.Replica) (Replica, error) {
	c := Replica{
		State: CopyState(m.GetState()), Detail: m.GetDetail(), Role: Role(m.GetRole()), Version: versionFromProto(m.GetVersion()),
		Foreign: m.GetForeign(), Unfit: m.GetUnfit(), Score: m.GetScore(), Streaming: m.GetStreaming(), RestartPending: m.GetRestartPending(),
		Facts: m.GetFacts(), SetAside: m.GetSetAside(),
		Followers: convertAll(m.GetFollowers(), func(f *driverv1.Follower) Follower {
			return Follower{Node: f.GetNode(), InSync: f.GetInSync(), LagBytes: f.GetLagBytes(), Lag: time.Duration(f.GetLagNanoseconds())}
		}),
	}
	size := 0
	for name, value := range c.Facts {
		size += len(name) + len(value)
	}
	switch {
	case !slices.Contains([]CopyState{CopyBlank, CopyWhole, CopyPartial, CopyUnreadable}, c.State):
		return Replica{}, fmt.Errorf("the driver reported the unknown state %q", c.State)
	case !slices.Contains([]Role{RoleStopped, RoleReplica, RolePrimary}, c.Role):
		return Replica{}, fmt.Errorf("the driver reported the unknown role %q", c.Role)
	case size > MaxFacts:
		return Replica{}, fmt.Errorf("the driver reported %d bytes of facts, and the limit is %d", size, MaxFacts)
	}
	return c, nil
}

func topologyToProto(t Topology) *driverv1.Topology {
	if len(t.Members) == 0 {
		return nil
	}
	return &driverv1.Topology{
		Serial: t.Serial, Cluster: t.Cluster, Primary: t.Primary, FencingToken: t.Token, Promoted: t.Promoted, Previous: t.Previous,
		Members: convertAll(t.Members, func(m Member) *driverv1.Member {
			return &driverv1.Member{Node: m.Node, Address: m.Address, Live: m.Live, Role: string(m.Role), Facts: m.Facts}
		}),
	}
}

func topologyFromProto(t *driverv1.Topology) Topology {
	return Topology{
		Serial: t.GetSerial(), Cluster: t.GetCluster(), Primary: t.GetPrimary(), Token: t.GetFencingToken(),
		Promoted: t.GetPromoted(), Previous: t.GetPrevious(),
		Members: convertAll(t.GetMembers(), func(m *driverv1.Member) Member {
			return Member{Node: m.GetNode(), Address: m.GetAddress(), Live: m.GetLive(), Role: Role(m.GetRole()), Facts: m.GetFacts()}
		}),
	}
}
