// Package server serves the agent's local API, on a Unix socket in the state directory.
package server

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

const (
	// MaxRequest bounds a request in bytes, and so the files of one apply.
	MaxRequest = 128 << 20
	// closePatience is how long answers in flight may hold the agent's end up.
	closePatience = 2 * time.Second
)

// Agent is what the API needs of the running agent.
type Agent interface {
	// OnLoop runs f on the node's goroutine, and waits for it.
	OnLoop(ctx context.Context, f func(*node.Node)) error
	// Changed is closed at the next change of the view.
	Changed() <-chan struct{}
	// Logs reads the output of a service's programs on any node.
	Logs(ctx context.Context, nodeName string, service spec.Path, options logs.Options, emit func(logs.Line) error) error
	// Recover rebuilds the records after Consul was wiped or restored.
	Recover(ctx context.Context, confirmedDown []string, by string) (summary string, err error)
	// Checkup has any member look at itself.
	Checkup(ctx context.Context, member *cluster.Member) doctor.Checkup
	// Restart returns when the agent is about to execute itself again.
	Restart(ctx context.Context) error
}

// Config is what a server works with.
type Config struct {
	Agent          Agent
	Node, StateDir string
	Drivers        *drivers.Host
	Consul         *consul.Client
	Groups         access.Groups
	// Keeper is nil unless Consul is managed.
	Keeper *managed.Keeper
	// SavedAt is when the remembered view was saved.
	SavedAt time.Time
	Log     hclog.Logger
}

// Server answers on the socket.
type Server struct {
	grpc       *grpc.Server
	api        *api
	endStreams context.CancelFunc
}

// api implements the calls.
type api struct {
	agentv1.UnimplementedAgentServiceServer
	Config
	run string
	// serving ends when the server closes.
	serving context.Context

	decisions decisionCache
	applier   admission.Applier
}

var errEnding = status.Error(codes.Unavailable, "the agent is ending")

// Listen serves in the background.
func Listen(config Config) (*Server, error) {
	listener, err := listen(config.StateDir)
	if err != nil {
		return nil, err
	}
	if err := openToGroups(config.StateDir, config.Groups); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	a := &api{Config: config, run: rand.Text()}
	a.applier = admission.Applier{Drivers: config.Drivers, Look: a.hold, Submit: a.submit}
	s := &Server{grpc: grpc.NewServer(append(gate(config.Groups), grpc.MaxRecvMsgSize(MaxRequest),
		grpc.StreamInterceptor(a.endWithServer))...), api: a}
	a.serving, s.endStreams = context.WithCancel(context.Background())
	agentv1.RegisterAgentServiceServer(s.grpc, a)
	a.serveMembership(s.grpc)
	go func() {
		if err := s.grpc.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			config.Log.Error("the local API has stopped", "error", err)
		}
	}()
	return s, nil
}

// Close ends the calls that wait or follow, and lets other answers go out.
func (s *Server) Close() {
	s.endStreams()
	defer time.AfterFunc(closePatience, s.grpc.Stop).Stop()
	s.grpc.GracefulStop()
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

func (a *api) endWithServer(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(a.serving, cancel)()
	err := handler(server, streamWithContext{stream, ctx})
	if err != nil && a.serving.Err() != nil {
		return errEnding
	}
	return err
}

// ask computes a value on the node's goroutine.
func ask[T any](ctx context.Context, agent Agent, f func(*node.Node) (T, error)) (T, error) {
	return await(ctx, agent, func(n *node.Node, done func(T, error)) { done(f(n)) })
}

// await begins something on the node's goroutine, and waits for its callback.
func await[T any](ctx context.Context, agent Agent, begin func(n *node.Node, done func(T, error))) (value T, err error) {
	type answer struct {
		value T
		err   error
	}
	answers := make(chan answer, 1)
	if err := agent.OnLoop(ctx, func(n *node.Node) { begin(n, func(value T, err error) { answers <- answer{value, err} }) }); err != nil {
		return value, err
	}
	select {
	case got := <-answers:
		return got.value, got.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// submit returns once the view shows the change.
func (a *api) submit(ctx context.Context, c command.Command) (command.Change, error) {
	return await(ctx, a.Agent, func(n *node.Node, done func(command.Change, error)) { n.Submit(c, done) })
}
