package workloads

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// day is a pair of HAProxy nodes with an address, and a PostgreSQL on a third.
type day struct {
	*lab.Lab
	t             *testing.T
	first, second *lab.Node
	third         *lab.Node
	pg            string
}

const (
	proxyConfig = lab.Local + "/haproxy.cfg"
	pgData      = lab.Local + "/pg"
)

func TestADaysWorkWithHAProxyAndPostgreSQL(t *testing.T) {
	t.Parallel()
	haproxy := sandbox.NeedProgram(t, "haproxy")
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) == 0 {
		sandbox.Lack(t, "PostgreSQL")
	}
	sandbox.NeedRoot(t, "cgroups and the user postgres")
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	others := l.Except(l.ConsulLeader())
	d := &day{Lab: l, t: t, first: l.ConsulLeader(), second: others[0], third: others[1], pg: filepath.Dir(installed[0])}
	l.Observe(lab.Address(floatingIP))
	d.mendAWrongPath(haproxy)
	d.reloadAndRestartOne()
	d.loseAProxyForGood()
	d.redoTheAddressByHand()
	d.forceAHungStop()
	d.restartPostgreSQLByHand()
}

func (d *day) configure(n *lab.Node, word string) { configureProxy(n, n.Name+"-"+word) }

// configureProxy has a node's HAProxy give one answer to every request.
func configureProxy(n *lab.Node, answer string) {
	n.Sh(fmt.Sprintf(`printf 'defaults\n mode http\n timeout client 5s\nfrontend f\n bind :80\n`+
		` http-request return status 200 content-type text/plain string %s\n' >%s`, answer, proxyConfig))
}

func (d *day) serves(n *lab.Node, word string) {
	d.t.Helper()
	d.WaitOK("an answer from "+n.Name, func() error {
		if text, err := d.Client().Get("http://" + floatingIP + "/"); err != nil || text != n.Name+"-"+word {
			return fmt.Errorf("it is %q, %v", text, err) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

func (d *day) fails(text string, args ...string) {
	d.t.Helper()
	require.ErrorContains(d.t, d.first.CLI(args...).Err(), text)
}

func (d *day) mendAWrongPath(haproxy string) {
	d.t.Log("a change to what failed gets a new try, and no other does")
	d.configure(d.first, "old")
	d.configure(d.second, "old")
	head := fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\n%s", d.first, d.second, lab.LeaseSuffices())
	proxy := head + "topology = flex\nflex_target = 2\n[app#1]\ntype = simple\nready_tcp = 80\nreload = USR2\nstart = " + haproxy + " -W -f "
	d.Apply("proxy", proxy+"/run/none.cfg")
	waitSays(d.Lab, d.first, "down, failed", "status", "proxy")
	d.first.Holdfast("config", "set", "proxy", "priority=7")
	d.fails("it has failed", "start", "proxy")
	d.Apply("proxy", proxy+proxyConfig)
	d.first.WaitStatus("both proxies", func(s lab.Status) bool { return len(s.Service("proxy").RunningOn) == 2 })
	d.Apply("vip", head+"hard_affinity = proxy\n[ip#1]\nname = "+floatingIP)
	d.serves(d.first, "old")
	d.WaitUp("vip", d.first)
}

func (d *day) reloadAndRestartOne() {
	d.t.Log("reload, and the restart of one instance")
	master, other := d.first.Process("haproxy"), d.second.Process("haproxy")
	d.configure(d.first, "new")
	require.Contains(d.t, d.third.Holdfast("reload", "proxy"), "reloaded on")
	d.serves(d.first, "new")
	require.True(d.t, master.Alive())
	d.fails("nothing to reload", "reload", "vip")

	d.third.Holdfast("restart", "proxy", "--node", d.first.Name)
	require.False(d.t, master.Alive())
	require.True(d.t, other.Alive())
	d.fails("is not one of its nodes", "restart", "proxy", "--node", d.third.Name)
	require.NotContains(d.t, d.first.Holdfast("events", "--service", "vip"), "stopping")
}

func (d *day) loseAProxyForGood() {
	d.t.Log("the address follows HAProxy")
	d.first.Sh("echo nonsense >" + proxyConfig)
	d.first.Process("haproxy").Kill()
	d.serves(d.second, "old")
	waitSays(d.Lab, d.first, "gave up", "explain", "proxy")
	require.Equal(d.t, "warn", d.second.Status().Service("proxy").Status)
	d.configure(d.first, "old")
	d.first.Holdfast("clear", "proxy", "--node", d.second.Name)
	require.Contains(d.t, d.first.Holdfast("explain", "proxy"), "gave up")
	d.first.Holdfast("clear", "proxy", "--node", d.first.Name)
	d.first.WaitStatus("both proxies", func(s lab.Status) bool { return s.Service("proxy").Status == "up" })
}

func (d *day) redoTheAddressByHand() {
	d.t.Log("a thaw adopts an address, and a stop removes it")
	d.first.Holdfast("freeze", "vip")
	waitSays(d.Lab, d.second, "frozen", "status", "vip")
	d.second.Sh(fmt.Sprintf("ip address del %[1]s/24 dev eth0; ip address add %[1]s/32 dev eth0", floatingIP))
	d.first.Holdfast("thaw", "vip")
	d.serves(d.second, "old")
	d.first.Holdfast("stop", "vip")
	require.Empty(d.t, d.Holders(lab.Address(floatingIP)))
}

func (d *day) forceAHungStop() {
	d.t.Log("a stop hangs")
	d.Apply("deaf", fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n[app#1]\ntype = simple\nstop_grace = 1h\n"+
		"start = trap '' TERM; exec sleep 7300", d.second))
	d.WaitUp("deaf", d.second)
	program := d.second.Process("sleep", "7300")
	d.first.Holdfast("stop", "deaf", "--no-wait")
	for _, command := range []string{"status", "explain"} {
		waitSays(d.Lab, d.first, "the stop of app#1 on "+d.second.Name+" has taken", command, "deaf")
		waitSays(d.Lab, d.first, "its limit is 1h0m0s; if it hangs, run `holdfast abort --force deaf`", command, "deaf")
	}
	require.Contains(d.t, d.first.Holdfast("abort", "--force", "deaf"), "ended what hung on "+d.second.Name)
	require.False(d.t, program.Alive())
}

func (d *day) restartPostgreSQLByHand() {
	t, n := d.t, d.third
	pgCtl := func(words string) {
		n.Sh(fmt.Sprintf("cd /; runuser -u postgres -- %s/pg_ctl -w -D %s -l %[2]s/log %s", d.pg, pgData, words))
	}
	server := func() string { return n.Sh("head -1 " + pgData + "/postmaster.pid") }
	gone := func() bool { return len(n.Processes("postgres")) == 0 }
	n.Sh(fmt.Sprintf(`set -e; cd /; install -d -o postgres %[1]s
		runuser -u postgres -- %[2]s/initdb --no-sync --no-locale --wal-segsize=1 --auth=trust %[1]s
		printf "fsync = off\nunix_socket_directories = ''\n" >>%[1]s/postgresql.conf`, pgData, d.pg))
	d.Apply("db", fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n[fs#1]\ntype = tmpfs\nmnt = /run/scratch\n"+
		"[app#1]\ntype = simple\nuser = postgres\nready_tcp = 5432\nstart = %s/postgres -D %s", n, d.pg, pgData))
	d.WaitUp("db", n)
	// The driver takes a moment to note what the program looks like.
	noted := func() {
		d.WaitOK("the program to be noted", func() error {
			return n.Run("sh", "-c", "grep -rq --include=daemons.json '\"pid\":'"+server()+", /run/holdfast").Err()
		})
	}

	t.Log("a thaw adopts a server and a mount, and a stop ends them")
	noted()
	d.first.Holdfast("freeze", "db")
	waitSays(d.Lab, n, "frozen", "status", "db")
	pgCtl("restart")
	n.Sh("umount /run/scratch && mount -t tmpfs none /run/scratch")
	byHand := server()
	d.first.Holdfast("thaw", "db")
	require.Equal(t, byHand, server())
	require.Equal(t, "up", n.Status().Service("db").Status)
	require.NotContains(t, n.Holdfast("status", "db"), "failure")
	d.first.Holdfast("stop", "db")
	require.True(t, gone())
	require.Error(t, n.Run("mountpoint", "/run/scratch").Err())

	t.Log("a thaw refuses what it cannot adopt")
	d.first.Holdfast("start", "db")
	noted()
	d.first.Holdfast("node", "freeze", n.Name)
	waitSays(d.Lab, n, "frozen", "node", "list")
	pgCtl("stop")
	n.Start(d.Binary("labserver"), "-listen", ":5432")
	d.WaitOK("the stranger", func() error { return n.Run("bash", "-c", ": </dev/tcp/127.0.0.1/5432").Err() })
	d.fails("db stays frozen, as on "+n.Name+" app#1: its program has ended, and something", "node", "thaw", n.Name)
	require.True(t, gone())
	n.Process("labserver").Kill()
	d.first.Holdfast("thaw", "db")
	d.WaitUp("db", n)

	t.Log("the thaw of the cluster adopts too, and the end of the lease ends what was adopted")
	noted()
	d.first.Holdfast("cluster", "freeze")
	waitSays(d.Lab, n, "The cluster is frozen", "status")
	pgCtl("stop")
	pgCtl("-o '-c max_connections=20' start")
	byHand = server()
	d.first.Holdfast("cluster", "thaw")
	require.Equal(t, byHand, server())
	require.Regexp(t, `cluster +cluster thaw .* done`, d.first.Holdfast("operations"))
	n.Guard().Freeze()
	n.Agent().Freeze()
	d.Wait("the kernel to end the server", gone)
}
