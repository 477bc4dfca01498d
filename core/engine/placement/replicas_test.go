package placement

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// replicated is five nodes, of which the first three keep db. n1 is its primary, and each replica is at position 100.
type replicated struct {
	*world
	db *Service
}

func newReplicated(replication sdk.Replication, confirming ...string) replicated {
	policy := &spec.Policy{
		Nodes: []string{"n1", "n2", "n3"}, Topology: spec.Failover, Orchestrate: spec.OrchestrateHA, Placement: spec.PlaceNodesOrder,
	}
	db := &Service{Path: "db", Policy: policy, Intent: cluster.Intent{Probe: 1}, Instances: map[string]*cluster.Instance{}}
	input := &Input{Cluster: "c", Services: []*Service{db}}
	for i := range 5 {
		input.Nodes = append(input.Nodes, Node{Name: fmt.Sprint("n", i+1), State: cluster.Active, Epoch: 1})
	}
	for _, node := range policy.Nodes {
		found := sdk.Replica{State: sdk.CopyWhole, Role: sdk.RoleReplica, Streaming: true}
		found.Version = sdk.Version{Cluster: "c", Token: 7, Position: 100}
		db.Instances[node] = &cluster.Instance{
			Epoch: 1, Probe: 1, Phase: cluster.Idle, Avail: spec.StandbyUp, Proof: spec.ProofLease,
			Replicas: cluster.Replicas{{Resource: "app#1", Replication: replication, Replica: found}},
		}
	}
	record := cluster.Primary{Resource: "app#1", Node: "n1", Token: 7, Replication: replication, Confirming: confirming}
	db.Slots = []*cluster.Slot{{Owner: "n1", Epoch: 1, Token: 7, Proof: spec.ProofLease, Primaries: cluster.Primaries{record}}}
	db.run(db.Slots[0])
	return replicated{&world{Input: input, token: 7}, db}
}

func (r replicated) replica(node string) *cluster.Replica { return &r.db.Instances[node].Replicas[0] }

// lose evicts nodes, and has the others read their replicas.
func (r replicated) lose(nodes ...string) {
	for _, node := range r.db.Policy.Nodes {
		if slices.Contains(nodes, node) {
			r.evict(r.node(node), spec.ProofLease)
		} else {
			r.replica(node).After = 7
		}
	}
}

func (r replicated) why() string { return Explain(r.Input, "db").Why }

func TestAReplicaCountsOnlyOnceItHasBeenDetachedAndRead(t *testing.T) {
	r := newReplicated(sdk.Synchronous, "n2", "n3")
	r.lose("n1")
	r.replica("n3").After = 0
	assert.Equal(t, "it is down: the copy of its data has yet to be read on n3", r.why())
	r.replica("n3").After, r.replica("n3").Version.Position = 7, 101
	assert.Contains(t, r.why(), "it starts on n3")
	assert.Contains(t, Explain(r.Input, "db").Nodes, Verdict{
		Node: "n2", Rule: RuleCopy, Reason: "n2 is behind n3 in app#1", Remedy: "holdfast start db --to n2 --accept-data-loss",
	})
}

func TestAHigherPositionUnderAnEarlierPrimaryIsWorthless(t *testing.T) {
	r := newReplicated(sdk.Synchronous, "n3")
	r.replica("n2").Version = sdk.Version{Cluster: "c", Token: 5, Position: 900}
	r.lose("n1")
	assert.Contains(t, r.why(), "it starts on n3")
}

func TestOnlyAnOperatorGivesUpCommitsThatMayBeOnANodeThatIsDown(t *testing.T) {
	r := newReplicated(sdk.Synchronous, "n2", "n3")
	r.lose("n1", "n3")
	const loss = "n2 may lack commits of app#1 that are on n1 (down) or n3 (down)"
	assert.Contains(t, r.why(), loss)
	assert.Equal(t, "holdfast start db --to n2 --accept-data-loss", Explain(r.Input, "db").Decision.Wait.Remedy)
	assert.Equal(t, loss, DataLoss(r.Input, "db", "n2"))

	r.db.Intent.Request = &cluster.Request{ID: 1, Kind: cluster.RequestStart, To: "n2", Before: 7, AcceptDataLoss: true}
	assert.Contains(t, r.why(), "it starts on n2")
}

func TestAsynchronousReplicationNeedsOneReplicaThatWasInSync(t *testing.T) {
	r := newReplicated(sdk.Asynchronous, "n2", "n3")
	r.lose("n1", "n3")
	assert.Contains(t, r.why(), "it starts on n2")

	r = newReplicated(sdk.Asynchronous, "n3")
	r.lose("n1", "n3")
	assert.Contains(t, r.why(), "n2 may lack commits")
}

func TestTheNextPrimaryIsConfirmedByThoseThatCanFollowAtOnce(t *testing.T) {
	r := newReplicated(sdk.Synchronous, "n2", "n3")
	r.lose("n1")
	r.replica("n3").Version.Position = 90
	record, refusal := Succeed(r.Input, r.db, "n2", "app#1", 9)
	assert.Empty(t, refusal)
	assert.Equal(t, cluster.Primary{
		Resource: "app#1", Node: "n2", Token: 9, Replication: sdk.Synchronous, Confirming: []string{"n3"},
		Base: sdk.Version{Cluster: "c", Token: 7, Position: 100},
	}, record)
}

func TestTheHighestScoreIsPromoted(t *testing.T) {
	r := newReplicated(sdk.Scored)
	r.lose("n1")
	r.replica("n2").Score, r.replica("n3").Score = 5, 10
	assert.Equal(t, "it starts on n3: n1 was lost; n3 has a higher promotion score than n2 (10 against 5)", r.why())
	r.replica("n3").Unfit = "it has no score"
	assert.Contains(t, r.why(), "it starts on n2")
}

func TestASlowReplicaIsNotGivenUpAndHoldsNoOtherUp(t *testing.T) {
	r := newReplicated(sdk.Scored)
	r.lose("n1")
	for _, node := range []string{"n2", "n3"} {
		r.replica(node).Slow, r.replica(node).Unfit = true, "it is not running"
	}
	wait := Explain(r.Input, "db").Decision.Wait
	assert.False(t, wait.Stuck)
	assert.Empty(t, wait.Remedy)
	r.replica("n3").Slow, r.replica("n3").Unfit = false, ""
	assert.Contains(t, r.why(), "it starts on n3")
}

func TestDataWithoutARecordStartsOnTheFurthestCopyOfAll(t *testing.T) {
	r := newReplicated(sdk.Synchronous)
	r.db.Slots = nil
	r.db.rest("n1")
	r.replica("n3").Version.Token = 8
	assert.Contains(t, r.why(), "it starts on n3")
	r.evict(r.node("n2"), spec.ProofLease)
	assert.Contains(t, r.why(), "n1 may lack commits of app#1 that are on n2 (down); likewise n3")
}

func TestAForecastKnowsWhetherAFailoverWouldSucceedNow(t *testing.T) {
	for _, c := range []struct {
		confirming, fail, drain, runsOn []string
	}{
		{confirming: []string{"n2", "n3"}, fail: []string{"n1"}, runsOn: []string{"n2"}},
		{confirming: []string{"n3"}, fail: []string{"n1"}, runsOn: []string{"n3"}},
		{confirming: []string{"n3"}, drain: []string{"n1"}, runsOn: []string{"n3"}},
		{confirming: []string{"n2", "n3"}, fail: []string{"n1", "n3"}},
		{fail: []string{"n1"}},
		{drain: []string{"n1"}},
	} {
		forecast := Simulate(newReplicated(sdk.Synchronous, c.confirming...).Input, Change{Fail: c.fail, Drain: c.drain})
		assert.ElementsMatch(t, c.runsOn, forecast.Services[0].RunningOn, "%+v", c)
		require.Equal(t, c.runsOn == nil, len(forecast.Unmet) == 1, "%+v", c)
	}
}

// deleted leaves the copies without a record.
func (r replicated) deleted() replicated {
	r.db.Slots = nil
	r.db.rest("n1")
	return r
}

func TestDataWithoutARecordWaitsForANodeThatCannotReadItsCopy(t *testing.T) {
	r := newReplicated(sdk.Synchronous).deleted()
	r.db.Instances["n3"].Replicas, r.db.Instances["n3"].Unfit = nil, "no such driver"
	assert.Contains(t, r.why(), "n1 may lack commits of app#1 that are on n3")
	r.db.Instances["n3"].Unfit = "" // as where the resource is disabled
	assert.Contains(t, r.why(), "it starts on n1")
}

func TestDataOfAnEarlierClusterWaitsForTheNodesThatHaveYetToJoin(t *testing.T) {
	r := newReplicated(sdk.Synchronous).deleted()
	r.node("n3").State = ""
	delete(r.db.Instances, "n3")
	assert.Contains(t, r.why(), "it starts on n1")
	r.Cluster = "founded anew"
	assert.Contains(t, r.why(), "n1 may lack commits of app#1 that are on n3")
}

func TestAPrimaryThatIsBehindItsReplicaIsNotBelieved(t *testing.T) {
	r := newReplicated(sdk.Synchronous, "n2", "n3")
	r.lose("n3")
	r.db.rest("n1")
	r.db.Slots[0].Released, r.replica("n2").Version.Position = cluster.ReleaseLost, 101
	assert.Contains(t, r.why(), "may lack commits of app#1 that are on n3 (down)")
}

func TestTwoOwnersOfWhatWasAFlexServiceAreNotBothPromoted(t *testing.T) {
	r := newReplicated(sdk.Scored)
	first, second := r.db.Slots[0], &cluster.Slot{Number: 1, Owner: "n2", Epoch: 1, Token: 8}
	first.Primaries, r.db.Slots = nil, append(r.db.Slots, second)
	for _, slot := range r.db.Slots {
		record, _ := Succeed(r.Input, r.db, slot.Owner, "app#1", slot.Token)
		assert.Zero(t, record)
	}

	second.Released = cluster.ReleaseStopped
	record, _ := Succeed(r.Input, r.db, "n1", "app#1", first.Token)
	first.Primaries = first.Primaries.With(record)
	found, ended := r.PrimaryOf(r.db, "app#1")
	require.NotNil(t, found)
	assert.Equal(t, "n1", found.Node)
	assert.False(t, ended)
}

func TestAdoptionPromotesNothingUnaskedThatMayHaveAPrimaryElsewhere(t *testing.T) {
	r := newReplicated(sdk.Synchronous).deleted()
	r.db.Intent.Request = &cluster.Request{ID: 1, Kind: cluster.RequestStart, Adopt: true}
	r.replica("n1").Replica = sdk.Replica{State: sdk.CopyWhole, Role: sdk.RoleStopped, Foreign: true}
	r.replica("n2").Replica, r.replica("n3").Replica = sdk.Replica{State: sdk.CopyBlank}, sdk.Replica{State: sdk.CopyBlank}
	assert.Contains(t, r.why(), "it starts on n1")

	r.replica("n1").Role = sdk.RoleReplica
	assert.Contains(t, r.why(), "n1 has data of app#1 that holdfast did not make")

	r.replica("n1").Role = sdk.RoleStopped
	r.evict(r.node("n3"), spec.ProofLease)
	delete(r.db.Instances, "n3")
	assert.Contains(t, r.why(), "n1 has data of app#1 that holdfast did not make")
}

func TestAnAdoptionThatHasFailedCanBeTriedAgain(t *testing.T) {
	r := newReplicated(sdk.Synchronous)
	r.db.rest("n1")
	r.db.Slots[0].Released = cluster.ReleaseFailed
	r.lose()
	for _, node := range r.db.Policy.Nodes {
		r.replica(node).Replica = sdk.Replica{State: sdk.CopyWhole, Role: sdk.RoleStopped, Foreign: true}
	}
	r.db.Intent.Request = &cluster.Request{ID: 1, Kind: cluster.RequestStart, To: "n1", Before: 7, Adopt: true}
	assert.Contains(t, r.why(), "it starts on n1")
}

func TestAnOwnerThatIsGivenADatabaseWaitsForTheOthersAndNotForItself(t *testing.T) {
	r := newReplicated(sdk.Synchronous)
	r.db.Slots[0].Primaries, r.db.Intent.Probe, r.db.Instances["n2"].Probe = nil, 2, 2
	record, refusal := Succeed(r.Input, r.db, "n1", "app#1", 7)
	assert.Zero(t, record)
	assert.Empty(t, refusal)

	r.db.Instances["n3"].Probe = 2
	record, _ = Succeed(r.Input, r.db, "n1", "app#1", 7)
	assert.Equal(t, "n1", record.Node)
}

func TestAPrimaryThatHasLostCommitsIsNotSaidToHoldThem(t *testing.T) {
	r := newReplicated(sdk.Synchronous)
	r.db.Slots[0].Primaries[0].Base = sdk.Version{Cluster: "c", Token: 7, Position: 200}
	r.lose()
	r.db.rest("n1")
	r.db.Slots[0].Released = cluster.ReleaseLost
	assert.Equal(t, "n1 may lack commits of app#1 that it once had", DataLoss(r.Input, "db", "n1"))
}
