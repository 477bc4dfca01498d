package promotable

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestStatefulIsAdoptedAndSurvivesASwitchoverAPowerLossAndFailingProbes(t *testing.T) {
	l := newLab(t, agents+"pacemaker/Stateful", agents+"heartbeat/ethmonitor", "ping", "arping", "bc")
	publishAttributes(l)
	const state, calls = lab.Local + "/state", lab.Local + "/calls"
	waitRoles := func(primary *lab.Node, replicas ...*lab.Node) {
		require.Equal(t, primary, l.WaitUp("db", append(replicas, primary)...))
		waitHealthy(l, primary, replicas...)
		assert.Equal(t, "Promoted", primary.Must("cat", state))
		for _, n := range replicas {
			assert.Equal(t, "Unpromoted", n.Must("cat", state))
		}
	}
	// notified lists the nodes that a node's instance was told would be, and had been, promoted.
	notified := func(n *lab.Node) (notifications []string) {
		for call := range strings.SplitSeq(n.Must("cat", calls), "### ") {
			meta := func(name string) string {
				_, rest, _ := strings.Cut(call, "OCF_RESKEY_CRM_meta_notify_"+name+"=")
				value, _, _ := strings.Cut(rest, "\n")
				return value
			}
			if meta("operation") == "promote" {
				notifications = append(notifications, meta("type")+" "+meta("promote_uname"))
			}
		}
		return notifications
	}

	// This is what Pacemaker leaves.
	first := l.Node("n3")
	for _, n := range l.Except(first) {
		n.Sh("echo Unpromoted >" + state)
	}
	first.Sh("echo Promoted >" + state)
	first.AddAddress(floatingIP + "/24")
	file := l.WriteFile("db.conf", serviceFile("pacemaker:Stateful", fmt.Sprintf("state=%s envfile=%s", state, calls)))
	l.Holdfast("apply", "--adopt", file)
	waitRoles(first, l.Except(first)...)
	for _, n := range l.Nodes() {
		assert.NotRegexp(t, "### (start|stop|demote) ", n.Must("cat", calls), n.Name)
	}

	second := l.Except(first, l.ConsulLeader())[0]
	first.Holdfast("switch", "db", "--to", second.Name)
	waitRoles(second, l.Except(second)...)
	for _, n := range l.Nodes() {
		assert.Equal(t, []string{"pre " + second.Name, "post " + second.Name}, notified(n), n.Name)
	}

	second.PowerOff()
	third := l.WaitUp("db", l.Except(second)...)
	waitRoles(third, l.Except(second, third)...)
	second.PowerOn() // its file still says that it is promoted
	plugIn(second)
	l.Wait("the former primary to be demoted", func() bool { return second.Run("cat", state).Stdout == "Unpromoted\n" })
	l.WaitOK("the former primary to be fit", func() error { return third.CLI("switch", "db", "--to", second.Name).Err() })
	waitRoles(second, l.Except(second)...)

	l.Apply("cluster", l.FenceConfig()+attributeProbe("gateway", "pingd")+attributeProbe("uplink", "ethmonitor-up0"))
	l.Holdfast("config", "set", "db", "probes=gateway uplink")
	l.WaitOK("the probes to pass", func() error {
		if status := second.CLI("status").Stdout; strings.Count(status, "passing") != 2*len(l.Nodes()) {
			return errors.New(status)
		}
		return nil
	})
	second.Sh("ip link set cable down")
	third = l.WaitUp("db", l.Except(second)...)
	third.Must("ip", "address", "del", gateway+"/32", "dev", "lo")
	last := l.WaitUp("db", l.Except(second, third)...)
	waitRoles(last, second, third)
	explanation := last.Holdfast("explain", "db")
	assert.Contains(t, explanation, "fails the probe uplink")
	assert.Contains(t, explanation, "fails the probe gateway")
}

// gateway is an address that each node has for itself, so that one node can lose it.
const gateway = "10.79.0.1"

func plugIn(n *lab.Node) {
	n.Sh("ip link add up0 type veth peer name cable && ip link set up0 up && ip link set cable up")
	n.Must("ip", "address", "add", gateway+"/32", "dev", "lo")
}

// publishAttributes runs ping and ethmonitor on each node.
func publishAttributes(l *lab.Lab) {
	for _, n := range l.Nodes() {
		plugIn(n)
	}
	l.Apply("network", `[DEFAULT]
nodes = *
topology = flex
flex_target = {#nodes}
orchestrate = ha
[app#ping]
type = ocf
agent = pacemaker:ping
params = host_list=`+gateway+` attempts=1 timeout=1
check_interval = 3s
[app#link]
type = ocf
agent = ethmonitor
params = interface=up0 link_status_only=true repeat_count=1
check_interval = 3s
`)
}

func attributeProbe(name, attribute string) string {
	return fmt.Sprintf("[probe#%s]\ntype = attribute\nname = %s\ninterval = 200ms\n", name, attribute)
}
