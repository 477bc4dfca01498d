package ocf

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestStatefulConforms(t *testing.T) {
	needStockAgents(t)
	conformance.Test(t, stage.Self, stage.Sample("app.ocf", "agent=Stateful", "promotable=true", "params=state="+t.TempDir()+"/state"))
}

// actor is a promotable agent that keeps its monitor's answer in a file, and notes its other actions.
// Before each, it reads the script ACTION.hook if there is one.
type actor struct {
	stage.Subject
	t   *testing.T
	dir string
}

func newActor(t *testing.T) actor { return newActorNamed(t, "actor") }

func newActorNamed(t *testing.T, name string) actor {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/"+name, []byte(`#!/bin/sh
cd "$(dirname "$0")"
[ "$1" != meta-data ] || exec echo '<resource-agent><actions>
	<action name="promote"/><action name="demote"/><action name="notify"/></actions></resource-agent>'
meta() { eval "echo \$OCF_RESKEY_CRM_meta_notify_$1"; }
case $1 in
monitor) exit "$(cat state)" ;;
notify) printf '%s ' "$(meta type)-$(meta operation)" ;;
*) printf '%s ' "$1" ;;
esac >>actions
[ ! -e "$1.hook" ] || . "./$1.hook"
case $1 in
start | demote) echo 0 >state; crm_master -v 5 ;;
promote) echo 8 >state ;;
stop) echo 7 >state; crm_master -D ;;
esac`), 0o755))
	a := actor{stage.Open(t, "app.ocf", "agent="+dir+"/"+name, "promotable=true", "stop_grace=1ms"), t, dir}
	a.Grant.Cluster = "c"
	a.Resource.Topology = sdk.Topology{Serial: 1, Cluster: "c", Members: []sdk.Member{{Node: "n1", Live: true}}}
	a.put("state", "7")
	return a
}

func (a actor) put(name, text string) {
	require.NoError(a.t, os.WriteFile(a.dir+"/"+name, []byte(text), 0o644))
}

// did lists the actions since it was last asked.
func (a actor) did() string {
	return stage.Sh(a.t, `touch "$1"; cat "$1"; rm "$1"`, a.dir+"/actions")
}

func (a actor) replica() sdk.Replica {
	found, err := a.ReadReplica()
	require.NoError(a.t, err)
	return found
}

// meet adds a node n2 that is down, and so is never waited for.
func (a actor) meet(report string) {
	t := &a.Resource.Topology
	t.Serial, t.Members = t.Serial+1, append(t.Members[:1], sdk.Member{Node: "n2", Facts: map[string]string{reportFact: report}})
}

// follow has n2 be the primary under a token.
func (a actor) follow(token string) error {
	a.lead(token)
	return a.Driver.Follow(a.t.Context(), a.Resource)
}

func (a actor) lead(token string) {
	a.meet(`{"role":"primary","promotion":{"id":"p` + token + `","cluster":"c","fencing_token":` + token + `}}`)
	t := &a.Resource.Topology
	t.Primary, t.Token, t.Promoted, t.Members[1].Live = "n2", uint64(token[0]-'0'), true, true
}

func (a actor) reboot() {
	require.NoError(a.t, os.RemoveAll(a.Resource.Places.RunDir))
	require.NoError(a.t, a.ReplaceDriver())
}

func TestActionsComeInPacemakersOrder(t *testing.T) {
	a := newActor(t)
	assert.Equal(t, "it is not running", a.replica().Unfit)
	require.NoError(t, a.Start())
	assert.Equal(t, "start post-start", a.did())
	assert.Empty(t, a.replica().Unfit)
	assert.EqualValues(t, 5, a.replica().Score)
	require.NoError(t, a.MakePrimary())
	assert.Equal(t, "pre-promote promote post-promote", a.did())
	require.NoError(t, a.Stop())
	assert.Equal(t, "pre-demote demote post-demote pre-stop stop", a.did())
}

func TestAReplicaHearsOfEachPromotionOnceAndNotOfOneBeforeItsStart(t *testing.T) {
	a := newActor(t)
	a.put("start.hook", `meta master_uname >told`)
	a.lead("2")
	require.NoError(t, a.Start())
	assert.Equal(t, "n2", stage.Sh(t, `cat "$1"`, a.dir+"/told"))
	require.NoError(t, a.follow("2"))
	assert.Equal(t, "start post-start", a.did())
	for range 2 {
		require.NoError(t, a.follow("3"))
	}
	assert.Equal(t, "post-demote pre-promote post-promote", a.did())
	assert.True(t, a.replica().Streaming)
}

func TestAReplicaGetsPrePromoteOnceEvenIfItStartsTooLateForTheNotice(t *testing.T) {
	for _, inTime := range []bool{false, true} {
		a := newActor(t)
		a.meet("{}")
		require.NoError(t, a.Start())
		a.did()
		if inTime {
			driver, r := a.Driver, a.Resource
			go func() { _ = driver.WatchReplica(t.Context(), r, func() {}) }()
			a.Resource.Topology.Members = slices.Clone(r.Topology.Members)
			a.meet(`{"notice":{"id":"x","action":"promote","plan":{"promote":"n2"}}}`)
			a.Resource.Topology.Primary, a.Resource.Topology.Members[1].Live = "n2", true
			heard := func() bool { return strings.Contains(a.replica().Facts[reportFact], `"heard":"x"`) }
			require.Eventually(t, heard, time.Minute, 10*time.Millisecond)
			a.Resource.Topology.Members = slices.Clone(a.Resource.Topology.Members)
		}
		require.NoError(t, a.follow("2"))
		assert.Equal(t, "pre-promote post-promote", strings.TrimSpace(strings.ReplaceAll(a.did()+" ", "post-start ", "")))
	}
}

func TestAReplicaHearsOfAPrimaryThatIsPromotedAgainInPlace(t *testing.T) {
	a := newActor(t)
	a.lead("2")
	require.NoError(t, a.Start())
	require.NoError(t, a.follow("2"))
	a.did()
	driver, r := a.Driver, a.Resource
	go func() { _ = driver.WatchReplica(t.Context(), r, func() {}) }()
	a.Resource.Topology.Members = slices.Clone(r.Topology.Members)
	a.meet(`{"role":"primary","promotion":{"id":"again","cluster":"c","fencing_token":2}}`)
	a.Resource.Topology.Members[1].Live = true
	require.Eventually(t, func() bool { return a.replica().Streaming }, time.Minute, 10*time.Millisecond)
	assert.Equal(t, "post-demote pre-promote post-promote", a.did())
}

func TestAStatusDoesNotWaitForAStart(t *testing.T) {
	a := newActor(t)
	a.put("start.hook", "touch starting; until [ -e answered ]; do sleep 0.02; done")
	started := make(chan error)
	driver, r := a.Driver, a.Resource
	go func() { started <- a.Start() }()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.FileExists(t, a.dir+"/starting") }, time.Minute, 10*time.Millisecond)
	status, err := driver.Status(t.Context(), r) // without a deadline
	require.NoError(t, err)
	assert.Equal(t, sdk.Down, status.State)
	a.put("answered", "")
	require.NoError(t, <-started)
}

func TestACrashedRedisPrimaryStaysDownWhileAReplicaHasItsData(t *testing.T) {
	a := newActorNamed(t, "redis")
	promote := func() {
		a.meet("{}")
		require.NoError(t, a.Start())
		require.NoError(t, a.MakePrimary())
		var own report
		require.NoError(t, json.Unmarshal([]byte(a.replica().Facts[reportFact]), &own))
		a.meet(`{"role":"replica","holds":"` + own.Promotion.ID + `"}`)
		a.Resource.Topology.Members[1].Live = true
	}
	promote()
	require.NoError(t, a.Stop())
	require.NoError(t, a.Start(), "a clean stop saves the data")

	promote()
	a.put("state", "7")
	a.reboot()
	err := a.Start()
	require.ErrorContains(t, err, "n2 still has in memory")
	assert.True(t, sdk.IsCondition(err))
	a.meet(`{"role":"replica"}`) // it has been restarted too
	a.Resource.Topology.Members[1].Live = true
	require.NoError(t, a.Start())
}

func TestARedisReplicaThatStartsAfterItsPrimaryWasLostGivesWayToOneThatRanOn(t *testing.T) {
	a := newActorNamed(t, "redis")
	a.meet(`{"role":"primary","promotion":{"id":"lost","cluster":"c","fencing_token":2}}`)
	topology := &a.Resource.Topology
	topology.Members = append(topology.Members,
		sdk.Member{Node: "n3", Live: true, Facts: map[string]string{reportFact: `{"role":"replica","holds":"lost"}`}})
	require.NoError(t, a.Start())
	assert.Equal(t, "n3 has later data in memory", a.replica().Unfit)
	topology.Members[2].Live = false
	assert.Empty(t, a.replica().Unfit)
}

func TestOnlyThePrimaryKeepsAScoreFromMariaDBsElection(t *testing.T) {
	a := newActorNamed(t, "mariadb")
	a.meet("{}")
	require.NoError(t, a.Start())
	require.Empty(t, a.replica().Unfit)
	require.NoError(t, a.follow("2"))
	assert.Equal(t, "its agent has given it no promotion score", a.replica().Unfit)
	a.meet("{}")
	require.NoError(t, a.MakePrimary())
	assert.EqualValues(t, 100, a.replica().Score)
}

func TestAPrimaryThatCannotBeDemotedIsStoppedOrTheDemotionFails(t *testing.T) {
	a := newActor(t)
	require.NoError(t, a.Start())
	require.NoError(t, a.MakePrimary())
	a.put("demote.hook", "exit 0")
	a.put("stop.hook", "exit 0")
	require.Error(t, a.Demote())
	a.put("stop.hook", "")
	urgent, _ := sdk.WithStop(t.Context(), true)
	require.NoError(t, a.Driver.Demote(urgent, a.Resource))
	assert.Equal(t, sdk.Down, a.Is().State)
}

func TestAPromotionThatIsDeclinedForABetterNodeIsNoFailure(t *testing.T) {
	a := newActor(t)
	require.NoError(t, a.Start())
	a.put("promote.hook", "exit 1")
	err := a.MakePrimary()
	require.Error(t, err)
	assert.False(t, sdk.IsCondition(err))

	a.meet(`{"boot":"b","role":"replica"}`)
	a.Resource.Topology.Members[1].Live = true
	a.put("promote.hook", "crm_master -N n2 -v 1000; exit 1")
	// The other node answers the notice as soon as it is given.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	driver, r := a.Driver, a.Resource
	go func() {
		_ = driver.WatchReplica(ctx, r, func() {
			found, _ := driver.ReadReplica(ctx, r)
			if _, rest, given := strings.Cut(found.Facts[reportFact], `"notice":{"id":"`); given {
				r.Topology.Serial, r.Topology.Primary = 100, "n1"
				heard := map[string]string{reportFact: `{"boot":"b","role":"replica","heard":"` + rest[:8] + `"}`}
				r.Topology.Members = []sdk.Member{{Node: "n1", Live: true}, {Node: "n2", Live: true, Facts: heard}}
				_ = driver.Inform(ctx, r)
			}
		})
	}()
	assert.True(t, sdk.IsCondition(a.MakePrimary()))
	assert.False(t, a.Is().Primary)
}

func TestACrashedPrimaryIsRecoveredOnlyIfNoOtherHasTakenOver(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		a := newActor(t)
		require.NoError(t, a.Start())
		require.NoError(t, a.MakePrimary())
		a.put("state", "9")
		a.reboot()
		// As pgsqlms does.
		a.put("notify.hook", `[ "$(meta type)-$(meta operation)-$(meta promote_uname)" != pre-demote-n1 ] || echo 8 >state`)
		for _, action := range []string{"demote", "stop"} {
			a.put(action+".hook", `[ "$(cat state)" != 9 ] || exit 1`)
		}
		found := a.Is()
		assert.Equal(t, sdk.Status{State: sdk.Down, Detail: found.Detail}, found, "it must not hold up the other nodes")
		if replaced {
			a.lead("2")
			assert.ErrorContains(t, a.Start(), "it crashed as the primary")
			assert.NoError(t, a.Stop())
		} else {
			require.NoError(t, a.Start())
			assert.Equal(t, sdk.Status{State: sdk.Up}, a.Is())
		}
	}
}

func TestAFailedPrimaryWhoseProcessesAreUnknownIsRecoveredSoThatItCanBeDemoted(t *testing.T) {
	a := newActor(t)
	a.put("state", "8")
	a.Grant.Adopt, a.Resource.Topology.Primary = true, "n1"
	require.NoError(t, a.MakePrimary())
	a.put("state", "9")
	a.put("notify.hook", `[ "$(meta type)-$(meta operation)-$(meta promote_uname)" != pre-demote-n1 ] || echo 8 >state`)
	for _, action := range []string{"demote", "stop"} {
		a.put(action+".hook", `[ "$(cat state)" != 9 ] || exit 1`)
	}
	assert.Equal(t, sdk.Warn, a.Is().State)
	require.NoError(t, a.Demote())
	assert.Equal(t, sdk.Status{State: sdk.Up}, a.Is())
}

func TestAForeignPrimaryIsLeftAloneUntilItIsAdopted(t *testing.T) {
	a := newActor(t)
	a.put("state", "8")
	require.NoError(t, a.Start())
	require.ErrorContains(t, a.MakePrimary(), "holdfast did not start it")
	require.NoError(t, a.Demote())
	require.NoError(t, a.Stop())
	assert.Empty(t, a.did())
	assert.Equal(t, sdk.Status{State: sdk.Up, Primary: true, Foreign: true}, a.Is())
	a.Grant.Adopt = true
	require.NoError(t, a.MakePrimary())
	assert.Equal(t, "promote", a.did())
	assert.Equal(t, sdk.Status{State: sdk.Up, Primary: true}, a.Is())
}

func TestAReplicaThatIsPromotedByHandHasFailed(t *testing.T) {
	a := newActor(t)
	require.NoError(t, a.Start())
	a.put("state", "8")
	assert.Equal(t, sdk.Warn, a.Is().State)
	require.NoError(t, a.Start())
	assert.Equal(t, sdk.Status{State: sdk.Up}, a.Is())
}

func TestAnAgentFindsOnlyStandInsForPacemakersCommands(t *testing.T) {
	a := newActor(t)
	a.put("start.hook", `for name in crm_attribute crm_mon cibadmin pacemakerd stonith_admin crm pcs; do
		readlink -f "$(command -v $name)" "$HA_SBIN_DIR/$name"; done | sort -u >found
		readlink -f "$HA_SBIN_DIR/chroot" >other`)
	require.NoError(t, a.Start())
	self, err := os.Executable()
	require.NoError(t, err)
	assert.Equal(t, self, stage.Sh(t, `cat "$1"`, a.dir+"/found"))
	assert.Equal(t, stage.Sh(t, "readlink -f /usr/sbin/chroot"), stage.Sh(t, `cat "$1"`, a.dir+"/other"))

	assert.Empty(t, a.Problems(true))
	stage.Sh(t, `echo '# /usr/sbin/crm_mon
		NODE=$(/usr/sbin/crm_node -n)' >>"$1"`, a.dir+"/actor")
	assert.Equal(t, "agent: actor runs /usr/sbin/crm_node by that path, where holdfast cannot stand in for Pacemaker", a.Problems(true))
}

func TestPromotableNeedsAnAgentThatCanBe(t *testing.T) {
	needStockAgents(t)
	for pairs, want := range map[string]string{
		"agent=Dummy":                    "promotable: Dummy has no promote and demote actions",
		"agent=galera":                   "galera is promoted on several nodes at once",
		"agent=Stateful user=nobody":     "user: a promotable agent runs as root",
		"agent=Stateful unpromoted=true": "unpromoted: cannot be set with promotable",
	} {
		assert.Contains(t, stage.Open(t, "app.ocf", strings.Fields(pairs+" promotable=true")...).Problems(true), want)
	}
}
