package server

import (
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// What the network may ask for without a token. docs/api.md states these limits.
const (
	maxNetworkConnections = 1024
	maxAddressConnections = 128

	// These are for each address. All addresses together get networkShares times as much.
	handshakesPerSecond = 100
	requestsPerSecond   = 500
	bytesPerSecond      = 512 << 10
	networkShares       = 4

	// acceptsPerSecond bounds the work of refusing connections.
	acceptsPerSecond = 5000
	// largestRead is one TLS record.
	largestRead = 16 << 10
)

// allowance is what one address, or the whole network, has left.
type allowance struct {
	connections                 int
	handshakes, requests, bytes *rate.Limiter
}

func perSecond(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n), n) }

func newAllowance(shares int) *allowance {
	return &allowance{
		handshakes: perSecond(shares * handshakesPerSecond), requests: perSecond(shares * requestsPerSecond),
		bytes: perSecond(shares * bytesPerSecond),
	}
}

// limitedListener closes the connections that are past a limit, before they cost a handshake.
type limitedListener struct {
	net.Listener
	accepts *rate.Limiter

	mu        sync.Mutex
	all       *allowance
	addresses map[netip.Prefix]*allowance
	sweptAt   time.Time
}

func limitListener(listener net.Listener) *limitedListener {
	return &limitedListener{
		Listener: listener, accepts: perSecond(acceptsPerSecond), all: newAllowance(networkShares), addresses: map[netip.Prefix]*allowance{},
	}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		time.Sleep(l.accepts.Reserve().Delay())
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if from := l.admit(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()); from != nil {
			return &networkConn{Conn: conn, listener: l, from: from}, nil
		}
		_ = conn.Close()
	}
}

// admit counts a connection, or returns nil. An IPv6 host may have a whole /64.
func (l *limitedListener) admit(address netip.Addr) *allowance {
	source := netip.PrefixFrom(address, min(address.BitLen(), 64)).Masked()
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.sweptAt) > time.Second {
		l.sweptAt = time.Now()
		maps.DeleteFunc(l.addresses, func(_ netip.Prefix, a *allowance) bool {
			return a.connections == 0 && a.handshakes.Tokens() >= handshakesPerSecond
		})
	}
	from := l.addresses[source]
	if from == nil {
		from = newAllowance(1)
		l.addresses[source] = from
	}
	if from.connections >= maxAddressConnections || l.all.connections >= maxNetworkConnections ||
		!from.handshakes.Allow() || !l.all.handshakes.Allow() {
		return nil
	}
	from.connections++
	l.all.connections++
	return from
}

// networkConn is read no faster than its address may send or, once it has shown a token, than that may.
type networkConn struct {
	net.Conn
	listener *limitedListener
	from     *allowance
	user     atomic.Pointer[account]
	closed   sync.Once
}

func (c *networkConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), largestRead)])
	pay := func(bytes *rate.Limiter) { time.Sleep(bytes.ReserveN(time.Now(), n).Delay()) }
	if user := c.user.Load(); user != nil {
		pay(user.bytes)
	} else {
		pay(c.from.bytes)
		pay(c.listener.all.bytes)
	}
	return n, err
}

func (c *networkConn) Close() error {
	c.closed.Do(func() {
		c.listener.mu.Lock()
		defer c.listener.mu.Unlock()
		c.from.connections--
		c.listener.all.connections--
	})
	return c.Conn.Close()
}

// allowRequest counts a request that no token's quota has taken.
func (c *networkConn) allowRequest() bool {
	return c.from.requests.Allow() && c.listener.all.requests.Allow()
}
