package view_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/core/store"
	"github.com/holdfast-ha/holdfast/core/view"
)

func TestPathsStaySortedAndEarlierListsUnchanged(t *testing.T) {
	t.Parallel()
	applied := func(path spec.Path) store.Entry {
		return store.Entry{Key: store.IntentKey(path), Index: 1, Record: &cluster.Intent{}}
	}
	v := view.New(t.TempDir())
	v.Apply(store.Update{Entries: []store.Entry{applied("web"), applied("db"), applied("mail")}})
	before := v.Paths()

	v.Apply(store.Update{Entries: []store.Entry{{Key: store.IntentKey("db")}, applied("nfs"), applied("cache")}})
	require.Equal(t, []spec.Path{"cache", "mail", "nfs", "web"}, v.Paths())
	require.Equal(t, []spec.Path{"db", "mail", "web"}, before)
}
