package lab_test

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

func TestMain(m *testing.M) { lab.Main(m) }

var bareNode = lab.NodeConfig{NoAgent: true, Consul: lab.NoConsul}

func bareLab(t *testing.T) (l *lab.Lab, n1, n2, n3 *lab.Node) {
	t.Parallel()
	l = lab.New(t, lab.Config{NodeConfig: bareNode})
	return l, l.Node("n1"), l.Node("n2"), l.Node("n3")
}

func TestRebootKeepsTheMachineAndForgetsTheBoot(t *testing.T) {
	_, n1, n2, _ := bareLab(t)
	const machine, boot = "hostname; cat /etc/machine-id /sys/class/net/eth0/address", "cat /proc/sys/kernel/random/boot_id"
	machineBefore, bootBefore := n1.Sh(machine), n1.Sh(boot)
	require.Contains(t, machineBefore, n1.MAC().String())
	require.NotEqual(t, n1.Sh("cat /etc/machine-id"), n2.Sh("cat /etc/machine-id"))
	n1.Sh("touch /run/gone /run/local/kept $HOLDFAST_STATE_DIR/kept")
	n1.Start("sleep", "1000")

	n1.PowerOff()
	require.Equal(t, lab.Result{Stderr: "n1 is off\n", Status: -1}, n1.Run("true"))
	n1.PowerOn()

	require.Equal(t, machineBefore, n1.Sh(machine))
	require.NotEqual(t, bootBefore, n1.Sh(boot))
	require.Empty(t, n1.Processes(""))
	require.NoFileExists(t, n1.Path("/run/gone"))
	require.FileExists(t, n1.Path("/run/local/kept"))
	require.NoFileExists(t, n2.Path("/run/local/kept"))

	clone := n1.Clone()
	clone.PowerOn()
	require.Equal(t, "n1", clone.Must("hostname"))
	require.NotEqual(t, machineBefore, clone.Sh(machine))
	require.FileExists(t, filepath.Join(clone.StateDir, "kept"))
}

func TestPowerLossDropsWhatANodeHadNotSynced(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 2, NodeConfig: bareNode, LoseUnsynced: true})
	n1, n2 := l.Node("n1"), l.Node("n2")
	for range 2 {
		for _, dir := range []string{n1.StateDir, lab.Local} {
			n1.Sh("cd " + dir + `; echo synced | tee appended >replaced; sync appended replaced .
				echo lost | tee -a appended created >new; mv new replaced; sync .`)
		}
		n2.Sh("echo spared >" + lab.Local + "/file")
		n1.PowerOff()
		n1.PowerOn()
		for _, dir := range []string{n1.StateDir, lab.Local} {
			require.Equal(t, "appended:synced", n1.Sh("cd "+dir+"; grep -ao '[a-z]*' appended created replaced; rm created"))
		}
		require.Equal(t, "spared", n2.Must("cat", lab.Local+"/file"))
	}
}

func TestNodesLackTheRightToRebootOrSetTheClock(t *testing.T) {
	_, n1, _, _ := bareLab(t)
	held, err := strconv.ParseUint(n1.Sh("grep CapPrm /proc/self/status | cut -f2"), 16, 64)
	require.NoError(t, err)
	require.Zero(t, held&(1<<unix.CAP_SYS_BOOT|1<<unix.CAP_SYS_TIME))
	require.NotZero(t, held&(1<<unix.CAP_NET_ADMIN))
}

func TestCommandsAndProcesses(t *testing.T) {
	l, n1, n2, _ := bareLab(t)
	require.Equal(t, lab.Result{Stdout: "in", Stderr: "oh\n", Status: 3}, n1.RunInput("in", "sh", "-c", "cat; echo oh >&2; exit 3"))
	require.Equal(t, "a\n b", n1.Must("cat", l.WriteFile("text", "\n\t\ta\n\t\t b\n\t")))

	n1.Sh("labserver -count >/run/count 2>&1 &")
	server := n1.Process("labserver", "-count")
	require.Empty(t, n2.Processes("labserver"))
	server.Freeze()
	require.Contains(t, n1.Sh(fmt.Sprintf("cat /proc/%d/status", server.PID)), "stopped")
	lines := n1.Sh("cat /run/count")
	server.Thaw()
	l.Wait("more lines", func() bool { return n1.Sh("cat /run/count") != lines })
	server.Kill()
	require.False(t, server.Alive())
	l.Wait("the orphan to be reaped", func() bool { return n1.Run("test", "-e", fmt.Sprint("/proc/", server.PID)).Status == 1 })
}

func TestStateDirectoryFillsUp(t *testing.T) {
	t.Parallel()
	config := bareNode
	config.StateSize = 1 << 20
	n1 := lab.New(t, lab.Config{Nodes: 1, NodeConfig: config}).Node("n1")
	free := n1.FillStateDir()
	require.Contains(t, n1.Run("cp", "/etc/passwd", n1.StateDir).Stderr, "No space left")
	free()
	n1.Must("cp", "/etc/passwd", n1.StateDir)
}

func TestNothingIsLeftBehind(t *testing.T) {
	sandbox.NeedRoot(t, "loop devices and cgroups")
	var dir string
	find := func(patterns ...string) (found []string) {
		for _, pattern := range patterns {
			paths, _ := filepath.Glob(pattern)
			found = append(found, paths...)
		}
		return found
	}
	cgroups := func() (found []string) {
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ os.DirEntry, _ error) error {
			if filepath.Base(path) == filepath.Base(dir)+"-n1" {
				found = append(found, path)
			}
			return nil
		})
		return found
	}
	processes := find("/proc/[0-9]*")
	var backing, image string
	t.Run("lab", func(t *testing.T) {
		l := lab.New(t, lab.Config{NodeConfig: bareNode})
		n1, disk := l.Node("n1"), l.AddDisk("data")
		dir, backing = l.Dir, "/sys/block/"+filepath.Base(disk.Device(n1))+"/loop/backing_file"
		image = n1.Must("cat", backing)
		n1.Sh("mkdir /run/d; mount " + disk.Path + " /run/d")
		n1.Start("labserver", "-records", "/run/d/records")
		require.Len(t, cgroups(), strings.Count(n1.Sh("cat /proc/self/cgroup"), "-n1"))
		require.NotEmpty(t, cgroups())
		for _, group := range cgroups() {
			n1.Must("mkdir", "-p", group+"/a/b")
		}
	})
	require.NoDirExists(t, dir)
	require.Empty(t, cgroups())
	require.Equal(t, processes, find("/proc/[0-9]*"))
	require.Eventually(t, func() bool {
		now, _ := os.ReadFile(backing)
		return !strings.Contains(string(now), filepath.Base(image))
	}, lab.WaitLimit, 10*time.Millisecond)
}

func TestFenceAgentSwitchesPower(t *testing.T) {
	sandbox.NeedProgram(t, "ipmi_sim")
	sandbox.NeedProgram(t, "fence_ipmilan")
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 2, NodeConfig: bareNode, BMC: true})
	n1, n2 := l.Node("n1"), l.Node("n2")
	fence := func(action string) lab.Result {
		input := fmt.Sprintf("action=%s\npassword=%s\npower_timeout=10\n", action, n2.BMC.Password)
		for key, value := range n2.BMC.Params() {
			input += key + "=" + value + "\n"
		}
		return n1.RunInput(input, "fence_ipmilan")
	}
	const statusOff = 2
	l.PartitionAll()
	require.NoError(t, fence("status").Err())
	require.NoError(t, fence("off").Err())
	require.False(t, n2.IsOn())

	n2.BMC.Stop()
	require.Error(t, n1.Run("ipmitool", "-H", n2.BMC.IP, "-p", n2.BMC.Port, "-P", "x",
		"-I", "lanplus", "-C3", "-N1", "-R1", "power", "status").Err())
	n2.BMC.Start()
	require.Equal(t, statusOff, fence("status").Status)
	require.NoError(t, fence("on").Err())
	require.Equal(t, "n2", n2.Must("hostname"))
}
