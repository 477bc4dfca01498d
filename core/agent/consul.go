package agent

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/peer"
)

const (
	// Some builds of Consul cut a request off after 30 s.
	watchWait      = 25 * time.Second
	watchTimeout   = watchWait + 5*time.Second
	sessionTimeout = 5 * time.Second
	nudgeTimeout   = time.Second
	// Two watches, a heartbeat, a batch and a read may be under way at once.
	idleConnections = 8
)

func (a *Agent) connectConsul(key *peer.Key) (*consul.Client, error) {
	if a.config.Managed {
		if err := a.openKeeper(key); err != nil {
			return nil, err
		}
	}
	config := a.config.Consul
	config.Transport.MaxIdleConnsPerHost = idleConnections
	config.Transport.DisableCompression = true // it costs more CPU than it saves time
	client, err := consul.New(config, a.config.Prefix)
	if err != nil {
		return nil, err
	}
	if client.Advice = "see `consul members`, and Consul's log"; a.config.Managed {
		client.Advice = "see `holdfast cluster consul`"
	}
	return client, nil
}

type consulPort struct{ *Agent }

func (p consulPort) Txn(ops []kv.Op, timeout time.Duration, done func(kv.Result, error)) {
	// Somebody waits for every write but a plain heartbeat.
	awaited := slices.ContainsFunc(ops, func(op kv.Op) bool { return !op.Key.Under(kv.Members) })
	async(p.Agent, timeout, func(ctx context.Context) (kv.Result, error) {
		result, err := p.consul.Txn(ctx, ops)
		if awaited && err == nil && result.Applied() {
			go p.nudge()
		}
		return result, err
	}, done)
}

func (p consulPort) nudge() {
	ctx, cancel := context.WithTimeout(p.ctx, nudgeTimeout)
	defer cancel()
	_ = p.consul.Nudge(ctx) // without it the others only learn a little later
}

func (p consulPort) Read(prefixes []kv.Key, consistency kv.Consistency, timeout time.Duration, done func([]kv.Entry, error)) {
	async(p.Agent, timeout, func(ctx context.Context) ([]kv.Entry, error) {
		if obstacle := p.unvetted.Load(); obstacle != nil {
			return nil, *obstacle // a node does nothing else before its first read
		}
		return p.consul.Read(ctx, prefixes, consistency)
	}, done)
}

func (p consulPort) Watch(prefix kv.Key, cursor uint64, done func(kv.Listing, error)) {
	async(p.Agent, watchTimeout, func(ctx context.Context) (kv.Listing, error) {
		return p.consul.Watch(ctx, prefix, cursor, watchWait)
	}, done)
}

func (p consulPort) CreateSession(timeout time.Duration, done func(kv.Session, error)) {
	async(p.Agent, timeout, func(ctx context.Context) (kv.Session, error) { return p.consul.CreateSession(ctx, p.config.Node) }, done)
}

func (p consulPort) Sessions(done func([]kv.Session, error)) {
	async(p.Agent, sessionTimeout, func(ctx context.Context) ([]kv.Session, error) { return p.consul.Sessions(ctx, p.config.Node) }, done)
}

// DestroySession may outlast the agent by a moment. One that is missed is swept when its node next joins.
func (p consulPort) DestroySession(session kv.Session) {
	p.lastCalls.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if err := p.consul.DestroySession(ctx, session); err != nil {
			p.log.Debug("cannot destroy a session", "error", err)
		}
	})
}
