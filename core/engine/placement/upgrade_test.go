package placement

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestASyncedServiceFailsOverAfterAnOldAgentHasReleasedItsSlot(t *testing.T) {
	const token = 7
	synced := sdk.Version{Cluster: "id", Token: token, Position: 1}
	report := func(copies ...sdk.Copy) *cluster.Instance {
		r := &cluster.Instance{Epoch: 1, Probe: 1, Phase: cluster.Idle, Avail: spec.Down, CopiesAfter: token}
		for _, c := range copies {
			c.State, c.Mirror, c.ToNodes = sdk.CopyWhole, true, true
			r.Copies = append(r.Copies, cluster.Copy{Resource: "sync#1", Copy: c})
		}
		return r
	}
	startsAfterLossOf := func(owner sdk.Copy) []Start {
		return Place(&Input{
			Cluster: "id",
			Nodes: []Node{
				{Name: "old", State: cluster.Active, Epoch: 1}, {Name: "new", State: cluster.Active, Epoch: 1},
				{Name: "lost", State: cluster.Evicted, Epoch: 1},
			},
			Services: []*Service{{
				Path:   "web",
				Policy: &spec.Policy{Nodes: []string{"old", "new", "lost"}, Orchestrate: spec.OrchestrateHA},
				Intent: cluster.Intent{Probe: 1, KeptFrom: []string{"old"}},
				Slots:  []*cluster.Slot{{Owner: "lost", Epoch: 1, Token: token, Released: cluster.ReleaseLost}}, // without its copies
				Instances: map[string]*cluster.Instance{
					"old": report(), "new": report(sdk.Copy{Version: synced}), "lost": report(owner),
				},
			}},
		}).Decisions[0].Starts
	}
	starts := startsAfterLossOf(sdk.Copy{Version: synced, Ahead: sdk.Version{Cluster: "id", Token: token}})
	require.Len(t, starts, 1)
	require.Equal(t, "new", starts[0].Node)
	require.Empty(t, startsAfterLossOf(sdk.Copy{}), "an owner that kept no history may have written anything")
}
