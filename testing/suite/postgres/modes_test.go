package postgres

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestReadersFollowAReplicaAndStrictCommitsWaitForOne(t *testing.T) {
	const readers, recovering = "10.77.0.101", "select pg_is_in_recovery()"
	s := newStory(t, lab.WithLongLease(lab.Config{}))
	n1, n2, witness := s.Node("n1"), s.Node("n2"), s.Node("n3")
	file := twoNodes + strings.Replace(database.Resources(vip, ""), database.DataDir, lab.Local+"/{nodename}/pg", 1)
	require.Equal(t, n1, s.provision(file+"synchronous = strict\n", 1))
	s.Apply("readers", twoNodes+"replica_of = db\n[ip#1]\nname = "+readers+"\n")
	database.Await(s.Lab, readers, recovering, "t")
	s.awaitSays(witness, "primary  replica, lag", "status")
	s.awaitSays(witness, "db would run on n2", "simulate", "--fail", "n1")
	s.awaitSays(witness, "0 problems, 0 warnings", "doctor")

	t.Log("Without a replica, commits wait and the readers go to the primary.")
	n2.Holdfast("node", "drain", "n2")
	s.Wait("the readers to move", func() bool { return n1.HasAddress(readers) })
	s.awaitSays(witness, "db would stay down", "simulate", "--fail", "n1")
	s.awaitSays(witness, "db would have nowhere to go if n1 failed", "doctor")
	done := make(chan error, 1)
	go func() {
		_, err := database.Try(s.Lab, vip, "create table waited ()")
		done <- err
	}()
	database.Await(s.Lab, vip, "select wait_event from pg_stat_activity where query = 'create table waited ()'", "SyncRep")
	require.Error(t, n1.CLI("switch", "db").Err())
	require.Empty(t, done)
	n2.Holdfast("node", "undrain", "n2")
	require.NoError(t, <-done)
	s.Wait("the readers to move back", func() bool { return n2.HasAddress(readers) })

	t.Log("A primary restarts in place and is lost. Its heir picks the same number for its timeline, which hides the fork from pg_rewind.")
	const timeline = "select timeline_id from pg_control_checkpoint()"
	s.settle(1)
	replay := database.Children(n2, "startup")[0]
	replay.Freeze()
	database.Children(n1, "checkpointer")[0].Kill()
	database.Await(s.Lab, n1.IP, timeline, "3")
	s.query(n1, "set synchronous_commit = local; create table unconfirmed ()")
	n1.PowerOff()
	replay.Thaw()
	database.Await(s.Lab, n2.IP, timeline, "3")
	n1.PowerOn()
	require.Equal(t, n2, s.settle(1))
	n1.WaitLog("a timeline of the same number")
	require.Equal(t, "0", s.query(n1, "select count(*) from pg_tables where tablename = 'unconfirmed'"))

	t.Log("With synchronous = false commits wait for nobody, and a switchover still loses none.")
	s.Apply("db", file+"synchronous = false\n")
	database.Await(s.Lab, vip, "show synchronous_standby_names", "")
	s.awaitSays(witness, "primary, asynchronous", "status", "db")
	s.WaitOK("a switchover", func() error { return n1.CLI("switch", "db", "--to", "n1").Err() })
	s.writer.Await(n1)
	s.requireNoLoss()
	s.Wait("the readers to leave the new primary", func() bool { return n2.HasAddress(readers) })
	database.Await(s.Lab, readers, recovering, "t")
}
