package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/cluster"
)

// DefaultPrefix is where a cluster keeps its keys unless it is told otherwise.
const DefaultPrefix = "holdfast/"

// Consistency says which server may answer a read.
type Consistency int

const (
	// Stale reads are answered by the nearest server, even while there is no leader.
	Stale Consistency = iota
	// Consistent reads see every write that was confirmed before they began. They can be older than
	// an earlier stale read, since a follower may apply a write before its leader does.
	Consistent
	// Logged reads go through Raft's log, at the price of a write, and are older than no earlier read.
	Logged
)

// Listing is the answer to a watch.
type Listing struct {
	Entries []Entry
	// Cursor is for the next watch. It may fall as well as rise.
	Cursor uint64
}

// Consul is a cluster's keys in a real Consul. It uses only calls that every
// release since 1.7 has. No call has a time limit but its context's.
type Consul struct {
	client *api.Client
	prefix string

	mu sync.Mutex
	// recurring spares decoding the members, journals and marks that come back unchanged.
	recurring map[Key]decodedEntry
}

type decodedEntry struct {
	record cluster.Record
	value  []byte
}

// NewConsul connects lazily. The CONSUL_* variables fill in what config leaves out.
func NewConsul(config *api.Config, prefix string) (*Consul, error) {
	client, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the Consul client: %w", err)
	}
	return &Consul{client: client, prefix: strings.Trim(prefix, "/") + "/", recurring: map[Key]decodedEntry{}}, nil
}

// Txn applies all operations or none. After an error it may yet be applied.
func (c *Consul) Txn(ctx context.Context, ops []Op) (Result, error) {
	request := make(api.TxnOps, len(ops))
	for i, op := range ops {
		kv := &api.KVTxnOp{Verb: api.KVOp(op.Verb), Key: c.prefix + string(op.Key), Index: op.Index, Session: string(op.Session)}
		if op.Record != nil {
			var err error
			if kv.Value, err = Encode(op.Record); err != nil {
				return Result{}, err
			}
		}
		request[i] = &api.TxnOp{KV: kv}
	}
	applied, response, _, err := c.client.Txn().Txn(request, (&api.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return Result{}, err
	}
	var result Result
	if !applied {
		for _, failure := range response.Errors {
			if strings.Contains(failure.What, "Permission denied") {
				return Result{}, fmt.Errorf("writing %s: %s", ops[failure.OpIndex].Key, failure.What)
			}
			result.Failed = append(result.Failed, failure.OpIndex)
		}
		if result.Applied() {
			return Result{}, errors.New("a transaction was refused without a reason")
		}
	}
	for _, written := range response.Results {
		result.Index = max(result.Index, written.KV.ModifyIndex)
	}
	return result, nil
}

// Nudge writes nothing, but makes Raft's leader send an entry. Followers learn of a
// commit only with the next one, or else after 50 to 100 ms, and their watches wait for that.
func (c *Consul) Nudge(ctx context.Context) error {
	_, err := c.Txn(ctx, []Op{Delete(nudgeKey)})
	return err
}

// Read returns the keys under up to [MaxOps] prefixes, all as of one moment. A [Logged] read takes one fewer.
func (c *Consul) Read(ctx context.Context, prefixes []Key, consistency Consistency) ([]Entry, error) {
	request := make(api.TxnOps, len(prefixes))
	for i, prefix := range prefixes {
		request[i] = &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: c.prefix + string(prefix)}}
	}
	if consistency == Logged {
		request = append(request, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVDelete, Key: c.prefix + string(nudgeKey)}})
	}
	options := &api.QueryOptions{AllowStale: consistency == Stale, RequireConsistent: consistency == Consistent}
	ok, response, _, err := c.client.Txn().Txn(request, options.WithContext(ctx))
	if err != nil {
		return nil, err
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
func (c *Consul) Watch(ctx context.Context, prefix Key, cursor uint64, wait time.Duration) (Listing, error) {
	began := time.Now()
	listing, err := c.list(ctx, prefix, cursor, wait)
	if err == nil && listing.Cursor == cursor && time.Since(began) < wait {
		return c.list(ctx, prefix, 0, wait) // a restore ends a query early, with the keys as they were before it
	}
	return listing, err
}

func (c *Consul) list(ctx context.Context, prefix Key, cursor uint64, wait time.Duration) (Listing, error) {
	options := &api.QueryOptions{AllowStale: true, WaitIndex: cursor, WaitTime: wait}
	pairs, meta, err := c.client.KV().List(c.prefix+string(prefix), options.WithContext(ctx))
	if err != nil {
		return Listing{}, err
	}
	entries, err := c.decodeAll(pairs)
	return Listing{Entries: entries, Cursor: max(meta.LastIndex, 1)}, err // a cursor of 0 would never block
}

func (c *Consul) decodeAll(pairs []*api.KVPair) ([]Entry, error) {
	entries := make([]Entry, 0, len(pairs))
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

func (c *Consul) decode(pair *api.KVPair) (_ Entry, err error) {
	entry := Entry{Key: Key(strings.TrimPrefix(pair.Key, c.prefix)), Index: pair.ModifyIndex, Session: Session(pair.Session)}
	if !entry.Key.Under(Members) && !entry.Key.Dates() {
		entry.Record, err = Decode(entry.Key, pair.Value)
		return entry, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.recurring[entry.Key]
	if known.record == nil || !slices.Equal(known.value, pair.Value) {
		if known.record, err = Decode(entry.Key, pair.Value); err != nil {
			return entry, err
		}
		known.value = pair.Value
		c.recurring[entry.Key] = known
	}
	entry.Record = known.record
	return entry, nil
}

func (c *Consul) sessionName(node string) string { return c.prefix + " agent on " + node }

// CreateSession makes a session for a node's agent. It has no TTL, health check
// or lock delay: leases decide who is alive.
func (c *Consul) CreateSession(ctx context.Context, node string) (Session, error) {
	entry := &api.SessionEntry{Name: c.sessionName(node), LockDelay: time.Millisecond} // 0 would mean 15 s
	id, _, err := c.client.Session().CreateNoChecks(entry, (&api.WriteOptions{}).WithContext(ctx))
	return Session(id), err
}

// DestroySession ends a session, which frees its keys and raises their indexes.
func (c *Consul) DestroySession(ctx context.Context, session Session) error {
	_, err := c.client.Session().Destroy(string(session), (&api.WriteOptions{}).WithContext(ctx))
	return err
}

// Sessions lists the sessions made for a node.
func (c *Consul) Sessions(ctx context.Context, node string) ([]Session, error) {
	entries, _, err := c.client.Session().List((&api.QueryOptions{}).WithContext(ctx))
	var sessions []Session
	for _, entry := range entries {
		if entry.Name == c.sessionName(node) {
			sessions = append(sessions, Session(entry.ID))
		}
	}
	return sessions, err
}
