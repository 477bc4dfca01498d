package postgres

import (
	"os"
	"os/exec"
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

func TestAConfirmedVersionOutlastsACrashAmidARecord(t *testing.T) {
	driver, dir, sample := loneServer(t)
	s, ctx := conformance.Open(t, driver, sample), t.Context()
	s.Resource.Topology = sdk.Topology{
		Serial: 1, Cluster: s.Grant.Cluster, Members: []sdk.Member{{Node: s.Resource.Node, Address: "127.0.0.1", Live: true}},
	}
	_, err := s.Driver.Provision(ctx, s.Resource, true)
	require.NoError(t, err)
	require.NoError(t, s.Start())
	require.NoError(t, s.MakePrimary())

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
