package rebuild_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/rebuild"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

type records = map[kv.Key]cluster.Record

var (
	webSlot = kv.SlotKey("web", 0)
	n2      = kv.MemberKey("n2")
)

func member(name string, state cluster.MemberState, epoch cluster.Epoch) *cluster.Member {
	return &cluster.Member{
		Node: name, State: state, Epoch: epoch, Since: 1, Machine: "machine of " + name,
		Terms: cluster.Terms{Lease: cluster.Duration(3 * time.Second), Watchdog: cluster.Duration(time.Minute)},
	}
}

// copyAt is a view as of an index of a cluster in which n2 runs web, but for changes.
func copyAt(index uint64, changes records) *view.View {
	all := records{
		kv.IdentityKey:        &cluster.Identity{Format: cluster.Format, ID: "ours"},
		kv.MemberKey("n1"):    member("n1", cluster.Active, 1),
		n2:                    member("n2", cluster.Active, 1),
		kv.ChangeLogKey("n2"): &cluster.ChangeLog{Sequence: index},
		kv.FileKey("web"):     cluster.Text("[DEFAULT]\n"),
		kv.IntentKey("web"):   &cluster.Intent{Probe: 1},
		webSlot:               &cluster.Slot{Owner: "n2", Epoch: 1, Proof: spec.ProofWatchdog},
	}
	maps.Copy(all, changes)
	var entries []kv.Entry
	for _, key := range slices.Sorted(maps.Keys(all)) {
		entries = append(entries, kv.Entry{Key: key, Index: index, Record: all[key]})
	}
	return view.Restore("", entries)
}

func planOf(t *testing.T, views rebuild.Views, confirmedDown ...string) rebuild.Plan {
	t.Helper()
	plan, err := views.Plan(confirmedDown)
	require.NoError(t, err)
	return plan
}

func eviction(plan rebuild.Plan) *cluster.Eviction {
	found, _ := plan.Records[kv.EvictionKey("n2", 1)].(*cluster.Eviction)
	return found
}

func TestNewestCopyWinsAndEveryNodeMustLookAgain(t *testing.T) {
	moved := &cluster.Slot{Owner: "n1", Epoch: 1}
	newest := copyAt(20, records{
		webSlot: moved, kv.InstanceKey("web", "n1"): &cluster.Instance{}, kv.FenceLockKey("n2"): &cluster.FenceLock{},
	})
	plan := planOf(t, rebuild.Views{"n1": newest, "n2": copyAt(10, nil)})
	require.Equal(t, records{
		kv.MemberKey("n1"): member("n1", cluster.Active, 1), n2: member("n2", cluster.Active, 1),
		kv.FileKey("web"): cluster.Text("[DEFAULT]\n"), kv.IntentKey("web"): &cluster.Intent{Probe: 2}, webSlot: moved,
	}, plan.Records)
	require.Equal(t, cluster.Identity{Format: cluster.Format, ID: "ours", Generation: 1}, plan.Identity)
}

func TestLaterGenerationWinsOverAHigherIndex(t *testing.T) {
	rebuilt := copyAt(5, records{kv.IdentityKey: &cluster.Identity{ID: "ours", Generation: 1}})
	plan := planOf(t, rebuild.Views{"n1": copyAt(9000, nil), "n2": rebuilt})
	require.Contains(t, plan.Summary, "the copy on n2")
	require.EqualValues(t, 2, plan.Identity.Generation)
}

func TestSilentMemberMustBeConfirmedDown(t *testing.T) {
	alone := rebuild.Views{"n1": copyAt(10, nil)}
	require.Equal(t, []*cluster.Member{member("n2", cluster.Active, 1)}, alone.Missing())
	for confirmed, refusal := range map[string]string{"n1": "n1 is not down", "n7": "n7 has never been a member"} {
		_, err := alone.Plan([]string{"n2", confirmed})
		require.ErrorContains(t, err, refusal)
	}
	_, err := alone.Plan(nil)
	require.ErrorContains(t, err, "--confirm-down n2")

	plan := planOf(t, alone, "n2")
	require.Equal(t, member("n2", cluster.Evicted, 1), plan.Records[n2])
	require.Equal(t, spec.ProofOperator, eviction(plan).Proof)
}

func TestAnEvictionOutweighsTheEvictedNodesOwnView(t *testing.T) {
	fenced := &cluster.Eviction{Node: "n2", Epoch: 1, Proof: spec.ProofDevice}
	for proof, changes := range map[spec.Proof]records{
		spec.ProofLease:  {n2: member("n2", cluster.Evicted, 1)},
		spec.ProofDevice: {kv.EvictionKey("n2", 1): fenced},
	} {
		plan := planOf(t, rebuild.Views{"n1": copyAt(20, changes), "n2": copyAt(10, nil)})
		require.Equal(t, member("n2", cluster.Evicted, 1), plan.Records[n2])
		require.Equal(t, proof, eviction(plan).Proof)
	}
}

func TestANodeKnowsBestThatItHasBooted(t *testing.T) {
	booted := copyAt(10, records{kv.MemberKey("n1"): member("n1", cluster.Evicted, 1)})
	plan := planOf(t, rebuild.Views{"n1": booted, "n2": copyAt(10, nil)})
	require.Equal(t, spec.ProofLease, plan.Records[kv.EvictionKey("n1", 1)].(*cluster.Eviction).Proof)
}

func TestTermsAreThoseOfTheLatestHeartbeat(t *testing.T) {
	paused := member("n2", cluster.Active, 1)
	paused.Heartbeat, paused.Terms.Lease = 9, cluster.Duration(time.Minute)
	for name, views := range map[string]rebuild.Views{
		"only the node has seen it":  {"n1": copyAt(20, nil), "n2": copyAt(10, records{n2: paused})},
		"the node's disk is too old": {"n1": copyAt(20, records{n2: paused}), "n2": copyAt(10, nil)},
	} {
		require.Equal(t, paused, planOf(t, views).Records[n2], name)
	}
}

func TestSlotOfANodeThatHasSinceLeftGetsItsEviction(t *testing.T) {
	left := member("n2", cluster.Left, 1)
	plan := planOf(t, rebuild.Views{"n1": copyAt(10, records{n2: left})})
	require.Equal(t, left, plan.Records[n2])
	require.Equal(t, spec.ProofLease, eviction(plan).Proof)
}

func TestSlotOfAnEarlierEpochGetsItsEviction(t *testing.T) {
	back := member("n2", cluster.Active, 2)
	found := func() *cluster.Eviction {
		return eviction(planOf(t, rebuild.Views{"n1": copyAt(10, nil), "n2": copyAt(11, records{n2: back})}))
	}
	require.Equal(t, spec.ProofLease, found().Proof)
	require.Equal(t, back.Machine, found().Machine)

	back.Since = 2
	require.Empty(t, found().Proof, "another machine's arrival proves nothing")
	require.Empty(t, found().Machine)
}

// consul fails once it has taken a number of transactions, unless that is negative.
type consul struct {
	*sim.KV
	left int
}

var errGone = errors.New("no leader")

func (c *consul) Read(_ context.Context, prefixes []kv.Key, _ kv.Consistency) ([]kv.Entry, error) {
	return c.KV.Read(prefixes, c.Index()), nil
}

func (c *consul) Txn(_ context.Context, ops []kv.Op) (kv.Result, error) {
	if c.left == 0 {
		return kv.Result{}, errGone
	}
	c.left--
	result, _, err := c.KV.Txn(ops)
	return result, err
}

func holding(t *testing.T, content records) *consul {
	c := &consul{KV: sim.NewKV(), left: -1}
	for key, record := range content {
		_, err := c.Txn(t.Context(), []kv.Op{kv.Put(key, record)})
		require.NoError(t, err)
	}
	return c
}

func TestWriteThatIsCutShortLeavesTheSafeModeAndCanBeRepeated(t *testing.T) {
	many := records{}
	for i := range 2 * kv.MaxOps {
		many[kv.IntentKey(spec.Path(fmt.Sprint("s", i)))] = &cluster.Intent{}
	}
	plan := planOf(t, rebuild.Views{"n1": copyAt(10, many)}, "n2")
	wanted := maps.Clone(plan.Records)
	wanted[kv.IdentityKey] = &plan.Identity
	for taken := range 5 {
		c := holding(t, records{
			kv.IdentityKey: &cluster.Identity{ID: "ours"}, kv.SafeModeKey: &cluster.SafeMode{},
			kv.SlotKey("deleted", 0): &cluster.Slot{}, kv.MemberKey("n9"): &cluster.Member{}, kv.VoteKey("n1", "n2"): &cluster.Vote{},
		})
		c.left = taken
		require.ErrorIs(t, plan.Write(t.Context(), c, "n1", 1), errGone)
		require.NotNil(t, c.Get(kv.SafeModeKey).Record)

		c.left = -1
		require.NoError(t, plan.Write(t.Context(), c, "n1", 2))
		require.Equal(t, c.Index(), c.Get(kv.ChangeLogKey("n1")).Index)
		found := records{}
		for _, entry := range c.List("", c.Index()).Entries {
			found[entry.Key] = entry.Record
		}
		delete(found, kv.ChangeLogKey("n1"))
		delete(found, kv.LatestKey)
		delete(found, kv.ShardVersionKey("n1"))
		delete(found, kv.ChangesKey("n1", 1))
		require.Equal(t, wanted, found)
	}
}

func TestWriteLeavesOtherAndRebuiltClustersAlone(t *testing.T) {
	plan := planOf(t, rebuild.Views{"n1": copyAt(10, nil)}, "n2")
	for refusal, identity := range map[string]*cluster.Identity{"another cluster, theirs": {ID: "theirs"}, "rebuilt already": &plan.Identity} {
		c := holding(t, records{kv.IdentityKey: identity})
		before := c.Index()
		require.ErrorContains(t, plan.Write(t.Context(), c, "n1", 1), refusal)
		require.Equal(t, before, c.Index())
	}
}

func TestTheCopiesOfANodeThatIsDownAreRemembered(t *testing.T) {
	key := kv.InstanceKey("web", "n2")
	report := &cluster.Instance{Epoch: 1, Probe: 1, Copies: cluster.Copies{{Resource: "sync#1"}}}
	plan := planOf(t, rebuild.Views{"n1": copyAt(10, records{key: report})}, "n2")
	require.Equal(t, report, plan.Records[key])
}
