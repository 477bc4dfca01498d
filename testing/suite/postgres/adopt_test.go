package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const twoNodes = "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\n"

func TestAnAdoptedPrimaryAndStandbyNeverFailOverToAStaleCopy(t *testing.T) {
	s := newStory(t, lab.WithLongLease(lab.Config{}))
	n1, n2, witness := s.Node("n1"), s.Node("n2"), s.Node("n3")
	const (
		etc   = lab.Local + "/etc"
		start = "pg_ctl -s -D " + database.DataDir + " -l /dev/shm/log -o '-c config_file=" + etc + "/postgresql.conf' start"
	)
	// The settings are apart from the data, as on Debian, and the certificate is the user's own.
	for _, n := range []*lab.Node{n1, n2} {
		n.Sh("install -d -m 700 -o postgres " + database.DataDir + " " + etc)
		asPostgres(n, `cd `+etc+`; printf '%s\n' 'local all all peer' 'host all,replication all samenet trust' >pg_hba.conf; : >pg_ident.conf
			openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=db -addext subjectAltName=IP:`+vip+` -keyout key -out crt
			printf '%s\n' "listen_addresses='*'" "unix_socket_directories='/dev/shm'" work_mem=7MB shared_buffers=8MB "hba_file='$PWD/pg_hba.conf'" \
				ssl=on "ssl_cert_file='$PWD/crt'" "ssl_key_file='$PWD/key'" >postgresql.conf`)
	}
	asPostgres(n2, "initdb --no-sync --wal-segsize=1 "+database.DataDir+"; rm "+database.DataDir+"/pg_*.conf "+database.DataDir+
		"/postgresql.conf; "+start)
	asPostgres(n1, "pg_basebackup -R -c fast -h "+n2.IP+" -D "+database.DataDir+"; touch "+database.DataDir+"/mine; "+start)
	s.query(n2, "create table kept as select 42")

	t.Log("The service goes to the node that has the primary, and the standby is kept.")
	s.Apply("db", twoNodes+"[ip#1]\nname = "+vip+"\n[app#1]\ntype = postgres\ndata_dir = "+database.DataDir+"\n")
	n1.Holdfast("start", "db", "--adopt")
	s.writer = database.StartWriter(t, s.Lab, vip)
	require.Equal(t, n2, s.settle(1))
	require.Equal(t, "42 7MB", s.query(n1, "select * from kept")+" "+s.query(n1, "show work_mem"))
	require.FileExists(t, n1.LocalPath("pg/mine"))
	require.NoError(t, s.Client().Run(database.BinDir()+"/psql", "-Xc", "select",
		"host="+vip+" user=postgres sslmode=verify-full sslrootcert="+n2.LocalPath("etc/crt")).Err())

	t.Log("The primary goes on alone. When it is lost too, the stale replica is not promoted, and the reason is given.")
	n1.PowerOff()
	database.Await(s.Lab, vip, "show synchronous_standby_names", "")
	s.writer.Await(n2)
	n2.PowerOff()
	n1.PowerOn()
	s.awaitSays(witness, "n1 may lack commits of app#1 that are on n2 (down)", "explain", "db")
	require.Equal(t, "t", s.query(n1, "select pg_is_in_recovery()"))
	n2.PowerOn()
	s.settle(1)
	s.requireNoLoss()
}

func TestALonePrimaryIsAdoptedAndGetsReplicas(t *testing.T) {
	s := newStory(t, lab.WithLongLease(lab.Config{}))
	n3 := s.Node("n3")
	n3.Sh("install -d -m 700 -o postgres " + database.DataDir)
	asPostgres(n3, "export PGDATA="+database.DataDir+"; initdb --no-sync --wal-segsize=1; pg_ctl -s -l /dev/shm/log -o '-k /dev/shm' start;"+
		"psql -h /dev/shm -Xc 'create table kept as select 42'")
	s.Apply("db", head+database.Resources(vip, ""))
	n3.Holdfast("start", "db", "--adopt")
	s.writer = database.StartWriter(t, s.Lab, vip)
	require.Equal(t, n3, s.settle(2))
	n3.Holdfast("switch", "db")
	require.Equal(t, "42", s.query(s.settle(2), "select * from kept"))
	s.requireNoLoss()
}

// newest is where scripts/fetch-postgresql.sh installs it.
const newest = "/var/cache/holdfast-tests/postgresql-18/bin"

func TestAPairRunsTheNewestPostgreSQL(t *testing.T) {
	sandbox.NeedProgram(t, newest+"/postgres")
	s := newStory(t, lab.WithLongLease(lab.Config{Nodes: 2, BMC: true, NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}}))
	s.Apply("cluster", s.FenceConfig())
	first := s.provision(twoNodes+database.Resources(vip, "")+"bin_dir = "+newest+"\n", 1)
	require.Regexp(t, `^18\.`, s.query(first, "show server_version"))
	first.Holdfast("switch", "db")
	second := s.settle(1)
	s.WaitRedundant()

	// A commit that waits for the replica is one that the primary must later take back.
	database.Children(first, "walreceiver")[0].Freeze()
	s.query(second, "set synchronous_commit = local; create table unconfirmed as select generate_series(1, 300000)")
	second.PowerOff()
	s.writer.Await(first)
	second.PowerOn()
	require.Equal(t, first, s.settle(1))
	second.WaitLog("rewinding to the primary")
	require.NotContains(t, second.Log(), "the rewind failed")
	s.requireNoLoss()
}
