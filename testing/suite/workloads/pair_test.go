package workloads

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// doubtfulAgent is an OCF agent that cannot tell its state while /run/doubt is there.
const doubtfulAgent = `#!/bin/sh
case $1 in
meta-data) echo '<resource-agent name="doubtful"><parameters/><actions><action name="monitor" timeout="20s"/></actions></resource-agent>' ;;
start) touch /run/doubtful ;;
stop) rm -f /run/doubtful /run/doubt ;;
monitor) [ -e /run/doubt ] && exit 1; [ -e /run/doubtful ] || exit 7 ;;
esac
`

// pair is two HAProxy nodes behind one address, and a third node that only votes.
type pair struct {
	*lab.Lab
	t           *testing.T
	a, b, voter *lab.Node
}

// No command that changes anything is given after the set-up.
func TestAPairOfHAProxyNodesRidesOutFaultsByItself(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	a, b := p.a, p.b

	t.Log("HAProxy is killed")
	a.Process("haproxy").Kill()
	waitSays(p.Lab, p.voter, "restarting in place", "events")
	p.serves(a)

	t.Log("the owner fails its probe, and passes again")
	a.Sh("touch /run/sick")
	p.serves(b)
	a.Sh("rm /run/sick")
	p.serves(a)

	t.Log("the clients' switch restarts")
	p.carrier(false, b, a)
	for _, n := range []*lab.Node{a, b} {
		waitSays(p.Lab, p.voter, "clients0 has no carrier", "explain", "vip")
		require.Contains(t, n.Must("ip", "link", "show", "clients0"), "NO-CARRIER")
	}
	p.carrier(true, a, b)
	p.serves(a)

	t.Log("the owner alone loses its carrier, while the standby's check is in doubt")
	b.Sh("touch /run/doubt")
	waitSays(p.Lab, p.voter, "may be running", "explain", "vip")
	p.carrier(false, a)
	p.serves(b)
	p.carrier(true, a)
	p.serves(a)

	t.Log("the agents crash while Consul is away")
	p.crashWithoutConsul()

	t.Log("the owner loses power while the standby's /run is full")
	b.Sh("mount -o remount,size=16m /run && ! cat /dev/zero >/run/ballast")
	a.PowerOff()
	waitSays(p.Lab, p.voter, "no space left on device", "explain", "vip")
	b.Sh("rm /run/ballast")
	p.serves(b)

	t.Log("the first node is back, and HAProxy dies for good there")
	a.PowerOn()
	p.plugIn(a)
	p.serves(a)
	a.Sh("echo nonsense >" + proxyConfig)
	a.Process("haproxy").Kill()
	p.serves(b)
}

func newPair(t *testing.T) *pair {
	haproxy := sandbox.NeedProgram(t, "haproxy")
	sandbox.NeedRoot(t, "cgroups")
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	others := l.Except(l.ConsulLeader())
	p := &pair{Lab: l, t: t, a: others[0], b: others[1], voter: l.ConsulLeader()}
	l.Observe(lab.Address(floatingIP))
	for _, n := range others {
		p.plugIn(n)
		configureProxy(n, n.Name)
	}
	l.Apply("cluster", "[probe#well]\ntype = exec\ncommand = test ! -e /run/sick\ninterval = 200ms\n")
	head := fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\nfencing = lease\n", p.a, p.b)
	l.Apply("proxy", head+fmt.Sprintf(`topology = flex
flex_target = 2
[app#1]
type = simple
ready_tcp = 80
start = %s -db -f %s`, haproxy, proxyConfig))
	p.voter.WaitStatus("both proxies", func(s lab.Status) bool { return len(s.Service("proxy").RunningOn) == 2 })
	l.Apply("vip", head+fmt.Sprintf(`hard_affinity = proxy
probes = well
failback = true
status_schedule = @1s
[ip#1]
name = %s
dev = clients0
netmask = 32
[fs#1]
type = ocf
agent = %s`, floatingIP, l.WriteFile("doubtful", doubtfulAgent)))
	p.serves(p.a)
	return p
}

// plugIn gives a node an interface for its clients, whose carrier can go without the cluster's.
func (p *pair) plugIn(n *lab.Node) {
	n.Sh("ip link add clients0 link eth0 type macvlan mode bridge && ip link set clients0 up")
}

func (p *pair) carrier(present bool, nodes ...*lab.Node) {
	for _, n := range nodes {
		n.Must("ip", "link", "set", "clients0", "protodown", map[bool]string{true: "off", false: "on"}[present])
	}
}

// serves waits until the client gets its answer from a node, and the cluster says the same.
func (p *pair) serves(n *lab.Node) {
	p.t.Helper()
	p.WaitOK("an answer from "+n.Name, func() error {
		text, err := p.Client().Get("http://" + floatingIP + "/")
		if err == nil && text != n.Name {
			return fmt.Errorf("%s answers", text)
		}
		return err
	})
	p.WaitUp("vip", n)
}

func (p *pair) crashWithoutConsul() {
	proxy, holders := p.a.Process("haproxy"), p.Observe(lab.Address(floatingIP))
	for _, n := range p.Nodes() {
		n.StopConsul()
	}
	for _, n := range []*lab.Node{p.b, p.a} {
		runs := strings.Count(n.Log(), "the agent is running")
		n.Agent().Kill()
		p.Wait("the next agent", func() bool { return strings.Count(n.Log(), "the agent is running") > runs })
	}
	time.Sleep(lab.LongLease + time.Second) // the fault's length: only the new agents' vouches can keep the lease
	for _, n := range p.Nodes() {
		n.StartConsul()
	}
	p.WaitConsul()
	p.WaitMembers()
	p.serves(p.a)
	require.True(p.t, proxy.Alive())
	require.Len(p.t, holders.History(), 1, "the address has stayed")
}
