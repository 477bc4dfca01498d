package kv_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

// sample reads what a release has stored, and every later one must read whole.
// Never edit the samples, and leave new fields out while they are zero.
func sample[T any](t *testing.T, name string) (content T) {
	text, err := os.ReadFile("testdata/format-1/" + name)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &content))
	return content
}

func TestStoredRecordsDecodeWhole(t *testing.T) {
	kinds := map[string]bool{}
	for key, value := range sample[map[kv.Key]json.RawMessage](t, "consul.json") {
		var text cluster.Text
		isText := json.Unmarshal(value, &text) == nil
		if isText {
			value = []byte(text)
		}
		record, err := kv.Decode(key, value)
		require.NoError(t, err)
		kinds[fmt.Sprintf("%T", record)] = true
		again, err := kv.Encode(record)
		require.NoError(t, err)
		if isText {
			require.Equal(t, string(text), string(again), key)
		} else {
			require.JSONEq(t, string(value), string(again), key)
		}
	}
	require.Len(t, kinds, 20)
}

func TestKeysAreWhereTheyWereStored(t *testing.T) {
	const db = "shop/svc/db"
	stored := sample[map[kv.Key]json.RawMessage](t, "consul.json")
	var slot cluster.Slot
	require.NoError(t, json.Unmarshal(stored[kv.SlotKey(db, 0)], &slot))
	for _, key := range []kv.Key{
		kv.IdentityKey, kv.SafeModeKey, kv.SettingsKey, kv.MemberKey("n1"), kv.VoteKey("n2", "n1"),
		kv.ChangeLogKey("n1"), kv.MemberChangeKey("n1"),
		kv.ChangesKey("n1", 270), kv.LatestKey, kv.ShardVersionKey("n1"), kv.MemberShardVersionKey("n1"),
		kv.AllowedKey("n1"), kv.NodeIntentKey("n1"), kv.NodeReportKey("n1"), kv.EvictionKey("n2", 2), kv.FenceLockKey("n2"),
		kv.ClaimKey(slot.Claims[0]), kv.FileKey(db), kv.IntentKey(db), kv.InstanceKey(db, "n1"), kv.EventsKey("n1", kv.EventBatches+14),
	} {
		require.Contains(t, stored, key)
	}
}

func TestSavedViewDecodesWhole(t *testing.T) {
	stored := sample[map[string]json.RawMessage](t, "view.json")["entries"]
	var entries []kv.Entry
	require.NoError(t, json.Unmarshal(stored, &entries))
	again, err := json.Marshal(entries)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(again))
	require.ElementsMatch(t, entries, view.Restore("", entries).Entries())
}

func TestSavedEntryCanBeTakenOverFromItsSession(t *testing.T) {
	keys, key := sim.NewKV(), kv.SlotKey("web", 0)
	_, _, err := keys.Txn(keys.Get(key).Lock(&cluster.Slot{Owner: "n1"}, keys.CreateSession("n1")))
	require.NoError(t, err)
	text, err := json.Marshal(keys.Get(key))
	require.NoError(t, err)
	var saved kv.Entry
	require.NoError(t, json.Unmarshal(text, &saved))
	result, _, err := keys.Txn(saved.Lock(&cluster.Slot{Owner: "n2"}, keys.CreateSession("n2")))
	require.NoError(t, err)
	require.True(t, result.Applied())
}

func TestUnknownKeysArePassedOverAndDamagedOnesNamed(t *testing.T) {
	for _, key := range []kv.Key{kv.Members, kv.State + "later/thing", kv.Services + "web/later"} {
		record, err := kv.Decode(key, []byte("?"))
		require.NoError(t, err)
		require.Nil(t, record)
	}
	for _, value := range []string{"", "{", `{"epoch": -1}`, `{"terms": {"lease": "soon"}}`} {
		_, err := kv.Decode(kv.MemberKey("n1"), []byte(value))
		require.ErrorContains(t, err, "live/members/n1/heartbeat is damaged")
	}
}
