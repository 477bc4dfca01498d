package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/store"
)

// KV stands in for Consul's state machine. It keeps every version, so that a
// lagging server can be read. The contract tests hold it to real Consul's behaviour.
type KV struct {
	index    uint64
	keys     []store.Key
	versions map[store.Key][]store.Entry
	// lockIndexed holds the keys whose LockIndex is not 0. A lock raises it, and a plain write resets it.
	lockIndexed map[store.Key]bool
	// sessions maps each to its node.
	sessions map[store.Session]string
	created  int
}

// NewKV returns an empty store.
func NewKV() *KV {
	return &KV{index: 1, versions: map[store.Key][]store.Entry{}, lockIndexed: map[store.Key]bool{}, sessions: map[store.Session]string{}}
}

// Index is that of the last write.
func (kv *KV) Index() uint64 { return kv.index }

// at returns a key's last version up to an index. One without a record is a deletion.
func (kv *KV) at(key store.Key, index uint64) store.Entry {
	versions := kv.versions[key]
	for i := len(versions) - 1; i >= 0; i-- {
		if versions[i].Index <= index {
			return versions[i]
		}
	}
	return store.Entry{Key: key}
}

// Get returns a key as it is now.
func (kv *KV) Get(key store.Key) store.Entry {
	if entry := kv.at(key, kv.index); entry.Record != nil {
		return entry
	}
	return store.Entry{Key: key}
}

func (kv *KV) under(prefix store.Key) []store.Key {
	first, _ := slices.BinarySearch(kv.keys, prefix)
	last := first
	for last < len(kv.keys) && kv.keys[last].Under(prefix) {
		last++
	}
	return kv.keys[first:last]
}

// List returns the keys under a prefix as of an index.
func (kv *KV) List(prefix store.Key, index uint64) store.Listing {
	keys := kv.under(prefix)
	listing := store.Listing{Cursor: 1, Entries: make([]store.Entry, 0, len(keys))}
	for _, key := range keys {
		entry := kv.at(key, index)
		if listing.Cursor = max(listing.Cursor, entry.Index); entry.Record != nil {
			listing.Entries = append(listing.Entries, entry)
		}
	}
	return listing
}

// Read returns the keys under several prefixes as of an index.
func (kv *KV) Read(prefixes []store.Key, index uint64) []store.Entry {
	var entries []store.Entry
	for _, prefix := range prefixes {
		entries = append(entries, kv.List(prefix, index).Entries...)
	}
	return entries
}

// Txn applies all operations or none, and returns the versions that it wrote.
func (kv *KV) Txn(ops []store.Op) (store.Result, []store.Entry, error) {
	if len(ops) > store.MaxOps {
		return store.Result{}, nil, fmt.Errorf("a transaction has too many operations (%d > %d)", len(ops), store.MaxOps)
	}
	t := txn{kv: kv}
	var result store.Result
	for i, op := range ops {
		if !t.apply(op) {
			result.Failed = append(result.Failed, i)
		} else if op.Verb != store.VerbDelete && op.Verb != store.VerbDeleteTree {
			result.Index = max(result.Index, t.get(op.Key).Index)
		}
	}
	if !result.Applied() {
		return store.Result{Failed: result.Failed}, nil, nil
	}
	return result, kv.commit(t.written), nil
}

func (kv *KV) commit(written []write) []store.Entry {
	kv.index++
	entries := make([]store.Entry, len(written))
	for n, entry := range written {
		entries[n], kv.lockIndexed[entry.Key] = entry.Entry, entry.lockIndexed
		if i, known := slices.BinarySearch(kv.keys, entry.Key); !known {
			kv.keys = slices.Insert(kv.keys, i, entry.Key)
		}
		kv.versions[entry.Key] = append(kv.versions[entry.Key], entry.Entry)
	}
	return entries
}

type txn struct {
	kv      *KV
	written []write
}

type write struct {
	store.Entry
	lockIndexed bool
}

func (t *txn) get(key store.Key) write {
	for _, entry := range t.written {
		if entry.Key == key && entry.Record == nil {
			return write{Entry: store.Entry{Key: key}}
		} else if entry.Key == key {
			return entry
		}
	}
	return write{t.kv.Get(key), t.kv.lockIndexed[key]}
}

func (t *txn) put(key store.Key, record cluster.Record, session store.Session, lockIndexed bool) {
	if present := t.get(key); present.Session == session && present.lockIndexed == lockIndexed && sameRecord(present.Record, record) {
		return // writing the same again does not raise the index
	}
	t.written = slices.DeleteFunc(t.written, func(entry write) bool { return entry.Key == key })
	t.written = append(t.written, write{store.Entry{Key: key, Index: t.kv.index + 1, Session: session, Record: record}, lockIndexed})
}

func sameRecord(a, b cluster.Record) bool {
	if before, ok := a.(*cluster.Member); ok && b != nil && before.Heartbeat != b.(*cluster.Member).Heartbeat {
		return false // the common case, without reflection
	}
	return reflect.DeepEqual(a, b)
}

func (t *txn) apply(op store.Op) bool {
	present := t.get(op.Key)
	switch op.Verb {
	case store.VerbCheckIndex:
		return present.Record != nil && present.Index == op.Index
	case store.VerbCheckAbsent:
		return present.Record == nil
	case store.VerbCheckSession:
		return present.Record != nil && present.Session == op.Session
	case store.VerbCAS:
		if present.Index != op.Index {
			return false
		}
		t.put(op.Key, op.Record, present.Session, false)
	case store.VerbSet:
		t.put(op.Key, op.Record, present.Session, false)
	case store.VerbLock:
		if t.kv.sessions[op.Session] == "" || present.Session != "" && present.Session != op.Session {
			return false
		}
		t.put(op.Key, op.Record, op.Session, present.lockIndexed || present.Session == "")
	case store.VerbUnlock:
		if op.Session == "" || present.Session != op.Session {
			return false
		}
		t.put(op.Key, op.Record, "", present.lockIndexed)
	case store.VerbDelete:
		t.put(op.Key, nil, "", false)
	case store.VerbDeleteTree:
		for _, key := range t.kv.under(op.Key) {
			t.put(key, nil, "", false)
		}
	}
	return true
}

// CreateSession makes a session for a node.
func (kv *KV) CreateSession(node string) store.Session {
	kv.commit(nil)
	kv.created++
	session := store.Session(fmt.Sprint("session-", kv.created))
	kv.sessions[session] = node
	return session
}

// DestroySession frees the session's keys, and returns their new versions.
func (kv *KV) DestroySession(session store.Session) []store.Entry {
	delete(kv.sessions, session)
	t := txn{kv: kv}
	for _, key := range kv.keys {
		if entry := kv.Get(key); entry.Session == session {
			t.put(key, entry.Record, "", kv.lockIndexed[key])
		}
	}
	return kv.commit(t.written)
}

// Sessions lists a node's sessions.
func (kv *KV) Sessions(node string) []store.Session {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(kv.sessions)), func(s store.Session) bool { return kv.sessions[s] != node })
}
