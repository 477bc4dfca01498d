// Package kv is holdfast's use of Consul: the key layout, transactions, and
// the mirror by which an agent follows changes without rereading everything.
package kv

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// Key is a key, or a prefix of keys, below the cluster's own prefix.
type Key string

// The parts of the layout. Live changes with every heartbeat; a small cluster watches
// it whole, and a large one the shard versions of its member changes. State is followed through the
// change logs, or their shard versions. The rest is read when somebody asks.
const (
	Live                Key = "live/"
	IdentityKey         Key = Live + "cluster"
	SafeModeKey         Key = Live + "halt"
	Members             Key = Live + "members/"
	Votes               Key = Live + "votes/"
	MemberChanges       Key = "notices/"
	MemberShardVersions Key = MemberChanges + "marks/"

	State               Key = "state/"
	ChangeLogs          Key = State + "journals/"
	ShardVersions       Key = State + "marks/"
	SettingsKey         Key = State + "cluster.conf"
	SettingsRevisionKey Key = State + "cluster.revision"
	EditsKey            Key = State + "edits"
	UpgradeKey          Key = State + "upgrade"
	FreezeKey           Key = State + "freeze"
	AllowList           Key = State + "allowed/"
	NodeIntents         Key = State + "nodes/"
	NodeReports         Key = State + "reports/"
	Evictions           Key = State + "departures/"
	FenceLocks          Key = State + "fencing/"
	Claims              Key = State + "claims/"
	Services            Key = State + "services/"
	Operations          Key = State + "operations/"
	APITokens           Key = State + "tokens/"
	Values              Key = State + "values/"

	LatestKey Key = "latest"
	Changes   Key = "changes/"
	Events    Key = "events/"
	History   Key = "history/"

	// NudgeKey never exists.
	NudgeKey Key = "nudge"
)

// The keys of a service, below its own prefix.
const (
	fileLeaf   = "file"
	intentLeaf = "intent"
	slotsLeaf  = "slots/"
	statusLeaf = "status/"
)

// EventBatches is how many batches of events each node keeps.
const EventBatches = 256

// Under reports whether the key has this prefix.
func (k Key) Under(prefix Key) bool { return strings.HasPrefix(string(k), string(prefix)) }

// Leaf is the key's last element.
func (k Key) Leaf() string { return string(k[strings.LastIndexByte(string(k), '/')+1:]) }

// Service returns the service that the key belongs to, if any.
func (k Key) Service() (spec.Path, bool) {
	rest, found := strings.CutPrefix(string(k), string(Services))
	flat, _, _ := strings.Cut(rest, "/")
	return spec.PathFromFlat(flat), found
}

// MemberKey holds a [cluster.Member]. Reads go by prefix, and the leaf keeps n10 out of n1's.
func MemberKey(node string) Key { return Members + Key(node) + "/heartbeat" }

// VotesAgainst is the prefix of the votes against a node.
func VotesAgainst(target string) Key { return Votes + Key(target) + "/" }

// VoteKey holds a [cluster.Vote].
func VoteKey(target, voter string) Key { return VotesAgainst(target) + Key(voter) }

// KeptChanges is how far an agent may fall behind a node before it has to read everything.
const KeptChanges = 64

// ChangesKey holds [cluster.Changes]. A node's overwrite each other in a ring.
func ChangesKey(node string, sequence uint64) Key {
	return Changes + Key(fmt.Sprintf("%s/%02d", node, sequence%KeptChanges))
}

// AllowedKey holds a [cluster.Allowed].
func AllowedKey(node string) Key { return AllowList + Key(node) }

// APITokenKey holds a [cluster.APIToken].
func APITokenKey(name string) Key { return APITokens + Key(name) }

// NodeIntentKey holds a [cluster.NodeIntent].
func NodeIntentKey(node string) Key { return NodeIntents + Key(node) }

// NodeReportKey holds a [cluster.NodeReport].
func NodeReportKey(node string) Key { return NodeReports + Key(node) }

// EvictionKey holds a [cluster.Eviction].
func EvictionKey(node string, epoch cluster.Epoch) Key {
	return Evictions + Key(node+"/"+strconv.FormatUint(uint64(epoch), 10))
}

// FenceLockKey holds a [cluster.FenceLock].
func FenceLockKey(target string) Key { return FenceLocks + Key(target) }

// ClaimKey holds a [cluster.ClaimHolder].
func ClaimKey(claim sdk.Claim) Key { return Claims + Key(url.PathEscape(string(claim))) }

// ValueKey holds a [cluster.Value]. Reads go by prefix, and the leaf keeps db/pw2 out of db/pw's.
func ValueKey(name valuefile.Name) Key { return Values + Key(name) + "/value" }

func serviceKey(path spec.Path, leaf string) Key { return Services + Key(path.Flat()+"/"+leaf) }

// FileKey holds a service's [cluster.Text].
func FileKey(path spec.Path) Key { return serviceKey(path, fileLeaf) }

// IntentKey holds a [cluster.Intent].
func IntentKey(path spec.Path) Key { return serviceKey(path, intentLeaf) }

// SlotKey holds a [cluster.Slot].
func SlotKey(path spec.Path, number int) Key { return serviceKey(path, slotsLeaf+strconv.Itoa(number)) }

// InstanceKey holds a [cluster.Instance].
func InstanceKey(path spec.Path, node string) Key { return serviceKey(path, statusLeaf+node) }

// OperationsKey holds [cluster.Operations]. Reads go by prefix, and the leaf keeps web2's out of web's.
func OperationsKey(subject cluster.Subject) Key {
	if subject.Cluster {
		return Operations + "cluster/latest"
	}
	if subject.Service == "" {
		return Operations + Key("nodes/"+subject.Node+"/latest")
	}
	return Operations + Key("services/"+subject.Service.Flat()+"/latest")
}

// EventsKey holds [cluster.Events]. A node's batches overwrite each other in a ring.
func EventsKey(node string, batch uint64) Key {
	return Events + Key(fmt.Sprintf("%s/%03d", node, batch%EventBatches))
}

// Revisions is how many earlier versions of each file are kept.
const Revisions = 20

// HistoryOf is the prefix of a service's earlier versions or, for "", those of cluster.conf.
func HistoryOf(path spec.Path) Key { return History + Key(cmp.Or(path.Flat(), "cluster")) + "/" }

// RevisionKeys hold a [cluster.Revision] and its [cluster.Text]. They are reused in a ring.
func RevisionKeys(path spec.Path, number uint64) (about, file Key) {
	prefix := HistoryOf(path) + Key(fmt.Sprintf("%02d/", number%Revisions))
	return prefix + "about", prefix + fileLeaf
}
