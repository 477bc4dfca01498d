package report

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// scene is a service "web" that runs on n1 of two members.
type scene struct {
	intent  *cluster.Intent
	slot    *cluster.Slot
	n1, n2  *cluster.Instance
	owner   *cluster.Member
	asked   *cluster.NodeIntent
	records map[kv.Key]cluster.Record
}

func newScene() *scene {
	s := &scene{
		intent: &cluster.Intent{ID: "id", Revision: 1, Probe: 5},
		slot:   &cluster.Slot{Owner: "n1", Epoch: 1, Token: 7, Proof: spec.ProofDevice},
		n1: &cluster.Instance{
			Epoch: 1, Revision: 1, Probe: 5, Phase: cluster.Running, Token: 7, Avail: spec.Up,
			Resources: []cluster.ResourceStatus{{ID: "ip#1", Status: spec.Up}},
		},
		n2: &cluster.Instance{Epoch: 1, Revision: 1, Probe: 5, Phase: cluster.Idle, Avail: spec.Down},
		owner: &cluster.Member{
			Node: "n1", State: cluster.Active, Epoch: 1, Level: spec.Level2, Terms: cluster.Terms{Peers: []cluster.Peer{{Node: "n2"}}},
		},
		asked: &cluster.NodeIntent{},
	}
	s.records = map[kv.Key]cluster.Record{
		kv.AllowedKey("n1"):    &cluster.Allowed{Node: "n1", Key: "k1"},
		kv.AllowedKey("n2"):    &cluster.Allowed{Node: "n2", Key: "k2", Order: 1},
		kv.NodeIntentKey("n1"): s.asked, kv.FileKey("web"): cluster.Text("[DEFAULT]\nnodes = n1 n2\norchestrate = ha\n"),
		kv.IntentKey("web"): s.intent, kv.SlotKey("web", 0): s.slot, kv.InstanceKey("web", "n1"): s.n1, kv.InstanceKey("web", "n2"): s.n2,
	}
	return s
}

func (s *scene) cluster() Cluster {
	entries := []kv.Entry{
		{Key: kv.MemberKey("n1"), Record: s.owner},
		{
			Key:    kv.MemberKey("n2"),
			Record: &cluster.Member{Node: "n2", State: cluster.Active, Epoch: 1, Terms: cluster.Terms{Peers: []cluster.Peer{{Node: "n1"}}}},
		},
	}
	for key, record := range s.records {
		entries = append(entries, kv.Entry{Key: key, Index: 1, Record: record})
	}
	return Capture(view.Restore("/state", entries))
}

func (s *scene) evict() {
	s.owner.State = cluster.Evicted
	s.records[kv.EvictionKey("n1", 1)] = &cluster.Eviction{Node: "n1", Epoch: 1, Proof: spec.ProofLease}
}

func TestStatusKeepsItsPublicShape(t *testing.T) {
	c := newScene().cluster()
	document, err := json.Marshal(c.Status(Agent{Node: "n1", Member: true}, nil))
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"cluster": "holdfast",
		"agent": {"node": "n1", "run": "", "member": true, "leased": false, "view_age_seconds": null},
		"nodes": [
			{"name": "n1", "state": "up", "epoch": 1, "key": "k1", "feature_level": 2},
			{"name": "n2", "state": "up", "epoch": 1, "key": "k2", "feature_level": 1, "outdated": true}
		],
		"services": [{"name": "web", "status": "up", "running_on": ["n1"], "app": "default", "revision": 1, "instances": [
			{"node": "n1", "status": "up", "phase": "running", "holds": true, "fencing_token": 7},
			{"node": "n2", "status": "down", "phase": "idle"}]}]}`, string(document))
	assert.Len(t, c.Status(Agent{}, []spec.Path{"web"}).Services[0].Instances[0].Resources, 1)
}

func TestStatusBelievesNothingThatALostNodeSaid(t *testing.T) {
	s := newScene()
	s.evict()
	s.records[kv.AllowedKey("n3")] = &cluster.Allowed{Node: "n3", Key: "k3", Order: 2}
	s.records[kv.NodeReportKey("n1")] = &cluster.NodeReport{
		FenceChecks: []cluster.FenceCheck{{Target: "n2", Device: "fence#a", Error: "old"}},
	}
	s.records[kv.NodeReportKey("n2")] = &cluster.NodeReport{FenceChecks: []cluster.FenceCheck{
		{Target: "n1", Device: "fence#a", Error: "fence#a: no answer"}, {Target: "n1", Device: "fence#b"},
	}}
	c := s.cluster()
	status := c.Status(Agent{Node: "n2"}, nil)
	assert.Equal(t, []NodeState{NodeDown, NodeJoining, NodeNeverJoined}, []NodeState{
		status.Nodes[0].State, status.Nodes[1].State, status.Nodes[2].State,
	})
	assert.Equal(t, []FenceCheck{{Device: "fence#a", From: "n2", Error: "no answer"}}, status.Nodes[0].FailingFenceChecks)
	assert.Empty(t, status.Nodes[1].FailingFenceChecks)
	web := status.Services[0]
	assert.Equal(t, Summary{Path: "web", Status: spec.Down, RunningOn: []string{}}, web.Summary)
	assert.Equal(t, Instance{Node: "n1", Status: spec.Undefined, Holds: true, Token: 7}, web.Instances[0])
	assert.Contains(t, web.Wait.Remedy, "confirm-down n1")
}

func TestTimelineOrdersByTimeAndThenAsWritten(t *testing.T) {
	batch := func(index uint64, second int64, service, message string) kv.Entry {
		return kv.Entry{
			Index:  index,
			Record: &cluster.Events{Events: []cluster.Event{{Time: time.Unix(second, 0), Service: service, Message: message}}},
		}
	}
	entries := []kv.Entry{batch(3, 5, "web", "c"), batch(2, 5, "db", "b"), batch(4, 1, "web", "a")}
	for service, want := range map[spec.Path]string{"": "abc", "web": "ac"} {
		got := ""
		for _, event := range Timeline(entries, service) {
			got += event.Message
		}
		assert.Equal(t, want, got)
	}
}
