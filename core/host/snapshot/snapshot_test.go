package snapshot

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const anID = "7c0e41d2-9a1b-4c3d-8e5f-0a1b2c3d4e5f"

func listing(t testing.TB, parts ...string) []byte {
	var entries []entry
	for i, tags := range parts {
		entries = append(entries, entry{
			ID: strings.Repeat(string(rune('0'+i)), 64), Time: time.Unix(int64(i), 0),
			Tags: strings.Fields("holdfast service=web id=" + anID + " " + tags),
		})
	}
	text, err := json.Marshal(entries)
	require.NoError(t, err)
	return text
}

func TestASnapshotCountsOnceItsFileIsSaved(t *testing.T) {
	const data, file = "resource=fs#1", "service-file holds=fs#1:12:34:2750:data"
	unfinished, err := readCatalog(listing(t, data))
	require.NoError(t, err)
	assert.Empty(t, unfinished)

	repeated, err := readCatalog(listing(t, data, file, data, file))
	require.NoError(t, err)
	require.Len(t, repeated, 1)
	assert.Equal(t, member{uid: 12, gid: 34, mode: 0o2750, data: strings.Repeat("2", 64)}, repeated[0].members["fs#1"])
}

func FuzzCatalog(f *testing.F) {
	f.Add(listing(f, "resource=fs#1", "service-file holds=fs#1:0:0:755:data holds=fs#2:1:1:700:empty"))
	f.Fuzz(func(t *testing.T, text []byte) {
		snapshots, _ := readCatalog(text)
		for _, s := range snapshots {
			require.Regexp(t, resticID.Compiled(), s.file)
			for _, m := range s.members {
				require.Regexp(t, `^[0-9a-f]*$`, m.data, "it becomes an argument")
			}
		}
	})
}

func requireState(t *testing.T, dir string, want State) {
	t.Helper()
	state, err := Inspect(t.Context(), dir)
	require.NoError(t, err)
	require.Equal(t, want, state)
}

func TestAStoreThatCannotBeReadLeavesTheRestoreUnfinished(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	requireState(t, dir, Missing)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, lostAndFound), 0o700))
	requireState(t, dir, Blank)
	_, err := Repository{Store: spec.Store{Name: "vault", PasswordFile: dir + "/absent"}}.Restore(t.Context(), &spec.Restore{}, "fs#1", dir)
	require.ErrorContains(t, err, "[store#vault] password_file")
	requireState(t, dir, Unfinished)
}

func TestAWholeRestoreIsUnpackedWithoutTheStoreAndOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{"moved", filledName + "/left", filledName + "/clash", "clash"} {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, path), 0o700))
	}
	_, err := Repository{}.Restore(t.Context(), nil, "fs#1", dir)
	require.ErrorContains(t, err, "clash has been made meanwhile")
	requireState(t, dir, Unfinished)

	require.NoError(t, os.Remove(dir+"/clash"))
	_, err = Repository{}.Restore(t.Context(), nil, "fs#1", dir)
	require.NoError(t, err)
	requireState(t, dir, InUse)
	assert.DirExists(t, dir+"/left")
}

func TestAnEarlierPassNeverStandsInForTheOneThatCounts(t *testing.T) {
	const data, file = "resource=fs#1", "service-file holds=fs#1:0:0:755:data part=fs#1:11111111"
	whole, err := readCatalog(listing(t, data, data, data, file))
	require.NoError(t, err)
	assert.Equal(t, strings.Repeat("1", 64), whole[0].members["fs#1"].data)
	forgotten, err := readCatalog(listing(t, data, file))
	require.NoError(t, err)
	assert.Empty(t, forgotten[0].members["fs#1"].data)
}
