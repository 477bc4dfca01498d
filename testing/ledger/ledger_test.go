package ledger

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACopyWithAnOldFileIsNotWhole(t *testing.T) {
	dir := t.TempDir()
	var old []byte
	for number := 1; number <= 7; number++ {
		require.NoError(t, Append(dir, Record{Number: number, Run: int64(1 + number/5)}))
		if number == 1 {
			old, _ = os.ReadFile(dir + "/0/1")
		}
	}
	summary, err := Summarize(dir)
	require.NoError(t, err)
	require.Equal(t, Summary{{4, 1}, {7, 2}}, summary)

	require.NoError(t, os.WriteFile(dir+"/0/1", old, 0o644))
	_, err = Summarize(dir)
	require.EqualError(t, err, "record 6 follows record 4")
}

func TestAHistoryShowsWhatWasLost(t *testing.T) {
	h := History{
		{ID: 1, Node: "n1", Last: Record{5, 1}},
		{ID: 2, Node: "n2", Found: Summary{{3, 1}}, Last: Record{6, 2}},
	}
	require.NoError(t, h.Check())
	require.NoError(t, h.CheckKept(Record{3, 1}))
	require.ErrorContains(t, h.CheckKept(Record{4, 1}), "older copy")
	require.Equal(t, []Record{{5, 1}, {4, 1}}, h.Diverged())

	for problem, next := range map[string]Run{
		"partial copy":           {Node: "n3", Damage: "a gap"},
		"mix of copies":          {Node: "n3", Found: Summary{{5, 1}, {6, 2}}},
		"without its own record": {Node: "n2", Found: Summary{{3, 1}, {5, 2}}},
	} {
		require.ErrorContains(t, append(h[:2:2], next).Check(), problem)
	}
}
