package caps

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	keeping "github.com/holdfast-ha/holdfast/core/host/caps"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// bareNode is the real app driver and the agent's code for caps, without the
// cluster, which takes minutes on an emulated processor.
type bareNode struct {
	*testing.T
	drivers  *drivers.Host
	keeper   *keeping.Keeper
	instance *spec.Instance
	warnings []string
}

func newBareNode(t *testing.T, groupRoot string) *bareNode {
	n, bin := &bareNode{T: t}, t.TempDir()
	require.NoError(t, os.Symlink(sandbox.NeedProgram(t, "holdfast-driver-app"), bin+"/holdfast-driver-app"))
	var err error
	n.drivers, err = drivers.NewHost(drivers.Config{
		Dirs: []string{bin}, RunDir: "/run/node", StateDir: t.TempDir(), GroupRoot: groupRoot,
		Cap: func(service spec.Path, id string) { n.keeper.Enforce(service, id) },
	})
	require.NoError(t, err)
	t.Cleanup(n.drivers.Close)
	n.keeper = &keeping.Keeper{
		ServiceGroup: n.drivers.ServiceGroup, SharedRunDir: n.drivers.SharedRunDir(),
		Warn: func(_ spec.Path, message string) { n.warnings = append(n.warnings, message) },
	}
	return n
}

func (n *bareNode) install(text string) {
	file, problems := config.Parse(config.Source{Path: "web", Text: text, Home: "n1"})
	require.NoError(n, problems.Err())
	n.instance, problems = file.Instance(n.Context(), config.Facts{Nodes: []config.NodeFacts{{Name: "n1"}}}, "n1", n.drivers, true)
	require.NoError(n, problems.Err())
	n.keeper.Update("web", n.instance)
}

func (n *bareNode) do(kind port.CallKind) {
	for i := range n.instance.Resources {
		call := port.Call{
			Kind: kind, Resource: &n.instance.Resources[i], Timeout: guest.WaitLimit,
			Grant: sdk.Grant{LeaseDeadline: boottime.Now().Add(guest.WaitLimit)},
		}
		require.NoError(n, n.drivers.Do(n.Context(), n.instance, call, nil).Err)
	}
}

func (n *bareNode) run(program string, args ...string) lab.Result {
	output, err := exec.CommandContext(n.Context(), program, args...).CombinedOutput()
	if err != nil {
		return lab.Result{Stderr: string(output), Status: 1}
	}
	return lab.Result{Stdout: string(output)}
}

func TestCapsBiteOnV2(t *testing.T) {
	t.Parallel()
	if !guest.Inside(t, guest.Config{}) {
		return
	}
	root := sandbox.GroupRoot(t, sandbox.CgroupV2) + "/nested"
	require.NoError(t, os.Mkdir(root, 0o755))
	n := newBareNode(t, root)
	h := host{T: t, run: n.run, install: n.install, dir: t.TempDir()}
	h.setUp()
	h.apply(caps{})
	n.do(port.CallStart)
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
	require.Equal(t, running, h.pids())

	t.Log("a program is born under the caps of a group that its driver made anew")
	h.sh("rm " + h.dir + "/*.pid")
	n.do(port.CallStop)
	n.do(port.CallStart)
	running = h.pids()
	require.Equal(t, "0::"+strings.TrimPrefix(root, "/sys/fs/cgroup")+"/web.svc/"+groupB+"\n25165824", h.sh("cat "+h.dir+"/b.born"))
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
	require.Equal(t, []string{"[DEFAULT] pg_mem_swappiness has no effect: this node's cgroup v2 has no such setting"},
		slices.Compact(n.warnings))
}
