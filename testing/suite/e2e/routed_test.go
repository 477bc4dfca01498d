package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// routerConf is for the lab's client. It keeps the routes of a node without BFD for minutes.
const routerConf = `router id 10.77.0.250;
protocol device {}
protocol kernel { ipv4 { export all; }; }
protocol kernel { ipv6 { export all; }; }
protocol bfd { interface "*" { interval 100 ms; multiplier 30; }; }
template bgp node { local as 65000; passive; error wait time 1, 2; ipv4 { import all; export all; }; ipv6 { import all; export all; }; }
`

func TestARouterFollowsAnAddressThroughAMoveAndPowerLosses(t *testing.T) {
	bird, birdc := sandbox.NeedProgram(t, "bird"), sandbox.NeedProgram(t, "birdc")
	documented := manual.Read(t, "routed-networks.md").Block("bird")

	l := lab.New(t, lab.Config{})
	n1, n2, n3, router := l.Node("n1"), l.Node("n2"), l.Node("n3"), l.Client()
	conf, control := routerConf, l.Dir+"/router.ctl"
	startBird := func(n *lab.Node) {
		text := strings.Replace(documented, "NODE = 10.77.0.1;", "NODE = "+n.IP+";", 1)
		if n == n3 {
			text = strings.Replace(text, "\tbfd;\n", "", 1)
		}
		// Were ARP to move the address, the test would prove nothing.
		n.Sh("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
		n.Start(bird, "-f", "-c", l.WriteFile(n.Name+".bird", text), "-s", "/run/bird.ctl")
	}
	for _, n := range l.Nodes() {
		conf += fmt.Sprintf("protocol bgp %s from node { neighbor %s as 65001; bfd %s; }\n",
			n.Name, n.IP, map[bool]string{true: "on", false: "off"}[n != n3])
		startBird(n)
	}
	require.NoError(t, router.Run(bird, "-c", l.WriteFile("router.bird", conf), "-s", control).Err())
	t.Cleanup(func() { router.Run(birdc, "-s", control, "down") })
	ask := func(command string) string { return router.Run(birdc, "-s", control, command).Stdout }
	waitRouter := func(what, command string, condition func(answer string) bool) {
		t.Helper()
		l.WaitOK(what, func() error {
			if answer := ask(command); !condition(answer) {
				return fmt.Errorf("the router says:\n%s\nand n1's BIRD:\n%s", answer, n1.LogOf(bird))
			}
			return nil
		})
	}
	waitRouter("BFD sessions", "show bfd sessions", func(answer string) bool { return strings.Count(answer, " Up ") == 2 })
	waitWithdrawn := func(n *lab.Node) {
		t.Helper()
		waitRouter("the routes of "+n.Name+" to go", "show route", func(answer string) bool { return !strings.Contains(answer, "["+n.Name+" ") })
	}

	web := newService(l, "web", 0)
	web.ip = "10.99.0.1"
	l.Observe(lab.Address(web.ip), lab.Address("fd99::1"))
	l.Apply("web", strings.Replace(web.text(n1, n3, n2), "[app#1]", "dev = lo\n[ip#2]\nname = fd99::1\ndev = lo\n[app#1]", 1))
	probes := []*lab.Probe{l.Probe(web.endpoint()), l.Probe(fmt.Sprint("[fd99::1]:", web.port))}
	waitServed := func(n *lab.Node) {
		t.Helper()
		l.WaitUp("web", n)
		for _, probe := range probes {
			probe.WaitFor(n)
		}
	}
	waitServed(n1)

	l.Holdfast("switch", "web", "--to", "n3")
	waitServed(n3)
	waitWithdrawn(n1)

	n3.PowerOff()
	waitServed(n1)
	require.Equal(t, 2, strings.Count(ask("show route"), "[n3 "), "the new owner has won beside the old one's routes")

	n3.PowerOn()
	startBird(n3)
	l.WaitMembers()
	waitWithdrawn(n3)
	l.Holdfast("switch", "web", "--to", "n2")
	waitServed(n2)
	n2.PowerOff()
	waitServed(n1)
	waitWithdrawn(n2)

	// With all of holdfast frozen and BIRD alive, only the kernel ends the addresses, and the peers' pings go through the router.
	n2.PowerOn()
	l.WaitMembers()
	for _, process := range append(n1.Processes("holdfast"), n1.Processes("holdfast-tether")...) {
		process.Signal(unix.SIGSTOP)
	}
	waitServed(n3)
	waitRouter("n1's IPv4 route to go", "show route table master4", func(answer string) bool { return !strings.Contains(answer, "[n1 ") })
}
