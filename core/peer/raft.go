package peer

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	peerv1 "github.com/holdfast-ha/holdfast/proto/holdfast/peer/v1"
)

// RaftInspector is a [Handler] that tells how its managed Consul stands in Raft.
type RaftInspector interface {
	InspectRaft(ctx context.Context) (state []byte, err error)
}

func (s *server) InspectRaft(ctx context.Context, request *peerv1.InspectRaftRequest) (*peerv1.InspectRaftResponse, error) {
	if _, err := s.caller(ctx); err != nil {
		return nil, err
	}
	inspector, can := s.handler.(RaftInspector)
	if !can {
		return s.UnimplementedPeerServiceServer.InspectRaft(ctx, request)
	}
	state, err := inspector.InspectRaft(ctx)
	return &peerv1.InspectRaftResponse{State: state}, err
}

// InspectRaft asks a member about its Consul. It takes a connection of its own, as a failure would end that of the vouches.
func (c *Client) InspectRaft(ctx context.Context, to *cluster.Member) (state []byte, err error) {
	conn, err := c.dial(to)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	response, err := peerv1.NewPeerServiceClient(conn).InspectRaft(ctx, &peerv1.InspectRaftRequest{})
	return response.GetState(), err
}
