package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/channel"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// catchUpLimit is how long a receiver waits for its view to agree with the sender's.
const catchUpLimit = 5 * time.Second

var _ peer.Receiver = peerHandler{}

// runJob makes a run, with the channel to its peers.
func (a *Agent) runJob(ctx context.Context, service spec.Path, instance *spec.Instance, call port.Call) port.Result {
	request := channel.Request{
		From: a.config.Node, Service: service, Resource: call.Resource.ID, Token: cluster.Token(call.Grant.FencingToken),
	}
	state, err := a.State(ctx)
	if err != nil {
		return port.Result{Err: err}
	}
	peers := channel.Peers(state.View, service, a.config.Node)
	if err := a.spare(ctx, service, call.Resource); err != nil { // a run may make a copy on its own node too
		return port.Result{Err: err}
	}
	for i, to := range peers {
		peers[i].Open = func(ctx context.Context) (sdk.Stream, error) { return a.send(ctx, to.Node, request) }
	}
	result := a.drivers.Do(sdk.WithPeers(ctx, peers), instance, call, nil)
	// A driver cannot tell a run that is called off from an agent that restarts, which a task outlives.
	givenUp := errors.Is(result.Err, context.Canceled) || errors.Is(result.Err, context.DeadlineExceeded)
	if givenUp && a.ctx.Err() == nil && call.Resource.Stage == sdk.StageJob {
		if err := a.drivers.EndRun(a.ctx, instance, call.Resource); err != nil {
			a.log.Warn("a run that was given up does not end", "service", service, "resource", call.Resource.ID, "error", err)
		}
	}
	return result
}

// endUnless repeats a check at each change of the view, and calls end when it fails.
func (a *Agent) endUnless(ctx context.Context, end context.CancelCauseFunc, check func(*view.View) error) {
	for {
		changed := a.Changed()
		state, err := a.State(ctx)
		if err == nil {
			err = check(state.View)
		}
		if err != nil {
			end(err)
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// send opens a stream that lasts while this node is the owner and the peer a member.
func (a *Agent) send(ctx context.Context, to string, request channel.Request) (sdk.Stream, error) {
	state, err := a.State(ctx)
	if err != nil {
		return nil, err
	}
	if err := request.Owned(state.View); err != nil {
		return nil, err
	}
	member := channel.Live(state.View, to)
	if member == nil {
		return nil, fmt.Errorf("%s has gone down", to)
	}
	if err := channel.Reachable(member); err != nil {
		return nil, err
	}
	request.Revision = state.View.Service(request.Service).Intent.Revision
	ctx, end := context.WithCancelCause(ctx)
	go a.endUnless(ctx, end, func(v *view.View) error {
		if now := channel.Live(v, to); now == nil || now.Epoch != member.Epoch {
			return fmt.Errorf("%s has gone down", to)
		}
		return request.Owned(v)
	})
	return a.peers.Carry(ctx, member, port.SyncRequest(request))
}

func (h peerHandler) Receive(ctx context.Context, asked port.SyncRequest, stream io.ReadWriter) error {
	request := channel.Request(asked)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	from := sdk.Sender{Node: request.From, FencingToken: uint64(request.Token)}
	err := h.drivers.Receive(ctx, request.Service, from, stream, func(ctx context.Context) (*spec.Instance, *spec.Resource, error) {
		instance, err := h.admit(ctx, request)
		if err != nil {
			return nil, nil, fmt.Errorf("refused: %w", err)
		}
		switch i := slices.IndexFunc(instance.Resources, func(r spec.Resource) bool { return r.ID == request.Resource }); {
		case i < 0:
			return nil, nil, fmt.Errorf("refused: %s has no resource %.80q", request.Service, request.Resource)
		case instance.Resources[i].Disabled || instance.Resources[i].NoAction:
			return nil, nil, sdk.ErrDeclined
		default:
			if err := h.spare(ctx, request.Service, &instance.Resources[i]); err != nil {
				return nil, nil, err
			}
			go h.endUnless(ctx, end, request.Owned)
			return instance, &instance.Resources[i], nil
		}
	})
	_ = h.OnLoop(h.ctx, func(n *node.Node) { n.CopyChanged(request.Service, request.Resource) }) // it fails only as the agent ends
	if err != nil && !errors.Is(err, sdk.ErrDeclined) {
		h.log.Warn("a sync to this node failed", "service", request.Service, "resource", request.Resource, "from", request.From,
			"error", err)
		// It takes no service and has stopped its standby storage, so it must not hold up a move between the others.
		if h.drained(ctx) {
			return sdk.ErrDeclined
		}
	}
	return err
}

func (a *Agent) drained(ctx context.Context) (drained bool) {
	return a.OnLoop(ctx, func(n *node.Node) { drained = n.Drained() }) == nil && drained
}

// spare keeps a receive from replacing a replica, or the data of another service.
func (a *Agent) spare(ctx context.Context, service spec.Path, r *spec.Resource) error {
	if len(r.Overwrites) == 0 {
		return nil
	}
	var instances []*spec.Instance
	if err := a.OnLoop(ctx, func(n *node.Node) { instances = n.Instances() }); err != nil {
		return err
	}
	state, err := a.State(ctx)
	if err != nil {
		return err
	}
	return drivers.Spare(ctx, r, instances, channel.Companions(state.View, service))
}

// admit waits briefly for the view to admit a request, and returns this node's instance.
func (a *Agent) admit(ctx context.Context, request channel.Request) (instance *spec.Instance, _ error) {
	check := func() error {
		state, err := a.State(ctx)
		if err != nil {
			return err
		}
		if err := request.Admit(state.View, a.config.Node); err != nil {
			return err
		}
		if !state.Condition.Leased || state.Condition.InSafeMode {
			return fmt.Errorf("%s cannot tell who owns %s, as it is out of touch with the cluster", a.config.Node, request.Service)
		}
		if err := a.OnLoop(ctx, func(n *node.Node) { instance = n.InstanceOf(request.Service) }); err != nil {
			return err
		}
		if instance == nil {
			return fmt.Errorf("%s has yet to read the file of %s", a.config.Node, request.Service)
		}
		return nil
	}
	for giveUp := time.Now().Add(catchUpLimit); ; {
		changed := a.Changed()
		err := check()
		if err == nil || errors.Is(err, channel.ErrStale) || ctx.Err() != nil || time.Now().After(giveUp) {
			return instance, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(catchUpLimit / 20): // a lease or an evaluation is no change of the view
		}
	}
}
