package kv_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/kv"
)

func FuzzWhatDecodesIsStoredAgainUnchanged(f *testing.F) {
	f.Add(string(kv.IntentKey("shop/svc/db")), `{"stopped": true}`)
	f.Add(string(kv.FileKey("web")), "nodes = *")
	f.Add(string(kv.MemberKey("n1")), `{"lease": "1.5s"}`)
	f.Add(string(kv.SlotKey("web", 0)), `{"claims": ["address:10.0.0.1"]}`)
	f.Fuzz(func(t *testing.T, name, value string) {
		key := kv.Key(name)
		key.Service()
		record, err := kv.Decode(key, []byte(value))
		if err != nil || record == nil {
			return
		}
		once, err := kv.Encode(record)
		require.NoError(t, err)
		record, err = kv.Decode(key, once)
		require.NoError(t, err)
		twice, err := kv.Encode(record)
		require.NoError(t, err)
		require.Equal(t, string(once), string(twice))
	})
}
