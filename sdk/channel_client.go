package sdk

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
	"github.com/holdfast-ha/holdfast/sdk/duplex"
)

// offerPeers adds the peers of ctx to a request, and serves their streams until withdrawn.
func (c Client) offerPeers(ctx context.Context, request *driverv1.RunRequest) (withdraw func(), err error) {
	peers := Peers(ctx)
	if len(peers) == 0 {
		return func() {}, nil
	}
	request.Peers = convertAll(peers, func(p Peer) *driverv1.Peer {
		return &driverv1.Peer{Node: p.Node, Drp: p.DRP, Down: p.Down, Barred: p.Barred}
	})
	request.ChannelSocket = filepath.Join(c.channelDir, rand.Text()[:12])
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", request.GetChannelSocket())
	if err != nil {
		return nil, fmt.Errorf("opening the channel to the peers: %w", err)
	}
	rpc := grpc.NewServer()
	driverv1.RegisterChannelServiceServer(rpc, &channelServer{peers: peers})
	go func() { _ = rpc.Serve(listener) }() // it returns only when stopped
	return rpc.Stop, nil
}

type channelServer struct {
	driverv1.UnimplementedChannelServiceServer
	peers []Peer
}

func (s *channelServer) Open(call grpc.BidiStreamingServer[driverv1.OpenRequest, driverv1.OpenResponse]) error {
	first, err := call.Recv()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(call.Context())
	defer cancel()
	far, err := s.open(ctx, first.GetNode())
	if err == nil {
		near := duplex.Answering(call, func(data []byte) *driverv1.OpenResponse { return &driverv1.OpenResponse{Data: data} })
		err = duplex.Relay(near, far, cancel)
	}
	return duplex.Outcome(err)
}

func (s *channelServer) open(ctx context.Context, node string) (Stream, error) {
	switch i := slices.IndexFunc(s.peers, func(p Peer) bool { return p.Node == node }); {
	case i < 0:
		return nil, fmt.Errorf("%q is not one of the service's nodes", node)
	case s.peers[i].Barred != "":
		return nil, errors.New(s.peers[i].Barred)
	case s.peers[i].Down:
		return nil, fmt.Errorf("%s is down", node)
	default:
		return s.peers[i].Open(ctx)
	}
}

// Receive starts [Receiver.Receive], and returns the sender's end of its stream.
func (c Client) Receive(ctx context.Context, r Resource, from Sender) (Stream, error) {
	call, err := c.rpc.Receive(ctx)
	if err != nil {
		return nil, callError(err)
	}
	err = call.Send(&driverv1.ReceiveRequest{Resource: c.toProto(r), Sender: from.Node, FencingToken: from.FencingToken})
	if err != nil && !errors.Is(err, io.EOF) { // the cause of an EOF is read
		return nil, callError(err)
	}
	return duplex.Calling(call, func(data []byte) *driverv1.ReceiveRequest { return &driverv1.ReceiveRequest{Data: data} }, callError), nil
}

// Settle waits until a receive that was cancelled has returned in the driver.
func (c Client) Settle(ctx context.Context, r Resource) error {
	_, err := c.rpc.Settle(ctx, &driverv1.SettleRequest{Resource: c.toProto(r)})
	return callError(err)
}
