package managed

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAConsulWhoseDirectoryWasReplacedIsRestartedInTheNewOne(t *testing.T) {
	t.Parallel()
	l := bareMachines(t, 1)
	n := l.Nodes()[0]
	n.Holdfast("cluster", "init")
	n.Start("holdfast", "agent")
	settled(t, n)
	agent, consul := n.Agent(), n.ConsulProcess()
	agent.Signal(unix.SIGUSR2)
	l.Wait("the agent to end", func() bool { return !agent.Alive() })
	n.Must("sh", "-ec", `cp -a "$0" "$0.copy"; mv "$0" "$0.old"; mv "$0.copy" "$0"`, n.StateDir)

	n.Start("holdfast", "agent")
	l.Wait("the old Consul to end", func() bool { return !consul.Alive() })
	l.WaitMembers(n)
	l.Wait("just one guard", func() bool { return len(n.Processes("holdfast", "guard")) == 1 })
}
