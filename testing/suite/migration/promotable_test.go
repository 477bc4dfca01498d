package migration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestTwoNodesWithAPromotableRedisMoveFromPacemakerAndOutlastAPowerLoss(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "the users of Pacemaker and Redis")
	for _, program := range []string{"pacemakerd", "crm", "redis-server"} {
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
	// write returns once both nodes have the word, or the one that is left.
	var words []string
	write := func(word string, nodes ...*lab.Node) {
		redis := func(host string, args ...string) lab.Result {
			return l.Client().Run("timeout", append([]string{"10", "redis-cli", "-e", "-h", host}, args...)...)
		}
		words = append(words, word)
		l.WaitOK("a write to be acknowledged", func() error { return redis(serviceIP, "zadd", "words", fmt.Sprint(len(words)), word).Err() })
		for _, n := range nodes {
			l.Wait(fmt.Sprint(n, " to have ", words), func() bool {
				return strings.TrimSpace(redis(n.IP, "zrange", "words", "0", "-1").Stdout) == strings.Join(words, "\n")
			})
		}
	}
	write("under-pacemaker", l.Nodes()...)
	owner := l.Holders(lab.Address(serviceIP))[0]
	standby := l.Except(owner)[0]
	l.Observe(lab.Address(serviceIP))
	removed, primary, replica := witnessAddress(t, owner), owner.Process("redis-server"), standby.Process("redis-server")

	text := owner.Must("env", "HOME=/run", "crm", "configure", "show", "obscure:none")
	imported := importFiles(t, l, "pacemaker", l.WriteFile("crm.txt", text))
	prepare(l, imported, owner)
	owner.Must("crm_attribute", "--name", "maintenance-mode", "--update", "true")
	owner.Must("crm_resource", "--wait")
	adopt(t, l, imported, service, owner)
	pacemaker.Stop(l.Nodes()...)

	write("under-holdfast", owner, standby)
	l.WaitRedundant()
	l.WaitOK("the replica to be fit for promotion", func() error { return owner.CLI("switch", service, "--dry-run").Err() })
	require.False(t, removed(), "the address was removed")
	require.True(t, primary.Alive() && replica.Alive(), "a server was restarted")

	owner.PowerOff()
	l.WaitUp(service, standby)
	write("after-the-loss", standby)
}
