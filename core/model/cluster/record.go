package cluster

import "strings"

// Record is any value that holdfast keeps under a key.
type Record interface{ record() }

// ChangeLog lists the keys that a node's latest transactions changed, so that other
// agents fetch just those. Each of the node's transactions replaces it by
// compare-and-set, which also keeps a delayed one from landing after a later one.
type ChangeLog struct {
	// Sequence counts the node's transactions.
	Sequence uint64 `json:"sequence"`
	// Nonce tells the writer which of its attempts landed.
	Nonce uint64 `json:"nonce,string"`
	// Changed holds the keys of the last transactions, the newest last, as far as they are few.
	Changed [][]string `json:"changed"`
}

// Changes lists the keys that one transaction of a node changed.
type Changes struct {
	Sequence uint64   `json:"sequence"`
	Keys     []string `json:"keys"`
}

// ShardVersion names the last transaction of a shard of the nodes. Only its index matters, which
// Consul raises only if the value changes.
type ShardVersion struct {
	Node     string `json:"node"`
	Sequence uint64 `json:"sequence"`
}

// Latest is written with every change log and member change. Only its index matters: it
// tells an agent that its watches have fallen behind.
type Latest struct {
	Node  string `json:"node"`
	Nonce uint64 `json:"nonce,string"`
}

// Edits counts the transactions that have stored files. Each replaces it by
// compare-and-set, so that no file lands beside one that it was not checked against.
type Edits struct {
	Count uint64 `json:"count"`
}

func (*Operations) record()   {}
func (*Edits) record()        {}
func (*Latest) record()       {}
func (*ShardVersion) record() {}
func (*Identity) record()     {}
func (*SafeMode) record()     {}
func (*Member) record()       {}
func (*Vote) record()         {}
func (*MemberChange) record() {}
func (*ChangeLog) record()    {}
func (*Changes) record()      {}
func (*Allowed) record()      {}
func (*NodeIntent) record()   {}
func (*NodeReport) record()   {}
func (*Eviction) record()     {}
func (*FenceLock) record()    {}
func (*ClaimHolder) record()  {}
func (Text) record()          {}
func (*Intent) record()       {}
func (*Slot) record()         {}
func (*Instance) record()     {}
func (*Revision) record()     {}
func (*Events) record()       {}

// MaxMessage bounds, in bytes, the free text that a record quotes from a driver.
const MaxMessage = 512

// Shorten cuts free text to [MaxMessage], and makes it survive a trip through JSON.
func Shorten(message string) string {
	message = strings.ToValidUTF8(message, "?")
	if len(message) <= MaxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:MaxMessage-3], "") + "..."
}
