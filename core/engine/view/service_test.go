package view_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestPathsStaySortedAndEarlierListsUnchanged(t *testing.T) {
	t.Parallel()
	applied := func(path spec.Path) kv.Entry {
		return kv.Entry{Key: kv.IntentKey(path), Index: 1, Record: &cluster.Intent{}}
	}
	v := view.New(t.TempDir())
	v.Apply(kv.Update{Entries: []kv.Entry{applied("web"), applied("db"), applied("mail")}})
	before := v.Paths()

	v.Apply(kv.Update{Entries: []kv.Entry{{Key: kv.IntentKey("db")}, applied("nfs"), applied("cache")}})
	require.Equal(t, []spec.Path{"cache", "mail", "nfs", "web"}, v.Paths())
	require.Equal(t, []spec.Path{"db", "mail", "web"}, before)
}
