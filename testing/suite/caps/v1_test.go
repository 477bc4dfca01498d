package caps

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const unlimited = "9223372036854771712"

func TestCapsBiteOnV1(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "cgroups")
	if _, err := os.Stat("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes"); err != nil {
		sandbox.Lack(t, "the controllers of cgroup v1")
	}
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	n := l.Node("n1")
	h := host{T: t, run: n.Run, install: func(text string) { l.Apply("web", text) }, v1: true, dir: l.Dir}
	waitEvent := func(text string) {
		l.Wait("an event with "+text, func() bool { return strings.Contains(n.Holdfast("events"), text) })
	}
	h.setUp()
	allowed := func(puppet string) string {
		return "sed -n 's/^Cpus_allowed_list:.//p' /proc/$(cat " + h.dir + "/" + puppet + ".pid)/status"
	}
	h.apply(caps{})
	running := h.pids()
	all := h.sh(allowed("a"))
	numbers := strings.FieldsFunc(all, func(r rune) bool { return r == '-' || r == ',' })
	first, last := numbers[0], numbers[len(numbers)-1]

	t.Log("the first caps reach programs that run")
	h.apply(caps{
		service: "pg_cpu_quota = 40%\npg_mem_swappiness = 7\npg_mems = 0\npg_cpus = " + first,
		subset:  "pg_mem_limit = 24m\npg_vmem_limit = 32m\npg_cpu_quota = 10%",
		a:       "pg_pids_max = 3\npg_cpu_shares = 256\npg_cpu_quota = 90%\npg_mem_high = 1g\npg_mem_oom_control = 1",
	})
	h.holds(groupA, "pids.max cpu.shares cpu.cfs_quota_us memory.swappiness", "3 256 40000 7")
	h.waitFor(h.catScript(groupB, "pids.current"), "1")
	h.waitFor(h.catScript(groupA, "memory.oom_control")+" | cut -d' ' -f1,2", "oom_kill_disable 1")
	h.waitFor(allowed("b"), first)
	h.holds(subset, "memory.limit_in_bytes memory.memsw.limit_in_bytes", "25165824 33554432")
	h.requireStatus("b", fill48M, killed)
	h.requireStatus("a", fill48M, 0)
	h.requireStatus("a", forkTwice, cannotFork)
	h.requireThrottling("b", subset)
	const warning = "[app#1] pg_mem_high has no effect"
	waitEvent(warning)
	n.WaitLog(warning)
	require.Equal(t, 1, strings.Count(n.Log(), warning))

	t.Log("they move past values that the kernel checks against each other")
	moved := caps{
		service: "pg_cpu_quota = 30%\npg_cpus = " + last,
		subset:  "pg_mem_limit = 128m\npg_vmem_limit = 256m\npg_cpu_quota = default",
		a:       "pg_cpu_shares = default\npg_cpu_quota = 90%\npg_cpus = 4000",
		b:       "pg_vmem_limit = 100m\npg_pids_max = 2",
	}
	h.apply(moved)
	h.waitFor(allowed("b"), last)
	h.holds(subset, "memory.limit_in_bytes memory.memsw.limit_in_bytes cpu.cfs_quota_us", "134217728 268435456 -1")
	h.holds(service, "cpu.cfs_quota_us", "30000")
	h.holds(groupA, "cpu.shares pids.max", "1024 3")
	h.requireStatus("b", fill48M, 0)
	waitEvent("[app#1] pg_cpus is taken as " + last)
	require.Equal(t, running, h.pids())

	t.Log("a program is born in its groups, without the caps that have left the file")
	h.sh("rm " + h.dir + "/*.pid")
	n.Holdfast("restart", "web")
	running = h.pids()
	born := h.sh("cat " + h.dir + "/b.born")
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids", "blkio"} {
		require.Regexp(t, `(?m)\b`+controller+`\b.*-n1/holdfast-\w+/web.svc/`+groupB+`$`, born)
	}
	h.requireStatus("a", forkTwice, 0)

	t.Log("create_pg = false lifts them all")
	moved.service += "\ncreate_pg = false"
	h.apply(moved)
	h.holds(groupB, "memory.limit_in_bytes memory.memsw.limit_in_bytes", unlimited+" "+unlimited)
	h.holds(service, "cpu.cfs_quota_us", "-1")
	h.waitFor(allowed("b"), all)
	require.Equal(t, running, h.pids())
	require.NotContains(t, n.Log(), "not in force")

	t.Log("the groups go with the service")
	group := h.sh("echo /sys/fs/cgroup/pids$(sed -n 's/.*:pids://p' " + h.dir + "/a.born)")
	require.DirExists(t, group)
	n.Holdfast("delete", "web")
	h.waitFor("test -e $(dirname '"+group+"') || echo gone", "gone")
}
