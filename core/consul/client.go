// Package consul reads and writes a cluster's keys in a real Consul.
package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// DefaultPrefix is where a cluster keeps its keys unless it is told otherwise.
const DefaultPrefix = "holdfast/"

// Client is a cluster's keys in a real Consul. It uses only calls that every
// release since 1.7 has. No call has a time limit but its context's.
type Client struct {
	// Advice, if set, ends each [Error] with what to do next.
	Advice string

	client *api.Client
	prefix string

	mu sync.Mutex
	// recurring spares decoding the members, change logs and marks that come back unchanged.
	recurring map[kv.Key]decodedEntry
}

type decodedEntry struct {
	record cluster.Record
	value  []byte
}

// New connects lazily. The CONSUL_* variables fill in what config leaves out.
func New(config *api.Config, prefix string) (*Client, error) {
	client, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the Consul client: %w", err)
	}
	return &Client{client: client, prefix: strings.Trim(prefix, "/") + "/", recurring: map[kv.Key]decodedEntry{}}, nil
}

// Txn applies all operations or none. After an error it may yet be applied.
func (c *Client) Txn(ctx context.Context, ops []kv.Op) (kv.Result, error) {
	request := make(api.TxnOps, len(ops))
	for i, op := range ops {
		one := &api.KVTxnOp{Verb: api.KVOp(op.Verb), Key: c.prefix + string(op.Key), Index: op.Index, Session: string(op.Session)}
		if op.Record != nil {
			var err error
			if one.Value, err = kv.Encode(op.Record); err != nil {
				return kv.Result{}, err
			}
		}
		request[i] = &api.TxnOp{KV: one}
	}
	applied, response, _, err := c.client.Txn().Txn(request, (&api.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return kv.Result{}, c.explain(err)
	}
	var result kv.Result
	if !applied {
		for _, failure := range response.Errors {
			if strings.Contains(failure.What, "Permission denied") {
				return kv.Result{}, fmt.Errorf("writing %s: %s", ops[failure.OpIndex].Key, failure.What)
			}
			result.Failed = append(result.Failed, failure.OpIndex)
		}
		if result.Applied() {
			return kv.Result{}, errors.New("a transaction was refused without a reason")
		}
	}
	for _, written := range response.Results {
		result.Index = max(result.Index, written.KV.ModifyIndex)
	}
	return result, nil
}

// Nudge writes nothing, but makes Raft's leader send an entry. Followers learn of a
// commit only with the next one, or else after 50 to 100 ms, and their watches wait for that.
func (c *Client) Nudge(ctx context.Context) error {
	_, err := c.Txn(ctx, []kv.Op{kv.Delete(kv.NudgeKey)})
	return err
}

// Read returns the keys under up to [kv.MaxOps] prefixes, all as of one moment. A [kv.Logged] read takes one fewer.
func (c *Client) Read(ctx context.Context, prefixes []kv.Key, consistency kv.Consistency) ([]kv.Entry, error) {
	request := make(api.TxnOps, len(prefixes))
	for i, prefix := range prefixes {
		request[i] = &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: c.prefix + string(prefix)}}
	}
	if consistency == kv.Logged {
		request = append(request, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVDelete, Key: c.prefix + string(kv.NudgeKey)}})
	}
	options := &api.QueryOptions{AllowStale: consistency == kv.Stale, RequireConsistent: consistency == kv.Consistent}
	ok, response, _, err := c.client.Txn().Txn(request, options.WithContext(ctx))
	if err != nil {
		return nil, c.explain(err)
	}
	if !ok {
		if len(response.Errors) == 0 {
			return nil, errors.New("a read was refused without a reason")
		}
		return nil, fmt.Errorf("a read was refused: %s", response.Errors[0].What)
	}
	pairs := make([]*api.KVPair, len(response.Results))
	for i, result := range response.Results {
		pairs[i] = result.KV
	}
	return c.decodeAll(pairs)
}

// Watch returns the keys under a prefix once its index passes cursor, after a
// restore, or after wait. It reads stale: a query forwarded to a leader that has
// lost power hangs long after a new one is elected.
func (c *Client) Watch(ctx context.Context, prefix kv.Key, cursor uint64, wait time.Duration) (kv.Listing, error) {
	began := time.Now()
	listing, err := c.list(ctx, prefix, cursor, wait)
	if err == nil && listing.Cursor == cursor && time.Since(began) < wait {
		return c.list(ctx, prefix, 0, wait) // a restore ends a query early, with the keys as they were before it
	}
	return listing, err
}

func (c *Client) list(ctx context.Context, prefix kv.Key, cursor uint64, wait time.Duration) (kv.Listing, error) {
	options := &api.QueryOptions{AllowStale: true, WaitIndex: cursor, WaitTime: wait}
	pairs, meta, err := c.client.KV().List(c.prefix+string(prefix), options.WithContext(ctx))
	if err != nil {
		return kv.Listing{}, c.explain(err)
	}
	entries, err := c.decodeAll(pairs)
	return kv.Listing{Entries: entries, Cursor: max(meta.LastIndex, 1)}, err // a cursor of 0 would never block
}

func (c *Client) decodeAll(pairs []*api.KVPair) ([]kv.Entry, error) {
	entries := make([]kv.Entry, 0, len(pairs))
	for _, pair := range pairs {
		entry, err := c.decode(pair)
		if err != nil {
			return nil, err
		}
		if entry.Record != nil {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func (c *Client) decode(pair *api.KVPair) (_ kv.Entry, err error) {
	entry := kv.Entry{Key: kv.Key(strings.TrimPrefix(pair.Key, c.prefix)), Index: pair.ModifyIndex, Session: kv.Session(pair.Session)}
	if !entry.Key.Under(kv.Members) && !entry.Key.Dates() {
		entry.Record, err = kv.Decode(entry.Key, pair.Value)
		return entry, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.recurring[entry.Key]
	if known.record == nil || !slices.Equal(known.value, pair.Value) {
		if known.record, err = kv.Decode(entry.Key, pair.Value); err != nil {
			return entry, err
		}
		known.value = pair.Value
		c.recurring[entry.Key] = known
	}
	entry.Record = known.record
	return entry, nil
}

func (c *Client) sessionName(node string) string { return c.prefix + " agent on " + node }

// CreateSession makes a session for a node's agent. It has no TTL, health check
// or lock delay: leases decide who is alive.
func (c *Client) CreateSession(ctx context.Context, node string) (kv.Session, error) {
	entry := &api.SessionEntry{Name: c.sessionName(node), LockDelay: time.Millisecond} // 0 would mean 15 s
	id, _, err := c.client.Session().CreateNoChecks(entry, (&api.WriteOptions{}).WithContext(ctx))
	return kv.Session(id), c.explain(err)
}

// DestroySession ends a session, which frees its keys and raises their indexes.
func (c *Client) DestroySession(ctx context.Context, session kv.Session) error {
	_, err := c.client.Session().Destroy(string(session), (&api.WriteOptions{}).WithContext(ctx))
	return err
}

// Sessions lists the sessions made for a node.
func (c *Client) Sessions(ctx context.Context, node string) ([]kv.Session, error) {
	entries, _, err := c.client.Session().List((&api.QueryOptions{}).WithContext(ctx))
	var sessions []kv.Session
	for _, entry := range entries {
		if entry.Name == c.sessionName(node) {
			sessions = append(sessions, kv.Session(entry.ID))
		}
	}
	return sessions, c.explain(err)
}

// API is for what lies outside the keys, such as the catalog.
func (c *Client) API() *api.Client { return c.client }

// Prefix is that of the cluster's keys, with its final slash.
func (c *Client) Prefix() string { return c.prefix }
