package workloads

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// requireRecovery has a labserver restarted in place, moved, and taken over from a node that loses power.
func requireRecovery(t *testing.T, l *lab.Lab, victim *lab.Node, resource string) {
	l.Observe(lab.Address(floatingIP), lab.Running("labserver"))
	first := l.Except(victim)[0]
	l.Apply("web", highlyAvailable(l, first)+"[ip#1]\nname = "+floatingIP+"\n"+resource)
	l.WaitUp("web", first)
	probe := l.Probe(floatingIP + ":8080")
	probe.WaitFor(first)

	first.Process("labserver").Kill()
	probe.WaitFor(first)

	l.Holdfast("switch", "web", "--to", victim.Name)
	probe.WaitFor(victim)
	require.Empty(t, first.Processes("labserver"))

	victim.PowerOff()
	probe.WaitFor(l.WaitUp("web", l.Except(victim)...))
}

func TestAPodmanContainerFailsOver(t *testing.T) {
	sandbox.NeedRoot(t, "containers")
	sandbox.NeedProgram(t, "podman")
	l, victim := fencedLab(t)
	for _, n := range l.Nodes() {
		n.Sh(stage.Podman)
		root := stage.RootFS(t, n.LocalPath("root"))
		stage.Sh(t, `cp "$1" "$2/bin/"`, l.Binary("labserver"), root)
	}
	requireRecovery(t, l, victim, fmt.Sprintf(`
[container#1]
type = podman
rootfs = %s/root
command = /bin/labserver
netns = host
hostname = {nodename}
`, lab.Local))
}

func TestASystemdUnitFailsOver(t *testing.T) {
	sandbox.NeedRoot(t, "systemd")
	sandbox.NeedProgram(t, "systemctl")
	l, victim := fencedLab(t)
	for _, n := range l.Nodes() {
		// systemd takes its cgroup for its own, so it gets one apart from the agent's.
		n.Start("sh", "-c", `set -e; mkdir -p /run/units; cp "$0" /run/labserver
			printf '[Service]\nExecStart=/run/labserver\n' >/run/units/web.service
			group=$(findmnt -fn -t cgroup2 -o target)$(sed -n 's/^0:://p' /proc/self/cgroup)/systemd
			mkdir "$group"; echo 0 >"$group/cgroup.procs"
			`+stage.Systemd, l.Binary("labserver"))
	}
	for _, n := range l.Nodes() {
		l.WaitOK("systemd on "+n.Name, func() error {
			return n.Run("busctl", "get-property", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
				"org.freedesktop.systemd1.Manager", "Version").Err()
		})
	}
	requireRecovery(t, l, victim, "[app#1]\ntype = systemd\nunit = web\n")
}
