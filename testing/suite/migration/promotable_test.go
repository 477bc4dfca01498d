package migration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/peers"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// clonesAndRule has a clone that becomes a probe, and one that is adopted on both nodes.
const clonesAndRule = `<configuration><resources>
	<clone id="gateways"><primitive id="gateway" class="ocf" provider="pacemaker" type="ping"><instance_attributes id="gateway-params">
		<nvpair id="gateway-hosts" name="host_list" value="%s"/><nvpair id="gateway-attempts" name="attempts" value="1"/>
	</instance_attributes></primitive></clone>
	<clone id="caches"><primitive id="cache" class="ocf" provider="heartbeat" type="Dummy"/></clone>
</resources><constraints>
	<rsc_location id="online" rsc="db-clone"><rule id="online-rule" role="Promoted" score="-INFINITY">
		<expression id="online-test" attribute="pingd" operation="eq" value="0"/>
	</rule></rsc_location>
</constraints></configuration>`

func TestTwoNodesWithAPromotableRedisMoveFromPacemakerAndOutlastAPowerLoss(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "the users of Pacemaker and Redis")
	for _, program := range []string{"pacemakerd", "redis-server"} {
		sandbox.NeedProgram(t, program)
	}
	const dataDir, service = lab.Local + "/db", "db-clone"
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 2, BMC: true, NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}}))
	for _, n := range l.Nodes() {
		n.Sh(privateEtc)
		for _, named := range l.Nodes() { // a replica finds its primary by name
			n.Sh(fmt.Sprintf("echo %s %s >>/etc/hosts", named.IP, named.Name))
		}
		n.Sh(fmt.Sprintf(`install -d -o redis %[1]s
			printf '%%s\n' 'dir %[1]s' 'protected-mode no' 'repl-diskless-sync-delay 0' >%[1]s/redis.conf`, dataDir))
	}
	db := peers.Stock("db", "redis", map[string]string{"config": dataDir + "/redis.conf"})
	pacemaker := peers.StartPacemaker(t, l, peers.PacemakerConfig{
		Hasty: true, Primitives: []peers.Primitive{peers.Address("db-address", serviceIP)},
		Promotables: []peers.Promotable{{Primitive: db, Follower: "db-address"}},
	})
	first, second := l.Node("n1"), l.Node("n2")
	first.Must("cibadmin", "--modify", "--allow-create", "--xml-text", fmt.Sprintf(clonesAndRule, l.Client().IP))
	pacemaker.WaitIdle()
	redis := func(host string, args ...string) lab.Result {
		return l.Client().Run("timeout", append([]string{"10", "redis-cli", "-e", "-h", host}, args...)...)
	}
	// write returns once these nodes have the word and all before it.
	var words []string
	write := func(word string, nodes ...*lab.Node) {
		words = append(words, word)
		l.WaitOK("a write to be acknowledged", func() error { return redis(serviceIP, "zadd", "words", fmt.Sprint(len(words)), word).Err() })
		for _, n := range nodes {
			l.Wait(fmt.Sprint(n, " to have ", words), func() bool {
				return strings.TrimSpace(redis(n.IP, "zrange", "words", "0", "-1").Stdout) == strings.Join(words, "\n")
			})
		}
	}
	runs := func() (ids []string) {
		for _, n := range l.Nodes() {
			ids = append(ids, regexp.MustCompile(`run_id:\w+`).FindAllString(redis(n.IP, "info", "server").Stdout, -1)...)
		}
		require.Len(t, ids, 2)
		return ids
	}
	write("under-pacemaker", l.Nodes()...)
	owner := l.Holders(lab.Address(serviceIP))[0]
	standby := l.Except(owner)[0]
	l.Observe(lab.Address(serviceIP))
	removed, runsBefore := witnessAddress(t, owner), runs()

	page := manual.Read(t, "migration.md", "SERVICE", service)
	steps := page.Section("From Pacemaker")
	run := func(n *lab.Node, commands string) { t.Log(commands, "\n", n.Sh("cd "+l.Dir+"; exec 2>&1\n"+commands)) }
	run(standby, steps.Block("sh"))
	run(standby, `cd new; sh -ec "$(grep -o 'holdfast secret set .*' report.txt)"`)
	run(standby, page.Command("holdfast apply new/cluster"))
	test := page.Command("holdfast node fence n1")
	for tester, command := range map[*lab.Node]string{second: test, first: strings.Replace(test, "n1", "n2", 1)} {
		l.WaitOK("a fence device to pass its test", func() error { return tester.Run("sh", "-c", command).Err() })
	}
	for _, start := range []string{"crm_attribute --name maintenance-mode --update true", "crm_resource --wait", "holdfast apply --adopt"} {
		run(standby, steps.Command(start))
	}
	require.Equal(t, owner, l.WaitUp(service))
	pacemaker.Stop()

	write("under-holdfast", owner, standby)
	l.WaitRedundant()
	l.WaitOK("the replica to be fit for promotion", func() error { return owner.CLI("switch", service, "--dry-run").Err() })
	status := owner.Holdfast("status")
	require.Regexp(t, `(?m)^caches +up +up +up`, status)
	require.Contains(t, status, "gateway")
	require.False(t, removed(), "the address was removed")
	require.Equal(t, runsBefore, runs(), "a server was restarted")

	owner.PowerOff()
	l.WaitUp(service, standby)
	write("after-the-loss", standby)
}
