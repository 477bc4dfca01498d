package guest_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestResetsAreToldApartAndKeepWhatWasSynced(t *testing.T) {
	t.Parallel()
	g := guest.Boot(t, guest.Config{})
	const machine, boot = "cat /etc/machine-id", "cat /proc/sys/kernel/random/boot_id"
	machineBefore, bootBefore := g.Sh(machine), g.Sh(boot)
	g.Sh("echo kept >/persistent/file; sync; touch /etc/gone")
	require.NoFileExists(t, "/etc/gone")

	g.Start("sh", "-c", "echo $$ >/run/feeder; exec busybox watchdog -F -T 3 -t 200ms /dev/watchdog")
	g.Wait("an armed watchdog", func() bool { return g.Sh("cd /sys/class/watchdog/watchdog0; cat state timeout") == "active\n3" })
	require.Empty(t, g.Resets())
	g.Sh("kill -STOP $(cat /run/feeder)")
	require.Equal(t, []guest.Cause{guest.Watchdog}, g.WaitResets(1))
	require.Equal(t, "kept", g.Sh("test ! -e /etc/gone; cat /persistent/file"))
	require.Equal(t, machineBefore, g.Sh(machine))
	require.NotEqual(t, bootBefore, g.Sh(boot))

	require.Equal(t, -1, g.Run("sh", "-c", "echo c >/proc/sysrq-trigger").Status)
	g.WaitResets(2)
	g.Start("busybox", "reboot", "-f")
	require.Equal(t, []guest.Cause{guest.Watchdog, guest.Crash, guest.Reboot}, g.WaitResets(3))

	g.Start("busybox", "poweroff", "-f")
	g.Wait("the guest to be off", func() bool { return !g.IsOn() })
	require.Len(t, g.Resets(), 3)
}

func TestGuestsShareALabAndADisk(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true}})
	n1, disks := l.Node("n1"), []string{guest.NewDisk(t, 1)}
	g1, g2 := guest.New(t, guest.Config{Name: "g1", Lab: l, Disks: disks}), guest.New(t, guest.Config{Name: "g2", Lab: l, Disks: disks})
	g1.PowerOn()
	g2.PowerOn()
	g1.WaitReady()
	g2.WaitReady()

	require.Equal(t, lab.Result{Stdout: "in", Stderr: "it's $1\n", Status: 3},
		g1.RunInput("in", "sh", "-c", `cat; echo "$0" >&2; exit 3`, "it's $1"))

	_, err := n1.Consul().KV().Put(&api.KVPair{Key: "key", Value: []byte("value")}, nil)
	require.NoError(t, err)
	require.Equal(t, "value", g1.Must("busybox", "wget", "-qO-", "http://"+n1.IP+":8500/v1/kv/key?raw"))

	g2.Start(l.Binary("labserver"), "-count")
	g2.WaitLog("labserver", "1\n2\n")
	for _, host := range []string{g2.IP, "[" + g2.IP6 + "]"} {
		require.Equal(t, "g2 0", g1.Must("busybox", "wget", "-qO-", "http://"+host+":8080"))
	}

	g1.Sh("echo both | dd of=/dev/vdb conv=fsync; echo shared >" + filepath.Join(l.Dir, "file"))
	g1.PowerOff()
	require.Equal(t, lab.Result{Stderr: "g1 is off or booting\n", Status: -1}, g1.Run("true"))
	require.Equal(t, "both", g2.Must("head", "-c4", "/dev/vdb"))
	require.Equal(t, "shared", n1.Must("cat", filepath.Join(l.Dir, "file")))
}

func TestCodeRunsInside(t *testing.T) {
	t.Parallel()
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 1)}}) {
		return
	}
	require.FileExists(t, "/dev/vdb")
	require.FileExists(t, "guest_test.go")
	var cgroups unix.Statfs_t
	require.NoError(t, unix.Statfs("/sys/fs/cgroup", &cgroups))
	require.EqualValues(t, unix.CGROUP2_SUPER_MAGIC, cgroups.Type)

	loop, err := sandbox.AttachLoop(guest.NewDisk(t, 1))
	require.NoError(t, err)
	require.NoError(t, loop.Close())
	require.NoError(t, exec.CommandContext(t.Context(), "modprobe", "dm_mod").Run())
	require.FileExists(t, "/dev/mapper/control")
	require.NoError(t, unix.Mount("nfsd", "/proc/fs/nfsd", "nfsd", 0, ""), "a module loads on demand")
	require.FileExists(t, "/proc/fs/nfsd/threads")
}

func BenchmarkBoot(b *testing.B) {
	for b.Loop() {
		guest.Boot(b, guest.Config{}).PowerOff()
	}
}
