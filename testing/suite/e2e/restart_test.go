package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestCrashesAndRestartsOfHoldfastInterruptNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1 := l.Node("n1")
	web := newService(l, "web", 0)
	web.more = "[app#count]\ntype = simple\nstart = " + l.Binary("labserver") + " -listen= -count\n"
	web.run(l.Nodes()...)
	undisturbed := web.undisturbed(t, n1)
	joins := func() int { return strings.Count(n1.Log(), "joined in epoch 1") }
	rejoined := func(restart func()) {
		before := joins()
		restart()
		l.Wait("the agent to resume its epoch", func() bool { return joins() > before })
		l.WaitUp("web", n1)
	}

	for range 10 {
		driver := n1.Driver("app")
		rejoined(n1.Agent().Kill)
		l.Wait("the old driver to end", func() bool { return !driver.Alive() })
	}
	n1.Driver("app")
	require.Len(t, n1.Processes("holdfast-driver-app"), 1)
	l.WaitOK("only living drivers' sockets to be left", func() error {
		sockets, drivers := n1.Sh("find /run/holdfast/*/driver-sockets -type s | wc -l"), 0
		for _, p := range n1.Processes("") {
			if strings.Contains(p.Args[0], "holdfast-driver-") {
				drivers++
			}
		}
		if sockets != strconv.Itoa(drivers) {
			return fmt.Errorf("%s sockets, %d drivers", sockets, drivers)
		}
		return nil
	})

	// An agent that an operator starts takes over from the guard's.
	rejoined(n1.StartAgent)
	l.Wait("one agent to be left", func() bool { return len(n1.Processes("holdfast", "agent")) == 1 })

	guard := n1.Guard()
	guard.Kill()
	require.NotEqual(t, guard.PID, n1.Guard().PID)
	n1.Driver("app").Kill()
	n1.Driver("ip").Kill()
	rejoined(func() { n1.Holdfast("node", "restart-agent") })

	// A planned restart may take longer than the lease.
	agent := n1.Agent()
	agent.Signal(unix.SIGUSR2)
	l.Wait("the agent to end", func() bool { return !agent.Alive() })
	keepFor(lab.LongLease * 6 / 5)
	rejoined(n1.StartAgent)
	undisturbed()

	logs, _ := filepath.Glob(n1.StateDir + "/*/web/app#count.log")
	require.Len(t, logs, 1)
	output, err := os.ReadFile(logs[0])
	require.NoError(t, err)
	for i, line := range strings.Fields(string(output)) {
		require.Equal(t, strconv.Itoa(i+1), line, "no output is lost")
	}

	// It is still watched.
	web.process(n1).Kill()
	web.process(n1)
}

func TestARollingRebootHandsServicesOver(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	db.run(l.Nodes()...)
	for _, n := range l.Nodes() {
		db.write("before " + n.Name)
		n.Shutdown()
		l.WaitUp("db", l.Except(n)...)
		l.Except(n)[0].WaitStatus("the leave", func(s lab.Status) bool { return s.Node(n.Name).State == "left" })
		n.PowerOn()
		l.WaitConsul()
		l.WaitMembers(l.Nodes()...)
		db.requireRecord(t, "before "+n.Name)
	}
	require.NotContains(t, l.Holdfast("events"), "evicted")
}

func TestTheWholeClusterComesBackAfterAPowerLoss(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	db, atBoot, manual := newService(l, "db", 0), newService(l, "boot", 1), newService(l, "manual", 2)
	db.disk = l.AddDisk("db")
	db.run(l.Nodes()...)
	l.Apply("boot", strings.Replace(atBoot.text(l.Nodes()...), "orchestrate = ha", "orchestrate = start", 1))
	l.Apply("manual", strings.Replace(manual.text(l.Nodes()...), "orchestrate = ha", "orchestrate = no", 1))
	l.Holdfast("start", "boot,manual")
	db.write("before the outage")

	for _, n := range l.Nodes() {
		n.PowerOff()
	}
	for _, n := range l.Nodes() {
		n.PowerOn()
	}
	db.requireRecord(t, "before the outage")
	l.WaitMembers(l.Nodes()...)
	l.WaitUp("boot")
	manual.requireNowhere(t, l.Nodes()...)
}

func TestASingleNodeNeedsNobody(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	n1 := l.Node("n1")
	web := newService(l, "web", 0)
	probe := web.run(n1)
	undisturbed := web.undisturbed(t, n1)

	n1.StopConsul()
	keepFor(lab.LongLease + time.Second)
	n1.StartConsul()
	n1.Holdfast("clear", "web")
	undisturbed()

	n1.PowerOff()
	n1.PowerOn()
	probe.WaitFor(n1)

	n1.StopAgent()
	web.requireNowhere(t, n1)
	l.Wait("the guard to end", func() bool { return len(n1.Processes("holdfast")) == 0 })
}

func TestTwoNodesWithAWitness(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{PerNode: map[string]lab.NodeConfig{"n3": {AgentFlags: []string{"--witness"}}}})
	n1, n2, witness := l.Node("n1"), l.Node("n2"), l.Node("n3")
	web := newService(l, "web", 0)
	l.Observe(web.claims()...)
	l.Apply("web", strings.Replace(web.text(), "nodes = ", "nodes = *", 1))
	probe := l.Probe(web.endpoint())
	probe.WaitFor(n1)

	l.Partition(n1)
	probe.WaitFor(n2)
	require.Equal(t, 1, witness.CLI("switch", "web", "--to", "n3").Status)
	l.Heal()
	l.WaitMembers(l.Nodes()...)

	undisturbed := web.undisturbed(t, n2)
	witness.PowerOff()
	n1.WaitStatus("the witness to be down", func(s lab.Status) bool { return s.Node("n3").State == "down" })
	undisturbed()
}

func TestAFullStateDiskStopsNothing(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "cgroups, without which a start writes to the state directory")
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{StateSize: 1 << 20}})
	owner := follower(l)
	heir := l.Except(owner)[0]
	web := newService(l, "web", 0)
	probe := web.run(first(l, owner)...)
	heir.FillStateDir()
	owner.FillStateDir()
	waitSays(l, owner, heir.Name+": the state directory takes no writes", "doctor")

	undisturbed := web.undisturbed(t, owner)
	owner.Holdfast("node", "restart-agent")
	l.Wait("the restart's long lease to end", func() bool {
		return strings.Count(heir.Holdfast("node", "list", "-o", "json"), `"`+defaultLease.String()+`"`) == len(l.Nodes())
	})
	undisturbed()
	owner.PowerOff()
	probe.WaitFor(heir)
	heir.WaitLog("cannot save the view")
}

func TestACloneIsRefusedAndProvesNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	other := l.Except(owner)[0]
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	db.run(first(l, owner)...)
	undisturbed := db.undisturbed(t, owner)

	clone := owner.Clone()
	clone.PowerOn()
	clone.WaitLog("another machine is a live member under this node's name")
	undisturbed()

	// With the original frozen and still mounted, the clone gets the name but not the disk.
	owner.Agent().Freeze()
	l.Wait("the clone's agent to end", func() bool { return len(clone.Processes("holdfast", "agent")) == 0 })
	clone.StartAgent()
	clone.WaitLog("joined in epoch 2")
	other.Holdfast("clear", "db")
	waitSays(l, other, "confirm-down", "explain", "db")
	require.Equal(t, []*lab.Node{owner}, l.Holders(lab.Mounted(db.disk)))

	owner.PowerOff()
	other.Holdfast("node", "confirm-down", owner.Name)
	db.write("after the original is off")
}

func TestAStrangerWaitsUntilItIsAllowed(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1})
	n1, n2 := l.Node("n1"), l.AddNode("n2", lab.NodeConfig{Consul: lab.NoConsul})
	n2.PowerOn()
	key := n2.Holdfast("node", "key")
	n2.WaitLog("holdfast node allow n2 " + key)
	require.Empty(t, n1.Status().Node("n2").State)

	n1.Holdfast("node", "allow", "n2", key)
	l.WaitMembers(n1, n2)
}
