package channel

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

type records map[kv.Key]cluster.Record

const file = "[DEFAULT]\nnodes = n1 n2\ndrpnodes = n3\n"

var request = Request{From: "n1", Service: "web", Resource: "sync#1", Token: 5, Revision: 2}

// scene is four members and a service that n1 owns, after some changes.
func scene(changes records) *view.View {
	all := records{
		kv.FileKey("web"):    cluster.Text(file),
		kv.IntentKey("web"):  &cluster.Intent{Home: "n1", Revision: 2},
		kv.SlotKey("web", 0): &cluster.Slot{Owner: "n1", Epoch: 1, Token: 5},
	}
	for i, name := range []string{"n1", "n2", "n3", "n4"} {
		all[kv.AllowedKey(name)] = &cluster.Allowed{Node: name, Order: i}
		all[kv.MemberKey(name)] = &cluster.Member{Node: name, State: cluster.Active, Epoch: 1, Level: spec.BuildLevel}
		all[kv.InstanceKey("web", name)] = &cluster.Instance{Epoch: 1, Revision: 2, Phase: cluster.Idle}
	}
	maps.Copy(all, changes)
	var entries []kv.Entry
	for _, key := range slices.Sorted(maps.Keys(all)) {
		entries = append(entries, kv.Entry{Key: key, Index: 1, Record: all[key]})
	}
	return view.Restore("/state", entries)
}

func TestPeersAreTheServicesOtherNodesWithTheirStates(t *testing.T) {
	v := scene(records{kv.MemberKey("n2"): &cluster.Member{Node: "n2", State: cluster.Evicted, Epoch: 1}})
	assert.Equal(t, []sdk.Peer{{Node: "n2", Down: true}, {Node: "n3", DRP: true}}, Peers(v, "web", "n1"))
}

func TestTheNodesEnvsDecideWhichCopiesAreBarred(t *testing.T) {
	for _, c := range []struct{ service, from, to, barred string }{
		{"", "PRD", "PRD", ""},
		{"PRD", "prd", "DEV", ""},
		{"DEV", "PRD", "PRD", ""},
		{"", "DEV", "TST", ""},
		{"PRD", "DEV", "DEV", "a PRD service does not sync from n1, whose env is DEV"},
		{"", "DEV", "prd", "n1, whose env is DEV, does not sync to the PRD node n2"},
	} {
		v := scene(records{
			kv.FileKey("web"): cluster.Text(file + "env = " + c.service),
			kv.SettingsKey:    cluster.Text("[node]\nenv@n1 = " + c.from + "\nenv@n2 = " + c.to),
		})
		assert.Equal(t, c.barred, Peers(v, "web", "n1")[0].Barred, c)
		assert.Equal(t, c.barred != "", request.Admit(v, "n2") != nil, c)
	}
}

func TestAChannelIsAdmittedOnlyFromTheRightNode(t *testing.T) {
	require.NoError(t, request.Admit(scene(nil), "n2"))
	require.ErrorContains(t, request.Admit(scene(nil), "n4"), "not one of the other nodes")
	slot, sender, report := kv.SlotKey("web", 0), kv.MemberKey("n1"), kv.InstanceKey("web", "n2")
	running := &cluster.Instance{Epoch: 1, Revision: 2, Phase: cluster.Running}
	for name, c := range map[string]struct {
		changes records
		refusal string
	}{
		"released":          {records{slot: &cluster.Slot{Owner: "n1", Epoch: 1, Token: 5, Released: cluster.ReleaseMoved}}, "does not own"},
		"another's token":   {records{slot: &cluster.Slot{Owner: "n3", Epoch: 1, Token: 5}}, "does not own"},
		"taken again":       {records{slot: &cluster.Slot{Owner: "n1", Epoch: 1, Token: 6}}, ErrStale.Error()},
		"evicted":           {records{sender: &cluster.Member{Node: "n1", State: cluster.Evicted, Epoch: 1}}, "does not own"},
		"in a later epoch":  {records{sender: &cluster.Member{Node: "n1", State: cluster.Active, Epoch: 2}}, "does not own"},
		"an old build":      {records{sender: &cluster.Member{Node: "n1", State: cluster.Active, Epoch: 1}}, "cannot sync with this one"},
		"receiver runs it":  {records{report: running}, "has not stopped"},
		"receiver holds it": {records{kv.SlotKey("web", 1): &cluster.Slot{Number: 1, Owner: "n2", Epoch: 1, Token: 6}}, "has not stopped"},
		"older file":        {records{report: &cluster.Instance{Epoch: 1, Revision: 1, Phase: cluster.Idle}}, "yet to read"},
	} {
		assert.ErrorContains(t, request.Admit(scene(c.changes), "n2"), c.refusal, name)
	}
	assert.NoError(t, request.Admit(scene(records{report: running, kv.FileKey("web"): cluster.Text(file + "topology = flex")}), "n2"))
}
