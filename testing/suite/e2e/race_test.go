package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestAgentsAndGuardsHaveNoDataRaceInAFailover(t *testing.T) {
	sandbox.NeedProgram(t, "gcc")
	t.Parallel()
	checkout, err := lab.Checkout()
	require.NoError(t, err)
	binary := filepath.Join(checkout, ".tools/race/holdfast")
	build := exec.CommandContext(t.Context(), "go", "build", "-race", "-tags=osusergo", // as the unit tests are built
		"-buildvcs=false", "-ldflags=-w", "-o", binary, "./cmd/holdfast")
	build.Dir, build.Env = checkout, append(os.Environ(), "CGO_ENABLED=1", "GOGC=400")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	driver, err := exec.LookPath("holdfast-driver-app")
	require.NoError(t, err)

	l := lab.New(t, lab.WithLongLease(lab.Config{NodeConfig: lab.NodeConfig{
		AgentBinary: binary, AgentFlags: []string{"--driver-dir", filepath.Dir(driver), "--metrics", ":7421"},
	}}))
	t.Cleanup(func() {
		for _, n := range l.Nodes() {
			assert.NotContains(t, n.Log(), "WARNING: DATA RACE", "the log of the agent and the guard on %s", n)
		}
	})
	nodes := first(l, follower(l))
	probe := newService(l, "web", 0).run(nodes...)
	require.Equal(t, binary, nodes[0].Agent().Args[0])
	// Events, metrics and status are read while the agent's loop changes them.
	nodes[1].Start("holdfast", "events", "--follow")
	metrics := "http://" + nodes[1].IP + ":7421/metrics"

	nodes[0].PowerOff()
	l.Wait("the failover", func() bool {
		_, err := l.Client().Get(metrics)
		return err == nil && slices.Equal(nodes[1].Status().Service("web").RunningOn, []string{nodes[1].Name})
	})
	probe.WaitFor(nodes[1])
	nodes[0].PowerOn()
	l.WaitMembers(nodes...)
	nodes[1].Holdfast("switch", "web", "--to", nodes[0].Name)
	probe.WaitFor(nodes[0])
	nodes[0].StopAgent()
	probe.WaitFor(nodes[1])
}
