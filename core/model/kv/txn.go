package kv

import (
	"encoding/base64"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Consul's limits on one transaction. MaxBytes leaves room for its base64 and keys.
const (
	MaxOps   = 64
	MaxBytes = 340 << 10
)

// Session is the id of a Consul session.
type Session string

// Entry is a key as it was read. One that does not exist has index 0 and no record.
type Entry struct {
	Key Key
	// Index is the key's ModifyIndex.
	Index uint64
	// Session holds the key's lock, if any does.
	Session Session
	Record  cluster.Record
}

// Verb is one of Consul's transaction verbs.
type Verb string

// The verbs in use. delete-cas is not among them: it succeeds on a missing key.
const (
	VerbSet          Verb = "set"
	VerbCAS          Verb = "cas"
	VerbLock         Verb = "lock"
	VerbUnlock       Verb = "unlock"
	VerbDelete       Verb = "delete"
	VerbDeleteTree   Verb = "delete-tree"
	VerbCheckIndex   Verb = "check-index"
	VerbCheckSession Verb = "check-session"
	VerbCheckAbsent  Verb = "check-not-exists"
)

// Op is one operation of a transaction.
type Op struct {
	Verb    Verb
	Key     Key
	Record  cluster.Record
	Index   uint64
	Session Session
}

// Writes reports whether the operation changes its key.
func (o Op) Writes() bool {
	return o.Verb != VerbCheckIndex && o.Verb != VerbCheckSession && o.Verb != VerbCheckAbsent
}

// Result is Consul's answer to a transaction.
type Result struct {
	// Failed lists the positions of the operations that kept it from being applied.
	Failed []int
	// Index is the highest ModifyIndex among the keys of an applied transaction.
	Index uint64
}

// Applied reports whether the transaction took effect.
func (r Result) Applied() bool { return len(r.Failed) == 0 }

// Put writes a key whatever it holds.
func Put(key Key, record cluster.Record) Op { return Op{Verb: VerbSet, Key: key, Record: record} }

// Delete removes a key whatever it holds.
func Delete(key Key) Op { return Op{Verb: VerbDelete, Key: key} }

// DeleteTree removes all keys with a prefix. The change logs cannot tell of it.
func DeleteTree(prefix Key) Op { return Op{Verb: VerbDeleteTree, Key: prefix} }

// HeldBy requires that a session holds a key's lock.
func HeldBy(key Key, session Session) Op {
	return Op{Verb: VerbCheckSession, Key: key, Session: session}
}

// Unchanged requires that the key is still as it was read.
func (e Entry) Unchanged() Op {
	if e.Index == 0 {
		return Op{Verb: VerbCheckAbsent, Key: e.Key}
	}
	return Op{Verb: VerbCheckIndex, Key: e.Key, Index: e.Index}
}

// Replace writes the key if it is unchanged.
func (e Entry) Replace(record cluster.Record) Op {
	return Op{Verb: VerbCAS, Key: e.Key, Record: record, Index: e.Index}
}

// Remove deletes the key if it is unchanged.
func (e Entry) Remove() []Op { return []Op{e.Unchanged(), Delete(e.Key)} }

// Lock writes the key and locks it, if it is unchanged, whoever holds it.
// The lock operation comes last.
func (e Entry) Lock(record cluster.Record, session Session) []Op {
	ops := append(make([]Op, 0, 3), e.Unchanged())
	if e.Session != "" && e.Session != session {
		ops = append(ops, Op{Verb: VerbUnlock, Key: e.Key, Record: record, Session: e.Session})
	}
	return append(ops, Op{Verb: VerbLock, Key: e.Key, Record: record, Session: session})
}

// Unlock writes the key and leaves it free, if it is unchanged, whoever holds it.
func (e Entry) Unlock(record cluster.Record) []Op {
	if e.Session == "" {
		return []Op{e.Replace(record)}
	}
	return []Op{e.Unchanged(), {Verb: VerbUnlock, Key: e.Key, Record: record, Session: e.Session}}
}

// Size is an upper estimate of the bytes that operations add to a transaction.
func Size(ops []Op) int {
	const perOp, perLine = 1 << 10, 256
	size := perOp * len(ops)
	for _, op := range ops {
		switch record := op.Record.(type) {
		case cluster.Text:
			size += len(record)
		case *cluster.Value:
			size += base64.StdEncoding.EncodedLen(len(record.Data))
		case *cluster.Slot:
			size += perLine * len(record.Claims)
		case *cluster.Instance:
			size += perLine*(len(record.Claims)+record.Identities()) +
				(perLine+cluster.MaxMessage)*(len(record.Resources)+len(record.Failures)+len(record.Runs)+3+record.Audit.Size())
		case *cluster.Operations:
			for _, operation := range record.Latest {
				size += 2 * (perLine + len(operation.Message) + len(operation.Command))
			}
		case *cluster.Events:
			size += (perLine + cluster.MaxMessage) * len(record.Events)
		}
	}
	return size
}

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
