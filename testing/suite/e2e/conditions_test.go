package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// shakyAgent is an OCF agent whose monitor exits 1 while /run/broken is there.
const shakyAgent = `#!/bin/sh
case $1 in
meta-data) echo '<resource-agent name="shaky"><parameters/><actions><action name="monitor" timeout="20s"/></actions></resource-agent>' ;;
start) touch /run/shaky ;;
stop) rm -f /run/shaky && touch /run/stopped ;;
monitor) [ -e /run/broken ] && exit 1; [ -e /run/shaky ] || exit 7 ;;
esac
`

func TestANodesConditionsPassWithNoCommandTyped(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	// Each node's clients are behind a link of its own, whose far end is the switch's port.
	port := func(state string, nodes ...*lab.Node) {
		for _, n := range nodes {
			n.Sh("ip link set port0 " + state)
		}
	}
	for _, n := range l.Nodes() {
		n.Sh("ip link add clients0 type veth peer name port0 && ip link set clients0 up && ip link set port0 up")
	}
	web := newService(l, "web", 0)
	web.ip = "192.0.2.100"
	l.Observe(web.claims()...)
	l.Apply("web", strings.Replace(web.text(n1, n2, n3), "[ip#1]\n", "[ip#1]\ndev = clients0\nnetmask = 24\n", 1))
	l.WaitUp("web", n1)
	waitFit := func(n *lab.Node, service string) {
		l.Wait(n.Name+" to be fit", func() bool { return !strings.Contains(n3.Holdfast("explain", service), n.Name+" cannot run it") })
	}

	t.Log("the switch restarts, and nothing is stopped")
	undisturbed := web.undisturbed(t, n1)
	port("down", n3, n2, n1)
	waitSays(l, n3, "ip#1: clients0 has no carrier, and the same on every other node", "explain", "web")
	keepFor(2 * time.Second)
	port("up", n1, n2, n3)
	l.WaitUp("web", n1)
	waitFit(n2, "web")
	undisturbed()

	t.Log("agents crash while Consul is away")
	for _, n := range l.Nodes() {
		n.StopConsul()
	}
	for _, n := range []*lab.Node{n2, n3, n1} {
		runs := strings.Count(n.Log(), "the agent is running")
		n.Agent().Kill()
		l.Wait("the next agent", func() bool { return strings.Count(n.Log(), "the agent is running") > runs })
	}
	keepFor(lab.LongLease + time.Second)
	undisturbed()
	for _, n := range l.Nodes() {
		n.StartConsul()
	}
	l.WaitConsul()
	waitObeys(l, n1, "clear", "web")
	undisturbed()
	require.NotContains(t, n3.Holdfast("events"), "the lease has ended")

	t.Log("the owner alone loses its carrier")
	port("down", n1)
	l.WaitUp("web", n2)
	port("up", n1)
	n3.WaitStatus("web on n2", func(s lab.Status) bool { return slices.Equal(s.Service("web").RunningOn, []string{"n2"}) })
	waitFit(n1, "web")
	n3.Holdfast("switch", "web", "--to", "n1")

	t.Log("a standby's check cannot tell")
	agent := l.WriteFile("shaky", shakyAgent)
	require.NoError(t, os.Chmod(agent, 0o755))
	l.Apply("db", "[DEFAULT]\nnodes = n1 n3 n2\norchestrate = ha\nfencing = lease\n[app#1]\ntype = ocf\nagent = "+agent+"\n")
	l.WaitUp("db", n1)
	n3.Sh("touch /run/broken")
	n3.Holdfast("clear", "db") // it has every node look
	waitSays(l, n3, "n3 cannot run it for now: app#1 may be running", "explain", "db")
	require.NoFileExists(t, n3.Path("/run/stopped"), "no stop is made beside a running owner")
	n3.Holdfast("switch", "db")
	l.WaitUp("db", n2)
	require.FileExists(t, n3.Path("/run/stopped"))
	n3.Sh("rm /run/broken")
	waitFit(n3, "db")
	n3.Holdfast("switch", "db", "--to", "n1")

	t.Log("the next node's /run is full as the owner is lost")
	n2.Sh("mount --options-mode ignore -o remount,size=16m /run && ! cat /dev/zero >/run/ballast")
	n3.Holdfast("clear", "db")
	n1.PowerOff()
	l.WaitUp("web", n3)
	l.WaitUp("db", n3)
	waitSays(l, n3, "no space left on device", "explain", "web")
	n2.Sh("rm /run/ballast")
	waitFit(n2, "web")
	n3.Holdfast("switch", "web", "--to", "n2")
	require.NotContains(t, n3.Holdfast("status", "-o", "json"), `"failures"`)
}
