package runner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

func newReplicaBench(steps string) *bench {
	in := instanceOf(steps)
	replications := map[string]*Replication{}
	for i := range in.Resources {
		in.Resources[i].Replication = sdk.Synchronous
		replications[in.Resources[i].ID] = &Replication{}
	}
	b := newBench(in)
	b.want.Mode, b.want.Replications = Passive, replications
	return b
}

func TestAReplicaIsDetachedAgainFromAPrimaryWhoseEndWasTakenBack(t *testing.T) {
	b := newReplicaBench("app#1")
	ended := &Replication{Ended: 7}
	b.want.Replications["app#1"] = ended
	assert.Contains(t, b.pass(0), "detach app#1")

	b.want.Replications["app#1"] = &Replication{Topology: sdk.Topology{Primary: "n1", Token: 7, Promoted: true}, MayFollow: true}
	b.pass(0)
	assert.Zero(t, b.report().Replicas[0].After)

	b.want.Replications["app#1"] = ended
	assert.Contains(t, b.pass(0), "detach app#1")
	assert.Equal(t, ended.Ended, b.report().Replicas[0].After)
}

func TestOnlyANodeThatCouldTakeAllOverConfirmsCommits(t *testing.T) {
	both, n2, n3 := []string{"n2", "n3"}, []string{"n2"}, []string{"n3"}
	for name, c := range map[string]struct {
		resources         string
		heirs             []string
		inSync            [][]string
		confirming, spare []string
	}{
		"each could":                      {"app#1", both, [][]string{both}, both, nil},
		"one could":                       {"app#1", n3, [][]string{both}, n3, n2},
		"none could":                      {"app#1", nil, [][]string{both}, both, nil},
		"the one that could is missing":   {"app#1", n3, [][]string{n2}, both, nil},
		"two resources":                   {"app#1 app#2", both, [][]string{both, both}, n2, n3},
		"one is behind in the other":      {"app#1 app#2", both, [][]string{both, n3}, n3, n2},
		"no node is in sync with the two": {"app#1 app#2", both, [][]string{both, nil}, both, nil},
	} {
		b := newReplicaBench(c.resources)
		b.Runner.want = b.want
		for i, id := range b.Promotable() {
			*b.want.Replications[id] = Replication{Record: &cluster.Primary{Confirming: both}, Heirs: c.heirs}
			for _, node := range c.inSync[i] {
				b.replicaOf(id).Followers = append(b.replicaOf(id).Followers, sdk.Follower{Node: node, InSync: true})
			}
		}
		confirming, spare := b.divide(both, b.replicaOf("app#1"), b.want.Replications["app#1"])
		assert.Equal(t, c.confirming, confirming, name)
		assert.Equal(t, c.spare, spare, name)
	}
}

func TestAReplicaIsReportedAsSlowWhileItsStartGoesOn(t *testing.T) {
	b := newReplicaBench("app#1")
	b.hangs["start app#1"] = true
	b.pass(0)
	assert.True(t, b.report().Replicas[0].Starting)
	b.pass(copyOverdue)
	assert.False(t, b.report().Replicas[0].Starting)
	assert.True(t, b.report().Replicas[0].Slow)
}

func TestAChangeLeftFromAnEarlierSlotDoesNotHideARefusal(t *testing.T) {
	b := newReplicaBench("app#1")
	b.pass(0)
	b.replicaOf("app#1").confirmation = confirmation{token: 7, stage: widening}
	b.want.Replications["app#1"].Refusal = "n1 is behind n3"
	role := *b.units[0].Resource
	role.Primary = true
	assert.False(t, b.awaitsReplica(&unit{Resource: &role}))
}
