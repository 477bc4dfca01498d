package server

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

var errReached = errors.New("the call has reached the agent")

// absentAgent fails whatever gets past the gate. It stands for Consul too.
type absentAgent struct{ Agent }

func (absentAgent) State(context.Context) (State, error)           { return State{}, errReached }
func (absentAgent) OnLoop(context.Context, func(*node.Node)) error { return errReached }
func (absentAgent) Changed() <-chan struct{}                       { return nil }
func (absentAgent) Restart(context.Context) error                  { return errReached }

func (absentAgent) Recover(context.Context, []string, string) (string, error) { return "", errReached }
func (absentAgent) ConfirmLost(context.Context, string, string) (string, error) {
	return "", errReached
}

func (absentAgent) Servers(context.Context) ([]string, error)          { return nil, errReached }
func (absentAgent) Gossiping(context.Context) (map[string]bool, error) { return nil, errReached }

func (absentAgent) Read(context.Context, []kv.Key, kv.Consistency) ([]kv.Entry, error) {
	return nil, errReached
}

func (absentAgent) Watch(context.Context, kv.Key, uint64, time.Duration) (kv.Listing, error) {
	return kv.Listing{}, errReached
}

// connectAll starts a server, and connects to it once in each role.
func connectAll(t *testing.T, agent Agent) map[access.Role]*grpc.ClientConn {
	host, err := drivers.NewHost(drivers.Config{})
	require.NoError(t, err)
	t.Cleanup(host.Close)
	var role atomic.Int64
	config := Config{Agent: agent, Node: "n1", StateDir: t.TempDir(), Drivers: host, Consul: absentAgent{}, Log: hclog.NewNullLogger()}
	server, err := serve(config, func(uint32, []uint32) access.Caller {
		return access.Caller{Name: "tester", Role: access.Role(role.Load())}
	})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	conns := map[access.Role]*grpc.ClientConn{}
	for r := access.None; r <= access.Root; r++ {
		role.Store(int64(r))
		conn, err := client.Dial(t.Context(), config.StateDir)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		// Any answer shows that the connection has its role.
		answer := invoke(t, conn, "/no.Such/Call", &emptypb.Empty{})
		require.Contains(t, []codes.Code{codes.PermissionDenied, codes.Unimplemented}, answer.Code())
		conns[r] = conn
	}
	return conns
}

// invoke makes any call, and returns how its first answer went.
func invoke(t *testing.T, conn *grpc.ClientConn, method string, request proto.Message) *status.Status {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	require.NoError(t, err)
	require.NoError(t, stream.SendMsg(request))
	return status.Convert(stream.RecvMsg(&emptypb.Empty{}))
}

const webFile = "[DEFAULT]\nnodes = n1\n"

// stateWithWeb is a cluster of the node n1 and the service web.
func stateWithWeb() State {
	return State{View: view.Restore("", []kv.Entry{
		{Key: kv.IdentityKey, Index: 1, Record: &cluster.Identity{Format: spec.BuildLevel, ID: "test"}},
		{Key: kv.AllowedKey("n1"), Index: 1, Record: &cluster.Allowed{Node: "n1", Key: "k1"}},
		{Key: kv.FileKey("web"), Index: 1, Record: cluster.Text(webFile)},
		{Key: kv.IntentKey("web"), Index: 1, Record: &cluster.Intent{Revision: 1}},
	}).Freeze()}
}
