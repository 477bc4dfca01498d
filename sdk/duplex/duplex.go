// Package duplex carries a byte stream over a two-way gRPC call. The agent and
// the SDK use it for the channel between peers; drivers need not.
package duplex

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// MaxChunk is the most data that one message holds.
const MaxChunk = 32 << 10

// ErrDeclined is the one error that keeps its identity from end to end.
var ErrDeclined = errors.New("the resource is disabled on the peer")

// Stream is the calling end. Read gives [io.EOF] if the other end succeeded, and
// otherwise its error. Once that end is gone, Write gives [io.ErrClosedPipe].
type Stream interface {
	io.ReadWriter
	// CloseWrite gives the other end [io.EOF].
	CloseWrite() error
}

type message[M any] interface {
	*M
	GetData() []byte
}

type end struct {
	send      func([]byte) error
	receive   func() ([]byte, error)
	closeSend func() error
	unread    []byte
	ended     error
}

// Explainer words the errors of a call that was made under ctx.
func Explainer(ctx context.Context) func(error) error {
	return func(err error) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return errors.New(status.Convert(err).Message())
	}
}

// Calling returns the caller's end of a call. explain words the error that ends it.
func Calling[Request, Response any, P message[Response]](
	call grpc.BidiStreamingClient[Request, Response], wrap func([]byte) *Request, explain func(error) error,
) Stream {
	return &end{
		send: func(data []byte) error { return call.Send(wrap(data)) },
		receive: func() ([]byte, error) {
			response, err := call.Recv()
			switch {
			case err == nil || errors.Is(err, io.EOF):
				return P(response).GetData(), err
			case status.Code(err) == codes.NotFound:
				return nil, ErrDeclined
			}
			return nil, explain(err)
		},
		closeSend: call.CloseSend,
	}
}

// Answering returns the server's end of a call.
func Answering[Request, Response any, P message[Request]](
	call grpc.BidiStreamingServer[Request, Response], wrap func([]byte) *Response,
) io.ReadWriter {
	return struct{ io.ReadWriter }{&end{
		send: func(data []byte) error { return call.Send(wrap(data)) },
		receive: func() ([]byte, error) {
			request, err := call.Recv()
			return P(request).GetData(), err
		},
	}}
}

// Outcome is what a server returns for err. No code of an inner call gets
// through, where it would be taken for a fault of this one.
func Outcome(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrDeclined):
		return status.Error(codes.NotFound, err.Error())
	}
	return status.Error(codes.Unknown, err.Error())
}

func (e *end) Read(p []byte) (int, error) {
	for len(e.unread) == 0 {
		if e.ended != nil {
			return 0, e.ended
		}
		e.unread, e.ended = e.receive()
	}
	n := copy(p, e.unread)
	e.unread = e.unread[n:]
	return n, nil
}

func (e *end) Write(p []byte) (n int, _ error) {
	for chunk := range slices.Chunk(p, MaxChunk) {
		if e.send(chunk) != nil {
			return n, io.ErrClosedPipe
		}
		n += len(chunk)
	}
	return n, nil
}

func (e *end) CloseWrite() error { return e.closeSend() }

// Relay copies both ways until far ends, and returns as that did. If near cannot
// be read it calls abort, since far must not take a broken stream for a whole one.
// A read of near may be left under way: the caller ends it.
func Relay(near io.ReadWriter, far Stream, abort func()) error {
	go func() {
		switch _, err := io.Copy(far, near); {
		case err == nil:
			_ = far.CloseWrite() // a failure shows in the reading
		case !errors.Is(err, io.ErrClosedPipe):
			abort()
		}
	}()
	_, err := io.Copy(near, far)
	return err
}
