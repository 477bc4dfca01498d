package report

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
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
		n2:    &cluster.Instance{Epoch: 1, Revision: 1, Probe: 5, Phase: cluster.Idle, Avail: spec.Down},
		owner: &cluster.Member{Node: "n1", State: cluster.Active, Epoch: 1, Terms: cluster.Terms{Peers: []cluster.Peer{{Node: "n2"}}}},
		asked: &cluster.NodeIntent{},
	}
	s.records = map[kv.Key]cluster.Record{
		kv.AllowedKey("n1"): &cluster.Allowed{Node: "n1", Key: "k1"}, kv.AllowedKey("n2"): &cluster.Allowed{Node: "n2", Key: "k2", Order: 1},
		kv.NodeIntentKey("n1"): s.asked, kv.FileKey("web"): cluster.Text("[DEFAULT]\nnodes = n1 n2\norchestrate = ha\n"),
		kv.IntentKey("web"): s.intent, kv.SlotKey("web", 0): s.slot, kv.InstanceKey("web", "n1"): s.n1, kv.InstanceKey("web", "n2"): s.n2,
	}
	return s
}

func (s *scene) cluster() (Cluster, Decisions) {
	entries := []kv.Entry{
		{Key: kv.MemberKey("n1"), Record: s.owner},
		{Key: kv.MemberKey("n2"), Record: &cluster.Member{Node: "n2", State: cluster.Active, Epoch: 1, Terms: cluster.Terms{Peers: []cluster.Peer{{Node: "n1"}}}}},
	}
	for key, record := range s.records {
		entries = append(entries, kv.Entry{Key: key, Index: 1, Record: record})
	}
	c := Capture(view.Restore("/state", entries))
	return c, Decide(c.Snapshot)
}

func (s *scene) release() {
	s.slot.Released, s.n1.Phase, s.n1.Avail = cluster.ReleaseStopped, cluster.Idle, spec.Down
}

func (s *scene) failToStop() { s.n1.Phase, s.n1.Error = cluster.StopFailed, "busy" }

func (s *scene) evict() {
	s.owner.State = cluster.Evicted
	s.records[kv.DepartureKey("n1", 1)] = &cluster.Departure{Node: "n1", Epoch: 1, Proof: spec.ProofLease}
}

func TestProgress(t *testing.T) {
	stopped, deleting := cluster.Intent{Stopped: true}, cluster.Intent{Stopped: true, Deleting: true}
	asked, probing := cluster.Intent{Request: &cluster.Request{ID: 9, Kind: cluster.RequestSwitch, Before: 8}}, cluster.Intent{Probe: 6}
	ends := func(outcome cluster.Outcome) func(*scene) {
		return func(s *scene) { s.intent.Request, s.intent.Outcome = nil, outcome }
	}
	for name, c := range map[string]struct {
		verb   command.Verb
		intent cluster.Intent
		then   func(*scene)
		state  State
		says   string
	}{
		"a request shows phases":       {command.Switch, asked, func(s *scene) { s.n1.Phase = cluster.Stopping }, Waiting, "stopping on n1"},
		"a request shows its wait":     {command.Switch, asked, (*scene).evict, Waiting, "confirm-down n1"},
		"an earlier outcome":           {command.Switch, asked, func(s *scene) { s.intent.Outcome.Request = 8 }, Waiting, ""},
		"its own outcome":              {command.Switch, asked, ends(cluster.Outcome{Request: 9}), Done, "running on n1"},
		"its own failure":              {command.Switch, asked, ends(cluster.Outcome{Request: 9, Error: "no node"}), Failed, "no node"},
		"a later request's failure":    {command.Switch, asked, ends(cluster.Outcome{Request: 10, Error: "no node"}), Done, "another command"},
		"a namesake":                   {command.Switch, asked, func(s *scene) { s.intent.ID = "other" }, Failed, "deleted"},
		"a stop with the slot held":    {command.Stop, stopped, func(s *scene) { s.n1.Phase = cluster.Idle }, Waiting, ""},
		"a stop whose report lags":     {command.Stop, stopped, func(s *scene) { s.slot.Released = cluster.ReleaseStopped }, Waiting, ""},
		"a stop":                       {command.Stop, stopped, (*scene).release, Done, "stopped"},
		"a failed stop":                {command.Stop, stopped, (*scene).failToStop, Failed, "n1: busy holdfast clear web"},
		"a stop on a lost node":        {command.Stop, stopped, (*scene).evict, Failed, "confirm-down n1"},
		"a stop that a start overtook": {command.Stop, stopped, func(s *scene) { s.intent.Stopped = false }, Failed, "a start"},
		"a forced stop with a standby up": {command.Stop, cluster.Intent{Stopped: true, StandbyStopped: true}, func(s *scene) {
			s.release()
			s.n2.Resources = []cluster.ResourceStatus{{Status: spec.StandbyUp}}
		}, Waiting, ""},
		"a delete that has stopped": {command.Delete, deleting, (*scene).release, Waiting, ""},
		"a delete":                  {command.Delete, deleting, func(s *scene) { delete(s.records, kv.IntentKey("web")) }, Done, "deleted"},
		"an aborted delete":         {command.Delete, deleting, func(s *scene) { s.intent.Deleting = false }, Failed, "aborted"},
		"a thaw half answered":      {command.Thaw, probing, func(s *scene) { s.n1.Probe = 6 }, Waiting, "checked on n2"},
		"a thaw spares a lost node": {command.Thaw, probing, func(s *scene) { s.evict(); s.n2.Probe = 6 }, Done, "thawed"},
		"a clear that does not help": {command.Clear, probing, func(s *scene) {
			s.failToStop()
			s.n1.Probe = 6
		}, Failed, "--assume-stopped"},
		"a clear not yet tried": {command.Clear, probing, (*scene).failToStop, Waiting, "n1, n2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			c.intent.ID, c.intent.Probe = "id", max(c.intent.Probe, 5)
			*s.intent = c.intent
			c.then(s)
			now, decisions := s.cluster()
			result := now.Progress(Goal{Service: "web", Verb: c.verb, Intent: c.intent}, decisions)
			assert.Equal(t, c.state, result.State, result)
			assert.Contains(t, result.Message+" "+result.Remedy, c.says)
		})
	}
}

func TestDrainProgress(t *testing.T) {
	for says, c := range map[string]struct {
		then  func(*scene)
		state State
	}{
		"giving up web":         {func(*scene) {}, Waiting},
		"drained":               {(*scene).release, Done},
		"its stop failed":       {(*scene).failToStop, Failed},
		"the service is frozen": {func(s *scene) { s.intent.Frozen = true }, Failed},
		"cannot be read":        {func(s *scene) { s.records[kv.FileKey("web")] = cluster.Text("[") }, Failed},
		"thawed meanwhile":      {func(s *scene) { s.asked.Drained = false }, Failed},
	} {
		s := newScene()
		s.asked.Drained = true
		c.then(s)
		now, decisions := s.cluster()
		result := now.DrainProgress("n1", decisions)
		assert.Equal(t, c.state, result.State, says)
		assert.Contains(t, result.Message, says)
	}
}

func TestStatusKeepsItsPublicShape(t *testing.T) {
	c, decisions := newScene().cluster()
	document, err := json.Marshal(c.Status(Agent{Node: "n1", Member: true}, decisions, nil))
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"cluster": "holdfast",
		"agent": {"node": "n1", "run": "", "member": true, "leased": false, "view_age_seconds": null},
		"nodes": [{"name": "n1", "state": "up", "epoch": 1, "key": "k1"}, {"name": "n2", "state": "up", "epoch": 1, "key": "k2"}],
		"services": [{"name": "web", "status": "up", "running_on": ["n1"], "app": "default", "revision": 1, "instances": [
			{"node": "n1", "status": "up", "phase": "running", "holds": true, "fencing_token": 7},
			{"node": "n2", "status": "down", "phase": "idle"}]}]}`, string(document))
	assert.Len(t, c.Status(Agent{}, decisions, []spec.Path{"web"}).Services[0].Instances[0].Resources, 1)
}

func TestStatusBelievesNothingThatALostNodeSaid(t *testing.T) {
	s := newScene()
	s.evict()
	s.records[kv.AllowedKey("n3")] = &cluster.Allowed{Node: "n3", Key: "k3", Order: 2}
	s.records[kv.NodeReportKey("n1")] = &cluster.NodeReport{FenceChecks: []cluster.FenceCheck{{Target: "n2", Device: "fence#a", Error: "old"}}}
	s.records[kv.NodeReportKey("n2")] = &cluster.NodeReport{FenceChecks: []cluster.FenceCheck{
		{Target: "n1", Device: "fence#a", Error: "fence#a: no answer"}, {Target: "n1", Device: "fence#b"},
	}}
	c, decisions := s.cluster()
	status := c.Status(Agent{Node: "n2"}, decisions, nil)
	assert.Equal(t, []NodeState{NodeDown, NodeJoining, NodeNeverJoined}, []NodeState{status.Nodes[0].State, status.Nodes[1].State, status.Nodes[2].State})
	assert.Equal(t, []FenceCheck{{Device: "fence#a", From: "n2", Error: "no answer"}}, status.Nodes[0].FailingFenceChecks)
	assert.Empty(t, status.Nodes[1].FailingFenceChecks)
	web := status.Services[0]
	assert.Equal(t, placement.Summary{Path: "web", Status: spec.Down, RunningOn: []string{}}, web.Summary)
	assert.Equal(t, Instance{Node: "n1", Status: spec.Undefined, Holds: true, Token: 7}, web.Instances[0])
	assert.Contains(t, web.Wait.Remedy, "confirm-down n1")
}

func TestTimelineOrdersByTimeAndThenAsWritten(t *testing.T) {
	batch := func(index uint64, second int64, service, message string) kv.Entry {
		return kv.Entry{Index: index, Record: &cluster.Events{Events: []cluster.Event{{Time: time.Unix(second, 0), Service: service, Message: message}}}}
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
