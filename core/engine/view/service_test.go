package view_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func applied(path spec.Path) kv.Entry {
	return kv.Entry{Key: kv.IntentKey(path), Index: 1, Record: &cluster.Intent{}}
}

func TestPathsStaySortedAndEarlierListsUnchanged(t *testing.T) {
	t.Parallel()
	v := view.New(t.TempDir())
	v.Apply(kv.Update{Entries: []kv.Entry{applied("web"), applied("db"), applied("mail")}})
	before := v.Paths()

	v.Apply(kv.Update{Entries: []kv.Entry{{Key: kv.IntentKey("db")}, applied("nfs"), applied("cache")}})
	require.Equal(t, []spec.Path{"cache", "mail", "nfs", "web"}, v.Paths())
	require.Equal(t, []spec.Path{"db", "mail", "web"}, before)
}

func TestFrozenCopyKeepsItsRecordsAndPlanWhileTheViewMovesOn(t *testing.T) {
	t.Parallel()
	v := view.New(t.TempDir())
	v.Apply(kv.Update{Entries: []kv.Entry{{Key: kv.IntentKey("db"), Index: 1, Record: &cluster.Intent{Deleting: true}}}})
	frozen := v.Freeze()
	require.Same(t, frozen, v.Freeze())

	read := make(chan []spec.Path)
	go func() { read <- frozen.Freeze().Paths() }()
	v.Apply(kv.Update{Entries: []kv.Entry{{Key: kv.IntentKey("db")}, applied("web")}})
	require.Equal(t, []spec.Path{"db"}, <-read)
	require.NotNil(t, frozen.Entry(kv.IntentKey("db")).Record)
	require.True(t, frozen.Plan().Of("db").Remove)
	require.Nil(t, v.Freeze().Plan().Of("db"))
	require.Equal(t, []spec.Path{"web"}, v.Freeze().Paths())
}

func TestSinceListsTheChangedKeysOrSaysThatItCannot(t *testing.T) {
	t.Parallel()
	v := view.New(t.TempDir())
	first := v.Freeze()
	for i := range 10000 {
		earlier, entry := v.Freeze(), kv.Entry{Key: kv.ChangeLogKey(fmt.Sprint("n", i%3)), Index: uint64(i + 1), Record: &cluster.ChangeLog{}}
		v.Apply(kv.Update{Entries: []kv.Entry{entry}})
		keys, known := v.Freeze().Since(earlier)
		require.True(t, known)
		require.Equal(t, []kv.Key{entry.Key}, keys)
	}
	for name, earlier := range map[string]*view.View{"too old": first, "another view": view.New("").Freeze(), "none": nil} {
		_, known := v.Since(earlier)
		require.False(t, known, name)
	}
}
