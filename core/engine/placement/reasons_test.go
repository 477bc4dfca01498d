package placement

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func TestACauseThatNodesShareIsGivenOnce(t *testing.T) {
	svc := &Service{Instances: map[string]*cluster.Instance{}}
	gaveUp := func(node, reason string) *candidate {
		failure := cluster.Failure{Resource: "app#1", Reason: reason, Final: true}
		svc.Instances[node] = &cluster.Instance{Failures: []cluster.Failure{failure}}
		return &candidate{node: &Node{Name: node}, out: ruling{rule: RuleFailure, other: svc, words: words{describeFailure(1, &failure)}}}
	}
	ruled := func(node string, w words) *candidate {
		return &candidate{node: &Node{Name: node}, out: ruling{words: w}}
	}
	assert.Equal(t, "n1 gave up after 1 failure (app#1: status 3; no restarts) and is out until it is cleared; likewise n3; "+
		"n2 gave up after 1 failure (app#1: status 4) and is out until it is cleared",
		sumUp([]*candidate{gaveUp("n1", "status 3; no restarts"), gaveUp("n2", "status 4"), gaveUp("n3", "status 3; too many")}))
	down, unfit := words{" is down"}, words{" cannot run it: ", "no eth9"}
	assert.Equal(t, "n1 is down; n2 is down; n3 cannot run it: no eth9; likewise n4",
		sumUp([]*candidate{ruled("n1", down), ruled("n2", down), ruled("n3", unfit), ruled("n4", unfit)}))
}
