package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestACommandReportsItsOwnOutcomeAndThatIsKept(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	a, other := admin{t, l, n3}, admin{t, l, n2}
	l.Apply("web", sleeperFile("", "1001"))
	l.WaitUp("web", n1)
	a.comesTo(0, "status --check web")

	a.does("node freeze n2")
	id := documentOf[report.Results](a, "switch web --to n2 --no-wait").Results[0].Operation
	a.isRefused(fmt.Sprint("operations web --wait --id ", id), `switch --to n2 .* failed +n2 is frozen`)
	a.does("restart web", "running on n1")
	other.comesTo(1, fmt.Sprint("operations --id ", id), "n2 is frozen")
	a.does("node thaw n2")
	a.does("switch web --to n1", "running on n1")

	l.MakeConsulLeader(n2, n3)
	n1.PowerOff()
	a.isRefused("switch web --to n1", "web: n1 is down")
	l.WaitUp("web", n2)
	a.comesTo(0, "status --check web")

	a.does("node freeze n3")
	a.isRefused("node drain n2", "would leave web running nowhere", "n3 is frozen", "node drain n2 --force")
	a.does("status --check web")
	a.does("node drain n2 --force", "n2: drained, which leaves web running nowhere")
	a.isRefused("status --check", `not up: web \(down\)`)
	a.does("node undrain n2", "n2: undrained")
	a.does("node thaw n3")
	owner := l.WaitUp("web", n2, n3).Name
	a.comesTo(0, "status --check web")
	a.does("node drain "+owner, owner+": drained; .*node undrain "+owner)
	a.does("status --check web")
	a.does("operations --node "+owner, `node drain .* done +drained`)
	a.does("events --since 1h", "joined", "node undrain n2")
	require.Empty(t, a.does("events --since 2999-01-01"))
	a.does("delete web", "deleted")
	var states []string
	for _, operation := range documentOf[report.Operations](a, "operations web").Operations {
		states = append(states, fmt.Sprint(operation.Command, ": ", operation.State))
		require.False(t, operation.Began.IsZero() || operation.Ended.IsZero() || operation.By == "", operation)
	}
	require.Equal(t, []string{
		"switch --to n2: failed", "restart: done", "switch --to n1: done", "switch --to n1: failed", "delete: done",
	}, states)
	a.isRefused("operations web --id 1", "no operation 1")
	a.isRefused("status --check", "no service to check")

	t.Log("a drain fails if what it moves does not come up")
	a.does("node undrain " + owner)
	n3.Sh("touch /run/fits")
	l.Apply("picky", "[DEFAULT]\nnodes = n3 n2\norchestrate = ha\nfencing = lease\n"+
		"[app#1]\ntype = simple\nstart = /bin/sleep 1002\nblocking_pre_start = test -e /run/fits\n")
	l.WaitUp("picky", n3)
	a.comesTo(0, "status --check picky")
	a.isRefused("node drain n3", "picky", "blocking_pre_start")
}
