package postgres

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// loneServer describes a database outside any lab, which listens only on a socket in dir.
func loneServer(t *testing.T) (driver, dir string, sample conformance.Sample) {
	needPostgreSQL(t)
	dir, err := os.MkdirTemp("/run", "") //nolint:usetesting // the server's user cannot reach a test's own
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o777))
	driver, err = exec.LookPath("holdfast-driver-postgres")
	require.NoError(t, err)
	return driver, dir, conformance.Sample{Keywords: map[string]string{
		"data_dir": dir + "/pg", "initdb_options": "--wal-segsize=1 --no-sync",
		"parameters": database.Small + " listen_addresses= unix_socket_directories=" + dir,
	}}
}

func TestConformance(t *testing.T) {
	driver, _, sample := loneServer(t)
	conformance.Test(t, driver, sample)
}

func lonePrimary(t *testing.T) (_ *conformance.Subject, dir string) {
	driver, dir, sample := loneServer(t)
	s := conformance.Open(t, driver, sample)
	s.Resource.Topology = sdk.Topology{
		Serial: 1, Cluster: s.Grant.Cluster, Members: []sdk.Member{{Node: s.Resource.Node, Address: "127.0.0.1", Live: true}},
	}
	_, err := s.Driver.Provision(t.Context(), s.Resource, true)
	require.NoError(t, err)
	require.NoError(t, s.Start())
	require.NoError(t, s.MakePrimary())
	return s, dir
}

func TestAConfirmedVersionOutlastsACrashAmidARecord(t *testing.T) {
	s, dir := lonePrimary(t)
	ctx := t.Context()

	// Of a record in a transaction that is still open, the server flushes only the whole pages.
	session, err := pgconn.Connect(ctx, "user=postgres host="+dir)
	require.NoError(t, err)
	_, err = session.Exec(ctx, "checkpoint; begin").ReadAll()
	require.NoError(t, err)
	const halfFlushed = "select pg_logical_emit_message(false, 'test', repeat('x', 20000)); select pg_sleep(0.3);" +
		"select (pg_current_wal_flush_lsn() - '0/0') % 8192"
	require.Eventually(t, func() bool {
		results, err := session.Exec(ctx, halfFlushed).ReadAll()
		return err == nil && string(results[2].Rows[0][0]) == "0"
	}, lab.WaitLimit, 10*time.Millisecond)
	grant := s.Grant
	grant.LeaseDeadline = boottime.Now().Add(lab.WaitLimit)
	confirmed, err := s.Driver.Confirm(ctx, s.Resource, grant, nil)
	require.NoError(t, err)
	require.NoError(t, s.Group().Kill())
	require.NoError(t, s.Group().WaitEmpty(ctx))

	require.NoError(t, s.Start())
	found, err := s.ReadReplica()
	require.NoError(t, err)
	require.True(t, found.Version.Includes(confirmed, grant.Cluster), "%+v lacks %+v", found.Version, confirmed)
}

func TestAReplicaKeepsItsCommitsIfItsPrimaryIsLostAsANewTimelineBegins(t *testing.T) {
	s, dir := lonePrimary(t)
	ctx := t.Context()
	ask := func(sql string) string {
		session, err := pgconn.Connect(ctx, "user=postgres host="+dir)
		require.NoError(t, err)
		defer session.Close(ctx)
		results, err := session.Exec(ctx, sql).ReadAll()
		require.NoError(t, err)
		return string(results[len(results)-1].Rows[0][0])
	}
	crash := func() sdk.Version {
		require.NoError(t, s.Group().Kill())
		require.NoError(t, s.Group().WaitEmpty(ctx))
		require.NoError(t, s.Start())
		found, err := s.ReadReplica()
		require.NoError(t, err)
		return found.Version
	}
	ask("create table rows (n int); select 1")
	for round, restarts := range []bool{true, false} {
		ask("select pg_switch_wal(); insert into rows select generate_series(1, 1000); select 1")
		segment := ask("select pg_walfile_name(pg_current_wal_lsn())")
		confirmed := crash()
		next := beginTimeline(t, dir+"/pg/pg_wal/", segment, confirmed.Position)
		if restarts {
			require.Equal(t, confirmed, crash())
		} else {
			require.Eventually(t, func() bool {
				log, _ := os.ReadFile(s.Resource.Places.LogFile) // the next look tries again
				return strings.Contains(string(log), fmt.Sprint("new target timeline is ", next))
			}, lab.WaitLimit, 10*time.Millisecond)
		}
		s.Grant.FencingToken++
		require.NoError(t, s.MakePrimary())
		require.Equal(t, fmt.Sprint(1000*(round+1)), ask("select count(*) from rows"))
	}
}

// beginTimeline leaves what a replica has once it has received the history of the next timeline, and only the first page of its log.
func beginTimeline(t *testing.T, dir, segment string, fork uint64) (next uint64) {
	parent, err := strconv.ParseUint(segment[:8], 16, 32)
	require.NoError(t, err)
	history, err := os.ReadFile(dir + segment[:8] + ".history")
	require.NoError(t, err)
	log, err := os.ReadFile(dir + segment)
	require.NoError(t, err)
	clear(log[8192:])
	name := fmt.Sprintf("%s%08X", dir, parent+1)
	require.NoError(t, os.WriteFile(dir+"draft", fmt.Appendf(history, "%d\t%X/%X\tlost\n", parent, fork>>32, uint32(fork)), 0o644))
	require.NoError(t, os.WriteFile(name+segment[8:], log, 0o600))
	require.NoError(t, exec.CommandContext(t.Context(), "chown", "postgres:", name+segment[8:]).Run())
	require.NoError(t, os.Rename(dir+"draft", name+".history"))
	return parent + 1
}
