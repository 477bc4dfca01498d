package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/access"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// reconnectTimeout outlasts the restart of an agent, and the move of a floating address.
	reconnectTimeout = time.Minute
	reconnectPause   = 250 * time.Millisecond
	// maxRepeats is how often in a row a call that changes nothing is made again.
	maxRepeats = 10

	checkInterval = 2 * time.Second
	// After patience without an answer another node is looked for, and after longestSilence the node is given up.
	patience       = 3 * time.Second
	longestSilence = 20 * time.Second
)

// ErrNodeLost ends a call whose node has gone. The next call goes to another.
var ErrNodeLost = status.Error(codes.Unavailable, "the node no longer answers")

// Remote is a connection to a cluster's network API, through whichever node answers. A call that changes nothing
// is made again if its node is lost. A command is never sent twice, since it may have been stored.
type Remote struct {
	target Target
	// life ends with Close.
	life  context.Context
	close context.CancelFunc

	mu      sync.Mutex
	current *link
}

// Connect goes to the first node that answers and is in touch with its cluster or, failing that, to the first that answers.
func Connect(ctx context.Context, target Target) (*Remote, error) {
	r := &Remote{target: target}
	r.life, r.close = context.WithCancel(context.WithoutCancel(ctx))
	first, err := target.choose(ctx, target.Addresses)
	if err != nil {
		r.close()
		return nil, err
	}
	r.use(first)
	return r, nil
}

// Close ends all calls.
func (r *Remote) Close() error {
	r.close()
	return nil
}

// Address is that of the node in use, or of the last.
func (r *Remote) Address() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current.address
}

func (r *Remote) use(next *link) {
	if last := r.current; last != nil {
		if last.retire(); last.address != next.address && r.target.Moved != nil {
			r.target.Moved(last.address, next.address)
		}
	}
	r.current = next
	go r.watch(next)
}

// watch finds out what no error tells of: a node that has lost power, is frozen, or is cut off from its cluster.
func (r *Remote) watch(l *link) {
	defer l.close()
	for heard := time.Now(); time.Since(heard) < longestSilence && sleep.For(r.life, checkInterval) == nil; {
		troubled, err := l.check(r.life, patience)
		if !unanswered(err) {
			heard = time.Now()
		}
		if l.retired.Err() != nil || !troubled && !unanswered(err) || len(r.target.Addresses) == 1 {
			continue
		}
		next, err := r.target.choose(r.life, r.target.after(l.address)[:len(r.target.Addresses)-1])
		if err != nil {
			continue
		}
		r.mu.Lock()
		if r.current == l && (!troubled || !next.troubled) {
			r.use(next)
		} else {
			next.close()
		}
		r.mu.Unlock()
	}
}

// link returns the node to call, after finding another if need be.
func (r *Remote) link(ctx context.Context) (*link, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for deadline := time.Now().Add(reconnectTimeout); r.current.retired.Err() != nil; {
		if err := sleep.For(ctx, reconnectPause); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		next, err := r.target.choose(ctx, r.target.after(r.current.address))
		if err == nil {
			r.use(next)
		} else if !errors.Is(err, ErrNoAnswer) || time.Now().After(deadline) {
			return nil, err
		}
	}
	return r.current, nil
}

// judge tells the loss of a node from the failure of a call.
func (l *link) judge(call context.Context, err error) error {
	code := status.Code(err)
	if call.Err() == nil && (code == codes.Unavailable || code == codes.Canceled && l.retired.Err() != nil) {
		l.retire()
		return ErrNodeLost
	}
	return err
}

// Invoke implements [grpc.ClientConnInterface].
func (r *Remote) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	stream, err := r.NewStream(ctx, &grpc.StreamDesc{}, method, options...)
	if err == nil {
		err = stream.SendMsg(request)
	}
	if err != nil {
		return err
	}
	return stream.RecvMsg(response)
}

// NewStream implements [grpc.ClientConnInterface], for calls with one request.
func (r *Remote) NewStream(
	ctx context.Context, kind *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return &remoteCall{remote: r, ctx: ctx, kind: kind, method: method, options: options, readOnly: access.CallOf(method).ReadOnly}, nil
}

type remoteCall struct {
	// ClientStream is the latest attempt. It is nil before the first.
	grpc.ClientStream
	link *link
	end  context.CancelFunc

	remote             *Remote
	ctx                context.Context
	kind               *grpc.StreamDesc
	method             string
	options            []grpc.CallOption
	request            any
	readOnly, answered bool
}

func (c *remoteCall) Context() context.Context { return c.ctx }
func (c *remoteCall) CloseSend() error         { return nil }

func (c *remoteCall) SendMsg(request any) error {
	c.request = request
	return nil
}

func (c *remoteCall) begin() (err error) {
	if c.link, err = c.remote.link(c.ctx); err != nil {
		return err
	}
	attempt, end := context.WithCancel(c.ctx)
	if c.end = end; c.readOnly {
		context.AfterFunc(c.link.retired, end)
	}
	if c.ClientStream, err = c.link.conn.NewStream(attempt, c.kind, c.method, c.options...); err != nil {
		return err
	}
	if err := c.ClientStream.SendMsg(c.request); !errors.Is(err, io.EOF) { // after EOF, the answer says why
		return err
	}
	return nil
}

func (c *remoteCall) RecvMsg(response any) (err error) {
	for repeats := 0; ; repeats++ {
		if err = nil; c.ClientStream == nil {
			err = c.begin()
		}
		if err == nil {
			err = c.ClientStream.RecvMsg(response)
		}
		if err == nil {
			if !c.answered && !c.readOnly { // the command is stored, so any node can tell how it goes
				context.AfterFunc(c.link.retired, c.end)
			}
			c.answered = true
			return nil
		}
		if c.link != nil {
			err = c.link.judge(c.ctx, err)
		}
		// Each status is whole, but other streams would repeat what they have sent.
		repeatable := c.readOnly && (!c.answered || c.method == agentv1.AgentService_Status_FullMethodName)
		if unsent := c.ClientStream == nil; !errors.Is(err, ErrNodeLost) || !repeatable && !unsent || repeats == maxRepeats {
			return err
		}
		c.ClientStream = nil
	}
}
