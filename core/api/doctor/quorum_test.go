package doctor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// caseOf is a cluster whose nodes are all Consul servers. The service web runs on n1, and needs only the lease.
func caseOf(agent report.Agent, settings string, members ...*cluster.Member) Case {
	entries := []kv.Entry{
		{Key: kv.IdentityKey, Record: &cluster.Identity{Format: spec.BuildLevel, ID: "test"}},
		{Key: kv.SettingsKey, Record: cluster.Text(settings)},
		{Key: kv.FileKey("web"), Record: cluster.Text("[DEFAULT]\nnodes = *\norchestrate = ha\n")},
		{Key: kv.IntentKey("web"), Record: &cluster.Intent{Revision: 1}},
		{Key: kv.SlotKey("web", 0), Record: &cluster.Slot{Owner: "n1", Epoch: 1, Token: 7, Proof: spec.ProofLease}},
	}
	consul := &placement.Consul{Managed: agent.ManagedConsul}
	for i, member := range members {
		instance := &cluster.Instance{Epoch: 1, Revision: 1, Phase: cluster.Idle, Avail: spec.Down, Proof: spec.ProofLease}
		if i == 0 {
			instance.Phase, instance.Avail, instance.Token = cluster.Running, spec.Up, 7
		}
		entries = append(entries,
			kv.Entry{Key: kv.AllowedKey(member.Node), Record: &cluster.Allowed{Node: member.Node, Key: member.Node, Order: i}},
			kv.Entry{Key: kv.MemberKey(member.Node), Record: member}, kv.Entry{Key: kv.InstanceKey("web", member.Node), Record: instance})
		consul.Servers = append(consul.Servers, placement.ConsulServer{Node: member.Node, Down: !member.Live()})
	}
	for i := range entries {
		entries[i].Index = 1
	}
	captured := report.Capture(view.Restore("/state", entries))
	captured.Consul, agent.Node = consul, "n1"
	return Case{Input: captured.Input, Agent: agent, Nodes: captured.ListNodes(agent), Pair: captured.Pair(agent)}
}

func member(name string, state cluster.MemberState, terms cluster.Terms) *cluster.Member {
	return &cluster.Member{Node: name, State: state, Epoch: 1, Level: spec.BuildLevel, Terms: terms}
}

func paired(name, partner string, ready bool) *cluster.Member {
	return member(name, cluster.Active, cluster.Terms{Partner: cluster.Partner{Node: partner, Epoch: 1, Ready: ready}})
}

func counting(name, peer string) *cluster.Member {
	return member(name, cluster.Active, cluster.Terms{Peers: []cluster.Peer{{Node: peer}}})
}

func TestQuorumFindingsNeverAdviseConfirmingALiveNodeDown(t *testing.T) {
	const (
		power    = "[fence#pdu]\nagent = fence_apc\n"
		noDevice = "problem fencing: a pair needs a fence device or a witness to fail over unattended, and no device can switch off "
	)
	managed := report.Agent{Member: true, ManagedConsul: true}
	silent := managed
	silent.PartnerTrouble = "n2 is silent"
	n1, n2 := paired("n1", "n2", true), paired("n2", "n1", true)
	for name, test := range map[string]struct {
		Case
		want []string
	}{
		"a pair with devices": {caseOf(managed, power, n1, n2), []string{
			"warning witness: after the loss of either node, a pair starts and moves nothing until that node is fenced",
		}},
		"a pair without a device":     {caseOf(managed, "", n1, n2), []string{noDevice + "n1 or n2"}},
		"a pair with one device":      {caseOf(managed, power+"nodes = n1\n", n1, n2), []string{noDevice + "n2"}},
		"a pair with a fabric device": {caseOf(managed, power+"fabric = true\n", n1, n2), []string{noDevice + "n1 or n2"}},
		"a pair that is forming": {caseOf(managed, power, n1, paired("n2", "n1", false)), []string{
			"warning pair: the pair is not redundant yet: one node lacks Consul's data or its vote",
		}},
		"a node alone": {
			caseOf(managed, power, member("n1", cluster.Active, cluster.Terms{}), member("n2", cluster.Left, cluster.Terms{})), []string{
				"problem failover: web would have nowhere to go if n1 failed: no member would be left",
				"warning members: n2 is not in the cluster (left)",
				"warning pair: the pair is not redundant without n2",
			},
		},
		"a silent partner": {caseOf(silent, power, n1, n2), []string{"problem pair: the pair is degraded: n2 is silent"}},
		"two servers of an existing Consul": {caseOf(report.Agent{Member: true}, "", counting("n1", "n2"), counting("n2", "n1")), []string{
			"problem consul: Consul has 2 of the 3 servers that it needs to outlast one; without Consul nothing fails over",
			"warning witness: with 2 members, losing half leaves no majority to keep services up while Consul elects a leader",
		}},
		"three servers, of which one is down": {
			caseOf(managed, "", counting("n1", "n2"), counting("n2", "n1"), member("n3", cluster.Evicted, cluster.Terms{})), []string{
				"problem consul: nothing would fail over if n1 failed: Consul would have no quorum, with 1 of its 3 servers",
				"problem consul: nothing would fail over if n2 failed: Consul would have no quorum, with 1 of its 3 servers",
				"warning members: n3 is not in the cluster (down)",
				"warning witness: with 2 members, losing half leaves no majority to keep services up while Consul elects a leader",
			},
		},
	} {
		var found []string
		for _, finding := range Diagnose(test.Case).Findings {
			found = append(found, fmt.Sprintf("%s %s: %s", finding.Severity, finding.Check, finding.Message))
			assert.NotContains(t, finding.Fix, "confirm-down", name)
		}
		assert.Equal(t, test.want, found, name)
	}
}
