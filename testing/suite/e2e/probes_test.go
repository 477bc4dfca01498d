package e2e

import (
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestAServiceLeavesANodeThatFailsAProbeUnlessAllDo(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--metrics", ":7421"}}}))
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	for _, n := range l.Nodes() {
		n.Sh("ip link add up0 type veth peer name cable && ip link set up0 up && ip link set cable up")
	}
	// One file makes the gateway's check hang on all nodes at once.
	dead := l.Dir + "/gateway-is-dead"
	const timing = "interval = 200ms\nfall = 2\nrise = 2\n"
	l.Apply("cluster", "[probe#uplink]\ntype = link\ninterface = up0\n"+timing+
		"[probe#gateway]\ntype = exec\ntimeout = 5s\nfall = 1\nrise = 1\ncommand = /bin/sh -c 'test ! -e "+dead+" || sleep 1000'\n"+
		"[probe#data]\ntype = disk\npath = "+lab.Local+"\n")
	web := newService(l, "web", 0)
	web.general = "probes = uplink gateway\nfailback = true\n"
	client := web.run(n1, n2)

	refused := n3.CLI("config", "set", "web", "probes=uplnk")
	require.Contains(t, refused.Stderr, "cluster.conf has no [probe#uplnk]")
	refused = n3.CLI("apply", l.WriteFile("cluster.conf", "[probe#uplink]\ntype = link\ninterface = up0\n"))
	require.Contains(t, refused.Stderr, "cluster.conf has no [probe#gateway]")
	waitSays(l, n3, "probe#uplink", "status")
	require.Contains(t, n3.Holdfast("simulate", "--fail-probe", "uplink@n1"), "web would run on n2")

	n1.Sh("ip link set cable down")
	client.WaitFor(n2)
	l.WaitUp("web", n2)
	const reason = "n1 fails the probe uplink (up0: no carrier)"
	n3.WaitStatus("web on n2", func(s lab.Status) bool { return slices.Equal(s.Service("web").RunningOn, []string{"n2"}) })
	waitSays(l, n3, reason, "explain", "web")
	require.Regexp(t, `probe#uplink +failing +passing +passing`, n3.Holdfast("status"))
	var metrics string
	l.WaitOK("the metrics", func() (err error) {
		metrics, err = l.Client().Get("http://" + n3.IP + ":7421/metrics")
		return err
	})
	require.Contains(t, metrics, `holdfast_probe_passing{node="n1",probe="uplink"} 0`)
	diagnosis := n3.CLI("doctor").Stdout
	require.Contains(t, diagnosis, "problem: "+reason)
	require.Contains(t, diagnosis, "web would run, but not as it should, if n2 failed")
	require.Contains(t, n3.CLI("switch", "web", "--to", "n1").Stderr, reason)

	n1.Sh("ip link set cable up")
	l.WaitUp("web", n1)
	client.WaitFor(n1)
	undisturbed := web.undisturbed(t, n1)

	gatewayIs := func(pattern string) {
		l.Wait("the gateway's probe to be "+pattern, func() bool {
			return regexp.MustCompile(`probe#gateway( +` + pattern + `){3}`).MatchString(n3.CLI("status").Stdout)
		})
	}
	l.WriteFile("gateway-is-dead", "")
	gatewayIs("failing")
	require.Contains(t, n3.Holdfast("status"), "(timed out after 5s), but it stays: no other node passes")
	require.NoError(t, os.Remove(dead))
	gatewayIs("passing")
	l.Wait("the checks that hung to be gone", func() bool { return len(n1.Processes("sleep")) == 0 })
	undisturbed()
	waitSays(l, n3, "the probe uplink passes again", "events")
	require.Regexp(t, `probe#data( +passing){3}`, n3.Holdfast("status"))
}
