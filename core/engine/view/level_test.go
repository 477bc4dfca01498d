package view_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func identityAt(level spec.Level, index uint64) kv.Entry {
	return kv.Entry{Key: kv.IdentityKey, Index: index, Record: &cluster.Identity{Format: level, ID: "ours"}}
}

// halfUpgraded is a cluster at level 1 in which n1 runs this build, and n2 is as given.
func halfUpgraded(n2 *cluster.Member, allowed *cluster.Allowed) *view.View {
	entries := []kv.Entry{
		identityAt(spec.Level1, 7),
		{Key: kv.MemberKey("n1"), Index: 8, Record: &cluster.Member{Node: "n1", State: cluster.Active, Level: spec.BuildLevel}},
		{Key: kv.AllowedKey("n1"), Index: 9, Record: &cluster.Allowed{Node: "n1", Key: "first"}},
	}
	if n2 != nil {
		n2.Node = "n2"
		entries = append(entries, kv.Entry{Key: kv.MemberKey("n2"), Index: 10, Record: n2})
	}
	if allowed != nil {
		allowed.Node = "n2"
		entries = append(entries, kv.Entry{Key: kv.AllowedKey("n2"), Index: 11, Record: allowed})
	}
	return view.Restore("", entries)
}

func TestLevelWaitsForEveryOldMemberThatRunsOrMayComeBack(t *testing.T) {
	t.Parallel()
	const refusal = "fabric needs feature level 2, and the cluster is at 1; upgrade holdfast on n2"
	const down = "; n2 is down, so start its agent or run `holdfast node remove n2`"
	for name, c := range map[string]struct {
		state     cluster.MemberState
		key, want string
	}{
		"running":             {cluster.Active, "second", refusal},
		"revoked but running": {cluster.Active, "", refusal},
		"evicted":             {cluster.Evicted, "second", refusal + down},
		"shut down":           {cluster.Left, "second", refusal + down},
	} {
		v := halfUpgraded(&cluster.Member{State: c.state}, &cluster.Allowed{Key: c.key})
		require.Nil(t, v.RaiseLevel(), name)
		require.EqualError(t, v.Require(spec.Level2, "fabric"), c.want, name)
		require.NoError(t, v.Require(spec.Level1, "start"), name)
	}
}

func TestLevelRisesOnceNoOldMemberCanComeBack(t *testing.T) {
	t.Parallel()
	for name, v := range map[string]*view.View{
		"upgraded":          halfUpgraded(&cluster.Member{State: cluster.Active, Level: spec.BuildLevel}, &cluster.Allowed{Key: "second"}),
		"upgraded and down": halfUpgraded(&cluster.Member{State: cluster.Left, Level: spec.BuildLevel}, &cluster.Allowed{Key: "second"}),
		"a later build":     halfUpgraded(&cluster.Member{State: cluster.Active, Level: spec.BuildLevel + 1}, &cluster.Allowed{Key: "second"}),
		"removed":           halfUpgraded(&cluster.Member{State: cluster.Evicted}, nil),
		"revoked and down":  halfUpgraded(&cluster.Member{State: cluster.Evicted}, &cluster.Allowed{}),
		"never joined":      halfUpgraded(nil, &cluster.Allowed{Key: "second"}),
	} {
		// Only the stored level keeps an old build out, so nothing is allowed before it has risen.
		require.ErrorContains(t, v.Require(spec.Level2, "fabric"), "try again in a moment", name)
		raised := identityAt(spec.BuildLevel, 12)
		require.Equal(t, []kv.Op{identityAt(spec.Level1, 7).Replace(raised.Record)}, v.RaiseLevel(), name)

		require.True(t, v.SetLive(v.Live.With(view.ReadLive([]kv.Entry{raised}))), name)
		require.NoError(t, v.Require(spec.Level2, "fabric"), name)
		require.Nil(t, v.RaiseLevel(), name)
	}
}

func TestLevelThatFallsMeansARestoredConsul(t *testing.T) {
	t.Parallel()
	before, after := view.ReadLive([]kv.Entry{identityAt(spec.Level1, 7)}), view.ReadLive([]kv.Entry{identityAt(spec.Level2, 12)})
	require.True(t, after.Follows(&before))
	require.False(t, before.Follows(&after))
	require.Equal(t, spec.Level2, after.With(before).Identity.Format, "a late answer takes nothing back")
}
