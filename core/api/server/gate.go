package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/admission"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// gate has the options by which a server holds the callers of one role to that role and to its limits.
// A call is judged twice: by its name, before its request is read, and then by its request.
func gate(role access.Role) []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.Creds(socketCredentials{insecure.NewCredentials()}),
		grpc.MaxRecvMsgSize(limitsOf(role).requestBytes),
		grpc.MaxHeaderListSize(maxText),
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			return admitCall(ctx, info.FullMethodName)
		}),
		grpc.ChainUnaryInterceptor(gateUnary),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return handler(server, gatedStream{stream})
		}),
	}
	if role != access.Root {
		options = append(options, grpc.ForceServerCodecV2(&serialCodec{CodecV2: encoding.GetCodecV2(grpcproto.Name)}))
	}
	return options
}

// ticket is what a call was admitted with.
type ticket struct {
	quota *quota
	begin time.Time
}

type ticketKey struct{}

func ticketOf(ctx context.Context) ticket { return ctx.Value(ticketKey{}).(ticket) }

func admitCall(ctx context.Context, method string) (_ context.Context, err error) {
	call, from := access.CallOf(method), callerOf(ctx)
	if err := permit(ctx, call.Need()); err != nil {
		return ctx, err
	}
	t := ticket{quota: from.user.commands}
	if call.ReadOnly {
		t.quota = from.user.reads
	}
	t.begin, err = t.quota.admit(ctx, from.Name, time.Now())
	return context.WithValue(ctx, ticketKey{}, t), err
}

func admitRequest(ctx context.Context, request proto.Message) error {
	if err := permit(ctx, access.ToAsk(request)); err != nil {
		return err
	}
	if err := checkSize(request); err != nil {
		return err
	}
	time.Sleep(time.Until(ticketOf(ctx).begin))
	return context.Cause(callerOf(ctx).valid) // a request may come minutes after the header that had the token
}

func gateUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := admitRequest(ctx, request.(proto.Message)); err != nil {
		return nil, err
	}
	if programs := ticketOf(ctx).quota.programs; access.CallOf(info.FullMethod).RunsPrograms && callerOf(ctx).Role != access.Root {
		if err := programs.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer programs.Release(1)
	}
	return handler(ctx, request)
}

type gatedStream struct{ grpc.ServerStream }

func (s gatedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return admitRequest(s.Context(), request.(proto.Message))
}

// serialCodec decodes one request at a time, since a long list of empty entries
// takes sixty times its size in memory until it is refused.
type serialCodec struct {
	encoding.CodecV2
	mu sync.Mutex
}

func (c *serialCodec) Unmarshal(data mem.BufferSlice, request any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.CodecV2.Unmarshal(data, request)
}

// compute runs work whose cost grows with the cluster. Few calls of one user do so at
// once, which leaves processor time for the lease. f must not wait for the caller.
func compute[T any](ctx context.Context, f func() (T, error)) (value T, err error) {
	busy := ticketOf(ctx).quota.busy
	if err := busy.Acquire(ctx, 1); err != nil {
		return value, err
	}
	defer busy.Release(1)
	return f()
}

// callerKey is for a call from the network, whose connection does not tell the caller.
type callerKey struct{}

func callerOf(ctx context.Context) caller {
	if from, ok := ctx.Value(callerKey{}).(caller); ok {
		return from
	}
	from, _ := peer.FromContext(ctx)
	return from.AuthInfo.(caller)
}

func callerName(ctx context.Context) string { return callerOf(ctx).Name }

func permit(ctx context.Context, need access.Need) error {
	if err := callerOf(ctx).Check(need); err != nil {
		return status.Error(codes.PermissionDenied, err.Error())
	}
	return nil
}

// permitFiles comes before any driver sees the files, even in a dry run.
func (a *api) permitFiles(ctx context.Context, s admission.Stored, files []*agentv1.File) error {
	if callerOf(ctx).Role == access.Root || len(files) == 0 {
		return nil
	}
	manifests := a.Drivers.Manifests()
	for _, file := range files {
		path, err := admission.PathOf(file)
		if err != nil {
			return err
		}
		need := access.Need{Role: access.Root, For: "changing cluster.conf"}
		if service := s.Service(path); service != nil && service.File != nil {
			need = access.ToReplace(ctx, service.File, string(file.GetText()), s.Facts(), manifests)
		} else if path != "" {
			need.For = "a new service"
		}
		if err := permit(ctx, access.Need{Role: need.Role, For: file.GetName() + ": " + need.For}); err != nil {
			return err
		}
	}
	return nil
}
