package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/api/trust"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// tokenAgent is the cluster of stateWithWeb, with tokens that a test changes.
type tokenAgent struct {
	absentAgent
	// absent has whatever gets past the gate fail.
	absent bool

	mu      sync.Mutex
	tokens  map[string]cluster.APIToken
	state   State
	changed chan struct{}
}

func (a *tokenAgent) State(ctx context.Context) (State, error) {
	if a.absent && ctx.Value(ticketKey{}) != nil {
		return State{}, errReached
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state, nil
}

// OnLoop has the node know nothing more.
func (a *tokenAgent) OnLoop(context.Context, func(*node.Node)) error {
	if a.absent {
		return errReached
	}
	return nil
}

func (a *tokenAgent) Changed() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.changed
}

func (a *tokenAgent) change(name string, edit func(*cluster.APIToken)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	token := a.tokens[name]
	edit(&token)
	a.tokens[name] = token
	entries := stateWithWeb().View.Entries()
	for _, token := range a.tokens {
		entries = append(entries, kv.Entry{Key: kv.APITokenKey(token.Name), Index: 1, Record: &token})
	}
	close(a.changed)
	a.state.View, a.changed = view.Restore("", entries).Freeze(), make(chan struct{})
}

func newTokenAgent() *tokenAgent {
	return &tokenAgent{state: stateWithWeb(), tokens: map[string]cluster.APIToken{}, changed: make(chan struct{})}
}

func (a *tokenAgent) create(t *testing.T, name string, role access.Role) trust.Token {
	authority, err := temporaryAuthority()
	require.NoError(t, err)
	token := trust.NewToken(name, authority.Pin())
	a.change(name, func(record *cluster.APIToken) {
		*record = cluster.APIToken{Name: name, Role: role.String(), Hash: token.Hash()}
	})
	return token
}

func revoke(token *cluster.APIToken) { token.Revoked = true }
func expire(token *cluster.APIToken) { token.Expires = time.Now() }

// site is a server on loopback.
type site struct {
	t       *testing.T
	server  *Server
	address string
	browser *http.Client
	conn    *grpc.ClientConn
}

func newSite(t *testing.T, agent Agent, network Network) *site {
	host, err := drivers.NewHost(drivers.Config{})
	require.NoError(t, err)
	t.Cleanup(host.Close)
	server, err := Listen(Config{
		Agent: agent, Node: "n1", StateDir: t.TempDir(), Drivers: host, Consul: absentAgent{}, Log: hclog.NewNullLogger(),
	})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	network.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, server.ServeNetwork(network))
	authority, err := temporaryAuthority()
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(authority.Certificate()))
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	s := &site{t: t, server: server, address: network.Listener.Addr().String()}
	s.browser = &http.Client{Jar: jar, Transport: &http.Transport{TLSClientConfig: config.Clone()}}
	t.Cleanup(s.browser.CloseIdleConnections)
	s.conn, err = grpc.NewClient("passthrough:///"+s.address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.conn.Close() })
	return s
}

func bearer(token trust.Token) http.Header {
	return http.Header{"Authorization": {"Bearer " + token.Text()}}
}

type answer struct {
	code   int
	header http.Header
	body   *bufio.Reader
}

func (a answer) text() string {
	text, _ := io.ReadAll(a.body) // what is missing fails the test
	return string(text)
}

// ask takes a line such as "GET /v1/status".
func (s *site) ask(line string, header http.Header, body string) answer {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(s.t.Context(), method, "https://"+s.address+path, strings.NewReader(body))
	require.NoError(s.t, err)
	if header != nil {
		request.Header = header.Clone()
	}
	response, err := s.browser.Do(request)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return answer{response.StatusCode, response.Header, bufio.NewReader(response.Body)}
}

// codesOf makes a call as gRPC and as JSON.
func (s *site) codesOf(request proto.Message, header http.Header) []codes.Code {
	method := methodOf(request)
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(s.t.Context(), "authorization", header.Get("Authorization")))
	defer cancel()
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	require.NoError(s.t, err)
	_ = stream.SendMsg(request) // the answer tells of a failure
	body, err := protojson.Marshal(request)
	require.NoError(s.t, err)
	var failed failure
	got := s.ask("POST /v1/"+urlName(filepath.Base(method)), header, string(body))
	require.NoError(s.t, json.Unmarshal([]byte(got.text()), &failed), "%s %s: %d %v", method, body, got.code, got.header)
	return []codes.Code{status.Code(stream.RecvMsg(&emptypb.Empty{})), codes.Code(failed.Error.Code)}
}

// TestEveryCallAndVerbHasARow makes this a test of every call.
func TestAMissingExpiredRevokedOrLesserTokenIsRefusedForEveryCall(t *testing.T) {
	agent := newTokenAgent()
	agent.absent = true
	s := newSite(t, agent, Network{})
	invalid := map[string]http.Header{
		"missing": {}, "garbled": {"Authorization": {"Bearer hf1_x"}},
		"expired": bearer(agent.create(t, "expired", root)), "revoked": bearer(agent.create(t, "revoked", root)),
	}
	agent.change("expired", expire)
	agent.change("revoked", revoke)
	valid := map[access.Role]http.Header{}
	for role := access.None; role <= root; role++ {
		valid[role] = bearer(agent.create(t, role.String(), role))
	}
	for _, r := range rows {
		what := fmt.Sprintf("%T{%v}", r.request, r.request)
		for kind, header := range invalid {
			assert.Equal(t, []codes.Code{codes.Unauthenticated, codes.Unauthenticated}, s.codesOf(r.request, header), "%s, %s", what, kind)
		}
		for role, header := range valid {
			for _, code := range s.codesOf(r.request, header) {
				assert.Equal(t, role < r.least, code == codes.PermissionDenied, "%s as %s: %s", what, role, code)
				assert.NotContains(t, []codes.Code{codes.Unauthenticated, codes.Unimplemented, codes.NotFound, codes.InvalidArgument}, code, what)
			}
		}
	}
	forged := trust.NewToken(root.String(), agent.create(t, "other", reader).Pin)
	assert.Equal(t, http.StatusUnauthorized, s.ask("GET /v1/status", bearer(forged), "").code)
}

func TestJSONHasTheDocumentsAndRefusesSlips(t *testing.T) {
	agent := newTokenAgent()
	s, ann := newSite(t, agent, Network{}), bearer(agent.create(t, "ann", operator))
	conn, err := client.Dial(t.Context(), s.server.api.StateDir)
	require.NoError(t, err)
	defer conn.Close()
	stream, err := agentv1.NewAgentServiceClient(conn).Status(t.Context(), &agentv1.StatusRequest{})
	require.NoError(t, err)
	local, err := stream.Recv()
	require.NoError(t, err)
	got := s.ask("GET /v1/status", ann, "")
	assert.Equal(t, "application/json", got.header.Get("Content-Type"))
	assert.Equal(t, string(local.GetDocument())+"\n", got.text())
	assert.JSONEq(t, `{"service": "web", "file_name": "web.conf", "text": "W0RFRkFVTFRdCm5vZGVzID0gbjEK", "value": "n1"}`,
		s.ask("GET /v1/config?service=web&key=nodes", ann, "").text())

	for _, c := range []struct {
		line, body string
		code       int
		says       string
	}{
		{"GET /v1/status?selector.terms=db", "", 400, "there is no service db"},
		{"GET /v1/status?folow=true", "", 400, "has no field"},
		{"GET /v1/status?follow=perhaps", "", 400, "follow"},
		{"POST /v1/apply", `{"dryrun": true}`, 400, "dryrun"},
		{"POST /v1/apply", `{"files": [{"text": "hunter 2!"}]}`, 400, `field text"`},
		{"POST /v1/apply", `{"files": hunter}`, 400, `(line 1:11)"`},
		{"GET /v1/act?verb=VERB_STOP&selector.terms=web", "", 405, "POST"},
		{"GET /v1/nothing", "", 404, "no such call"},
		{"GET /v1/explain?service=" + strings.Repeat("a", maxText+1), "", 429, "longer than"},
		{"POST /v1/create-token", "", 403, "needs the root role, and the token ann has operator"},
	} {
		got := s.ask(c.line, ann, c.body)
		assert.Equal(t, c.code, got.code, c.line)
		assert.Contains(t, got.text(), c.says, c.line)
	}
	tooLarge := strings.Repeat(" ", limitsOf(reader).requestBytes+100)
	assert.Equal(t, http.StatusRequestEntityTooLarge, s.ask("POST /v1/status", bearer(agent.create(t, "bob", reader)), tooLarge).code)
}

func TestTheStreamsOfATokenEndWithIt(t *testing.T) {
	agent := newTokenAgent()
	s := newSite(t, agent, Network{})
	for says, end := range map[string]func(*cluster.APIToken){"has been revoked": revoke, "expired at": expire} {
		token := agent.create(t, "ann", reader)
		followed := s.ask("GET /v1/status?follow=true", bearer(token), "")
		remote, err := client.Connect(t.Context(), client.Target{Addresses: []string{s.address}, Token: token})
		require.NoError(t, err)
		stream, err := agentv1.NewAgentServiceClient(remote).Status(t.Context(), &agentv1.StatusRequest{Follow: true})
		require.NoError(t, err)
		_, err = stream.Recv()
		require.NoError(t, err)

		agent.change("ann", end)
		_, err = stream.Recv()
		assert.Equal(t, codes.Unauthenticated, status.Code(err))
		assert.ErrorContains(t, err, says)
		assert.Contains(t, followed.text(), says)
		require.NoError(t, remote.Close())
	}
}

// lateBody calls meanwhile when it is first read, which is after its header has been admitted.
type lateBody struct {
	io.Reader
	meanwhile func()
}

func (b lateBody) Read(p []byte) (int, error) {
	b.meanwhile()
	return b.Reader.Read(p)
}

func TestARequestThatComesAfterItsTokenHasEndedIsRefused(t *testing.T) {
	agent := newTokenAgent()
	f := newSite(t, agent, Network{}).server.network.Handler.(*front)
	ctx := context.WithValue(t.Context(), connKey{}, &networkConn{listener: limitListener(nil), from: newAllowance(1)})
	for _, call := range []string{"tokens", "status"} {
		token := agent.create(t, "ann", root)
		h, err := f.holderOf(ctx, token.Text())
		require.NoError(t, err)
		body := lateBody{strings.NewReader("{}"), func() {
			agent.change("ann", revoke)
			<-h.valid.Done()
		}}
		request, response := httptest.NewRequestWithContext(ctx, http.MethodPost, urlPrefix+call, body), httptest.NewRecorder()
		request.Header = bearer(token)
		f.ServeHTTP(response, request)
		assert.Equal(t, http.StatusUnauthorized, response.Code, call)
		assert.Contains(t, response.Body.String(), "has been revoked", call)
	}
}

func TestFewCallsWaitForATokenThatTheNodeDoesNotKnow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const surplus = 10
		agent := newTokenAgent()
		a, token := &api{Config: Config{Agent: agent}}, newTokenAgent().create(t, "ann", reader)
		var refused, admitted atomic.Int64
		for range maxUnknownTokens + surplus {
			go func() {
				if _, err := a.authenticate(t.Context(), token.Text()); err != nil {
					refused.Add(1)
				} else {
					admitted.Add(1)
				}
			}()
			synctest.Wait()
		}
		assert.EqualValues(t, surplus, refused.Load())
		agent.change("ann", func(record *cluster.APIToken) { *record = cluster.APIToken{Name: "ann", Hash: token.Hash()} })
		synctest.Wait()
		assert.EqualValues(t, maxUnknownTokens, admitted.Load())
	})
}

func TestASessionNeedsBothItsCookieAndItsKeyAndEndsAtSignOut(t *testing.T) {
	agent := newTokenAgent()
	s, token := newSite(t, agent, Network{}), agent.create(t, "ann", operator)
	form := `{"token": "` + token.Text() + `"}`
	assert.Equal(t, http.StatusForbidden, s.ask("POST /v1/session", http.Header{"Sec-Fetch-Site": {"cross-site"}}, form).code)
	assert.Equal(t, http.StatusUnauthorized, s.ask("POST /v1/session", nil, `{"token": "x"}`).code)

	signedIn := s.ask("POST /v1/session", nil, form)
	cookie := signedIn.header.Get("Set-Cookie")
	assert.Regexp(t, `^__Host-.*; HttpOnly; Secure; SameSite=Strict$`, cookie)
	assert.NotContains(t, cookie, token.Text())
	var me report.Caller
	require.NoError(t, json.NewDecoder(signedIn.body).Decode(&me))
	assert.Equal(t, []string{"ann", "operator"}, []string{me.Name, me.Role})
	assert.Subset(t, append(me.Calls, me.NodeVerbs...), []string{"act", "doctor", "NODE_VERB_DRAIN"})
	assert.NotContains(t, me.Calls, "create-token")
	assert.NotContains(t, me.Verbs, "VERB_DELETE")

	key := http.Header{keyHeader: {me.Key}}
	assert.Equal(t, http.StatusOK, s.ask("GET /v1/session", key, "").code)
	assert.Equal(t, http.StatusUnauthorized, s.ask("GET /v1/status", nil, "").code, "another site")
	assert.Equal(t, http.StatusUnauthorized, s.ask("GET /v1/status", http.Header{keyHeader: {"guess"}}, "").code)
	followed := s.ask("GET /v1/status?follow=true", key, "")
	require.Equal(t, http.StatusOK, followed.code)

	s.ask("DELETE /v1/session", key, "")
	assert.Contains(t, followed.text(), "not signed in")
	assert.Equal(t, http.StatusUnauthorized, s.ask("GET /v1/status", key, "").code, "the key alone")
	key.Set("Cookie", strings.Split(cookie, ";")[0])
	assert.Equal(t, http.StatusUnauthorized, s.ask("GET /v1/status", key, "").code, "a copy of both")
}

func TestTheClientSendsItsTokenOnlyToANodeThatItTrusts(t *testing.T) {
	text, err := trust.NewAuthority(time.Now())
	require.NoError(t, err)
	own, err := trust.ParseAuthority(text)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(own.Certificate()))
	agent := newTokenAgent()
	token := agent.create(t, "ann", reader)
	serveAs := func(address net.IP) string {
		issued, err := own.Issue([]string{"n1"}, address, time.Now())
		require.NoError(t, err)
		key, err := x509.MarshalPKCS8PrivateKey(issued.PrivateKey)
		require.NoError(t, err)
		file := filepath.Join(t.TempDir(), "api.pem")
		require.NoError(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issued.Certificate[0]}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
		return newSite(t, agent, Network{CertFile: file, KeyFile: file}).address
	}
	right, misnamed := serveAs(net.IPv4(127, 0, 0, 1)), serveAs(net.IPv4(127, 0, 0, 2))
	_, err = client.Connect(t.Context(), client.Target{Addresses: []string{right}, Token: token})
	assert.ErrorContains(t, err, "its certificate is not trusted")
	remote, err := client.Connect(t.Context(), client.Target{Addresses: []string{misnamed, right}, Token: token, Roots: roots})
	require.NoError(t, err)
	defer remote.Close()
	assert.Equal(t, right, remote.Address())
}

func TestTheClientPrefersANodeThatIsInTouchAndGoesOnWhenItEnds(t *testing.T) {
	cutOff, inTouch := newTokenAgent(), newTokenAgent()
	token := inTouch.create(t, "ann", reader)
	cutOff.change("ann", func(record *cluster.APIToken) { *record = inTouch.tokens["ann"] })
	cutOff.state.Condition.Trouble = "Consul does not answer"
	first, second := newSite(t, cutOff, Network{}), newSite(t, inTouch, Network{})
	remote, err := client.Connect(t.Context(), client.Target{Addresses: []string{first.address, second.address}, Token: token})
	require.NoError(t, err)
	defer remote.Close()
	stream, err := agentv1.NewAgentServiceClient(remote).Status(t.Context(), &agentv1.StatusRequest{Follow: true})
	require.NoError(t, err)
	awaitTrouble := func(troubled bool) {
		for {
			answer, err := stream.Recv()
			require.NoError(t, err)
			if strings.Contains(string(answer.GetDocument()), "Consul does not answer") == troubled {
				return
			}
		}
	}
	awaitTrouble(false)
	second.server.Close()
	awaitTrouble(true)
}

func TestAFloodWithoutATokenIsRefusedAndOneWithATokenIsNot(t *testing.T) {
	agent := newTokenAgent()
	ann := bearer(agent.create(t, "ann", reader))
	conn := &networkConn{listener: limitListener(nil), from: newAllowance(1)}
	conn.from.requests.SetLimit(rate.Every(time.Hour))
	handler := newSite(t, agent, Network{}).server.network.Handler
	ask := func(path string, header http.Header) int {
		ctx, end := context.WithCancel(context.WithValue(t.Context(), connKey{}, conn))
		defer end()
		request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header = header
		handler.ServeHTTP(response, request)
		return response.Code
	}
	for range requestsPerSecond {
		require.Equal(t, http.StatusServiceUnavailable, ask("/v1/health/nothing", http.Header{}))
	}
	assert.Equal(t, http.StatusTooManyRequests, ask("/v1/health/nothing", http.Header{}))
	assert.Equal(t, http.StatusOK, ask("/v1/status", ann))
}

func TestACertificateIsForTheNodesNameInAnyDomain(t *testing.T) {
	s := newSite(t, newTokenAgent(), Network{})
	for name, valid := range map[string]bool{"n1": true, "N1.example.com": true, "n2.example.com": false, "example.com": false} {
		dialer := tls.Dialer{Config: s.browser.Transport.(*http.Transport).TLSClientConfig.Clone()}
		dialer.Config.ServerName = name
		conn, err := dialer.DialContext(t.Context(), "tcp", s.address)
		if assert.Equal(t, valid, err == nil, "%s: %v", name, err) && valid {
			require.NoError(t, conn.Close())
		}
	}
}

func TestAnAddressGetsItsShareOfConnectionsAndNoMore(t *testing.T) {
	l := limitListener(nil)
	l.all.handshakes.SetLimit(rate.Inf)
	admitted := func(address string) (count int) {
		for range maxAddressConnections + 1 {
			if from := l.admit(netip.MustParseAddr(address)); from != nil {
				from.handshakes.SetLimit(rate.Inf)
				count++
			}
		}
		return count
	}
	assert.Equal(t, maxAddressConnections, admitted("2001:db8::1"))
	assert.Zero(t, admitted("2001:db8::2"), "the same /64")
	total := maxAddressConnections
	for host := range 10 {
		total += admitted(fmt.Sprint("192.0.2.", host))
	}
	assert.Equal(t, maxNetworkConnections, total)
}
