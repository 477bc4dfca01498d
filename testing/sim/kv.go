package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// KV stands in for Consul's state machine. It keeps every version, so that a
// lagging server can be read. The contract tests hold it to real Consul's behaviour.
type KV struct {
	index    uint64
	keys     []kv.Key
	versions map[kv.Key][]kv.Entry
	// lockIndexed holds the keys whose LockIndex is not 0. A lock raises it, and a plain write resets it.
	lockIndexed map[kv.Key]bool
	// sessions maps each to its node.
	sessions map[kv.Session]string
	created  int
}

// NewKV returns an empty store.
func NewKV() *KV {
	return &KV{index: 1, versions: map[kv.Key][]kv.Entry{}, lockIndexed: map[kv.Key]bool{}, sessions: map[kv.Session]string{}}
}

// Index is that of the last write.
func (k *KV) Index() uint64 { return k.index }

// at returns a key's last version up to an index. One without a record is a deletion.
func (k *KV) at(key kv.Key, index uint64) kv.Entry {
	versions := k.versions[key]
	for i := len(versions) - 1; i >= 0; i-- {
		if versions[i].Index <= index {
			return versions[i]
		}
	}
	return kv.Entry{Key: key}
}

// Get returns a key as it is now.
func (k *KV) Get(key kv.Key) kv.Entry {
	if entry := k.at(key, k.index); entry.Record != nil {
		return entry
	}
	return kv.Entry{Key: key}
}

func (k *KV) under(prefix kv.Key) []kv.Key {
	first, _ := slices.BinarySearch(k.keys, prefix)
	last := first
	for last < len(k.keys) && k.keys[last].Under(prefix) {
		last++
	}
	return k.keys[first:last]
}

// List returns the keys under a prefix as of an index.
func (k *KV) List(prefix kv.Key, index uint64) kv.Listing {
	keys := k.under(prefix)
	listing := kv.Listing{Cursor: 1, Entries: make([]kv.Entry, 0, len(keys))}
	for _, key := range keys {
		entry := k.at(key, index)
		if listing.Cursor = max(listing.Cursor, entry.Index); entry.Record != nil {
			listing.Entries = append(listing.Entries, entry)
		}
	}
	return listing
}

// Read returns the keys under several prefixes as of an index.
func (k *KV) Read(prefixes []kv.Key, index uint64) []kv.Entry {
	var entries []kv.Entry
	for _, prefix := range prefixes {
		keys := k.under(prefix)
		for _, key := range keys {
			if entry := k.at(key, index); entry.Record != nil {
				if entries == nil {
					entries = make([]kv.Entry, 0, len(prefixes)+len(keys))
				}
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// Txn applies all operations or none, and returns the versions that it wrote.
func (k *KV) Txn(ops []kv.Op) (kv.Result, []kv.Entry, error) {
	if len(ops) > kv.MaxOps {
		return kv.Result{}, nil, fmt.Errorf("a transaction has too many operations (%d > %d)", len(ops), kv.MaxOps)
	}
	t := txn{store: k}
	var result kv.Result
	for i, op := range ops {
		if !t.apply(op) {
			result.Failed = append(result.Failed, i)
		} else if op.Verb != kv.VerbDelete && op.Verb != kv.VerbDeleteTree {
			result.Index = max(result.Index, t.get(op.Key).Index)
		}
	}
	if !result.Applied() {
		return kv.Result{Failed: result.Failed}, nil, nil
	}
	return result, k.commit(t.written), nil
}

func (k *KV) commit(written []write) []kv.Entry {
	k.index++
	entries := make([]kv.Entry, len(written))
	for n, entry := range written {
		entries[n], k.lockIndexed[entry.Key] = entry.Entry, entry.lockIndexed
		if i, known := slices.BinarySearch(k.keys, entry.Key); !known {
			k.keys = slices.Insert(k.keys, i, entry.Key)
		}
		k.versions[entry.Key] = append(k.versions[entry.Key], entry.Entry)
	}
	return entries
}

type txn struct {
	store   *KV
	written []write
}

type write struct {
	kv.Entry
	lockIndexed bool
}

func (t *txn) get(key kv.Key) write {
	for _, entry := range t.written {
		if entry.Key == key && entry.Record == nil {
			return write{Entry: kv.Entry{Key: key}}
		} else if entry.Key == key {
			return entry
		}
	}
	return write{t.store.Get(key), t.store.lockIndexed[key]}
}

func (t *txn) put(key kv.Key, record cluster.Record, session kv.Session, lockIndexed bool) {
	if present := t.get(key); present.Session == session && present.lockIndexed == lockIndexed && sameRecord(present.Record, record) {
		return // writing the same again does not raise the index
	}
	t.written = slices.DeleteFunc(t.written, func(entry write) bool { return entry.Key == key })
	t.written = append(t.written, write{kv.Entry{Key: key, Index: t.store.index + 1, Session: session, Record: record}, lockIndexed})
}

func sameRecord(a, b cluster.Record) bool {
	if before, ok := a.(*cluster.Member); ok && b != nil && before.Heartbeat != b.(*cluster.Member).Heartbeat {
		return false // the common case, without reflection
	}
	return reflect.DeepEqual(a, b)
}

func (t *txn) apply(op kv.Op) bool {
	present := t.get(op.Key)
	switch op.Verb {
	case kv.VerbCheckIndex:
		return present.Record != nil && present.Index == op.Index
	case kv.VerbCheckAbsent:
		return present.Record == nil
	case kv.VerbCheckSession:
		return present.Record != nil && present.Session == op.Session
	case kv.VerbCAS:
		if present.Index != op.Index {
			return false
		}
		t.put(op.Key, op.Record, present.Session, false)
	case kv.VerbSet:
		t.put(op.Key, op.Record, present.Session, false)
	case kv.VerbLock:
		if t.store.sessions[op.Session] == "" || present.Session != "" && present.Session != op.Session {
			return false
		}
		t.put(op.Key, op.Record, op.Session, present.lockIndexed || present.Session == "")
	case kv.VerbUnlock:
		if op.Session == "" || present.Session != op.Session {
			return false
		}
		t.put(op.Key, op.Record, "", present.lockIndexed)
	case kv.VerbDelete:
		t.put(op.Key, nil, "", false)
	case kv.VerbDeleteTree:
		for _, key := range t.store.under(op.Key) {
			t.put(key, nil, "", false)
		}
	}
	return true
}

// CreateSession makes a session for a node.
func (k *KV) CreateSession(node string) kv.Session {
	k.commit(nil)
	k.created++
	session := kv.Session(fmt.Sprint("session-", k.created))
	k.sessions[session] = node
	return session
}

// DestroySession frees the session's keys, and returns their new versions.
func (k *KV) DestroySession(session kv.Session) []kv.Entry {
	delete(k.sessions, session)
	t := txn{store: k}
	for _, key := range k.keys {
		if entry := k.Get(key); entry.Session == session {
			t.put(key, entry.Record, "", k.lockIndexed[key])
		}
	}
	return k.commit(t.written)
}

// Sessions lists a node's sessions.
func (k *KV) Sessions(node string) []kv.Session {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(k.sessions)), func(s kv.Session) bool { return k.sessions[s] != node })
}
