package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/dashboard"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

const (
	urlPrefix = "/v1/"
	// slowPeerTimeout bounds a handshake, a request's header, and a write that makes no progress.
	slowPeerTimeout = 30 * time.Second
	// bodyTimeout leaves time for the largest request.
	bodyTimeout = 5 * time.Minute
	idleTimeout = 2 * time.Minute
	maxHeader   = 32 << 10
	// maxStreams is for one connection.
	maxStreams = 100
)

// Network says where the API is served over TLS.
type Network struct {
	Listener net.Listener
	// CertFile and KeyFile are empty for certificates from the cluster's own authority.
	CertFile, KeyFile string
}

// front is the network's way to the calls: as gRPC, and as JSON.
type front struct {
	api     *api
	roles   []*grpc.Server
	gateway *gateway
	public  *http.ServeMux
	// All tokens together have as much of the processors as one user of the socket.
	reading, commanding *semaphore.Weighted
	// checking bounds the health checks that wait for the node.
	checking *semaphore.Weighted

	mu sync.Mutex
	// holders are by their tokens' hashes.
	holders map[string]*holder
}

// holder is what all callers with one token share.
type holder struct {
	caller
	// end ends the token's open calls.
	end context.CancelCauseFunc
	// sessions are the browsers' that have called or signed out, by their keys. The front's lock guards them.
	sessions map[string]*session
}

type connKey struct{}

func connOf(r *http.Request) *networkConn { return r.Context().Value(connKey{}).(*networkConn) }

// ServeNetwork serves the socket's calls to the holders of tokens too, in the background.
func (s *Server) ServeNetwork(config Network) (err error) {
	certificates := s.api.issuedCertificates()
	if config.CertFile != "" {
		if certificates, err = s.api.ownCertificate(config.CertFile, config.KeyFile); err != nil {
			return fmt.Errorf("--api-cert and --api-key: %w", err)
		}
	}
	f := &front{
		api: s.api, roles: s.roles, public: http.NewServeMux(), holders: map[string]*holder{},
		reading: semaphore.NewWeighted(maxBusy), commanding: semaphore.NewWeighted(maxBusy), checking: semaphore.NewWeighted(maxBusy),
	}
	if f.gateway, err = newGateway(s.api); err != nil {
		return err
	}
	f.public.Handle("GET /", dashboard.Handler())
	f.public.HandleFunc("GET "+healthPrefix+"{service...}", f.health)
	f.public.HandleFunc("GET "+sessionPath, f.showSession)
	f.public.HandleFunc("POST "+sessionPath, f.signIn)
	f.public.HandleFunc("DELETE "+sessionPath, f.signOut)
	s.network = &http.Server{
		Handler: f, TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificates},
		ReadHeaderTimeout: slowPeerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: largestRead, MaxReceiveBufferPerConnection: 256 << 10,
			SendPingTimeout: slowPeerTimeout, WriteByteTimeout: slowPeerTimeout,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn.(*tls.Conn).NetConn())
		},
		ErrorLog: log.New(panicsOnly{s.api}, "", 0),
	}
	go f.endInvalidTokens()
	go func() { _ = s.network.ServeTLS(limitListener(config.Listener), "", "") }() // it returns only when stopped
	return nil
}

// panicsOnly keeps strangers from filling the log with failed handshakes.
type panicsOnly struct{ api *api }

func (p panicsOnly) Write(line []byte) (int, error) {
	if text := string(line); strings.HasPrefix(text, "http: panic") || strings.HasPrefix(text, "http2: panic") {
		p.api.Log.Error("a call of the API has failed", "error", text)
	}
	return len(line), nil
}

func isGRPC(r *http.Request) bool {
	return r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header, path := w.Header(), r.URL.Path
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Content-Security-Policy",
		"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'")
	name, ofAPI := strings.CutPrefix(path, urlPrefix)
	if ofAPI {
		header.Set("Cache-Control", "no-store")
	}
	// Setting a deadline fails only on a connection that has closed.
	control := http.NewResponseController(w)
	switch {
	case isGRPC(r):
		f.call(w, r, path, func(from caller) http.Handler { return f.roles[from.Role] })
	case ofAPI && path != sessionPath && !strings.HasPrefix(path, healthPrefix):
		f.call(w, r, f.gateway.fullNames[name], func(caller) http.Handler { return f.gateway })
	case !connOf(r).allowRequest():
		refuse(w, r, errTooManyRequests)
	default:
		_ = control.SetWriteDeadline(time.Now().Add(bodyTimeout))
		limitBody(w, r, maxText, slowPeerTimeout)
		f.public.ServeHTTP(w, r)
	}
}

func limitBody(w http.ResponseWriter, r *http.Request, size int, timeout time.Duration) {
	if r.ContentLength == 0 {
		return
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(timeout)) // as above
	r.Body = http.MaxBytesReader(w, r.Body, int64(size))
}

var errTooManyRequests = tooMuch("this address makes more than %d requests a second that have no token or are refused; make fewer",
	requestsPerSecond)

// call does for the network what the socket does for a connection: it finds the caller, and admits the call before its request is read.
func (f *front) call(w http.ResponseWriter, r *http.Request, method string, handler func(caller) http.Handler) {
	from, err := f.identify(r)
	ctx := context.WithValue(r.Context(), callerKey{}, from)
	if err == nil && method == "" {
		err = status.Errorf(codes.NotFound, "there is no such call; GET %scaller lists them", urlPrefix)
	}
	if err == nil {
		ctx, err = admitCall(ctx, method)
	}
	if err != nil {
		refuse(w, r, err)
		return
	}
	connOf(r).user.Store(from.user)
	const framing = 5 // of a gRPC message
	limitBody(w, r, limitsOf(from.Role).requestBytes+framing, bodyTimeout)
	// A caller that does not read must not keep its call from ending.
	cut := make(chan struct{})
	spare := context.AfterFunc(from.valid, func() {
		defer close(cut)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(slowPeerTimeout)) // as above
	})
	defer func() {
		if !spare() {
			<-cut
		}
	}()
	handler(from).ServeHTTP(w, r.WithContext(ctx))
}

// refuse answers a request that reaches no handler.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(slowPeerTimeout)) // HTTP/1 would wait for the body
	}
	if !connOf(r).allowRequest() {
		w.Header().Set("Connection", "close") // so that the flood goes on at the rate of handshakes
	}
	if !isGRPC(r) {
		writeError(w, err)
		return
	}
	refusal := status.Convert(err)
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", strconv.Itoa(int(refusal.Code())))
	w.Header().Set("Grpc-Message", url.PathEscape(refusal.Message()))
}

// identify finds the caller by its token, which a browser has in its cookie.
func (f *front) identify(r *http.Request) (caller, error) {
	scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	switch {
	case strings.EqualFold(scheme, "Bearer"):
		h, err := f.holderOf(r.Context(), text)
		if err != nil {
			return caller{}, err
		}
		return h.caller, nil
	case r.Header.Get(keyHeader) != "":
		from, _, err := f.resume(r)
		return from, err
	}
	return caller{}, unauthenticated("this needs a token, sent as `Authorization: Bearer TOKEN`; `holdfast token create` makes one")
}

func (f *front) holderOf(ctx context.Context, token string) (*holder, error) {
	record, err := f.api.authenticate(ctx, token)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.holders[record.Hash] == nil {
		f.holders[record.Hash] = f.newHolder(record)
	}
	return f.holders[record.Hash], nil
}

func (f *front) newHolder(token *cluster.APIToken) *holder {
	role, _ := access.ParseRole(token.Role) // one of a later release gives nothing
	h := &holder{caller: caller{Caller: access.TokenHolder(token.Name, role), user: newAccount(role), token: token}}
	h.user.reads.busy, h.user.commands.busy, h.sessions = f.reading, f.commanding, map[string]*session{}
	h.valid, h.end = context.WithCancelCause(context.Background())
	return h
}

// endInvalidTokens ends the open calls of tokens as they are revoked or expire.
func (f *front) endInvalidTokens() {
	for ctx := f.api.serving; ctx.Err() == nil; {
		changed := f.api.Agent.Changed()
		f.mu.Lock()
		holders := maps.Clone(f.holders) // first, so that the view is no older than any that let one in
		f.mu.Unlock()
		state, err := f.api.Agent.State(ctx)
		if err != nil {
			return
		}
		for hash, h := range holders {
			if _, err := validToken(state.View, h.token.Name, hash); err != nil {
				h.end(err)
				f.mu.Lock()
				delete(f.holders, hash)
				f.mu.Unlock()
			}
		}
		select {
		case <-changed:
		case <-time.After(conditionInterval):
		case <-ctx.Done():
		}
	}
}
