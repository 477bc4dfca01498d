package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	probeInterval = 5 * time.Millisecond
	httpTimeout   = 2 * time.Second
)

// Client is a machine on the lab's network that is not in the cluster.
type Client struct {
	// IP is its address.
	IP  string
	lab *Lab
}

// Client returns the lab's client.
func (l *Lab) Client() Client { return Client{IP: serviceNet.ip(clientHost), lab: l} }

// InNetwork runs f in the client's network namespace. Sockets that it opens stay there.
func (c Client) InNetwork(f func() error) error { return within(c.lab.network.client, f) }

// Dial connects to an IP address and port.
func (c Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dial(ctx, c.InNetwork, network, address)
}

// Run runs a program in the client's network namespace.
func (c Client) Run(program string, args ...string) Result {
	ctx, cancel := context.WithTimeout(c.lab.t.Context(), commandTimeout)
	defer cancel()
	return capture(exec.CommandContext(ctx, program, args...), func(cmd *exec.Cmd) error { return c.InNetwork(cmd.Start) })
}

// Get fetches a URL over a new connection, within 2 s. Any status but 200 is an error.
func (c Client) Get(url string) (string, error) { return c.request(http.MethodGet, url, "") }

// Post is [Client.Get] with a body, for labserver's records.
func (c Client) Post(url, body string) (string, error) { return c.request(http.MethodPost, url, body) }

func (c Client) request(method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(c.lab.t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	client := http.Client{Transport: &http.Transport{DialContext: c.Dial, DisableKeepAlives: true}, Timeout: httpTimeout}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", url, response.Status, text)
	}
	return string(text), err
}

// Turn is a run of answers from one labserver.
type Turn struct {
	Node        string
	Token       uint64
	First, Last time.Time
}

// Probe keeps asking a labserver who it is.
type Probe struct {
	lab  *Lab
	stop func()

	mu      sync.Mutex
	turns   []Turn
	heard   time.Time // the last answer, or the last reset
	gap     time.Duration
	stopped bool
}

// Probe sends a UDP datagram from the client to "IP:PORT" every 5 ms.
func (l *Lab) Probe(address string) *Probe {
	l.t.Helper()
	target, err := netip.ParseAddrPort(address)
	l.must(err)
	// Not connected: a server on a wildcard address answers from its node's own.
	var conn *net.UDPConn
	l.must(l.Client().InNetwork(func() (err error) {
		family := "udp6"
		if target.Addr().Is4() {
			family = "udp4"
		}
		conn, err = net.ListenUDP(family, nil)
		return err
	}))
	p := &Probe{lab: l}
	go func() {
		for buffer := make([]byte, 256); ; {
			size, err := conn.Read(buffer)
			if err != nil {
				return
			}
			p.record(string(buffer[:size]))
		}
	}()
	stopSending := repeat(probeInterval, func() {
		_ = conn.SetWriteDeadline(time.Now().Add(httpTimeout))
		_, _ = conn.WriteToUDPAddrPort([]byte("?"), target)
	})
	p.stop = func() {
		_ = conn.Close()
		stopSending()
	}
	l.t.Cleanup(p.Stop)
	return p
}

// ProbeHTTP is [Lab.Probe] with one [Client.Get] after another.
func (l *Lab) ProbeHTTP(url string) *Probe {
	p := &Probe{lab: l}
	p.stop = repeat(probeInterval, func() {
		if answer, err := l.Client().Get(url); err == nil {
			p.record(answer)
		}
	})
	l.t.Cleanup(p.Stop)
	return p
}

func (p *Probe) record(answer string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	now := time.Now()
	p.gap, p.heard = p.longestGap(), now
	turn := Turn{First: now}
	_, _ = fmt.Sscan(answer, &turn.Node, &turn.Token) // other servers' answers count too
	if last := len(p.turns) - 1; last < 0 || p.turns[last].Node != turn.Node || p.turns[last].Token != turn.Token {
		p.turns = append(p.turns, turn)
	}
	p.turns[len(p.turns)-1].Last = now
}

func (p *Probe) longestGap() time.Duration {
	if p.stopped || p.heard.IsZero() {
		return p.gap
	}
	return max(p.gap, time.Since(p.heard))
}

// LongestGap is the longest silence since the first answer or [Probe.Reset],
// counting one that still lasts.
func (p *Probe) LongestGap() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.longestGap()
}

// Turns lists who has answered, in order.
func (p *Probe) Turns() []Turn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.turns)
}

// Reset forgets the turns and gaps so far.
func (p *Probe) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns, p.gap, p.heard = nil, 0, time.Now()
}

// WaitFor waits for a new answer from one of these nodes, or by default from anyone.
func (p *Probe) WaitFor(nodes ...*Node) (turn Turn) {
	p.lab.t.Helper()
	since := time.Now()
	p.lab.Wait(fmt.Sprintf("an answer from %v", nodes), func() bool {
		if turns := p.Turns(); len(turns) > 0 {
			turn = turns[len(turns)-1]
		}
		return turn.Last.After(since) && (len(nodes) == 0 || slices.ContainsFunc(nodes, func(n *Node) bool { return n.Name == turn.Node }))
	})
	return turn
}

// Stop ends the probing. What it found can still be read.
func (p *Probe) Stop() {
	p.mu.Lock()
	p.gap, p.stopped = p.longestGap(), true
	p.mu.Unlock()
	p.stop()
}
