package peer

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// The limits are by the second, and twice as many may come at once. A member in
// trouble calls 25 times a second, each time on a new connection.
const (
	connectionsPerAddress = 50
	// strangerConnections is shared by the addresses from which no allowed key has called.
	strangerConnections = 200
	maxBuckets          = 4096
)

// callsPerKey is a variable so that a test can exceed it on a slow machine.
var callsPerKey = 500

// buckets limits each of many callers.
type buckets[K comparable] struct {
	perSecond int
	of        map[K]*rate.Limiter
}

func newLimiter(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), 2*perSecond)
}

func (b *buckets[K]) allow(caller K) bool {
	if b.of[caller] == nil {
		if b.of == nil || len(b.of) >= maxBuckets {
			b.of = map[K]*rate.Limiter{}
		}
		b.of[caller] = newLimiter(b.perSecond)
	}
	return b.of[caller].Allow()
}

// limits is a listener that hangs up before a handshake that is one too many. No
// flood from elsewhere uses up what a member needs.
type limits struct {
	net.Listener
	allowed *AllowList

	mu          sync.Mutex
	connections buckets[netip.Addr]
	calls       buckets[string]
	strangers   *rate.Limiter
	// addresses holds where each key last called from.
	addresses map[string]netip.Addr
}

func newLimits(listener net.Listener, allowed *AllowList) *limits {
	return &limits{
		Listener: listener, allowed: allowed, strangers: newLimiter(strangerConnections), addresses: map[string]netip.Addr{},
		connections: buckets[netip.Addr]{perSecond: connectionsPerAddress}, calls: buckets[string]{perSecond: callsPerKey},
	}
}

func addressOf(remote net.Addr) netip.Addr {
	tcp, _ := remote.(*net.TCPAddr)
	return tcp.AddrPort().Addr()
}

func (l *limits) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || l.admit(addressOf(conn.RemoteAddr())) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func (l *limits) admit(from netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.connections.allow(from) {
		return false
	}
	for key, address := range l.addresses {
		if _, err := l.allowed.nodeOf(key); err == nil && address == from {
			return true
		}
	}
	return l.strangers.Allow()
}

// onCalls refuses a call before its request is read.
func (l *limits) onCalls() grpc.ServerOption {
	return grpc.InTapHandle(func(ctx context.Context, _ *tap.Info) (context.Context, error) {
		key := callerKey(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		if from, ok := grpcpeer.FromContext(ctx); ok {
			l.addresses[key] = addressOf(from.Addr)
		}
		if !l.calls.allow(key) {
			return ctx, status.Errorf(codes.ResourceExhausted, "more than %d calls a second", l.calls.perSecond)
		}
		return ctx, nil
	})
}

func callerKey(ctx context.Context) string {
	if from, ok := grpcpeer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			return keyOf(info.State)
		}
	}
	return ""
}
