package consul

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"syscall"
)

// Error says in plain words why a request failed, to follow "Consul does not answer: ". It wraps nothing:
// a request's timeout must not be taken for that of whoever asked for it.
type Error string

func (e Error) Error() string { return string(e) }

// ErrNoQuorum is also what a timeout means, as Consul holds requests back while it has no leader.
const ErrNoQuorum Error = "it has no quorum, or this node is cut off from most of its servers"

// leaderless is how Consul's own errors say that.
var leaderless = []string{
	"No cluster leader", "No known Consul servers", "leadership lost", "node is not the leader", "Raft leader not found",
	"rpc error getting client", "rpc error making call: EOF", "rpc error making call: i/o", "Not ready to serve consistent reads",
}

// Plain rewords the error of a request to Consul, as far as its cause is known.
func Plain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if plain, ok := errors.AsType[Error](err); ok {
		return plain
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // the URL tells an operator nothing
	}
	text := err.Error()
	switch dial, failed := errors.AsType[*net.OpError](err); {
	case failed && dial.Op == "dial" && dial.Addr != nil && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)):
		return Error("it is not running at " + dial.Addr.String())
	case failed && dial.Op == "dial" && dial.Addr != nil:
		return Error("this node cannot reach it at " + dial.Addr.String() + " (" + dial.Err.Error() + ")")
	case errors.Is(err, context.DeadlineExceeded), slices.ContainsFunc(leaderless, func(s string) bool { return strings.Contains(text, s) }):
		return ErrNoQuorum
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return Error("it has closed the connection, as it does when it ends or restarts")
	case strings.Contains(text, "ACL not found"):
		return Error("it does not know holdfast's token (ACL not found)")
	}
	return err
}

func (c *Client) explain(err error) error {
	err = Plain(err)
	if plain, ok := errors.AsType[Error](err); ok && c.Advice != "" {
		return plain + "; " + Error(c.Advice)
	}
	return err
}
