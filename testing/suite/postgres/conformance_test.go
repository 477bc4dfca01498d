package postgres

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/database"
)

func TestConformance(t *testing.T) {
	needPostgreSQL(t)
	dir, err := os.MkdirTemp("/run", "") //nolint:usetesting // the server's user cannot reach a test's own
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o777))
	driver, err := exec.LookPath("holdfast-driver-postgres")
	require.NoError(t, err)
	conformance.Test(t, driver, conformance.Sample{Keywords: map[string]string{
		"data_dir": dir + "/pg", "initdb_options": "--wal-segsize=1 --no-sync",
		"parameters": database.Small + " listen_addresses= unix_socket_directories=" + dir,
	}})
}
