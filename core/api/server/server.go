// Package server serves the agent's API: on a Unix socket in the state directory and, to the holders of tokens, over TLS.
package server

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/host/secrets"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

// closeTimeout is how long answers in flight may hold the agent's end up.
const closeTimeout = 2 * time.Second

// State is the node at the end of a round. It never changes, so any goroutine may read it.
type State struct {
	View      *view.View
	Condition node.Condition
}

// Agent is what the API needs of the running agent.
type Agent interface {
	// State is what the node last published. It shows every command that has ended.
	State(ctx context.Context) (State, error)
	// OnLoop runs f on the goroutine that keeps the lease, and waits for it. It is for commands,
	// and for what only the node knows. No request may make f slow, however large the cluster.
	OnLoop(ctx context.Context, f func(*node.Node)) error
	// Changed is closed at the next change of the view.
	Changed() <-chan struct{}
	// Logs reads the output of a service's programs on any node.
	Logs(ctx context.Context, nodeName string, service spec.Path, options logs.Options, emit func(logs.Line) error) error
	// Recover rebuilds the records after Consul was wiped or restored.
	Recover(ctx context.Context, confirmedDown []string, by string) (summary string, err error)
	// ConfirmLost takes the word that a node is off while the managed Consul has no quorum to record it.
	// It says what has come of that, or nothing if the node itself can take the word.
	ConfirmLost(ctx context.Context, target, by string) (outcome string, err error)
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
	Values         *secrets.Files
	Consul         ConsulReader
	Groups         access.Groups
	// Keeper is nil unless Consul is managed.
	Keeper *managed.Keeper
	// SavedAt is when the remembered view was saved.
	SavedAt time.Time
	Log     hclog.Logger
}

// Server answers on the socket.
type Server struct {
	socket net.Listener
	// roles has a server for each.
	roles      []*grpc.Server
	api        *api
	endStreams context.CancelFunc
	// scrapes is the quota of the metrics, which have no caller.
	scrapes *quota
	// network is nil before [Server.ServeNetwork].
	network *http.Server
}

// api implements the calls.
type api struct {
	agentv1.UnimplementedAgentServiceServer
	Config
	run string
	// serving ends when the server closes.
	serving context.Context

	// Root's commands never wait for those of other users.
	rootCommands, otherCommands *semaphore.Weighted

	applier *admission.Applier
	opened  openedAuthority
	// unknownTokens counts the calls that wait for their token to reach the view.
	unknownTokens atomic.Int64
}

var errEnding = status.Error(codes.Unavailable, "the agent is ending")

// Listen serves in the background.
func Listen(config Config) (*Server, error) { return serve(config, config.Groups.Identify) }

func serve(config Config, identify func(uid uint32, gids []uint32) access.Caller) (*Server, error) {
	socket, err := listen(config.StateDir)
	if err != nil {
		return nil, err
	}
	open, err := openToGroups(config.StateDir, config.Groups)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	a := &api{Config: config, run: rand.Text(), rootCommands: newCommandQueue(), otherCommands: newCommandQueue()}
	a.applier = admission.NewApplier(store{a}, config.Drivers)
	s := &Server{socket: socket, api: a, scrapes: newQuota(access.Reader)}
	a.serving, s.endStreams = context.WithCancel(context.Background())
	listeners := map[access.Role]*roleListener{}
	for role := access.None; role <= access.Root; role++ {
		server := grpc.NewServer(append(gate(role), grpc.ChainStreamInterceptor(a.endWithServer))...)
		a.register(server)
		listener := &roleListener{address: socket.Addr(), conns: make(chan net.Conn), closed: make(chan struct{})}
		listeners[role], s.roles = listener, append(s.roles, server)
		go func() { _ = server.Serve(listener) }() // it returns only when stopped
	}
	if !open {
		go a.awaitGroups()
	}
	go accept(socket, identify, listeners)
	return s, nil
}

func (a *api) register(server grpc.ServiceRegistrar) {
	accessv1.RegisterAccessServiceServer(server, accessAPI{agent: a})
	agentv1.RegisterAgentServiceServer(server, a)
	membershipv1.RegisterMembershipServiceServer(server, membershipAPI{agent: a})
}

// Close ends the calls that wait or follow, and lets other answers go out.
func (s *Server) Close() {
	_ = s.socket.Close()
	s.endStreams()
	if s.network != nil { // its calls first, as a gRPC server that stops would cut them short
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if s.network.Shutdown(ctx) != nil {
			_ = s.network.Close()
		}
	}
	var stopping sync.WaitGroup
	for _, server := range s.roles {
		stopping.Go(func() {
			defer time.AfterFunc(closeTimeout, server.Stop).Stop()
			server.GracefulStop()
		})
	}
	stopping.Wait()
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// endWithServer ends a stream with the server, and with its caller's token.
func (a *api) endWithServer(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(a.serving, cancel)()
	valid := callerOf(ctx).valid
	defer context.AfterFunc(valid, cancel)()
	err := handler(server, streamWithContext{stream, ctx})
	switch {
	case err != nil && a.serving.Err() != nil:
		return errEnding
	case err != nil && valid.Err() != nil:
		return context.Cause(valid)
	}
	return err
}

// read computes a value from the published state.
func read[T any](ctx context.Context, a *api, f func(State) (T, error)) (T, error) {
	return compute(ctx, func() (value T, err error) {
		state, err := a.Agent.State(ctx)
		if err != nil {
			return value, err
		}
		return f(state)
	})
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

// newCommandQueue has room for enough commands to fill a transaction. It bounds the node's
// work, since the node works each waiting command out again for every batch.
func newCommandQueue() *semaphore.Weighted { return semaphore.NewWeighted(node.MaxOps) }

// submit returns once the view shows the change.
func (a *api) submit(ctx context.Context, c command.Command) (command.Change, error) {
	queue := a.otherCommands
	if callerOf(ctx).Role == access.Root {
		queue = a.rootCommands
	}
	if err := queue.Acquire(ctx, 1); err != nil {
		return command.Change{}, err
	}
	// A command that the node has taken keeps its place until it ends, even if the caller has gone.
	taken := false
	change, err := await(ctx, a.Agent, func(n *node.Node, done func(command.Change, error)) {
		taken = true
		n.Submit(c, func(change command.Change, err error) {
			queue.Release(1)
			done(change, err)
		})
	})
	if !taken {
		queue.Release(1)
	}
	return change, err
}
