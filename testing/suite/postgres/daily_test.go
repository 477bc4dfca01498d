package postgres

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const startTime = "select pg_postmaster_start_time()"

func TestThePrimaryServesThroughTroubleWithConsulReplicasAndSettings(t *testing.T) {
	s := newStory(t, lab.WithLongLease(lab.Config{}))
	const usual = "wal_level=logical archive_mode=on archive_command='test ! -e " + lab.Local + "/slow || sleep 2' " +
		"wal_keep_size=2MB max_slot_wal_keep_size=2MB "
	n1, n2, n3 := s.Node("n1"), s.Node("n2"), s.Node("n3")

	t.Log("A node that holds another database keeps it.")
	n3.Sh("install -d -o postgres " + database.DataDir)
	asPostgres(n3, "initdb --no-sync --wal-segsize=1 "+database.DataDir)
	fingerprint := "find " + database.DataDir + " -printf '%p %T@\n' | sort | cksum"
	before := n3.Sh(fingerprint)
	require.Equal(t, n1, s.provision(twoNodes+database.Resources(vip, usual), 1))
	s.Apply("db", head+database.Resources(vip, usual))
	s.awaitSays(n1, "holds another database", "status", "db")
	require.Equal(t, before, n3.Sh(fingerprint))
	n3.Sh("rm -r " + database.DataDir)
	s.settle(2)
	started := s.query(n1, startTime)

	t.Log("Replicas are known by their certificates, and the user's rules let nobody in as them.")
	require.Equal(t, "2", s.query(n1, "select count(*) from pg_stat_replication join pg_stat_ssl using (pid) where client_dn ~ 'holdfast-'"))
	for _, options := range []string{"sslmode=disable", "sslmode=require", "sslmode=require replication=true"} {
		result := s.Client().Run(database.BinDir()+"/psql", "-Xw", "-c", "show port", "host="+vip+" user=holdfast dbname=postgres "+options)
		require.Regexp(t, "rejects|valid client certificate", result.Stderr)
	}

	t.Log("The primary serves while Consul is away.")
	for _, n := range s.Nodes() {
		n.StopConsul()
	}
	s.awaitSays(n1, "Consul", "status")
	for began := time.Now(); time.Since(began) < lab.LongLease*6/5; {
		s.writer.Await(n1)
	}
	for _, n := range s.Nodes() {
		n.StartConsul()
	}
	s.WaitConsul()

	t.Log("Neither a lost replica nor a forgotten slot keeps the log, and that replica gets a new copy.")
	s.query(n1, "select pg_create_physical_replication_slot('forgotten', true)")
	receiver := database.Children(n3, "walreceiver")[0]
	receiver.Freeze()
	s.settle(1)
	for range 6 {
		s.query(n1, "select pg_switch_wal()")
		s.writer.Await()
	}
	s.Wait("the log to be dropped", func() bool {
		s.query(n1, "checkpoint")
		return s.query(n1, "select wal_status from pg_replication_slots") == "lost" &&
			s.query(n1, "select name from pg_ls_archive_statusdir() where name ~ 'ready'") == ""
	})
	s.query(n1, "checkpoint")
	receiver.Thaw()
	n3.WaitLog("no longer has the log")
	s.settle(2)

	t.Log("Settings reach every node. One that PostgreSQL refuses does no harm, and ALTER SYSTEM cannot free the commits.")
	s.Apply("db", head+database.Resources(vip, usual+"no_such_thing=1"))
	s.awaitSays(n1, "no_such_thing", "status", "db")
	s.query(n1, "alter system set synchronous_standby_names = ''")
	s.query(n1, "select pg_reload_conf()")
	s.query(n1, "create role app login password 'sesame'")
	s.Apply("db", head+strings.Replace(database.Resources(vip, usual+"work_mem=5MB max_connections=50 max_worker_processes=9"),
		"hba = ", "hba = host all app 10.77.0.0/24 scram-sha-256\n  ", 1))
	for _, n := range s.Nodes() {
		database.Await(s.Lab, n.IP, "show work_mem", "5MB")
		logIn := func(password string) error {
			return s.Client().Run(database.BinDir()+"/psql", "-Xwc", "select", "host="+n.IP+" user=app dbname=postgres password="+password).Err()
		}
		s.Wait("a wrong password to be refused", func() bool {
			return strings.Contains(fmt.Sprint(logIn("wrong")), "password authentication failed")
		})
		s.WaitOK("the password to be accepted", func() error { return logIn("sesame") })
	}
	s.settle(2)
	require.Equal(t, started, s.query(n1, startTime))

	t.Log("A restart raises one limit and lowers another.")
	n1.WaitStatus("three restarts to be pending", func(status lab.Status) bool { return count(status, `"restart_pending":true`) == 3 })
	n1.Holdfast("restart", "db")
	require.Equal(t, "50", s.query(n1, "show max_connections"))
	require.Equal(t, "9", s.query(n2, "show max_worker_processes"))
	require.Equal(t, n1, s.settle(2))

	t.Log("A switchover waits for the archiver, and not for a stuck logical client.")
	require.NoError(t, os.WriteFile(n1.LocalPath("slow"), nil, 0o644))
	s.query(n1, "select pg_create_logical_replication_slot('changes', 'test_decoding')")
	n2.Start(database.BinDir()+"/pg_recvlogical", "--start", "--slot=changes", "--file=/dev/null", "--no-loop",
		"--dbname=host="+n1.IP+" user=postgres options=-cwal_sender_timeout=0")
	database.Await(s.Lab, n1.IP, "select active from pg_replication_slots where slot_name = 'changes'", "t")
	n2.Process("pg_recvlogical").Freeze()
	s.writer.Await()
	n1.Holdfast("switch", "db", "--to", "n2")
	require.Equal(t, n2, s.settle(2))
	assert.NotContains(t, n1.Sh("ls "+database.DataDir+"/pg_wal/archive_status"), ".ready")
	require.NotContains(t, n1.Log(), "rewinding")

	t.Log("No sync replaces a copy, and no other service adopts one.")
	sandbox.NeedProgram(t, "rsync")
	sync := "[sync#1]\nsrc = " + database.DataDir + "\ndst = " + lab.Local + "\n"
	refused := n1.CLI("plan", s.WriteFile("db.conf", head+database.Resources(vip, usual)+sync))
	assert.Contains(t, refused.Stdout+refused.Stderr, "which [app#1] replicates by itself")
	s.Apply("files", "[DEFAULT]\nnodes = n1 n2 n3\n"+sync)
	n1.Holdfast("start", "files", "--to", "n2")
	refused = n1.CLI("sync", "files")
	assert.Contains(t, refused.Stdout+refused.Stderr, "where db keeps its data")
	s.Apply("twin", "[DEFAULT]\nnodes = n2\n[app#1]\ntype = postgres\ndata_dir = "+database.DataDir+"\n")
	refused = n1.CLI("start", "twin", "--adopt")
	require.Contains(t, refused.Stdout+refused.Stderr, "the service db runs")
	require.Equal(t, n2, s.settle(2))
	s.requireNoLoss()
}
