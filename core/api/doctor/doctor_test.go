package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func TestSlowAndUnequalNodes(t *testing.T) {
	c := Case{
		Input: &placement.Input{Consul: &placement.Consul{Servers: make([]placement.ConsulServer, 1)}}, Agent: report.Agent{Node: "n1"},
		Drivers: map[string][]cluster.DriverVersion{"n1": {{Name: "ip", Version: "1"}}, "n2": {{Name: "ip", Version: "2"}}},
		Checkups: map[string]Checkup{
			"n1": {DiskSync: slowDisk, ConsulWrite: 300 * time.Millisecond, ElectionTimeout: time.Second},
			"n2": {DiskSync: time.Second, ConsulWrite: time.Second},
			"n3": {Error: "no route"},
		},
	}
	for _, node := range [][2]string{{"n1", "1.0"}, {"n2", "1.1"}, {"n3", "1.0"}} {
		c.Input.Nodes = append(c.Input.Nodes, placement.Node{Name: node[0], State: cluster.Active, Epoch: 1})
		c.Nodes = append(c.Nodes, report.Node{Name: node[0], Version: node[1], State: report.NodeUp, Lease: cluster.Duration(3 * time.Second)})
	}
	var messages []string
	for _, finding := range Diagnose(c).Findings {
		messages = append(messages, finding.Message)
	}
	assert.Equal(t, []string{
		"Consul has 1 of the 3 servers that it needs to outlast one; without Consul nothing fails over",
		"holdfast differs: 1.0 on n1, n3; 1.1 on n2",
		"the driver ip differs: 1 on n1; 2 on n2",
		"n2: a write to Consul takes 1s, of a lease of 3s",
		"n2: a synced write to the state directory takes 1s",
		"n3: it could not be examined: no route",
	}, messages)
}

func TestAFullDiskIsToldOnceWithAllThatItHolds(t *testing.T) {
	dir := t.TempDir()
	spaces := measure(t.Context(), []Directory{{Path: dir, Holds: "the state"}, {Path: dir + "/absent"}, {Path: dir, Holds: "Consul's data"}})
	require.Len(t, spaces, 1)
	for want, bytes := range map[string][]Room{
		"is full (0 of 1024 MiB free)":         {{0, 1 << 30}},
		"is nearly full (20 of 1024 MiB free)": {{20 << 20, 1 << 30}},
		"":                                     {{1 << 20, 1 << 20}, {10 << 30, 10 << 40}, {0, 0}},
	} {
		for _, spaces[0].Bytes = range bytes {
			spaces[0].Inodes = Room{}
			var e examination
			e.space("n1", spaces, false)
			if want == "" {
				assert.Empty(t, e.Findings)
			} else if assert.Len(t, e.Findings, 1) {
				assert.Equal(t, "n1: the file system of "+dir+" "+want+"; it holds the state, Consul's data", e.Findings[0].Message)
			}
		}
	}
}
