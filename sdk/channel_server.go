package sdk

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
	"github.com/holdfast-ha/holdfast/sdk/duplex"
)

// reachPeers gives a run the peers of its request, until hangUp is called.
func reachPeers(ctx context.Context, request *driverv1.RunRequest) (_ context.Context, hangUp func(), err error) {
	if len(request.GetPeers()) == 0 {
		return ctx, func() {}, nil
	}
	// Only the agent's user can enter the socket's directory.
	conn, err := grpc.NewClient("unix:"+request.GetChannelSocket(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, nil, err
	}
	peers := convertAll(request.GetPeers(), func(p *driverv1.Peer) Peer {
		return Peer{Node: p.GetNode(), DRP: p.GetDrp(), Down: p.GetDown(), Barred: p.GetBarred(),
			Open: func(ctx context.Context) (Stream, error) {
				return openChannel(ctx, driverv1.NewChannelServiceClient(conn), p.GetNode())
			}}
	})
	return WithPeers(ctx, peers), func() { _ = conn.Close() }, nil
}

func openChannel(ctx context.Context, agent driverv1.ChannelServiceClient, node string) (Stream, error) {
	explain := duplex.Explainer(ctx)
	call, err := agent.Open(ctx)
	if err != nil {
		return nil, explain(err)
	}
	if err := call.Send(&driverv1.OpenRequest{Node: node}); err != nil && !errors.Is(err, io.EOF) { // the cause of an EOF is read
		return nil, explain(err)
	}
	return duplex.Calling(call, func(data []byte) *driverv1.OpenRequest { return &driverv1.OpenRequest{Data: data} }, explain), nil
}

func (s *server) Receive(call grpc.BidiStreamingServer[driverv1.ReceiveRequest, driverv1.ReceiveResponse]) error {
	receiver, ok := s.driver.(Receiver)
	if !ok {
		return errUnsupported
	}
	first, err := call.Recv()
	if err != nil {
		return err
	}
	ctx, r := s.open(call.Context(), first.GetResource())
	from := Sender{Node: first.GetSender(), FencingToken: first.GetFencingToken()}
	stream := duplex.Answering(call, func(data []byte) *driverv1.ReceiveResponse { return &driverv1.ReceiveResponse{Data: data} })
	info := &grpc.UnaryServerInfo{FullMethod: driverv1.DriverService_Receive_FullMethodName}
	_, err = exitOnOverrun(s.log)(ctx, first, info, func(ctx context.Context, _ any) (any, error) {
		return nil, s.receives.take(ctx, r, func() error { return receiver.Receive(ctx, r, from, stream) })
	})
	return duplex.Outcome(err)
}

func (s *server) Settle(ctx context.Context, request *driverv1.SettleRequest) (*driverv1.SettleResponse, error) {
	ctx, r := s.open(ctx, request.GetResource())
	return &driverv1.SettleResponse{}, s.receives.take(ctx, r, func() error { return nil })
}
