package kv

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Encode returns a record as it is stored: a file as its text, the rest as indented JSON.
func Encode(record cluster.Record) ([]byte, error) {
	switch record := record.(type) {
	case cluster.Text:
		return []byte(record), nil
	case *cluster.Intent:
		return json.MarshalIndent(storeIntent(*record), "", "  ")
	}
	return json.MarshalIndent(record, "", "  ")
}

// Decode reads the record under a key. It returns nil for a key that this release
// does not know, so that a later one may add some.
func Decode(key Key, value []byte) (cluster.Record, error) {
	record := blankRecord(key)
	var err error
	switch record.(type) {
	case nil:
		return nil, nil
	case cluster.Text:
		return cluster.Text(value), nil
	case *cluster.Intent:
		var stored storedIntent
		err = json.Unmarshal(value, &stored)
		record = stored.intent()
	default:
		err = json.Unmarshal(value, record)
	}
	if err != nil {
		return nil, fmt.Errorf("the Consul key %s is damaged: %w", key, err)
	}
	return record, nil
}

// storedIntent shows the agents in [cluster.Intent.KeptFrom] a frozen service that nobody has asked to start or move,
// which they leave alone. What they must not see is in a field that they do not know.
type storedIntent struct {
	cluster.Intent
	Hidden *hiddenIntent `json:"upgraded,omitempty"`
}

type hiddenIntent struct {
	Frozen  bool             `json:"frozen"`
	Request *cluster.Request `json:"request,omitempty"`
}

func storeIntent(intent cluster.Intent) storedIntent {
	stored := storedIntent{Intent: intent}
	if len(intent.KeptFrom) > 0 {
		stored.Frozen, stored.Hidden = true, &hiddenIntent{Frozen: intent.Frozen}
		if r := intent.Request; r.Places() && (!r.AcceptDataLoss || !slices.Contains(intent.KeptFrom, r.To)) {
			stored.Request, stored.Hidden.Request = nil, r
		}
	}
	return stored
}

func (s *storedIntent) intent() *cluster.Intent {
	if s.Hidden != nil {
		s.Frozen, s.Request = s.Hidden.Frozen, cmp.Or(s.Request, s.Hidden.Request)
	}
	return &s.Intent
}

func blankRecord(key Key) cluster.Record {
	switch {
	case strings.HasSuffix(string(key), "/"): // a folder made in the Consul UI
		return nil
	case key == IdentityKey:
		return &cluster.Identity{}
	case key == SafeModeKey:
		return &cluster.SafeMode{}
	case key == LatestKey:
		return &cluster.Latest{}
	case key == UpgradeKey:
		return &cluster.Upgrade{}
	case key == FreezeKey:
		return &cluster.Freeze{}
	case key == EditsKey:
		return &cluster.Edits{}
	case key.Under(ShardVersions):
		return &cluster.ShardVersion{}
	case key == SettingsKey:
		return cluster.Text("")
	case key.Under(Members):
		return &cluster.Member{}
	case key.Under(Votes):
		return &cluster.Vote{}
	case key.Under(MemberChanges):
		return &cluster.MemberChange{}
	case key.Under(ChangeLogs):
		return &cluster.ChangeLog{}
	case key.Under(Changes):
		return &cluster.Changes{}
	case key.Under(AllowList):
		return &cluster.Allowed{}
	case key.Under(APITokens):
		return &cluster.APIToken{}
	case key.Under(NodeIntents):
		return &cluster.NodeIntent{}
	case key.Under(NodeReports):
		return &cluster.NodeReport{}
	case key.Under(Evictions):
		return &cluster.Eviction{}
	case key.Under(FenceLocks):
		return &cluster.FenceLock{}
	case key.Under(Operations):
		return &cluster.Operations{}
	case key.Under(Values):
		return &cluster.Value{}
	case key.Under(Claims):
		return &cluster.ClaimHolder{}
	case key.Under(History) && key.Leaf() == fileLeaf:
		return cluster.Text("")
	case key.Under(History), key == SettingsRevisionKey:
		return &cluster.Revision{}
	case key.Under(Events):
		return &cluster.Events{}
	case key.Under(Services):
		return blankServiceRecord(key)
	}
	return nil
}

func blankServiceRecord(key Key) cluster.Record {
	_, leaf, _ := strings.Cut(strings.TrimPrefix(string(key), string(Services)), "/")
	switch {
	case leaf == fileLeaf:
		return cluster.Text("")
	case leaf == intentLeaf:
		return &cluster.Intent{}
	case strings.HasPrefix(leaf, slotsLeaf):
		return &cluster.Slot{}
	case strings.HasPrefix(leaf, statusLeaf):
		return &cluster.Instance{}
	}
	return nil
}

type savedEntry struct {
	Key   Key    `json:"key"`
	Index uint64 `json:"index"`
	// Session is not read again until the index changes, and a takeover must name it.
	Session Session `json:"session,omitempty"`
	Value   string  `json:"value"`
}

// MarshalJSON lets an agent keep entries in its state directory, or send them to a peer.
func (e Entry) MarshalJSON() ([]byte, error) {
	value, err := Encode(e.Record)
	if err != nil {
		return nil, err
	}
	return json.Marshal(savedEntry{Key: e.Key, Index: e.Index, Session: e.Session, Value: string(value)})
}

// UnmarshalJSON undoes [Entry.MarshalJSON].
func (e *Entry) UnmarshalJSON(data []byte) error {
	var saved savedEntry
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	record, err := Decode(saved.Key, []byte(saved.Value))
	*e = Entry{Key: saved.Key, Index: saved.Index, Session: saved.Session, Record: record}
	return err
}
