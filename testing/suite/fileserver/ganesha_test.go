package fileserver

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// Each node reaches the disk through a device of another number.
func TestGaneshaAndSambaClientsCarryOn(t *testing.T) {
	needPrograms(t, "ganesha.nfsd", "rpcbind", "smbd", "smbclient", "gcc", "mount.nfs")
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{BMC: true}))
	client := guest.New(t, guest.Config{Name: "client", Lab: l})
	client.PowerOn()
	disk, program := l.AddDisk("files"), buildWriter(t, l)
	const ip, dir = "10.77.0.100", lab.Local + "/files/data"
	g := readGuide(t, "/dev/mapper/files", disk.Path, "/srv/", lab.Local+"/", "lease_time = 30s", "lease_time = 10s\nprotocols = 3 4")
	for _, n := range l.Nodes() {
		n.Sh("mkdir -p /run/rpcbind")
		n.Start("rpcbind", "-f")
	}
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	admin := func(n *lab.Node, start string) string {
		output := n.Sh("cd " + l.Dir + "; exec 2>&1; " + g.Command(start))
		t.Logf("%s$ %s\n%s", n, g.Command(start), output)
		return output
	}
	l.Observe(lab.Address(ip), lab.Mounted(disk), lab.Running("ganesha.nfsd"), lab.Running("smbd"))
	l.WriteFile("cluster.conf", g.File("cluster.conf")+l.FenceConfig())
	l.WriteFile("files.conf", g.File("files.conf"))
	assert.NotContains(t, admin(n1, "holdfast validate"), "will be lost")
	admin(n1, "holdfast apply cluster.conf files.conf")
	l.WaitUp("files", n1)
	admin(n1, "holdfast status")
	require.NoError(t, n1.RunInput("secret\nsecret\n", "sh", "-c", g.Command("smbpasswd")+" -s").Err())

	smb := func(command string) lab.Result {
		return smbclient(l, "//"+ip+"/data", "-U", "backup%secret", "-c", command)
	}
	notes := map[string]string{}
	writesAndReadsOverSMB := func(name string) {
		t.Helper()
		notes[name] = "written on " + name
		require.NoError(t, smb("put "+l.WriteFile("note", notes[name])+" "+name).Err())
		for name, text := range notes {
			require.NoError(t, smb("get "+name+" "+l.Dir+"/copy").Err())
			got, err := os.ReadFile(l.Dir + "/copy")
			require.NoError(t, err)
			require.Equal(t, text, strings.TrimSpace(string(got)))
		}
	}
	require.NoError(t, l.Client().Run("sh", "-c", "echo secret | "+g.Command("smbclient")).Err())
	require.Error(t, smbclient(l, "//"+ip+"/data", "-U", "backup%wrong", "-c", "ls").Err())
	client.WaitReady()
	kernel := startKernelWriter(t, client, program, g.Command("mount -t nfs4 "+"-o timeo=50 "+ip))
	libnfs := startLibnfsWriter(t, l, program, "nfs://"+ip+dir)
	carryOn := func(owner *lab.Node) {
		t.Helper()
		libnfs.carriesOn()
		kernel.carriesOn()
		kernel.requireLockedOn(owner, dir)
		writesAndReadsOverSMB(owner.Name)
	}
	carryOn(n1)
	require.Contains(t, n2.Holdfast("reload", "files"), "reloaded on n1")
	libnfs.carriesOn()
	writesAndReadsOverSMB("reloaded")

	t.Log("a change of clients")
	server := n1.Process("ganesha.nfsd")
	l.WriteFile("cluster.conf", strings.Replace(g.File("cluster.conf"), "options = rw", "options = rw,insecure", 1)+l.FenceConfig())
	admin(n2, "holdfast plan")
	l.Holdfast("apply", l.Dir+"/cluster.conf")
	l.WaitOK("the reload", func() error {
		events := n1.Holdfast("events", "--service", "files")
		return expect(strings.Contains(events, "reloaded"), "%s", events)
	})
	carryOn(n1)
	require.True(t, server.Alive())

	t.Log("a move")
	admin(n3, "holdfast switch files")
	carryOn(l.WaitUp("files", n2))

	t.Log("a loss of power")
	n2.PowerOff()
	owner := l.WaitUp("files", n1, n3)
	carryOn(owner)
	assert.Regexp(t, "fenc.*n2|n2.*fenc", owner.Holdfast("events"))
	libnfs.finish(owner, dir)
	kernel.finish(owner, dir)

	owner.Holdfast("stop", "files")
	assert.Empty(t, l.Holders(lab.Mounted(disk)))
	assert.Empty(t, owner.Processes("dbus-daemon"))
}
