package store_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/store"
	"github.com/holdfast-ha/holdfast/core/view"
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
	for key, value := range sample[map[store.Key]json.RawMessage](t, "consul.json") {
		var text cluster.Text
		isText := json.Unmarshal(value, &text) == nil
		if isText {
			value = []byte(text)
		}
		record, err := store.Decode(key, value)
		require.NoError(t, err)
		kinds[fmt.Sprintf("%T", record)] = true
		again, err := store.Encode(record)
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
	stored := sample[map[store.Key]json.RawMessage](t, "consul.json")
	var slot cluster.Slot
	require.NoError(t, json.Unmarshal(stored[store.SlotKey(db, 0)], &slot))
	for _, key := range []store.Key{
		store.IdentityKey, store.HaltKey, store.SettingsKey, store.MemberKey("n1"), store.VoteKey("n2", "n1"), store.JournalKey("n1"), store.NoticeKey("n1"),
		store.ChangesKey("n1", 270), store.LatestKey, store.MarkKey("n1"), store.NoticeMarkKey("n1"),
		store.AllowedKey("n1"), store.NodeIntentKey("n1"), store.NodeReportKey("n1"), store.DepartureKey("n2", 2), store.FenceLockKey("n2"),
		store.ClaimKey(slot.Claims[0]), store.FileKey(db), store.IntentKey(db), store.InstanceKey(db, "n1"), store.EventsKey("n1", store.EventBatches+14),
	} {
		require.Contains(t, stored, key)
	}
}

func TestSavedViewDecodesWhole(t *testing.T) {
	stored := sample[map[string]json.RawMessage](t, "view.json")["entries"]
	var entries []store.Entry
	require.NoError(t, json.Unmarshal(stored, &entries))
	again, err := json.Marshal(entries)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(again))
	require.ElementsMatch(t, entries, view.Restore("", entries).Entries())
}

func TestSavedEntryCanBeTakenOverFromItsSession(t *testing.T) {
	kv, key := sim.NewKV(), store.SlotKey("web", 0)
	_, _, err := kv.Txn(kv.Get(key).Lock(&cluster.Slot{Owner: "n1"}, kv.CreateSession("n1")))
	require.NoError(t, err)
	text, err := json.Marshal(kv.Get(key))
	require.NoError(t, err)
	var saved store.Entry
	require.NoError(t, json.Unmarshal(text, &saved))
	result, _, err := kv.Txn(saved.Lock(&cluster.Slot{Owner: "n2"}, kv.CreateSession("n2")))
	require.NoError(t, err)
	require.True(t, result.Applied())
}

func TestUnknownKeysArePassedOverAndDamagedOnesNamed(t *testing.T) {
	for _, key := range []store.Key{store.Members, store.State + "later/thing", store.Services + "web/later"} {
		record, err := store.Decode(key, []byte("?"))
		require.NoError(t, err)
		require.Nil(t, record)
	}
	for _, value := range []string{"", "{", `{"epoch": -1}`, `{"terms": {"lease": "soon"}}`} {
		_, err := store.Decode(store.MemberKey("n1"), []byte(value))
		require.ErrorContains(t, err, "live/members/n1/heartbeat is damaged")
	}
}
