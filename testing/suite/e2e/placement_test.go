package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// traced is a service of one program, which notes its starts and stops in a file.
func traced(l *lab.Lab, name, general string) string {
	return l.WriteFile(name+".conf", fmt.Sprintf(`[DEFAULT]
nodes = *
orchestrate = ha
recovery = restart
%s
[app#1]
type = simple
start = /bin/sleep infinity
pre_start = /bin/sh -c 'echo +%s >>%s/trace'
post_stop = /bin/sh -c 'echo -%[2]s >>%[3]s/trace'
`, "fencing = lease\n"+general, name, l.Dir))
}

func takeTrace(t *testing.T, l *lab.Lab) []string {
	t.Helper()
	text, err := os.ReadFile(l.Dir + "/trace")
	require.NoError(t, err)
	require.NoError(t, os.Remove(l.Dir+"/trace"))
	return strings.Fields(string(text))
}

func waitRunningOn(n *lab.Node, want map[string]string) {
	n.WaitStatus(fmt.Sprint(want), func(s lab.Status) bool {
		for name, nodes := range want {
			if strings.Join(s.Service(name).RunningOn, " ") != nodes {
				return false
			}
		}
		return true
	})
}

func TestHardRulesAndFlexHoldThroughALoss(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	n3 := l.Node("n3")
	n3.Holdfast("apply", traced(l, "a", "hard_anti_affinity = b"), traced(l, "b", "hard_anti_affinity = a"),
		traced(l, "near", "hard_affinity = a"), traced(l, "pool", "topology = flex\nflex_target = 2"))
	// Whichever of the two is first reported down everywhere gets n1.
	lost, kept := "n1", "n2"
	n3.WaitStatus("a to run", func(s lab.Status) bool { return len(s.Service("a").RunningOn) == 1 })
	if n3.Status().Service("a").RunningOn[0] == kept {
		lost, kept = kept, lost
	}
	waitRunningOn(n3, map[string]string{"a": lost, "b": kept, "near": lost, "pool": "n1 n2"})
	require.Regexp(t, `a +n3|n3 .*\ba\b`, n3.Holdfast("simulate", "--fail", lost))

	l.Node(lost).PowerOff()
	waitRunningOn(n3, map[string]string{"a": "n3", "b": kept, "near": "n3", "pool": kept + " n3"})
	require.Contains(t, n3.Holdfast("explain", "a"), "hard_anti_affinity")

	n3.Holdfast("config", "set", "pool", "flex_target=1")
	waitRunningOn(n3, map[string]string{"pool": kept})
}

func TestRelationsAndPrioritiesOrderStartsAndStops(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 2})
	n1 := l.Node("n1")
	l.Apply("cluster", "[node]\nmax_parallel = 1\n")

	n1.Holdfast("apply", traced(l, "app", "parents = db"), traced(l, "db", "children = app\nsubgroups = log"), traced(l, "log", ""))
	waitRunningOn(n1, map[string]string{"app": "n1", "db": "n1", "log": "n1"})
	require.Equal(t, []string{"+log", "+db", "+app"}, takeTrace(t, l))
	n1.Holdfast("node", "drain", "n1")
	waitRunningOn(n1, map[string]string{"app": "n2", "db": "n2", "log": "n2"})
	require.Equal(t, []string{"-app", "-db", "-log", "+log", "+db", "+app"}, takeTrace(t, l))

	n1.Holdfast("apply", traced(l, "p3", "priority = 3"), traced(l, "q1", "priority = 1"), traced(l, "r2", "priority = 2"))
	waitRunningOn(n1, map[string]string{"p3": "n2", "q1": "n2", "r2": "n2"})
	takeTrace(t, l)
	n1.Holdfast("node", "thaw", "n1")
	n1.Holdfast("stop", "app,db")
	takeTrace(t, l)
	l.Node("n2").Agent().Freeze()
	n1.WaitStatus("all to be back", func(s lab.Status) bool { return strings.Join(s.Service("p3").RunningOn, "") == "n1" })
	require.Equal(t, []string{"+q1", "+r2", "+p3"}, takeTrace(t, l))
}

func TestStandbyAndOptionalResources(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 2}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	web := newService(l, "web", 0)
	web.more = fmt.Sprintf("[app#spare]\ntype = simple\nstandby = true\nstart = %s -listen :9000\n"+
		"[app#extra]\ntype = forking\noptional = true\nstart = /bin/false\n", l.Binary("labserver"))
	web.run(n1, n2)
	waitSays(l, n1, "stdby up", "status")

	spare := n2.Process("labserver", ":9000")
	spare.Kill()
	require.NotEqual(t, spare.PID, n2.Process("labserver", ":9000").PID)

	n1.Holdfast("stop", "web")
	require.Len(t, n1.Processes("labserver"), 1)
	n1.Holdfast("stop", "web", "--force")
	require.Empty(t, append(n1.Processes("labserver"), n2.Processes("labserver")...))
}
