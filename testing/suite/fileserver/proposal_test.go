package fileserver

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const initScript = `
	#!/bin/sh
	name=$(basename "$0")
	case $1 in
	start) touch /run/$name.up ;;
	stop) rm -f /run/$name.up ;;
	status) [ -e /run/$name.up ] || exit 3; exit ;;
	esac
	echo "$name $1" >>/run/scripts.log`

// The two services of rgmanager's proposal for a resource structure.
func TestTwoServicesShareAClientAndChangeApart(t *testing.T) {
	needPrograms(t, "ganesha.nfsd", "smbd", "smbclient", "nfs-ls")
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2, admin := l.Node("n1"), l.Node("n2"), l.Node("n3")
	l.AddDisk("oracle")
	n1.Must("mkfs.ext3", "-qF", l.AddDisk("home").Image)
	l.WriteFile("oracle", initScript)
	l.WriteFile("httpd", initScript)
	file := func(name string, replacements ...string) string {
		text, err := os.ReadFile("testdata/proposal/" + name)
		require.NoError(t, err)
		return l.WriteFile(name, strings.NewReplacer(append(replacements, "$DIR", l.Dir)...).Replace(string(text)))
	}
	warnings := n1.CLI("apply", file("cluster.conf"), file("oracle-web.conf"), file("homedirs.conf"))
	require.NoError(t, warnings.Err())
	assert.Regexp(t, "homedirs.conf.*NFSv4 locks will be lost", warnings.Stdout+warnings.Stderr)
	l.WaitUp("oracle-web", n1)
	l.WaitUp("homedirs", n1)

	const oracle, home = "nfs://10.77.0.102/run/local/oracle_data", "nfs://10.77.0.104/run/local/nfs"
	type runner interface {
		Run(program string, args ...string) lab.Result
	}
	joe := l.Client()
	lists := func(client runner, export string) bool { return client.Run("nfs-ls", export+"?version=4").Err() == nil }
	joeWrites := func() bool {
		joe.Run("nfs-cp", "/etc/passwd", oracle+"/joe?version=4")
		return n1.Run("rm", lab.Local+"/oracle_data/joe").Err() == nil
	}
	assert.Equal(t, []bool{true, true, false, true, false, false},
		[]bool{lists(joe, oracle), lists(joe, home), lists(admin, oracle), lists(admin, home), lists(n2, home), joeWrites()})
	for _, ip := range []string{"10.77.0.102", "10.77.0.103"} {
		require.NoError(t, smbclient(l, "-N", "//"+ip+"/oracle_data", "-c", "ls").Err())
	}

	oracleAddresses := l.Observe(lab.Address("10.77.0.102"), lab.Address("10.77.0.103"))
	homeAddress := l.Observe(lab.Address("10.77.0.104"))
	servers := append(n1.Processes("ganesha.nfsd"), n1.Process("smbd"))
	require.Len(t, servers, 3)
	undisturbed := func(observer *lab.Observer, servers ...lab.Process) {
		t.Helper()
		require.NotEmpty(t, observer.History())
		for _, sighting := range observer.History() {
			require.Equal(t, []*lab.Node{n1}, sighting.Holders, sighting.Claim)
		}
		for _, server := range servers {
			require.True(t, server.Alive(), server.Args)
		}
	}

	t.Log("the shared client gets other options, and then another address")
	plan := n1.Holdfast("plan", file("cluster.conf", "options = ro", "options = rw"))
	assert.Equal(t, 2, strings.Count(plan, "n1: reload share#1"), plan)
	n1.Holdfast("apply", l.Dir+"/cluster.conf")
	l.Wait("the client to write", joeWrites)
	n1.Holdfast("apply", file("cluster.conf", "10.77.0.250", n2.IP))
	l.Wait("both exports to change", func() bool { return lists(n2, oracle) && lists(n2, home) })
	assert.Equal(t, []bool{false, false, true}, []bool{lists(joe, oracle), lists(joe, home), lists(admin, home)})

	t.Log("a leaf is removed, with its old parameters")
	n1.Holdfast("apply", file("oracle-web.conf", "[app#2]\nref = apache", ""))
	l.Wait("the script to stop", func() bool { return n1.Run("test", "-e", "/run/httpd.up").Err() != nil })

	t.Log("what others depend on is not changed unasked")
	refused := n1.CLI("apply", file("oracle-web.conf", "ref = oracle-data", "ref = oracle-data\nmnt_opt = noatime"))
	assert.Contains(t, refused.Stdout+refused.Stderr, "--restart")
	refused = n1.CLI("apply", l.WriteFile("third.conf", "[ip#1]\nname = 10.77.0.103\n"))
	assert.Contains(t, refused.Stdout+refused.Stderr, "third and oracle-web both claim address 10.77.0.103")

	t.Log("a third service is added, edited and removed")
	third := func(ip string) {
		n1.Holdfast("apply", "--restart", l.WriteFile("third.conf", "[DEFAULT]\nnodes = n1\norchestrate = ha\n[ip#1]\nname = "+ip+
			"\n[fs#1]\ntype = ext4\ndev = /run/local/third.dev\nmnt = /run/local/third\n[share#1]\ntype = ganesha\npath = {fs#1.mnt}\nopts = *\n"))
		l.Wait("the third export", func() bool { return n1.HasAddress(ip) && lists(joe, "nfs://"+ip+"/run/local/third") })
	}
	thirdDisk := l.AddDisk("third")
	third("10.77.0.105")
	third("10.77.0.106")
	assert.False(t, n1.HasAddress("10.77.0.105"))
	n1.Holdfast("delete", "third")
	assert.False(t, thirdDisk.MountedOn(n1) || n1.HasAddress("10.77.0.106"))
	assert.Len(t, n1.Processes("ganesha.nfsd"), 2)
	undisturbed(homeAddress, servers...)

	t.Log("one of the two moves")
	n1.Holdfast("switch", "homedirs", "--to", "n2")
	assert.True(t, lists(admin, home) && lists(n2, oracle))
	undisturbed(oracleAddresses, n1.Processes("ganesha.nfsd")...)
	assert.Equal(t, "oracle start\nhttpd start\nhttpd stop", n1.Must("cat", "/run/scripts.log"))
}
