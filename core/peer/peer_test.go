package peer

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// In the sandbox, nobody else can take a port that a test gives up for a moment.
func TestMain(m *testing.M) { sandbox.Main(m) }

// agent vouches for n1 in epoch 3, and counts the calls that reach it.
type agent struct {
	*Client
	member  *cluster.Member
	key     *Key
	allowed AllowList
	calls   atomic.Int32
	stop    func()
}

// lastView is larger than a message may be by default.
var lastView = []kv.Entry{{Key: kv.FileKey("web"), Index: 4, Record: cluster.Text(strings.Repeat("#", 5<<20))}}

func (a *agent) Vouch(_ context.Context, from string, request port.VouchRequest) (port.VouchAnswer, error) {
	a.calls.Add(1)
	return port.VouchAnswer{Granted: from == "n1" && request == asking, Since: 2, Seen: request.Seen}, nil
}

func (a *agent) Liveness(_ context.Context, about string) (port.Liveness, error) {
	a.calls.Add(1)
	return port.Liveness{Leased: about == "leased", Heard: about == "heard", InSafeMode: about == "halted"}, nil
}

func (a *agent) LastView(context.Context) ([]kv.Entry, error) {
	a.calls.Add(1)
	return lastView, nil
}

func (a *agent) OwnLogs(_ context.Context, service spec.Path, options logs.Options, emit func(logs.Line) error) error {
	a.calls.Add(1)
	return emit(logs.Line{Resource: "app#1", Text: strings.Repeat(string(service), options.Lines)})
}

var asking = port.VouchRequest{
	Epoch: 3, Machine: "m1", Returning: true, Seen: port.Seen{1: {Cluster: "c", Generation: 1, Node: "n3", Sequence: 2, Index: 9}},
}

func start(t *testing.T, name string) *agent {
	key, err := LoadKey(t.TempDir())
	require.NoError(t, err)
	a := &agent{key: key, member: &cluster.Member{Node: name, Address: "127.0.0.1:0"}}
	a.Client = NewClient(key, &a.allowed)
	a.listen(t)
	return a
}

func (a *agent) listen(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", a.member.Address)
	require.NoError(t, err)
	a.member.Address = listener.Addr().String()
	stop, err := Serve(listener, a.key, &a.allowed, a)
	require.NoError(t, err)
	a.stop = func() {
		stop()
		_ = listener.Close() // the server may not have taken it over yet
	}
	t.Cleanup(a.stop)
}

func (a *agent) allow(others ...*agent) {
	var list []*cluster.Allowed
	for _, other := range others {
		list = append(list, &cluster.Allowed{Node: other.member.Node, Key: other.key.Public()})
	}
	a.allowed.Set(list)
}

func pair(t *testing.T) (n1, n2 *agent) {
	n1, n2 = start(t, "n1"), start(t, "n2")
	n1.allow(n1, n2)
	n2.allow(n1, n2)
	return n1, n2
}

func (a *agent) ask(t *testing.T, to *cluster.Member) error {
	_, err := a.Client.Vouch(t.Context(), to, asking)
	return err
}

func (a *agent) requireAllRefused(t *testing.T, to *cluster.Member) {
	t.Helper()
	require.Error(t, a.ask(t, to))
	_, err := a.Inquire(t.Context(), to, "n1")
	require.Error(t, err)
	_, err = a.Client.LastView(t.Context(), to)
	require.Error(t, err)
	require.Error(t, a.Logs(t.Context(), to, "web", logs.Options{}, func(logs.Line) error { return nil }))
}

func TestMembersReachEachOther(t *testing.T) {
	n1, n2 := pair(t)
	answer, err := n1.Client.Vouch(t.Context(), n2.member, asking)
	require.NoError(t, err)
	require.Equal(t, port.VouchAnswer{Granted: true, Since: 2, Seen: asking.Seen}, answer)
	for about, wanted := range map[string]port.Liveness{"leased": {Leased: true}, "heard": {Heard: true}, "halted": {InSafeMode: true}} {
		liveness, err := n1.Inquire(t.Context(), n2.member, about)
		require.NoError(t, err)
		require.Equal(t, wanted, liveness)
	}
	entries, err := n1.Client.LastView(t.Context(), n2.member)
	require.NoError(t, err)
	require.True(t, assert.ObjectsAreEqual(lastView, entries))
	var lines []logs.Line
	require.NoError(t, n1.Logs(t.Context(), n2.member, "web", logs.Options{Lines: 2}, func(line logs.Line) error {
		lines = append(lines, line)
		return nil
	}))
	require.Equal(t, []logs.Line{{Node: "n2", Resource: "app#1", Text: "webweb"}}, lines)
}

func TestStrangersKeyIsRefused(t *testing.T) {
	_, n2 := pair(t)
	stranger := start(t, "n1")
	stranger.allow(n2)
	stranger.requireAllRefused(t, n2.member)
	require.Zero(t, n2.calls.Load())
}

func TestImpostorAtAMembersAddressIsRefused(t *testing.T) {
	n1, n2 := pair(t)
	stranger, n3 := start(t, "n2"), start(t, "n3")
	n1.allow(n1, n2, n3)
	for _, impostor := range []*agent{stranger, n3} {
		impostor.allow(n1)
		moved := &cluster.Member{Node: "n2", Address: impostor.member.Address}
		require.ErrorContains(t, n1.ask(t, moved), "does not have the key of n2")
		n1.requireAllRefused(t, moved)
		require.Zero(t, impostor.calls.Load())
	}
}

func TestReplacedKeyIsRefusedOnOpenConnections(t *testing.T) {
	n1, n2 := pair(t)
	require.NoError(t, n1.ask(t, n2.member))
	require.NoError(t, n2.ask(t, n1.member))
	n1.allow(n1, start(t, "n2"))
	require.Equal(t, codes.PermissionDenied, status.Code(n2.ask(t, n1.member)))
	require.ErrorContains(t, n1.ask(t, n2.member), "does not have the key of n2")
}

func TestOversizedOrMalformedRequestIsRefused(t *testing.T) {
	n1, n2 := pair(t)
	_, err := n1.Inquire(t.Context(), n2.member, strings.Repeat("n", maxRequest))
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
	require.Equal(t, codes.InvalidArgument, status.Code(n1.Logs(t.Context(), n2.member, "../web", logs.Options{}, nil)))
	require.Zero(t, n2.calls.Load())
	require.NoError(t, n1.ask(t, n2.member))
}

func TestFirstCallAfterARestartSucceeds(t *testing.T) {
	n1, n2 := pair(t)
	require.NoError(t, n1.ask(t, n2.member))
	n2.stop()
	require.Error(t, n1.ask(t, n2.member))
	require.Error(t, n1.ask(t, n2.member))
	n2.listen(t)
	require.NoError(t, n1.ask(t, n2.member))
}

func TestCallDoesNotQueueBehindASilentConnection(t *testing.T) {
	n1, n2 := pair(t)
	n2.stop()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", n2.member.Address)
	require.NoError(t, err)
	to := *n2.member
	go func() { _ = n1.ask(t, &to) }()
	silent, err := listener.Accept()
	require.NoError(t, err)
	defer silent.Close()
	require.NoError(t, listener.Close())
	n2.listen(t)
	require.Eventually(t, func() bool {
		go func() { _ = n1.ask(t, &to) }()
		return n2.calls.Load() > 0
	}, 10*time.Second, redialAfter/4)
}

func TestAHostThatAcceptsAndIsSlowToAnswerGetsEverFewerConnections(t *testing.T) {
	n1, n2 := pair(t)
	n2.stop()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", n2.member.Address)
	require.NoError(t, err)
	defer listener.Close()
	var accepted atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			accepted.Add(1)
		}
	}()
	require.Eventually(t, func() bool {
		go func() { _ = n1.ask(t, n2.member) }()
		n1.mu.Lock()
		defer n1.mu.Unlock()
		l := n1.links["n2"]
		return l != nil && l.patience >= 4*redialAfter && accepted.Load() >= 3
	}, time.Minute, redialAfter/4)
}

func TestRacingProcessesAgreeOnOnePrivateKey(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	keys := make([]*Key, 4)
	var group sync.WaitGroup
	for i := range keys {
		group.Go(func() { keys[i], _ = LoadKey(dir) })
	}
	group.Wait()
	for _, key := range keys {
		require.Equal(t, keys[0].Public(), key.Public())
	}
	info, err := os.Stat(filepath.Join(dir, keyFile))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
}

func TestDamagedKeyIsReportedAndKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), keyFile)
	require.NoError(t, os.WriteFile(path, []byte("damaged"), 0o600))
	_, err := LoadKey(filepath.Dir(path))
	require.ErrorContains(t, err, path)
	text, _ := os.ReadFile(path)
	require.Equal(t, "damaged", string(text))
}

func TestPastedKeyMustBeWhole(t *testing.T) {
	public := start(t, "n1").key.Public()
	normal, err := CheckPublic(" " + public + "\r\n")
	require.NoError(t, err)
	require.Equal(t, public, normal)
	for _, text := range []string{"", public[:len(public)-1], strings.TrimPrefix(public, publicPrefix)} {
		_, err := CheckPublic(text)
		require.ErrorContains(t, err, "holdfast node key")
	}
}
