package command

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

func (b *bench) allowList() (lines []string) {
	for _, entry := range b.Allowed() {
		lines = append(lines, entry.Node+" "+entry.Key)
	}
	return lines
}

func TestARevokedNodeKeepsItsSlotsUntilTheyAreReleased(t *testing.T) {
	b := newBench(t, "web")
	b.write(kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: "n1", Epoch: 1}))
	b.refuses(Remove("n1", "n2", "ann"), "is a live member")
	b.refuses(Revoke("n1", "n1", "ann"), "cannot lock itself out")
	require.Len(t, b.do(Revoke("n1", "n2", "ann")).Ops, 2)
	require.Equal(t, []string{"n1 ", "n2 key2"}, b.allowList())
	require.Empty(t, b.do(Revoke("n1", "n2", "ann")).Ops)
	b.refuses(Revoke("n2", "n1", "ann"), "n1 is not allowed itself")

	b.members(cluster.Evicted)
	b.refuses(Remove("n1", "n2", "ann"), "n1 may still be running web")
	b.write(kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: "n1", Epoch: 1, Released: cluster.ReleaseLost}))
	for _, op := range b.do(Remove("n1", "n2", "ann")).Ops {
		require.False(t, op.Writes() && op.Key.Under(kv.Members))
	}
	b.do(RestoreNode(cluster.Allowed{Node: "n1", Key: "key1"}, cluster.NodeIntent{}, "ann"))
	require.Equal(t, []string{"n2 key2"}, b.allowList())
}

func TestLoadingAnAllowList(t *testing.T) {
	b := newBench(t)
	n1, n2 := cluster.Allowed{Node: "n1", Key: "key1"}, cluster.Allowed{Node: "n2", Key: "key2"}
	n3 := cluster.Allowed{Node: "n3", Key: "key3"}
	require.Empty(t, b.do(LoadAllowList([]cluster.Allowed{n1, n2}, nil, "n1", "ann")).Ops)
	b.refuses(LoadAllowList([]cluster.Allowed{n3, n1}, nil, "n1", "ann"), "takes away the key of n2")
	b.refuses(LoadAllowList([]cluster.Allowed{n2}, []string{"n1"}, "n1", "ann"), "cannot lock itself out")
	b.refuses(LoadAllowList([]cluster.Allowed{{Node: "n1", Key: "new"}, n2}, []string{"n1"}, "n2", "ann"), "n1 is a live member")
	b.do(LoadAllowList([]cluster.Allowed{n3, n1}, []string{"n2"}, "n1", "ann"))
	require.Equal(t, []string{"n3 key3", "n1 key1", "n2 "}, b.allowList())

	b.do(RestoreNode(n2, cluster.NodeIntent{Frozen: true}, "ann"))
	require.Equal(t, []string{"n3 key3", "n1 key1", "n2 "}, b.allowList(), "a restore undoes no revocation")
	require.True(t, b.NodeIntent("n2").Frozen)
	b.do(RestoreNode(n2, cluster.NodeIntent{}, "ann"))
	require.True(t, b.NodeIntent("n2").Frozen, "nor a freeze")
}

func TestOnlyANewServiceTakesItsSavedIntent(t *testing.T) {
	b := newBench(t, "web")
	saved := cluster.Intent{ID: "saved", Home: "n2", Stopped: true, Frozen: true}
	b.do(Apply([]Edit{
		{Source: config.Source{Path: "web", Text: plainFile + "# saved\n"}, Replaces: plainFile, Saved: saved},
		{Source: config.Source{Path: "db", Text: plainFile, ID: saved.ID, Home: saved.Home}, Saved: saved},
	}, "ann"))
	db := b.Service("db").Intent
	require.Equal(t, saved, cluster.Intent{ID: db.ID, Home: db.Home, Stopped: db.Stopped, Frozen: db.Frozen})
	require.False(t, b.Service("web").Intent.Stopped)
	require.Contains(t, b.Service("web").Text, "# saved")
}
