package backup

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

var key1, key2 = "ed25519:" + strings.Repeat("A", 43), "ed25519:B" + strings.Repeat("A", 42)

func sample() Backup {
	return Backup{
		Format: cluster.Format, ClusterID: "id", Settings: "[cluster]\r\nname = caf\xe9\r\n",
		Allowed: []*cluster.Allowed{{Node: "n2", Key: key2, Order: 1}, {Node: "n1", Order: 2}},
		Nodes:   map[string]cluster.NodeIntent{"n2": {Frozen: true, Labels: map[string]string{"rack": "a"}}},
		Intents: map[spec.Path]cluster.Intent{"web": {ID: "a", Stopped: true}, "test/svc/web": {ID: "b", Home: "n2"}},
		Files:   map[spec.Path]cluster.Text{"web": "# one\n", "test/svc/web": "# another\n"},
		Values:  []cluster.Value{{Name: "secrets/db/password", Data: []byte("\xff")}, {Name: "configs/web/level", Data: []byte("info")}},
	}
}

func TestABackupComesBackByteForByte(t *testing.T) {
	packed, err := sample().Pack(time.Now())
	require.NoError(t, err)
	unpacked, err := Unpack(packed)
	require.NoError(t, err)
	require.Equal(t, sample(), unpacked)
	for path := range unpacked.Files {
		applied, err := spec.PathOfFile(FileName(path))
		require.NoError(t, err)
		require.Equal(t, path, applied)
	}
	for length := range packed {
		_, err := Unpack(packed[:length])
		require.ErrorContains(t, err, "damaged")
	}
}

func TestABadBackupIsRefused(t *testing.T) {
	for cause, spoil := range map[string]func(*Backup){
		"later release":                func(b *Backup) { b.Format++ },
		"services/web.conf is missing": func(b *Backup) { delete(b.Files, "web") },
		"is not a service":             func(b *Backup) { b.Intents["../web"] = cluster.Intent{} },
		"allowed-nodes:2":              func(b *Backup) { b.Allowed[0].Key = "short" },
	} {
		b := sample()
		spoil(&b)
		packed, err := b.Pack(time.Now())
		require.NoError(t, err)
		_, err = Unpack(packed)
		assert.ErrorContains(t, err, cause)
	}
	var huge bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&huge, gzip.BestSpeed)
	_, err := zipper.Write(make([]byte, MaxSize+1))
	require.NoError(t, err)
	require.NoError(t, zipper.Close())
	_, err = Unpack(huge.Bytes())
	assert.ErrorIs(t, err, errTooLarge)
}

func TestAnAllowListReadsAsPeopleSaveIt(t *testing.T) {
	list, err := ParseAllowList("f", []byte("\uFEFF# ours\r\n\r\n  N1\t"+key1+" # first\r\nn2 Revoked\r\nn3 revoked"))
	require.NoError(t, err)
	require.Equal(t, []cluster.Allowed{{Node: "n1", Key: key1, Order: 1}, {Node: "n2", Order: 2}, {Node: "n3", Order: 3}}, list)

	for text, cause := range map[string]string{
		"# nothing\n":                       "lists no node",
		"\nn1\n":                            "f:2: write NAME KEY",
		"n/1 " + key1:                       "f:1: \"n/1\" is not a valid name",
		"n1 " + key1[:20]:                   "f:1: that is not a node's key",
		"n1 " + key1 + "\nn1 " + key2:       "f:2: n1 is listed twice",
		"n1 " + key1 + "\nn2 " + key1:       "f:2: n2 has the key of n1",
		"\xff\xfen\x001\x00":                "UTF-16",
		strings.Repeat("#", MaxAllowList+1): "256 KiB at most",
	} {
		_, err := ParseAllowList("f", []byte(text))
		assert.ErrorContains(t, err, cause)
	}
}

func FuzzParseAllowList(f *testing.F) {
	f.Add("n1 " + key1 + "\r\nn2 revoked # gone\n")
	f.Fuzz(func(t *testing.T, text string) {
		list, err := ParseAllowList("f", []byte(text))
		if err != nil {
			return
		}
		var entries []*cluster.Allowed
		for _, entry := range list {
			entries = append(entries, &entry)
		}
		again, err := ParseAllowList("f", []byte(FormatAllowList(entries)))
		require.NoError(t, err)
		require.Equal(t, list, again)
	})
}

func FuzzUnpack(f *testing.F) {
	packed, err := sample().Pack(time.Now())
	require.NoError(f, err)
	f.Add(packed)
	f.Fuzz(func(t *testing.T, packed []byte) {
		if b, err := Unpack(packed); err == nil {
			require.Len(t, b.Files, len(b.Intents))
		}
	})
}
