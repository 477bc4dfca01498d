package peer

import (
	"context"
	"encoding/json"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	peerv1 "github.com/holdfast-ha/holdfast/proto/holdfast/peer/v1"
)

const (
	maxRequest       = 36 << 10 // room for one chunk of a sync
	maxCalls         = 256
	handshakeTimeout = 5 * time.Second
	// A connection that a peer gave up on during a partition is never closed by it.
	idleTimeout = 2 * time.Minute
)

// Handler answers the peers.
type Handler interface {
	Vouch(ctx context.Context, from string, request port.VouchRequest) (port.VouchAnswer, error)
	Liveness(ctx context.Context, about string) (port.Liveness, error)
	LastView(ctx context.Context) ([]kv.Entry, error)
	OwnLogs(ctx context.Context, service spec.Path, options logs.Options, emit func(logs.Line) error) error
}

// Serve answers allowed nodes in the background, until stop is called.
func Serve(listener net.Listener, key *Key, allowed *AllowList, handler Handler) (stop func(), err error) {
	config, err := key.tlsConfig(func(key string) error {
		_, err := allowed.nodeOf(key)
		return err
	})
	if err != nil {
		return nil, err
	}
	limited := newLimits(listener, allowed)
	rpc := grpc.NewServer(
		limited.onCalls(),
		grpc.Creds(credentials.NewTLS(config)), grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxRecvMsgSize(maxRequest), grpc.MaxConcurrentStreams(maxCalls),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: idleTimeout}),
	)
	peerv1.RegisterPeerServiceServer(rpc, &server{allowed: allowed, handler: handler})
	serveEnrolment(rpc, allowed, handler)
	go func() { _ = rpc.Serve(limited) }() // it returns only when stopped
	return rpc.Stop, nil
}

type server struct {
	peerv1.UnimplementedPeerServiceServer
	allowed *AllowList
	handler Handler
}

func (s *server) caller(ctx context.Context) (string, error) {
	key := ""
	if from, ok := grpcpeer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			key = keyOf(info.State)
		}
	}
	name, err := s.allowed.nodeOf(key)
	if err != nil {
		return "", status.Error(codes.PermissionDenied, err.Error())
	}
	return name, nil
}

func (s *server) Vouch(ctx context.Context, request *peerv1.VouchRequest) (*peerv1.VouchResponse, error) {
	from, err := s.caller(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := s.handler.Vouch(ctx, from, port.VouchRequest{
		Epoch: cluster.Epoch(request.GetEpoch()), Machine: request.GetMachine(), Returning: request.GetReturning(),
		Seen: decodeSeen(request.GetSeen()),
	})
	return &peerv1.VouchResponse{Granted: answer.Granted, Since: uint64(answer.Since), Seen: encodeSeen(answer.Seen)}, err
}

func (s *server) Inquire(ctx context.Context, request *peerv1.InquireRequest) (*peerv1.InquireResponse, error) {
	if _, err := s.caller(ctx); err != nil {
		return nil, err
	}
	liveness, err := s.handler.Liveness(ctx, request.GetNode())
	return &peerv1.InquireResponse{Leased: liveness.Leased, Heard: liveness.Heard, Halted: liveness.InSafeMode}, err
}

func (s *server) Testify(ctx context.Context, _ *peerv1.TestifyRequest) (*peerv1.TestifyResponse, error) {
	if _, err := s.caller(ctx); err != nil {
		return nil, err
	}
	entries, err := s.handler.LastView(ctx)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(entries)
	return &peerv1.TestifyResponse{Entries: text}, err
}

func (s *server) Logs(request *peerv1.LogsRequest, stream grpc.ServerStreamingServer[peerv1.LogsResponse]) error {
	if _, err := s.caller(stream.Context()); err != nil {
		return err
	}
	service, err := spec.ParsePath(request.GetService())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	options := logs.Options{Lines: int(request.GetLines()), Follow: request.GetFollow()}
	return s.handler.OwnLogs(stream.Context(), service, options, func(line logs.Line) error {
		return stream.Send(&peerv1.LogsResponse{Resource: line.Resource, Text: line.Text})
	})
}
