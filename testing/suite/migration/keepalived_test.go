package migration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/peers"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestAnAddressMovesFromKeepalivedWithoutAGapAndBack(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "keepalived")
	l := lab.New(t, lab.Config{})
	// With no length keepalived raises a /32, which holdfast would not have chosen.
	keepalived := peers.StartKeepalived(t, l, serviceIP)
	var configs []string
	for _, n := range l.Nodes() {
		n.Start("labserver")
		configs = append(configs, n.Name+"="+keepalived.ConfigFile(n))
	}
	master := l.Nodes()[0]
	l.Wait("keepalived to elect the first node", func() bool {
		holders := l.Holders(lab.Address(serviceIP))
		return len(holders) == 1 && holders[0] == master
	})
	l.Observe(lab.Address(serviceIP))
	requireAllAnswered, removed := witnessClient(t, l, master), witnessAddress(t, master)

	imported := importFiles(t, l, "keepalived", configs...)
	for _, backup := range l.Except(master) {
		keepalived.Stop(backup)
	}
	keepalived.Kill(master)
	adopt(t, l, imported, "web", master)

	requireAllAnswered()
	require.False(t, removed(), "the address was removed")

	heir := failOver(l, "web", master)

	removed = witnessAddress(t, heir)
	heir.Holdfast("delete", "web")
	require.True(t, removed(), "the witness is blind")
	keepalived.Start(heir)
	l.Probe(endpoint).WaitFor(heir)
}

// The weight of each script alone is too small for the 50 between the priorities.
const (
	trackedScripts = `
		vrrp_script front {
			script "/usr/bin/test ! -e /dev/shm/front-is-broken"
			user nobody
			timeout 20
			weight -30
		}
		vrrp_script back {
			script "/usr/bin/test ! -e /dev/shm/back-is-broken"
			user nobody
			timeout 20
			fall 2
			weight -30
		}`
	trackingLines = `
		track_script {
			front
			back
		}
		track_interface {
			uplink
		}
		virtual_routes {
			default via 10.77.0.254
		}
		notify_master "/bin/sh /dev/shm/tell master"
		notify_backup "/bin/sh /dev/shm/tell backup"
		notify_fault "/bin/sh /dev/shm/tell fault"
		notify_stop "/bin/sh /dev/shm/tell stop"`
)

func TestAPairWithTrackedScriptsMovesFromKeepalivedAndOutlastsAPowerLoss(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "the user nobody")
	sandbox.NeedProgram(t, "keepalived")
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 2, BMC: true, NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	const ownRoute = "default via 10.77.0.253 dev eth0"
	for _, n := range l.Nodes() {
		n.Sh(`ip link add uplink up type veth peer switch; ip link set switch up; ip address add 192.0.2.2/24 dev uplink
			ip route replace ` + ownRoute + `; echo 'echo $1 >/dev/shm/told' >/dev/shm/tell`)
		n.Start("labserver")
	}
	awaitTold := func(n *lab.Node, state string) {
		t.Helper()
		l.Wait(n.Name+" to be told "+state, func() bool { return strings.TrimSpace(n.Run("cat", "/dev/shm/told").Stdout) == state })
	}
	routes := func(n *lab.Node) string {
		return strings.Join(strings.Fields(n.Sh("ip route show default | sed 's/ proto.*/,/'")), " ")
	}
	keepalived := peers.StartKeepalivedWith(t, l, serviceIP+"/24", trackedScripts, trackingLines)
	awaitTold(n1, "master")
	l.Wait("the backup to give way", func() bool { return !n2.HasAddress(serviceIP) })
	l.Observe(lab.Address(serviceIP))
	requireAllAnswered, removed := witnessClient(t, l, n1), witnessAddress(t, n1)

	page := manual.Read(t, "migration.md", "n1/keepalived.conf", keepalived.ConfigFile(n1), "n2/keepalived.conf", keepalived.ConfigFile(n2))
	steps := page.Section("From keepalived")
	follow(t, l, n2, steps.Command("holdfast import"))
	n2.Sh("cat " + l.WriteFile("devices", l.FenceConfig()) + " >>" + l.Dir + "/new/cluster/cluster.conf")
	follow(t, l, n2, page.Command("holdfast apply new/cluster"))
	keepalived.Stop(n2)
	n1.Must("rm", "/dev/shm/told")
	keepalived.Kill(n1)
	follow(t, l, n2, steps.Command("holdfast apply --adopt"))
	require.Equal(t, n1, l.WaitUp("web"))
	awaitTold(n1, "master")
	requireAllAnswered()
	require.Equal(t, "default via 10.77.0.254 dev eth0, "+ownRoute, routes(n1))

	t.Log("Both uplinks drop, which moves nothing and gives nothing up.")
	for _, n := range l.Nodes() {
		n.Must("ip", "link", "set", "switch", "down")
	}
	for _, n := range l.Nodes() {
		n.WaitLog("the probe uplink fails")
	}
	for _, n := range l.Nodes() {
		n.Must("ip", "link", "set", "switch", "up")
	}
	for _, n := range l.Nodes() {
		n.WaitLog("the probe uplink passes again")
	}
	require.False(t, removed(), "the address was removed")

	t.Log("Two light scripts fail, which together outweigh the priority. Once one passes, the first node preempts.")
	n1.Must("touch", "/dev/shm/front-is-broken", "/dev/shm/back-is-broken")
	l.WaitUp("web", n2)
	awaitTold(n1, "fault")
	awaitTold(n2, "master")
	require.Equal(t, ownRoute, routes(n1))
	n1.Must("rm", "/dev/shm/back-is-broken")
	l.WaitUp("web", n1)
	awaitTold(n2, "backup")

	l.WaitRedundant()
	require.Equal(t, n2, failOver(l, "web", n1))
	n2.Holdfast("stop", "web")
	awaitTold(n2, "stop")
}

func TestAnInstanceWithoutAnAddressStartsOnItsMasterAndMovesByItsScript(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	imported := importFiles(t, l, "keepalived", l.WriteFile("cloud.conf", `
		vrrp_script alive {
			script "test ! -e /dev/shm/broken"
			timeout 20
		}
		vrrp_instance cloud {
			@n1 priority 2
			@n2 priority 1
			nopreempt
			track_script { alive }
			notify_master "touch /dev/shm/attached"
			notify_backup "rm /dev/shm/attached"
		}`))
	l.Holdfast("apply", imported+"/cluster/cluster.conf")
	steps := manual.Read(t, "migration.md", "new/", imported+"/").Section("From keepalived")
	for _, start := range []string{"node freeze n1", "apply --adopt " + imported + "/cloud", "node thaw n1"} {
		follow(t, l, n1, steps.Command("holdfast "+start))
	}
	require.FileExists(t, n2.Path("/dev/shm/attached"))
	require.NoFileExists(t, n1.Path("/dev/shm/attached"))

	n2.Must("touch", "/dev/shm/broken")
	l.WaitUp("cloud", n1)
	require.FileExists(t, n1.Path("/dev/shm/attached"))
	require.NoFileExists(t, n2.Path("/dev/shm/attached"))
}
