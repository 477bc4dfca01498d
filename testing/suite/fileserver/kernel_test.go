package fileserver

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// Two guests share one disk, and a third is their client.
func TestAKernelClientKeepsItsLockOnTheKernelServerAndLVM(t *testing.T) {
	needPrograms(t, "rpc.nfsd", "nfsdcld", "vgchange", "gcc", "mount.nfs", "ganesha.nfsd")
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{AgentFlags: []string{"--witness", "--lease", "30s"}}})
	witness, disk := l.Node("n1"), guest.NewDisk(t, 96)
	holdfast := guest.Install(t, l, "ip", "disk", "fs", "nfs", "app")
	boot := func(name string, disks ...string) *guest.Guest {
		g := guest.New(t, guest.Config{Name: name, Lab: l, Disks: disks, Env: []string{"HOLDFAST_STATE_DIR=" + guest.Persistent + "/holdfast"}})
		g.PowerOn()
		return g
	}
	lun := guest.NewDisk(t, 32)
	witness.Must("mkfs.ext4", "-q", lun)
	vm1, vm2 := boot("vm1", disk, lun), boot("vm2", disk, lun)
	program := buildWriter(t, l)
	const ip, dir = "10.77.0.101", "/srv/home"
	g := readGuide(t, "/dev/mapper/homes", "/dev/vdb", "n1 n2 n3", "vm1 vm2")

	cluster := g.File("cluster.conf")
	for _, vm := range []*guest.Guest{vm1, vm2} {
		vm.WaitReady()
		witness.Holdfast("node", "allow", vm.Name, vm.Must(holdfast, "node", "key"))
		// Their processors are emulated, hence the long lease. On a busy host an agent may give up on its guard's start.
		vm.Start("sh", "-c", `until "$@"; do sleep 1; done`, "sh",
			holdfast, "agent", "--node", vm.Name, "--listen", vm.IP+":"+lab.AgentPort, "--consul", witness.IP+":8500", "--lease", "30s")
		cluster += fmt.Sprintf("[stonith#%s]\ncommand = /usr/bin/test -e %s/%[1]s.off\n", vm.Name, l.Dir)
	}
	vm2.Sh("dmsetup create --noudevsync spacer --table '0 1 error'") // so that the volume's number differs
	for _, vm := range []*guest.Guest{vm1, vm2} {
		vm.WaitLog("sh", "joined in epoch")
	}
	runsOn := func(vm *guest.Guest) {
		t.Helper()
		require.Eventually(t, func() bool {
			status, _ := witness.TryStatus() // an empty one is not up
			home := status.Service("home")
			return home.Status == "up" && strings.Join(home.RunningOn, " ") == vm.Name
		}, 2*guest.WaitLimit, 500*time.Millisecond, "home is to run on %s", vm)
	}
	l.Apply("cluster", cluster)
	pair := guestPair{t, l, witness, []*guest.Guest{vm1, vm2}}
	if sandbox.Slow() {
		pair.rideOutAbsences()
	}
	pair.moveARoutedAddress()
	l.WriteFile("home.conf", g.File("home.conf"))
	assert.NotContains(t, witness.Sh("cd "+l.Dir+"; exec 2>&1; "+g.Command("holdfast apply home.conf")), "warning")
	witness.Sh(g.Command("holdfast provision") + " --no-wait")
	runsOn(vm1)
	twin := witness.CLI("apply", l.WriteFile("twin.conf", "[share#1]\npath = /srv/twin\nopts = *(ro,fsid=root)\n"))
	assert.Contains(t, twin.Stdout+twin.Stderr, "twin and home both claim fsid 0")

	client := boot("client")
	client.WaitReady()
	kernel := startKernelWriter(t, client, program, g.Command("mount -t nfs4 -o timeo=50 "+ip))
	kernel.requireLockedOn(vm1, dir)
	number := vm1.Must("stat", "-c", "%D", dir)

	t.Log("a move")
	witness.Holdfast("switch", "home", "--to", "vm2", "--no-wait")
	runsOn(vm2)
	kernel.carriesOn()
	kernel.requireLockedOn(vm2, dir)
	require.NotEqual(t, number, vm2.Must("stat", "-c", "%D", dir))
	assert.Equal(t, "0", vm1.Sh("cat /proc/fs/nfsd/threads /var/lib/nfs/etab; ls /sys/block | grep dm- || true"))

	t.Log("a loss of power")
	vm2.PowerOff()
	l.WriteFile("vm2.off", "")
	runsOn(vm1)
	kernel.carriesOn()
	kernel.requireLockedOn(vm1, dir)
	assert.Regexp(t, "fenc.*vm2|vm2.*fenc", witness.Holdfast("events"))
	kernel.finish(vm1, dir)
}
