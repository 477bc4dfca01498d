package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sys/unix"
)

// deafAfter ends a connection whose other end acknowledges nothing, well within a
// lease, so that the next address gets its turn.
const deafAfter = time.Second

// Consul is how to reach a Consul that holdfast does not manage. It names files,
// and holds no secret. The CONSUL_* variables fill in what it leaves out.
type Consul struct {
	Addresses []string `json:"addresses,omitempty"`
	Prefix    string   `json:"prefix,omitempty"`
	TokenFile string   `json:"token_file,omitempty"`
	CAFile    string   `json:"ca_file,omitempty"`
	CertFile  string   `json:"cert_file,omitempty"`
	KeyFile   string   `json:"key_file,omitempty"`
}

// Config reads the files, and returns the configuration of a client.
func (c Consul) Config() (*api.Config, error) {
	config, err := c.untokened()
	if err != nil {
		return nil, err
	}
	if path := cmp.Or(c.TokenFile, config.TokenFile); path != "" {
		bearer := &tokenBearer{path: path, next: config.HttpClient.Transport}
		if err := bearer.read(); err != nil {
			return nil, err
		}
		config.Token, config.TokenFile, config.HttpClient.Transport = *bearer.token.Load(), "", bearer
	}
	return config, nil
}

func (c Consul) untokened() (*api.Config, error) {
	config := api.DefaultConfig()
	tls := &config.TLSConfig
	tls.CAFile, tls.CertFile, tls.KeyFile = cmp.Or(c.CAFile, tls.CAFile), cmp.Or(c.CertFile, tls.CertFile), cmp.Or(c.KeyFile, tls.KeyFile)
	if c.CAFile != "" || c.CertFile != "" {
		config.Scheme = "https"
	}
	if len(c.Addresses) > 0 {
		config.Address = c.Addresses[0]
	}
	var err error
	if config.HttpClient, err = api.NewHttpClient(config.Transport, *tls); err != nil {
		return nil, fmt.Errorf("the TLS files for Consul: %w", err)
	}
	if len(c.Addresses) > 1 {
		config.Transport.DialContext = (&net.Dialer{Timeout: deafAfter, Control: giveUpEarly}).DialContext
		if config.HttpClient.Transport, err = newRota(c.Addresses, config.Scheme, config.Transport); err != nil {
			return nil, err
		}
	}
	return config, nil
}

func giveUpEarly(_, _ string, raw syscall.RawConn) error {
	var callErr error
	err := raw.Control(func(fd uintptr) {
		callErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deafAfter.Milliseconds()))
	})
	return errors.Join(err, callErr)
}

// tokenBearer reads its file again when Consul refuses the token, so that a token
// can be replaced under a running agent.
type tokenBearer struct {
	path  string
	token atomic.Pointer[string]
	next  http.RoundTripper
}

func (b *tokenBearer) read() error {
	text, err := os.ReadFile(b.path)
	if err != nil {
		return fmt.Errorf("the token for Consul: %w", err)
	}
	words := strings.Fields(strings.TrimPrefix(string(text), "\uFEFF"))
	if len(words) != 1 {
		return fmt.Errorf("%s must hold a Consul token's secret id, and nothing else", b.path)
	}
	b.token.Store(&words[0])
	return nil
}

func (b *tokenBearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("X-Consul-Token", *b.token.Load())
	response, err := b.next.RoundTrip(request)
	if err == nil && response.StatusCode >= http.StatusForbidden && response.StatusCode != http.StatusNotFound {
		_ = b.read() // the refusal is the error to report; older releases give it as 500
	}
	return response, err
}

// rota stays with one address until a request fails there. It repeats no request:
// the caller knows which may be repeated.
type rota struct {
	addresses []*url.URL
	next      http.RoundTripper

	mu      sync.Mutex
	current *turn
}

// turn is one address's time in use. Its end frees the watches that wait there.
type turn struct {
	index int
	ctx   context.Context
	end   context.CancelFunc
}

func newTurn(index int) *turn {
	ctx, end := context.WithCancel(context.Background())
	return &turn{index, ctx, end}
}

func newRota(addresses []string, scheme string, next http.RoundTripper) (*rota, error) {
	r := &rota{next: next, current: newTurn(0)}
	for _, address := range addresses {
		if !strings.Contains(address, "://") {
			address = scheme + "://" + address
		}
		parsed, err := url.Parse(address)
		if err != nil || parsed.Host == "" || parsed.Path != "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return nil, fmt.Errorf("%q cannot be one of several Consul addresses: write HOST:PORT or https://HOST:PORT", address)
		}
		r.addresses = append(r.addresses, parsed)
	}
	return r, nil
}

func (r *rota) RoundTrip(request *http.Request) (*http.Response, error) {
	r.mu.Lock()
	t := r.current
	r.mu.Unlock()
	caller := request.Context()
	ctx, cancel := context.WithCancel(caller)
	// The body is read later, under the same context.
	defer context.AfterFunc(t.ctx, cancel)()
	request = request.Clone(ctx)
	request.URL.Scheme, request.URL.Host, request.Host = r.addresses[t.index].Scheme, r.addresses[t.index].Host, ""
	response, err := r.next.RoundTrip(request)
	if err != nil && !errors.Is(caller.Err(), context.Canceled) || err == nil && response.StatusCode >= http.StatusInternalServerError {
		r.pass(t)
	}
	return response, err
}

func (r *rota) pass(t *turn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == t {
		r.current = newTurn((t.index + 1) % len(r.addresses))
		time.AfterFunc(deafAfter/10, t.end) // an answer that has begun may be read first
	}
}
