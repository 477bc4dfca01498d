package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	peerv1 "github.com/holdfast-ha/holdfast/proto/holdfast/peer/v1"
)

const (
	// redialAfter is how long a call may go unanswered before the next one takes a
	// new connection. After a blip, TCP's own retries would come too late.
	redialAfter = 200 * time.Millisecond
	// reconnectAfter takes its place until the host accepts the connection, so that the first retry after a blip gets through.
	reconnectAfter = 30 * time.Millisecond
	// longestPatience is reached while connections are made and bring no answer in time. More
	// handshakes would then only take the processor from a node that is too slow for one.
	longestPatience = 16 * redialAfter
	maxRecordsBytes = 1 << 30
	// A fixed window spares the pings by which gRPC would size one.
	window = 1 << 20
)

// Client calls other agents. It is safe for concurrent use.
type Client struct {
	key     *Key
	allowed *AllowList

	mu    sync.Mutex
	links map[string]*link
}

// link is one connection to a node.
type link struct {
	address string
	// key is the one that the allow list had for the node when the link was made.
	key   string
	conn  *grpc.ClientConn
	calls int
	// silentSince is when the oldest call since the last answer began.
	silentSince time.Time
	// patience takes the place of redialAfter from when the host has accepted the connection until the first answer.
	patience time.Duration
	accepted atomic.Bool
}

// overdue reports whether the next call should take a new connection.
func (l *link) overdue() bool {
	limit := reconnectAfter
	if l.accepted.Load() {
		limit = max(redialAfter, l.patience)
	}
	return !l.silentSince.IsZero() && time.Since(l.silentSince) > limit
}

func (l *link) connect(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	l.accepted.Store(err == nil)
	return conn, err
}

// NewClient returns a client that talks only to nodes on the allow list.
func NewClient(key *Key, allowed *AllowList) *Client {
	return &Client{key: key, allowed: allowed, links: map[string]*link{}}
}

func (c *Client) dial(to *cluster.Member, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	config, err := c.key.tlsConfig(func(key string) error {
		if key == "" || key != c.allowed.keyOf(to.Node) {
			return wrongKey(to)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///"+to.Address, append(options, grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))...)
}

// call makes a short call on the node's link. Whichever link answers becomes the node's.
func (c *Client) call(to *cluster.Member, rpc func(peerv1.PeerServiceClient) error) error {
	l, err := c.acquire(to)
	if err != nil {
		return err
	}
	err = rpc(peerv1.NewPeerServiceClient(l.conn))
	c.mu.Lock()
	defer c.mu.Unlock()
	l.calls--
	current := c.links[to.Node]
	switch {
	case err == nil && (current == nil || current == l || !current.silentSince.IsZero()):
		l.silentSince, l.patience = time.Time{}, 0
		c.replace(to.Node, l)
	case err != nil && current == l:
		c.replace(to.Node, nil) // gRPC would back off for seconds before it tried again
	case current != l:
		l.closeIfUnused()
	}
	return err
}

func (c *Client) acquire(to *cluster.Member) (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, key := c.links[to.Node], c.allowed.keyOf(to.Node)
	if l == nil || l.address != to.Address || l.key != key || l.overdue() {
		next := &link{address: to.Address, key: key, patience: redialAfter}
		if l != nil && l.accepted.Load() {
			next.patience = min(max(2*l.patience, redialAfter), longestPatience)
		}
		var err error
		if next.conn, err = c.dial(to, grpc.WithContextDialer(next.connect)); err != nil {
			return nil, err
		}
		l = next
		c.replace(to.Node, l)
	}
	if l.calls++; l.silentSince.IsZero() {
		l.silentSince = time.Now()
	}
	return l, nil
}

func (c *Client) replace(name string, next *link) {
	if old := c.links[name]; old != nil && old != next {
		old.closeIfUnused()
	}
	c.links[name] = next
}

func (l *link) closeIfUnused() {
	if l.calls == 0 {
		go l.conn.Close()
	}
}

// Vouch asks a member to vouch for this node.
func (c *Client) Vouch(ctx context.Context, to *cluster.Member, request port.VouchRequest) (answer port.VouchAnswer, err error) {
	err = c.call(to, func(rpc peerv1.PeerServiceClient) error {
		response, err := rpc.Vouch(ctx, &peerv1.VouchRequest{
			Epoch: uint64(request.Epoch), Machine: request.Machine, Returning: request.Returning, Seen: encodeSeen(request.Seen),
		})
		answer = port.VouchAnswer{Granted: response.GetGranted(), Since: cluster.Epoch(response.GetSince()), Seen: decodeSeen(response.GetSeen())}
		return err
	})
	return answer, err
}

// Inquire asks a member what it has heard of a node.
func (c *Client) Inquire(ctx context.Context, to *cluster.Member, about string) (liveness port.Liveness, err error) {
	err = c.call(to, func(rpc peerv1.PeerServiceClient) error {
		response, err := rpc.Inquire(ctx, &peerv1.InquireRequest{Node: about})
		liveness = port.Liveness{Leased: response.GetLeased(), Heard: response.GetHeard(), InSafeMode: response.GetHalted()}
		return err
	})
	return liveness, err
}

// LastView fetches a member's copy of the records. Like Logs, it takes a connection
// of its own, so that no vouch queues behind it.
func (c *Client) LastView(ctx context.Context, to *cluster.Member) ([]kv.Entry, error) {
	conn, err := c.dial(to)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	response, err := peerv1.NewPeerServiceClient(conn).Testify(ctx, &peerv1.TestifyRequest{}, grpc.MaxCallRecvMsgSize(maxRecordsBytes))
	if err != nil {
		return nil, err
	}
	var entries []kv.Entry
	err = json.Unmarshal(response.GetEntries(), &entries)
	return entries, err
}

// Logs streams the output of a service's programs on a member.
func (c *Client) Logs(ctx context.Context, to *cluster.Member, service spec.Path, options logs.Options, emit func(logs.Line) error) error {
	conn, err := c.dial(to)
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := peerv1.NewPeerServiceClient(conn).Logs(ctx, &peerv1.LogsRequest{
		Service: string(service), Lines: uint32(max(options.Lines, 0)), Follow: options.Follow,
	})
	for err == nil {
		var line *peerv1.LogsResponse
		if line, err = stream.Recv(); err == nil {
			err = emit(logs.Line{Node: to.Node, Resource: line.GetResource(), Text: line.GetText()})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
