package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// pairWith is the scene as a redundant pair, after a change.
func pairWith(change func(*scene)) Cluster {
	s := newScene()
	s.owner.Terms = cluster.Terms{Partner: cluster.Partner{Node: "n2", Epoch: 1, Ready: true}}
	standby := *s.owner
	standby.Node, standby.Terms.Partner.Node = "n2", "n1"
	change(s)
	s.records[kv.IdentityKey], s.records[kv.MemberKey("n1")], s.records[kv.MemberKey("n2")] =
		&cluster.Identity{Format: spec.Level2}, s.owner, &standby
	var entries []kv.Entry
	for key, record := range s.records {
		entries = append(entries, kv.Entry{Key: key, Index: 1, Record: record})
	}
	return Capture(view.Restore("/state", entries))
}

func TestAPairIsRedundantOnlyWhileEachNodeIsReadyForTheOther(t *testing.T) {
	agent, both := Agent{Node: "n2", Member: true, ManagedConsul: true}, []string{"n1", "n2"}
	for name, test := range map[string]struct {
		change func(*scene)
		want   Pair
	}{
		"both are ready":     {func(*scene) {}, Pair{State: PairRedundant, Nodes: both}},
		"one is not":         {func(s *scene) { s.owner.Terms.Partner.Ready = false }, Pair{State: PairForming, Nodes: both}},
		"one has a new life": {func(s *scene) { s.owner.Epoch++ }, Pair{State: PairForming, Nodes: both}},
		"one is drained": {
			func(s *scene) { s.asked.Drained, s.owner.Terms = true, cluster.Terms{} }, Pair{State: PairAlone, Nodes: both, Away: both[:1]},
		},
		"one has left": {func(s *scene) { s.owner.State = cluster.Left }, Pair{State: PairAlone, Nodes: both, Away: both[:1]}},
	} {
		assert.Equal(t, &test.want, pairWith(test.change).Status(agent, nil).Pair, name)
	}
	whole := pairWith(func(*scene) {})
	assert.Nil(t, whole.Pair(Agent{Node: "n2", Member: true}), "two nodes with an existing Consul are no pair")
	agent.Trouble = "Consul does not answer"
	assert.Equal(t, PairDegraded, whole.Pair(agent).State)
}

func TestASilentPartnerIsNotShownUp(t *testing.T) {
	agent := Agent{Node: "n2", Member: true, Leased: true, ManagedConsul: true, PartnerTrouble: "n1 is being fenced"}
	status := pairWith(func(*scene) {}).Corrected(agent, Firsthand{Heard: map[string]bool{"n1": true}}).Status(nil)
	assert.Equal(t, PairDegraded, status.Pair.State)
	assert.Equal(t, []NodeState{NodeUnknown, NodeUp}, []NodeState{status.Nodes[0].State, status.Nodes[1].State})
	assert.Equal(t, Unknown, status.Services[0].Status)
}
