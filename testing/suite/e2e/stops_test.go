package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// removeRunDir goes on until it has won against those that put their files back.
func removeRunDir(n *lab.Node) { n.Sh("until rm -rf /run/holdfast; do :; done") }

func TestASwitchStopsEverythingAfterTheRunDirectoryIsRemoved(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	probe := db.run(first(l, owner)...)
	db.write("acknowledged")

	for _, c := range []struct {
		name   string
		strike func()
	}{
		{"alone", func() { removeRunDir(owner) }},
		{"with the guard's crash", func() {
			guard := owner.Guard()
			guard.Freeze()
			removeRunDir(owner)
			guard.Kill()
		}},
		{"with the agent's crash", func() {
			agent := owner.Agent()
			agent.Freeze()
			removeRunDir(owner)
			agent.Kill()
		}},
		{"with the crash of both", func() {
			agent, guard := owner.Agent(), owner.Guard()
			agent.Freeze()
			guard.Kill()
			removeRunDir(owner)
			agent.Kill()
			owner.StartAgent()
		}},
	} {
		t.Log(c.name)
		c.strike()
		l.WaitOK("the switch", func() error { return heir.CLI("switch", "db", "--to", heir.Name).Err() })
		db.requireNowhere(t, owner)
		probe.WaitFor(heir)
		l.WaitMembers(l.Nodes()...)
		waitOneGuard(l, owner)
		owner, heir = heir, owner
	}
	db.requireRecord(t, "acknowledged")
}

func TestAServiceRunsOnAndIsStillCutAfterTheRunDirectoryIsRemoved(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	web := newService(l, "web", 0)
	probe := web.run(first(l, owner)...)

	undisturbed := web.undisturbed(t, owner)
	removeRunDir(owner)
	owner.WaitLog("files were removed from the run directory")
	keepFor(10 * time.Second) // longer than the address lives unless it is prolonged
	owner.Holdfast("node", "restart-agent")
	l.WaitUp("web", owner)
	undisturbed()

	owner.Agent().Freeze()
	removeRunDir(owner)
	probe.WaitFor(l.Except(owner)...)
	web.requireNowhere(t, owner)
}

func TestAStateDirectoryThatIsReplacedByItsCopyKeepsItsGuardAndServices(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	owner := follower(l)
	web := newService(l, "web", 0)
	web.run(first(l, owner)...)
	undisturbed := web.undisturbed(t, owner)

	agent := owner.Agent()
	agent.Signal(unix.SIGUSR2)
	l.Wait("the agent to end", func() bool { return !agent.Alive() })
	owner.Must("sh", "-ec", `cp -a "$0" "$0.copy"; rm -r "$0"; mv "$0.copy" "$0"`, owner.StateDir)
	owner.StartAgent()
	l.WaitMembers(l.Nodes()...)
	l.WaitUp("web", owner)
	waitOneGuard(l, owner)
	undisturbed()
}

// flusher needs that long to end once it has SIGTERM, and then leaves a file.
func flusher(l *lab.Lab, seconds string) string {
	return "type = simple\nkill = parent\nstart = /bin/sh " +
		l.WriteFile("flusher"+seconds, "trap 'sleep "+seconds+"; touch /run/flushed; exit' TERM\n"+
			"touch /run/ready"+seconds+"; while :; do sleep 0.1; done\n")
}

func TestAMoveWaitsForAFlushAndTellsOfEachKill(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	owner := follower(l)
	heir := l.Except(owner)[0]
	slow := newService(l, "slow", 0)
	slow.more = "[app#2]\n" + flusher(l, "15")
	slow.run(first(l, owner)...)
	l.WaitOK("the trap", func() error { return owner.Run("test", "-f", "/run/ready15").Err() })
	require.NotContains(t, heir.Holdfast("switch", "slow", "--to", heir.Name), "killed")
	owner.Sh("test -f /run/flushed")

	deaf := newService(l, "deaf", 1)
	deaf.more = "[app#2]\nstop_grace = 1s\n" + flusher(l, "600")
	deaf.run(owner, heir)
	for _, command := range [][]string{{"restart", "deaf"}, {"node", "drain", owner.Name}} {
		l.WaitOK("the trap", func() error { return owner.Run("rm", "/run/ready600").Err() })
		said := heir.Holdfast(command...)
		require.Regexp(t, `app#2 of deaf on `+owner.Name+`: killed sh \(pid \d+\).*after SIGTERM`, said)
		require.Equal(t, 1, strings.Count(said, "killed"), "earlier kills are not told again")
	}
	l.WaitUp("deaf", heir)
	l.WaitOK("the trap", func() error { return heir.Run("test", "-f", "/run/ready600").Err() })
	require.Contains(t, heir.Holdfast("delete", "deaf", "-o", "json"), `"kind": "kill"`)
	require.Contains(t, heir.Holdfast("events"), "killed sh")
}
