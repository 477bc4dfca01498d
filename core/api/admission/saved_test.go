package admission

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func savedByTheFirstRelease(t *testing.T) []byte {
	saved, err := os.ReadFile("testdata/saved-by-0.1.0.json")
	require.NoError(t, err)
	return saved
}

func TestAStateThatTheFirstReleaseSavedGivesTheForecastThatItGave(t *testing.T) {
	answer, err := Simulate(t.Context(), savedByTheFirstRelease(t), &agentv1.SimulateRequest{Fail: []string{"n1"}}, nil)
	require.NoError(t, err)
	require.JSONEq(t, `{
		"valid": true, "problems": [], "unmet": [],
		"steps": [
			{"round": 1, "kind": "lose", "service": "web", "node": "n1", "reason": "n1 fails"},
			{"round": 2, "kind": "prove", "node": "n1", "reason": "its lease runs out, and the others evict it"},
			{"round": 3, "kind": "start", "service": "web", "node": "n2", "reason": "n1 was lost; n2 comes before n3 in nodes"}
		],
		"services": [{"name": "web", "status": "up", "running_on": ["n2"]}]
	}`, string(answer.GetDocument()))
}

func TestASavedStateIsLoadedWhole(t *testing.T) {
	saved := savedByTheFirstRelease(t)
	stored, input, err := load(saved)
	require.NoError(t, err)
	require.NotEmpty(t, input.Cluster, "without the id, every copy of data would seem to be another cluster's")
	again, err := stored.save(input)
	require.NoError(t, err)
	require.JSONEq(t, string(saved), string(again))
}

func TestASavedStateKeepsConsulsServers(t *testing.T) {
	stored, input, err := load(savedByTheFirstRelease(t))
	require.NoError(t, err)
	input.Consul = &placement.Consul{Servers: []placement.ConsulServer{{Node: "n1"}}}
	saved, err := stored.save(input)
	require.NoError(t, err)
	answer, err := Simulate(t.Context(), saved, &agentv1.SimulateRequest{Fail: []string{"n1"}}, nil)
	require.NoError(t, err)
	require.Contains(t, string(answer.GetDocument()), `"down":true,"reason":"Consul would lose its only server`)
}
