package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestAnAgentOutOfTouchTellsOnlyWhatItKnows(t *testing.T) {
	s := newScene()
	own := func(report *cluster.Instance) map[spec.Path]*cluster.Instance {
		return map[spec.Path]*cluster.Instance{"web": report}
	}
	for name, c := range map[string]struct {
		agent  Agent
		known  Firsthand
		nodes  []NodeState
		status spec.Status
	}{
		"an isolated owner": {
			Agent{Node: "n1"}, Firsthand{Isolated: true, Reports: own(s.n2)}, []NodeState{NodeIsolated, NodeUnknown}, Unknown,
		},
		"one without a lease": {
			Agent{Node: "n2"}, Firsthand{Heard: map[string]bool{"n1": true}}, []NodeState{NodeUnknown, NodeJoining}, Unknown,
		},
		"an owner with its lease": {Agent{Node: "n1", Leased: true}, Firsthand{Reports: own(s.n1)}, []NodeState{NodeUp, NodeUnknown}, spec.Up},
		"one that hears the owner": {
			Agent{Node: "n2", Leased: true}, Firsthand{Heard: map[string]bool{"n1": true}}, []NodeState{NodeUp, NodeUp}, spec.Up,
		},
		"one that does not": {Agent{Node: "n2", Leased: true}, Firsthand{}, []NodeState{NodeUnknown, NodeUp}, Unknown},
	} {
		c.agent.Member, c.agent.Trouble = true, "no quorum"
		corrected := s.cluster().Corrected(c.agent, c.known)
		status := corrected.Status(nil)
		assert.Equal(t, c.nodes, []NodeState{status.Nodes[0].State, status.Nodes[1].State}, name)
		assert.Equal(t, c.status, status.Services[0].Status, name)
		assert.Equal(t, c.status == Unknown, len(status.Services[0].RunningOn) == 0, name)
		assert.Equal(t, c.status, corrected.Explain("web").Status, name)
	}
}

func TestAServiceWithResourcesUpIsNotDown(t *testing.T) {
	for _, phase := range []cluster.Phase{cluster.Starting, cluster.Stopping} {
		s := newScene()
		s.n1.Phase = phase
		assert.Equal(t, spec.Warn, s.cluster().Status(Agent{}, nil).Services[0].Status, phase)
	}
}
