package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// The lab's observer fails these tests if two nodes ever have an address, a program or a disk.

func TestTheKernelEndsAServiceThatHasLostItsRunDirectory(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	_, ip6 := lab.HostAddresses(100)
	web := newService(l, "web", 0)
	web.more = fmt.Sprintf("[ip#2]\nname = %s\n[app#2]\ntype = simple\nstart = %s\n", ip6, wandererPath(l))
	claims := append(wanderers(), lab.Address(ip6))
	l.Observe(claims...)
	probe := web.run(first(l, owner)...)
	waitHeld(l, owner, claims...)

	removeRunDir(owner)
	owner.WaitLog("files were removed from the run directory")
	owner.Holdfast("node", "restart-agent")
	l.WaitUp("web", owner)
	freezeAll(holdfastProcesses(owner))
	removeRunDir(owner)
	probe.WaitFor(heir)
	waitHeld(l, heir, claims...)
	web.requireNowhere(t, owner)
}

func TestWhatAnEditDropsWhileTheAgentIsAwayIsStillStopped(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*lab.Node){"with its records": func(*lab.Node) {}, "without its run directory": removeRunDir} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Config{})
			owner := follower(l)
			heir := l.Except(owner)[0]
			db := newService(l, "db", 0)
			db.disk = l.AddDisk("db")
			db.more = fmt.Sprintf("[app#2]\nstart = %s daemon\n", wandererPath(l))
			daemons := wanderers()[:2]
			l.Observe(daemons...)
			db.run(first(l, owner)...)
			waitHeld(l, owner, daemons...)

			agent := owner.Agent()
			agent.Freeze()
			strike(owner)
			edited := strings.NewReplacer("fs#1", "fs#9", "app#2", "app#9", "ip#1", "ip#9", "mnt = "+db.mount(), "mnt = "+db.mount()+"2",
				"/records", "2/records").Replace(db.text(first(l, owner)...))
			heir.Start(l.Binary("holdfast"), "apply", "--restart", l.WriteFile("db.conf", edited))
			waitSays(l, heir, "fs#9", "config", "show", "db")
			agent.Signal(unix.SIGKILL)
			l.WaitOK("the switch", func() error { return heir.CLI("switch", "db", "--to", heir.Name).Err() })
			waitHeld(l, heir, append(daemons, db.claims()...)...)
			db.requireNowhere(t, owner)
		})
	}
}

func TestOtherUsersCannotReadWhatAServiceFileHolds(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	owner := follower(l)
	web := newService(l, "web", 0)
	const variable = "environment = PASSWORD=swordfish\n"
	web.more = variable + "[app#2]\nstart = /usr/bin/env\n" + variable + "[task#1]\ncommand = /usr/bin/env\n" + variable
	web.run(first(l, owner)...)
	owner.Holdfast("run", "web")
	for _, n := range l.Nodes() {
		open := n.Sh(`find /run/holdfast ` + n.StateDir + ` -mindepth 1 -type d ! -perm -o=x -prune \
			-o -type f -perm -o=r -exec grep -l 'sword[f]ish' {} + || true
			grep -las 'sword[f]ish' /proc/[0-9]*/cmdline || true`)
		require.Empty(t, open)
		require.NotContains(t, n.Log(), "swordfish")
		require.NotContains(t, n.Holdfast("status", "web", "-o", "json")+n.Holdfast("events"), "swordfish")
	}
}
