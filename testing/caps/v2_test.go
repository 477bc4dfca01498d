package caps

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestCapsBiteOnV2(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1})
	n1 := l.Node("n1")
	g := guest.Boot(t, guest.Config{Name: "vm", Lab: l, Env: []string{"HOLDFAST_STATE_DIR=/run/state"}})
	h := host{T: t, lab: l, name: g.Name, run: g.Run, dir: "/run/puppets"}
	h.setUp()
	n1.Holdfast("node", "allow", g.Name, g.Must(l.Binary("holdfast"), "node", "key"))
	g.Start(l.Binary("holdfast"), "agent", "--node", g.Name, "--listen", g.IP+":"+lab.AgentPort, "--consul", n1.IP+":8500",
		"--cgroup-root", "/nested/holdfast", "--lease", "20s") // its processor is emulated
	g.WaitLog("holdfast", "joined in epoch")
	h.apply(caps{})
	running := h.pids()

	t.Log("the first caps reach programs that run")
	capped := caps{
		service: "pg_cpu_shares = 2048\npg_cpus = 0\npg_mems = 0\npg_blkio_weight = 50\npg_mem_high = 400m\npg_mem_swappiness = 7",
		subset:  "pg_cpu_quota = 30%@all\npg_cpu_burst = 5%",
		a:       "pg_pids_max = 3",
		b:       "pg_mem_limit = 24m\npg_vmem_limit = 32m",
	}
	h.apply(capped)
	h.holds(groupA, "pids.max", "3")
	h.holds(service, "cpu.weight cpuset.cpus cpuset.mems io.weight memory.high", "79 0 0 default 50 419430400")
	h.holds(subset, "cpu.max cpu.max.burst", "30000 100000 5000")
	h.requireStatus("a", forkTwice, cannotFork)
	h.requireStatus("b", fill48M, killed)
	h.requireThrottling("b", subset)
	h.waitEvent("[DEFAULT] pg_mem_swappiness has no effect")
	require.Equal(t, running, h.pids())

	t.Log("a program is born under the caps of a group that its driver made anew")
	h.sh("rm " + h.dir + "/*.pid")
	n1.Holdfast("restart", "web")
	running = h.pids()
	require.Equal(t, "0::/nested/holdfast/web.svc/"+groupB+"\n25165824", h.sh("cat "+h.dir+"/b.born"))
	h.holds(groupB, "memory.swap.max", "8388608")

	t.Log("default undoes them")
	h.apply(caps{
		service: "pg_cpu_shares = default\npg_cpus = default\npg_blkio_weight = default\npg_mem_high = default",
		subset:  "pg_cpu_quota = default\npg_cpu_burst = default",
		a:       "pg_pids_max = default",
		b:       "pg_mem_limit = default\npg_vmem_limit = default",
	})
	h.holds(groupA, "pids.max", "max")
	h.holds(service, "cpu.weight io.weight memory.high", "100 default 100 max")
	h.holds(subset, "cpu.max cpu.max.burst", "max 100000 0")
	h.requireStatus("b", fill48M, 0)
	require.Equal(t, running, h.pids())
	require.NotContains(t, g.LogOf("holdfast"), "not in force")
}
