package command

import (
	"testing"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAPurgeIsRefusedWhileANodeThatIsDownHasAReplica(t *testing.T) {
	b := newScene(t)
	b.do(b.applying("web", "[DEFAULT]\nnodes = n1 n2\n[app#1]\ntype = postgres\n"))
	b.members(cluster.Left)
	has := func(state sdk.CopyState) {
		b.report("n1", func(r *cluster.Instance) {
			r.Replicas = cluster.Replicas{{Resource: "app#1", Replication: sdk.Synchronous, Replica: sdk.Replica{State: state}}}
		})
	}
	purge := Action{Verb: Purge, Confirmed: true}.On("web")
	has(sdk.CopyWhole)
	b.refuses(purge, "n1 is down, and would keep its copy")
	has(sdk.CopyBlank)
	b.do(purge)
}
