package peer

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	peerv1 "github.com/holdfast-ha/holdfast/proto/holdfast/peer/v1"
	"github.com/holdfast-ha/holdfast/sdk/duplex"
)

// Receiver is a [Handler] that takes the streams of syncs.
type Receiver interface {
	Receive(ctx context.Context, request port.SyncRequest, stream io.ReadWriter) error
}

// Carry opens a stream to a resource on a member, which lasts until ctx ends. It
// takes a connection of its own, so that no vouch queues behind the data.
func (c *Client) Carry(ctx context.Context, to *cluster.Member, request port.SyncRequest) (duplex.Stream, error) {
	explain := duplex.Explainer(ctx)
	conn, err := c.dial(to)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	call, err := peerv1.NewPeerServiceClient(conn).Carry(ctx)
	if err != nil {
		return nil, explain(err)
	}
	err = call.Send(&peerv1.CarryRequest{
		Service: string(request.Service), Resource: request.Resource, FencingToken: uint64(request.Token), Revision: request.Revision,
	})
	if err != nil && !errors.Is(err, io.EOF) { // the cause of an EOF is read
		return nil, explain(err)
	}
	return duplex.Calling(call, func(data []byte) *peerv1.CarryRequest { return &peerv1.CarryRequest{Data: data} }, explain), nil
}

func (s *server) Carry(call grpc.BidiStreamingServer[peerv1.CarryRequest, peerv1.CarryResponse]) error {
	from, err := s.caller(call.Context())
	if err != nil {
		return err
	}
	receiver, ok := s.handler.(Receiver)
	if !ok {
		return s.UnimplementedPeerServiceServer.Carry(call)
	}
	first, err := call.Recv()
	if err != nil {
		return err
	}
	service, err := spec.ParsePath(first.GetService())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	request := port.SyncRequest{
		From: from, Service: service, Resource: first.GetResource(), Token: cluster.Token(first.GetFencingToken()), Revision: first.GetRevision(),
	}
	stream := duplex.Answering(call, func(data []byte) *peerv1.CarryResponse { return &peerv1.CarryResponse{Data: data} })
	return duplex.Outcome(receiver.Receive(call.Context(), request, stream))
}
