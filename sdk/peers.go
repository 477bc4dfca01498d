package sdk

import (
	"context"
	"io"

	"github.com/holdfast-ha/holdfast/sdk/duplex"
)

// Peer is another of the service's nodes, as a run sees it.
type Peer struct {
	Node string
	// DRP marks a node of drpnodes.
	DRP bool
	// Down marks a node that is not a live member of the cluster.
	Down bool
	// Barred says why no data may go to the node, such as a rule of env.
	Barred string
	// Open starts a stream to [Receiver.Receive] of the same resource on the node.
	// It lasts until ctx or the run ends. A refusal shows in the first Read.
	Open func(ctx context.Context) (Stream, error)
}

// Stream is the sender's end of a channel. Read gives [io.EOF] once Receive has
// returned nil, and otherwise its error; CloseWrite gives Receive [io.EOF].
type Stream = duplex.Stream

// ErrDeclined is read from a peer on which the resource is disabled.
var ErrDeclined = duplex.ErrDeclined

// Sender is the owner at the other end of a channel.
type Sender struct {
	Node         string
	FencingToken uint64
}

// Receiver is a [Runner] whose runs send data to its peers.
type Receiver interface {
	// Receive answers one stream, which the agent has found to come from the owner.
	// r is evaluated for this node; its process group is for this call alone, and
	// is killed after it. ctx ends when the sender loses the service, and before
	// any of its resources starts or stops here. A resource's receives take turns.
	Receive(ctx context.Context, r Resource, from Sender, stream io.ReadWriter) error
}

// CallReceive is offered by a [Receiver].
const CallReceive Call = "receive"

type peersKey struct{}

// Peers lists, within [Runner.Run], the service's other nodes.
func Peers(ctx context.Context) []Peer {
	peers, _ := ctx.Value(peersKey{}).([]Peer)
	return peers
}

// WithPeers gives a run its peers. The agent uses it for [Client.Run], and so can a test.
func WithPeers(ctx context.Context, peers []Peer) context.Context {
	return context.WithValue(ctx, peersKey{}, peers)
}
