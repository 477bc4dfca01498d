package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestPowerLossMovesTheServiceAndItsOwnerTakesNothingBack(t *testing.T) {
	t.Parallel()
	for name, choose := range map[string]func(*lab.Lab) *lab.Node{"Consul follower": follower, "Consul leader": (*lab.Lab).ConsulLeader} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Config{})
			owner := choose(l)
			survivors := l.Except(owner)
			web, other := newService(l, "web", 0), newService(l, "other", 1)
			for _, n := range l.Nodes() {
				n.Sh("ip link add lan1 up type veth peer name cable && ip link set cable up")
			}
			web.more = "[ip#2]\nname = fe80::1\ndev = eth0\nnetmask = 64\n[ip#3]\nname = fe80::1\ndev = lan1\nnetmask = 64\n"
			l.Observe(lab.Address("fe80::1"))
			probe := web.run(first(l, owner)...)
			other.run(survivors[1], survivors[0])
			before := probe.WaitFor(owner)
			otherUndisturbed := other.undisturbed(t, survivors[1])

			owner.PowerOff()
			after := probe.WaitFor(survivors[0])
			t.Logf("the client's gap: %s", probe.LongestGap())
			require.Greater(t, after.Token, before.Token)
			l.WaitUp("web", survivors[0])
			for _, link := range []string{"eth0", "lan1"} {
				require.Contains(t, survivors[0].Must("ip", "address", "show", "dev", link), "fe80::1/64")
			}
			zone, _, _ := strings.Cut(l.Client().Run("ip", "-o", "link", "show", "eth0").Stdout, ":")
			l.WaitOK("the link-local address to answer", func() error {
				_, err := l.Client().Get(fmt.Sprintf("http://[fe80::1%%25%s]:%d/", zone, web.port))
				return err
			})

			webUndisturbed := web.undisturbed(t, survivors[0])
			owner.PowerOn()
			l.WaitMembers(l.Nodes()...)
			// A restart that waits for the returned node's report shows that it has had its say.
			l.Holdfast("clear", "web")
			webUndisturbed()
			otherUndisturbed()
		})
	}
}

// The lab's observer fails the test if two nodes ever have the
// address or the program.
func TestAnOwnerThatLivesOnLetsGoFirst(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*lab.Lab, *lab.Node) (undo func()){
		"cut off with its carrier up": func(l *lab.Lab, n *lab.Node) func() {
			l.Partition(n)
			return l.Heal
		},
		"agent frozen": func(_ *lab.Lab, n *lab.Node) func() {
			agent := n.Agent()
			agent.Freeze()
			return agent.Thaw
		},
		"agent killed and unable to start": func(_ *lab.Lab, n *lab.Node) func() {
			key := n.StateDir + "/node.key"
			n.Sh(fmt.Sprintf("mv %s %[1]s.away && echo damaged >%[1]s", key))
			n.Agent().Kill()
			return func() { n.Sh(fmt.Sprintf("mv %s.away %[1]s", key)) }
		},
		"guard frozen and cut off": func(l *lab.Lab, n *lab.Node) func() {
			n.Guard().Freeze()
			l.Partition(n)
			return l.Heal
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Config{})
			owner := follower(l)
			heir := l.Except(owner)[0]
			web := newService(l, "web", 0)
			probe := web.run(first(l, owner)...)

			undo := strike(l, owner)
			probe.WaitFor(heir)
			web.requireNowhere(t, owner)

			undisturbed := web.undisturbed(t, heir)
			undo()
			l.WaitMembers(l.Nodes()...)
			l.Holdfast("clear", "web")
			undisturbed()
		})
	}
}

func TestADiskMovesBySwitchAndWaitsForProofAfterAPowerLoss(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	second := follower(l)
	start, third := l.Except(second)[0], l.Except(second)[1]
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	warned := start.CLI("apply", l.WriteFile("db.conf", db.text(start, second, third)))
	require.Contains(t, warned.Stderr, "confirm-down", "apply warns of the missing proof")
	probe := db.run(start, second, third)
	db.write("first")
	start.Sh(fmt.Sprintf("mkdir %s/exported /run/bound && mount --bind %[1]s/exported /run/bound", db.mount()))

	start.Holdfast("switch", "db", "--to", second.Name)
	probe.WaitFor(second)
	t.Logf("the client's gap in a planned move: %s", probe.LongestGap())
	db.requireNowhere(t, start, third)
	db.requireRecord(t, "first")
	db.write("second")

	refused := start.CLI("node", "confirm-down", second.Name)
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "is not down")

	second.PowerOff()
	waitSays(l, start, "holdfast node confirm-down "+second.Name, "status")
	waitSays(l, start, "may still be running it", "explain", "db")
	db.requireNowhere(t, start, third)

	start.Holdfast("node", "confirm-down", second.Name)
	probe.WaitFor(start)
	db.requireRecord(t, "second")
}

func TestAnOwnersReturnIsProofEnough(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	other := l.Except(owner)[0]
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	db.run(first(l, owner)...)
	db.write("before the partition")

	l.Partition(owner)
	waitSays(l, other, "confirm-down", "status")
	l.Wait("the owner to unmount", func() bool { return !db.disk.MountedOn(owner) })
	l.Heal()
	owner = l.WaitUp("db")
	db.requireRecord(t, "before the partition")

	owner.PowerOff()
	waitSays(l, l.Except(owner)[0], "confirm-down", "status")
	owner.PowerOn()
	l.WaitUp("db")
	db.requireRecord(t, "before the partition")
}

func TestAFailedStartIsRolledBackAndTriedOnTheNextNode(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	web := newService(l, "web", 0)
	web.more = "[app#2]\ntype = forking\nstart = /bin/true\nstart@n1 = /bin/false\n"
	observer := l.Observe(web.claims()...)
	l.Apply("web", web.text(l.Nodes()...))

	l.WaitUp("web", n2)
	web.requireNowhere(t, n1)
	n1.WaitLog("giving up here: app#2")
	require.Empty(t, observer.Overlaps())
	require.Contains(t, l.Holdfast("explain", "web"), "app#2")
}

func TestAFailedStopStartsNothingElsewhere(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	web := newService(l, "web", 0)
	web.more = "blocking_pre_stop = /usr/bin/test ! -e " + lab.Local + "/stuck\n"
	probe := web.run(l.Nodes()...)
	n1.Sh("touch " + lab.Local + "/stuck")

	result := n2.CLI("switch", "web", "--to", "n2")
	require.Equal(t, 1, result.Status)
	require.Contains(t, result.Stderr, "stop failed on n1")
	require.Equal(t, "warn", n2.Status().Service("web").Status)
	web.requireNowhere(t, n2, n3)

	n1.Sh("rm " + lab.Local + "/stuck")
	n2.Holdfast("clear", "web")
	before := probe.Turns()[0]
	l.Wait("the service to start again", func() bool { return probe.WaitFor().Token > before.Token })
}

func TestAFailingServiceRestartsInPlaceThenMovesThenStaysFailed(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 2}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	web := newService(l, "web", 0)
	web.general = "restart = 1\nrestart_delay = 0"
	probe := web.run(n1, n2)

	// The program goes first, as it is not blamed for ending just after its address has.
	web.process(n1).Kill()
	waitSays(l, n2, `"count": 1`, "status", "-o", "json")
	l.WaitUp("web", n1)
	n1.RemoveAddress(web.ip + "/24")
	waitSays(l, n2, `"count": 2`, "status", "-o", "json")
	l.Wait("the address to be restored", func() bool { return n1.HasAddress(web.ip) })
	l.WaitUp("web", n1)

	// Counts outlive the agent.
	n1.Holdfast("node", "restart-agent")
	web.process(n1).Kill()
	probe.WaitFor(n2)
	l.WaitUp("web", n2)
	require.Contains(t, n2.Holdfast("explain", "web"), "restarts")

	for range 2 {
		web.process(n2).Kill()
	}
	waitSays(l, n1, "holdfast clear web", "status")
	web.requireNowhere(t, n1, n2)

	n1.Holdfast("clear", "web")
	l.WaitUp("web", n1)
	web.process(n1).Kill()
	waitSays(l, n2, `"count": 1`, "status", "-o", "json")
	l.WaitUp("web", n1)
	undisturbed := web.undisturbed(t, n1)
	n1.Holdfast("clear", "web")
	require.NotContains(t, n1.Holdfast("status", "-o", "json"), `"count"`)
	undisturbed()
}

func TestFailureCountsExpireByThemselves(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 2}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	web := newService(l, "web", 0)
	web.general = "restart = 0\nrestart_window = 10s\nfailure_window = 10s\nfailback = true"
	probe := web.run(n1, n2)

	web.process(n1).Kill()
	probe.WaitFor(n2)
	probe.WaitFor(n1)
}
