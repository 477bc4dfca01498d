package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/api/trust"
	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// DefaultPort is the network API's, where an address has none.
	DefaultPort = 7443

	connectTimeout = 10 * time.Second
	// headStart is how long a node is waited for before the next is tried too.
	headStart = 500 * time.Millisecond
	// newAuthorityWait is for a node that has yet to see the authority, which is made with the cluster's first token.
	newAuthorityWait = 2 * time.Second
)

// ErrNoAnswer begins the list of the nodes that were tried.
var ErrNoAnswer = errors.New("no node answers")

// Target is a cluster's network API.
type Target struct {
	// Addresses are as [ParseAddress] returns them.
	Addresses []string
	Token     trust.Token
	// Roots, if set, are trusted in place of the token's authority and the system's.
	Roots *x509.CertPool
	// Moved, if set, is told when calls go on with another node.
	Moved func(from, to string)
}

// ParseAddress returns HOST:PORT for a host, with or without a port, or for the dashboard's URL.
func ParseAddress(text string) (string, error) {
	address, isURL := strings.CutPrefix(strings.TrimSuffix(strings.TrimSpace(text), "/"), "https://")
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		if host, port = strings.Trim(address, "[]"), strconv.Itoa(DefaultPort); isURL {
			port = "443"
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || host == "" || strings.ContainsAny(host, "/@? ") {
		return "", fmt.Errorf("%q is not HOST, HOST:PORT or https://HOST:PORT", text)
	}
	return net.JoinHostPort(host, port), nil
}

// after lists the addresses in turn, from the one after this one round to itself.
func (t Target) after(address string) []string {
	next := slices.Index(t.Addresses, address) + 1
	return slices.Concat(t.Addresses[next:], t.Addresses[:next])
}

// link is a connection to one node.
type link struct {
	address string
	conn    *grpc.ClientConn
	// troubled is set if the node was out of touch with its cluster when it was chosen.
	troubled bool
	// retired ends when calls are to go elsewhere.
	retired context.Context
	retire  context.CancelFunc
}

func (l *link) close() {
	l.retire()
	_ = l.conn.Close() // it may be closed already
}

// check asks whether the node is in touch with its cluster.
func (l *link) check(ctx context.Context, timeout time.Duration) (troubled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := accessv1.NewAccessServiceClient(l.conn).GetCaller(ctx, &accessv1.GetCallerRequest{})
	if status.Code(err) == codes.ResourceExhausted { // the limit of reads must not hold a command up
		return false, nil
	}
	var caller report.Caller
	if err == nil {
		err = json.Unmarshal(answer.GetDocument(), &caller)
	}
	return caller.Trouble != "", err
}

func unanswered(err error) bool {
	return status.Code(err) == codes.Unavailable || status.Code(err) == codes.DeadlineExceeded
}

// bearer sends the token with each call.
type bearer struct{ token trust.Token }

func (bearer) RequireTransportSecurity() bool { return true }

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + b.token.Text()}, nil
}

var errUntrusted = errors.New("its certificate is not trusted")

// dial returns once the node has taken the token.
func (t Target) dial(ctx context.Context, address string) (*link, error) {
	host, _, _ := net.SplitHostPort(address) // it has been parsed
	pin := t.Token.Pin
	if t.Roots != nil {
		pin = ""
	}
	var distrust atomic.Pointer[error]
	config := &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection takes its place
		VerifyConnection: func(state tls.ConnectionState) error {
			err := trust.Verify(state.PeerCertificates, pin, t.Roots, host)
			if err != nil {
				distrust.Store(&err)
			}
			return err
		},
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithPerRPCCredentials(bearer{t.Token}), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	l := &link{address: address, conn: conn}
	l.retired, l.retire = context.WithCancel(context.WithoutCancel(ctx))
	if l.troubled, err = l.check(ctx, connectTimeout); err == nil {
		return l, nil
	}
	l.close()
	if cause := distrust.Load(); cause != nil {
		err = fmt.Errorf("%w (%w); the token may be another cluster's, and a certificate of your own needs --ca-file", errUntrusted, *cause)
	}
	return nil, err
}

// attempt is how the dialling of one address went.
type attempt struct {
	address string
	link    *link
	err     error
}

func (t Target) try(ctx context.Context, address string, attempts chan<- attempt) {
	l, err := t.dial(ctx, address)
	for deadline := time.Now().Add(newAuthorityWait); errors.Is(err, errUntrusted) && time.Now().Before(deadline); {
		if sleep.For(ctx, headStart) == nil {
			l, err = t.dial(ctx, address)
		}
	}
	select {
	case attempts <- attempt{address, l, err}:
	case <-ctx.Done():
		if l != nil {
			l.close()
		}
	}
}

// choose tries addresses in turn, without waiting long for any.
func (t Target) choose(ctx context.Context, addresses []string) (chosen *link, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A node that is out of touch is taken only if no other answers soon.
	var lastResort *link
	var settle <-chan time.Time
	defer func() {
		if lastResort != nil && lastResort != chosen {
			lastResort.close()
		}
	}()
	attempts, failures := make(chan attempt), []string{}
	for begun, ended := 0, 0; ended < len(addresses); {
		if begun < len(addresses) {
			go t.try(ctx, addresses[begun], attempts)
			begun++
		}
		select {
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		case <-settle:
			return lastResort, nil
		case <-time.After(headStart):
		case a := <-attempts:
			switch ended++; {
			case status.Code(a.err) == codes.Unauthenticated:
				return nil, a.err
			case a.err != nil:
				failures = append(failures, a.address+": "+plainCause(a.err))
			case !a.link.troubled:
				return a.link, nil
			case lastResort == nil:
				lastResort, settle = a.link, time.After(patience+time.Duration(len(addresses)-begun)*headStart)
			default:
				a.link.close()
			}
		}
	}
	if lastResort != nil {
		return lastResort, nil
	}
	return nil, fmt.Errorf("%w; each needs `holdfast agent --api-listen`\n  %s", ErrNoAnswer, strings.Join(failures, "\n  "))
}

// plainCause takes gRPC's wrapping off.
func plainCause(err error) string {
	if status.Code(err) == codes.DeadlineExceeded {
		return "no answer within " + connectTimeout.String()
	}
	message := status.Convert(err).Message()
	if strings.HasPrefix(message, "connection error: ") {
		return strings.TrimRight(message[strings.LastIndex(message, ": ")+2:], `"`)
	}
	return message
}
