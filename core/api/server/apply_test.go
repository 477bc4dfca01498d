package server

import (
	"context"
	"testing"

	"github.com/holdfast-ha/holdfast/core/api/access"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

type agentWithWeb struct{ absentAgent }

func (agentWithWeb) State(context.Context) (State, error) { return stateWithWeb(), nil }

func TestAFileNeedsTheSameRoleToBeAppliedPlannedOrSimulated(t *testing.T) {
	var rows []row
	for _, c := range []struct {
		least      access.Role
		name, text string
	}{
		{operator, "web.conf", webFile + "orchestrate = ha\n"},
		{access.Prioritizer, "web.conf", webFile + "priority = 1\n"},
		{root, "web.conf", webFile + "pre_monitor_action = /bin/true\n"},
		{root, "new.conf", webFile},
		{root, "cluster.conf", "[cluster]\nname = shop\n"},
	} {
		files := []*agentv1.File{{Name: c.name, Text: []byte(c.text)}}
		rows = append(rows, row{c.least, &agentv1.ApplyRequest{Files: files}},
			row{c.least, &agentv1.ApplyRequest{Files: files, DryRun: true}}, row{c.least, &agentv1.SimulateRequest{Apply: files}})
	}
	requireLeast(t, connectAll(t, agentWithWeb{}), rows)
}
