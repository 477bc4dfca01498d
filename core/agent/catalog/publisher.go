package catalog

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

const (
	// settlePause gathers a burst of changes into few transactions.
	settlePause  = 50 * time.Millisecond
	firstRetry   = 250 * time.Millisecond
	lastRetry    = 5 * time.Second
	callTimeout  = 2 * time.Second
	auditEvery   = time.Minute
	leaveTimeout = time.Second

	prefixMeta = "holdfast-prefix"
	nodeMeta   = "holdfast-node"
	pathMeta   = "holdfast-service"
)

// Sight is the cluster as an agent sees it.
type Sight struct {
	// View is frozen.
	View *view.View
	// Self is nil unless the agent is a member in touch with Consul.
	Self *cluster.Member
}

// Config is what a publisher works with.
type Config struct {
	Client *api.Client
	// Prefix is that of the cluster's keys, with its final slash.
	Prefix string
	Look   func(context.Context) (Sight, error)
	// Changed is closed at the next change of the view.
	Changed func() <-chan struct{}
	Log     hclog.Logger
}

// Publisher keeps its member's catalog node, and removes those of members that are gone.
type Publisher struct {
	Config

	mu sync.Mutex
	// self, session and members are those of the last audit. A change calls for another.
	self      string
	session   kv.Session
	members   []cluster.Peer
	auditedAt time.Time
	// published is nil while the catalog has to be read.
	published map[string]entry
	// seen is the view that published is of. It is nil after an audit, which has all services looked at.
	seen    *view.View
	failure error
	ended   bool
}

// Run returns when ctx ends.
func (p *Publisher) Run(ctx context.Context) {
	for retry := firstRetry; ctx.Err() == nil; time.Sleep(settlePause) {
		changed, wait := p.Changed(), auditEvery
		sight, err := p.Look(ctx)
		switch {
		case err != nil:
			return
		case sight.Self == nil:
			wait = firstRetry // regaining touch changes no view
		case p.attempt(ctx, sight) != nil:
			wait, retry = retry, min(2*retry, lastRetry)
		default:
			retry = firstRetry
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// Failure is why the catalog is out of date, or nil.
func (p *Publisher) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// Withdraw removes the node of a member that has left, which may have been the last.
func (p *Publisher) Withdraw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended = true; p.self == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	// If this fails, another member removes the node.
	_, _ = p.Client.Catalog().Deregister(&api.CatalogDeregistration{Node: p.nodeName(p.self)}, new(api.WriteOptions).WithContext(ctx))
}

func (p *Publisher) nodeName(member string) string { return dnsLabel(p.Prefix) + "-" + member }

func (p *Publisher) attempt(ctx context.Context, sight Sight) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	err := p.publish(ctx, sight)
	if err != nil {
		p.published = nil
	}
	if errors.Is(err, errOutdated) || ctx.Err() != nil {
		return err
	}
	if err != nil && p.failure == nil {
		p.Log.Warn("cannot update Consul's catalog; services are not affected", "error", err)
	}
	p.failure = err
	return err
}

func (p *Publisher) publish(ctx context.Context, sight Sight) error {
	own, _ := sight.View.Live.Member(sight.Self.Node)
	var members []cluster.Peer
	for _, member := range sight.View.Live.Members {
		if member.Live() {
			members = append(members, cluster.Peer{Node: member.Node, Since: member.Epoch})
		}
	}
	if own.Entry.Session != p.session {
		p.published = nil
	}
	// The session keeps an evicted member's late write out.
	guard := condition{Verb: api.KVCheckSession, Key: p.Prefix + string(kv.MemberKey(sight.Self.Node)), Session: string(own.Entry.Session)}
	if p.published == nil || !slices.Equal(members, p.members) || time.Since(p.auditedAt) >= auditEvery {
		if err := p.audit(ctx, sight, guard); err != nil {
			return err
		}
		p.session, p.members, p.auditedAt, p.seen = own.Entry.Session, members, time.Now(), nil
	}
	var was, wanted map[string]entry
	if paths, known := sight.View.ServicesSince(p.seen); known {
		was, wanted = entriesOf(p.seen.InputOf(paths...), sight.Self), entriesOf(sight.View.InputOf(paths...), sight.Self)
	} else {
		was, wanted = p.published, entriesOf(sight.View.Input(), sight.Self)
	}
	for ops := range slices.Chunk(p.changes(was, wanted), kv.MaxOps-2) { // even, so a service stays with its check
		if err := p.transact(ctx, guard, ops...); err != nil {
			return err
		}
	}
	for id := range was {
		delete(p.published, id)
	}
	maps.Copy(p.published, wanted)
	p.seen = sight.View
	return nil
}

// audit reads the cluster's catalog nodes, but not their services, so that an idle
// cluster's traffic does not grow with those.
func (p *Publisher) audit(ctx context.Context, sight Sight, guard condition) error {
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := (&api.QueryOptions{NodeMeta: map[string]string{prefixMeta: p.Prefix}}).WithContext(limited)
	nodes, _, err := p.Client.Catalog().Nodes(options)
	if err != nil {
		return err
	}
	present := false
	for _, listed := range nodes {
		name := listed.Meta[nodeMeta]
		present = present || name == sight.Self.Node
		if member, known := sight.View.Live.Member(name); !known || !member.Live() {
			// The index keeps a stale view from removing a member that is back.
			unchanged := condition{Verb: api.KVCheckIndex, Key: p.Prefix + string(kv.MemberKey(name)), Index: member.Entry.Index}
			if !known {
				unchanged.Verb = api.KVCheckNotExists
			}
			if err := p.transact(ctx, unchanged, op{Node: &nodeOp{api.NodeDelete, node{Node: listed.Node}}}); err != nil {
				return err
			}
		}
	}
	if present && p.published != nil || sight.Self.Witness {
		if p.published == nil {
			p.published = map[string]entry{}
		}
		return nil
	}
	return p.enrol(ctx, sight.Self, guard)
}

// enrol writes the member's node, and reads what an earlier run has left in it.
func (p *Publisher) enrol(ctx context.Context, self *cluster.Member, guard condition) error {
	address, _, _ := net.SplitHostPort(self.Address)
	own := node{Node: p.nodeName(self.Node), Address: address, Meta: map[string]string{prefixMeta: p.Prefix, nodeMeta: self.Node}}
	p.self = self.Node
	if err := p.transact(ctx, guard, op{Node: &nodeOp{api.NodeSet, own}}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, _, err := p.Client.Catalog().Node(own.Node, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return err
	}
	p.published = map[string]entry{}
	if found != nil {
		for id := range found.Services {
			p.published[id] = entry{} // its health is not known, so it is written again
		}
	}
	return nil
}

func (p *Publisher) changes(was, wanted map[string]entry) (ops []op) {
	node := p.nodeName(p.self)
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		e := wanted[id]
		if was[id] == e {
			continue
		}
		name := ServiceName(e.path)
		ops = append(ops, op{Service: &serviceOp{Verb: api.ServiceSet, Node: node, Service: service{
			ID: id, Service: name, Address: e.address, Tags: []string{"holdfast", dnsLabel(p.self)},
			Meta: map[string]string{pathMeta: string(e.path)}, Weights: api.AgentWeights{Passing: 1, Warning: 1},
		}}}, op{Check: &checkOp{Verb: api.CheckSet, Check: check{
			Node: node, CheckID: "service:" + id, Name: "holdfast status", ServiceID: id, ServiceName: name, Status: e.health,
			Output: e.output,
		}}})
	}
	for id := range was {
		if _, stays := wanted[id]; !stays {
			// Consul wants a name here, and any will do.
			ops = append(ops, op{Service: &serviceOp{Verb: api.ServiceDelete, Node: node, Service: service{ID: id, Service: id}}})
		}
	}
	return ops
}
