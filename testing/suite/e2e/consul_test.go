package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

const defaultLease = lease.Default

// waitObeys repeats a command, which an agent refuses until it is in touch with Consul again.
func waitObeys(l *lab.Lab, n *lab.Node, args ...string) {
	l.WaitOK(n.Name+" to take a command", func() error { return n.CLI(args...).Err() })
}

func TestConsulsTroublesInterruptNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	web := newService(l, "web", 0)
	probe := web.run(l.Nodes()...)
	undisturbed := web.undisturbed(t, n1)
	agent := n1.Agent()

	for range 2 {
		leader := l.ConsulLeader()
		leader.StopConsul()
		l.ConsulLeader()
		leader.StartConsul()
		l.WaitConsul()
	}

	sessions, _, err := n1.Consul().Session().List(nil)
	require.NoError(t, err)
	require.NotEmpty(t, sessions)
	for _, session := range sessions {
		_, err := n1.Consul().Session().Destroy(session.ID, nil)
		require.NoError(t, err)
	}
	l.Wait("the slot to be locked again", func() bool {
		slot, _, err := n1.Consul().KV().Get("holdfast/state/services/web/slots/0", nil)
		return err == nil && slot.Session != ""
	})

	for _, n := range l.Nodes() {
		n.StopConsul()
	}
	keepFor(lab.LongLease + time.Second)
	waitSays(l, n2, "Consul does not answer", "status")
	require.Contains(t, n2.Holdfast("status"), " old")
	require.Equal(t, []string{"n1"}, n2.Status().Service("web").RunningOn)
	for _, n := range l.Nodes() {
		n.StartConsul()
	}
	l.WaitConsul()

	n1.BlockConsul()
	keepFor(lab.LongLease + time.Second)
	n1.UnblockConsul()
	waitObeys(l, n1, "clear", "web")

	undisturbed()
	require.True(t, agent.Alive())
	require.NotContains(t, n1.Holdfast("events"), "evicted")
	n1.Holdfast("switch", "web")
	probe.WaitFor(n2)
}

func TestStatusAnswersFromTheDiskWithoutConsul(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1})
	n1 := l.Node("n1")
	newService(l, "web", 0).run(n1)
	n1.StopAgent()
	n1.StopConsul()
	n1.StartAgent()
	waitSays(l, n1, "Consul does not answer", "status")
	require.Contains(t, n1.Holdfast("status"), "web")
}

func TestABlipOfTheWholeNetworkFencesNobody(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{BMC: true}))
	l.Apply("cluster", l.FenceConfig())
	n1 := l.Node("n1")
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	db.run(l.Nodes()...)

	undisturbed := db.undisturbed(t, n1)
	l.PartitionAll()
	keepFor(lab.LongLease / 5)
	l.Heal()
	waitObeys(l, n1, "clear", "db")
	undisturbed()

	l.PartitionAll()
	l.Wait("the service to stop without a quorum", func() bool { return !db.disk.MountedOn(n1) })
	keepFor(time.Second)
	l.Heal()
	db.write("after the blip")
	l.WaitConsul()
	waitObeys(l, n1, "clear", "db")
	for _, n := range l.Nodes() {
		require.True(t, n.IsOn())
	}
	require.NotContains(t, n1.Holdfast("events"), "evicted")
}

func TestAWipedOrRestoredConsulStartsNothingTwice(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	probe := db.run(l.Nodes()...)
	snapshot := l.SaveSnapshot()
	n1.Holdfast("switch", "db", "--to", "n2")
	token := probe.WaitFor(n2).Token
	require.Equal(t, 1, n1.CLI("cluster", "recover").Status, "there is nothing to recover")

	// The snapshot says that n1 owns the disk.
	undisturbed := db.undisturbed(t, n2)
	l.RestoreSnapshot(snapshot)
	for _, n := range l.Nodes() {
		waitSays(l, n, "holdfast cluster recover", "status")
	}
	keepFor(2 * defaultLease)
	require.Equal(t, 1, n1.CLI("switch", "db", "--to", "n3").Status)
	n1.Holdfast("cluster", "recover")
	n1.Holdfast("clear", "db")
	undisturbed()

	for _, key := range []kv.Key{kv.ChangeLogKey("n3"), kv.ShardVersionKey("n2")} {
		_, err := n1.Consul().KV().Delete(consul.DefaultPrefix+string(key), nil)
		require.NoError(t, err)
		n1.CLI("freeze", "db", "--no-wait")
		waitSays(l, n2, "keys have been deleted", "status")
		n2.Holdfast("cluster", "recover")
		n2.Holdfast("thaw", "db")
		waitObeys(l, n1, "clear", "db")
		undisturbed()
	}

	l.WipeConsul()
	waitSays(l, n1, "wiped", "status")
	l.Drop(n1, n3)
	require.Contains(t, n1.CLI("cluster", "recover", "--confirm-down", "n3").Stderr, "n3 is not down")
	l.Heal()
	n3.PowerOff()
	l.WaitConsul()
	refused := n1.CLI("cluster", "recover")
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "--confirm-down n3")
	waitObeys(l, n1, "cluster", "recover", "--confirm-down", "n3")
	n1.Holdfast("clear", "db")
	undisturbed()

	n3.PowerOn()
	l.WaitMembers(l.Nodes()...)
	n1.Holdfast("switch", "db", "--to", "n3")
	require.Greater(t, probe.WaitFor(n3).Token, token)
}

// With the longest lease no heartbeat falls between snapshot and restore, so only the journals go back.
func TestARestoreThatLosesNoHeartbeatIsNoticed(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--lease", lease.Longest.String()}}})
	n1, n2 := l.Node("n1"), l.Node("n2")
	web := newService(l, "web", 0)
	probe := web.run(l.Nodes()...)
	snapshot := l.SaveSnapshot()
	n1.Holdfast("switch", "web", "--to", "n2")
	probe.WaitFor(n2)

	undisturbed := web.undisturbed(t, n2)
	l.RestoreSnapshot(snapshot)
	for _, n := range l.Nodes() {
		waitSays(l, n, "holdfast cluster recover", "status")
	}
	n1.Holdfast("cluster", "recover")
	n1.Holdfast("clear", "web")
	undisturbed()
}
