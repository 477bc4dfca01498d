package agent

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/core/port"
)

type peerPort struct{ *Agent }

func (p peerPort) Vouch(to *cluster.Member, request port.VouchRequest, timeout time.Duration, done func(port.VouchAnswer, error)) {
	async(p.Agent, timeout, func(ctx context.Context) (port.VouchAnswer, error) { return p.peers.Vouch(ctx, to, request) }, done)
}

func (p peerPort) Inquire(to *cluster.Member, about string, timeout time.Duration, done func(port.Liveness, error)) {
	async(p.Agent, timeout, func(ctx context.Context) (port.Liveness, error) { return p.peers.Inquire(ctx, to, about) }, done)
}

func (p peerPort) Ping(addrs []netip.Addr, timeout time.Duration, done func([]netip.Addr, error)) {
	async(p.Agent, timeout, func(ctx context.Context) ([]netip.Addr, error) { return peer.Ping(ctx, addrs), nil }, done)
}

type peerHandler struct{ *Agent }

// Vouch and Hearsay keep the peers' leases, so they wait behind no request. The peer server limits their rate.
func (h peerHandler) Vouch(ctx context.Context, from string, request port.VouchRequest) (answer port.VouchAnswer, err error) {
	err = h.loop.call(ctx, func() { answer = h.node.Vouch(from, request) })
	return answer, err
}

func (h peerHandler) Liveness(ctx context.Context, about string) (liveness port.Liveness, err error) {
	err = h.loop.call(ctx, func() { liveness = h.node.Liveness(about) })
	return liveness, err
}

func (h peerHandler) LastView(ctx context.Context) (_ []kv.Entry, err error) {
	var lastView *node.Testimony
	if ended := h.OnLoop(ctx, func(n *node.Node) { lastView, err = n.LastView() }); ended != nil {
		return nil, ended
	}
	if err != nil {
		return nil, err
	}
	return lastView.Entries(), nil
}

func (h peerHandler) OwnLogs(ctx context.Context, service spec.Path, options logs.Options, emit func(logs.Line) error) error {
	return logs.Read(ctx, h.drivers.LogDir(service), options, func(line logs.Line) error {
		line.Node = h.config.Node
		return emit(line)
	})
}

// Logs streams the output of a service's programs on any node.
func (a *Agent) Logs(ctx context.Context, nodeName string, service spec.Path, options logs.Options, emit func(logs.Line) error) error {
	if nodeName == a.config.Node {
		return peerHandler{a}.OwnLogs(ctx, service, options, emit)
	}
	state, err := a.State(ctx)
	if err != nil {
		return err
	}
	to, known := state.View.Live.Member(nodeName)
	if !known {
		return fmt.Errorf("%s has never been a member", nodeName)
	}
	return peer.Plain(to.Member, a.peers.Logs(ctx, to.Member, service, options, emit))
}
