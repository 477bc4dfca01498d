package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// wanderer starts `sleep 7001`, which leaves its parent, session, environment and,
// where there is one, its cgroup for another of the node's; and `sleep 7002`, as a job of a shell.
const wanderer = `#!/bin/bash
leave() {
  local own top
  own=$(grep -E '^0::|:freezer:' /proc/self/cgroup | grep -m1 -o '/.*\.svc/') || return 0
  for top in /sys/fs/cgroup /sys/fs/cgroup/unified /sys/fs/cgroup/freezer; do
    if [ -e "$top$own/cgroup.procs" ]; then
      mkdir -p "$top$own/../../elsewhere" && echo $BASHPID >"$top$own/../../elsewhere/cgroup.procs" || exit
    fi
  done
}
( (leave; exec env -i setsid /bin/sh -c 'sleep 7001 &') & )
set -m
sleep 7002 &
leave
[ "$1" = daemon ] || exec sleep 7003
until grep -qsxz '700[1]' /proc/[0-9]*/cmdline; do sleep 0.01; done
`

func wanderers() []lab.Claim {
	return []lab.Claim{lab.Running("sleep", "7001"), lab.Running("sleep", "7002"), lab.Running("sleep", "7003")}
}

func wandererPath(l *lab.Lab) string {
	path := l.WriteFile("wanderer", wanderer)
	l.Nodes()[0].Must("chmod", "+x", path)
	return path
}

func waitHeld(l *lab.Lab, n *lab.Node, claims ...lab.Claim) {
	for _, claim := range claims {
		l.Wait(fmt.Sprint(n, " to have ", claim.Name), func() bool { return claim.HeldBy(n) })
	}
}

// holdfastProcesses has the tether last, so that no process lives to see another end.
func holdfastProcesses(n *lab.Node) []lab.Process {
	ours := slices.DeleteFunc(n.Processes(""), func(p lab.Process) bool {
		name := filepath.Base(p.Args[0])
		return !strings.HasPrefix(name, "holdfast") || name == "holdfast-tether"
	})
	return append(ours, n.Processes("holdfast-tether")...)
}

func freezeAll(processes []lab.Process) {
	for _, p := range processes {
		p.Freeze()
	}
}

func killAll(processes []lab.Process) {
	freezeAll(processes) // or agent and guard would start each other again
	for _, p := range processes {
		p.Kill()
	}
}

// The lab's observer fails the test if two nodes ever have the address or a program.
func TestTheKernelEndsAServiceWhenHoldfastCannot(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*lab.Node){
		"all killed":             func(n *lab.Node) { killAll(holdfastProcesses(n)) },
		"all frozen":             func(n *lab.Node) { freezeAll(holdfastProcesses(n)) },
		"agent and guard killed": func(n *lab.Node) { killAll([]lab.Process{n.Guard(), n.Agent()}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Config{})
			owner := follower(l)
			heir := l.Except(owner)[0]
			web := newService(l, "web", 0)
			web.more = fmt.Sprintf("[app#2]\ntype = simple\nstart = %s\n[task#1]\ncommand = /bin/sleep 7004\nschedule = @1s\n", wandererPath(l))
			claims := append(wanderers(), lab.Running("sleep", "7004"))
			l.Observe(claims...)
			probe := web.run(first(l, owner)...)
			waitHeld(l, owner, claims...)

			strike(owner)
			probe.WaitFor(heir)
			t.Logf("the client's gap: %s", probe.LongestGap())
			waitHeld(l, heir, claims...)
			web.requireNowhere(t, owner)

			undisturbed := web.undisturbed(t, heir)
			killAll(holdfastProcesses(owner))
			owner.StartAgent()
			l.WaitMembers(l.Nodes()...)
			l.Holdfast("clear", "web")
			undisturbed()
		})
	}
}

func TestProgramsThatLeaveTheirCgroupEndWithTheirService(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	start, script := follower(l), wandererPath(l)
	second := l.Except(start)[0]
	web := newService(l, "web", 0)
	web.more = fmt.Sprintf("[app#2]\ntype = simple\nstart = %s\n", script)
	l.Observe(wanderers()...)
	probe := web.run(first(l, start)...)
	waitHeld(l, start, wanderers()...)

	start.Holdfast("node", "restart-agent")
	start.Driver("app").Kill()
	second.Holdfast("switch", "web", "--to", second.Name)
	waitHeld(l, second, wanderers()...)

	l.Partition(second)
	probe.WaitFor(start)
	waitHeld(l, start, wanderers()...)
	l.Heal()
	l.WaitMembers(l.Nodes()...)
	start.Holdfast("stop", "web")

	daemons := wanderers()[:2]
	l.Apply("forking", fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n[app#1]\nstart = %s daemon\n", start.Name, script))
	l.WaitUp("forking", start)
	waitHeld(l, start, daemons...)
	requireNone := func() {
		t.Helper()
		for _, claim := range wanderers() {
			require.Empty(t, l.Holders(claim), claim.Name)
		}
	}
	start.Holdfast("stop", "forking")
	requireNone()

	const job = "[DEFAULT]\nnodes = %s\norchestrate = ha\n[fs#1]\ntype = flag\n[task#1]\ncommand = %s daemon\n"
	l.Apply("job", fmt.Sprintf(job, start.Name, script))
	l.WaitUp("job", start)
	start.Holdfast("run", "job")
	requireNone()
}

func TestNoTakeoverOnTheLeaseWhileTheAddressAnswers(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	web := newService(l, "web", 0)
	probe := web.run(first(l, owner)...)

	killAll(holdfastProcesses(owner))
	owner.Sh(fmt.Sprintf("ip address replace %s/24 dev eth0 valid_lft forever preferred_lft forever", web.ip))
	heir.WaitLog("not taking over while " + web.ip + " still answers")
	keepFor(defaultLease)
	web.requireNowhere(t, l.Except(owner)...)

	owner.RemoveAddress(web.ip + "/24")
	probe.WaitFor(heir)
}
