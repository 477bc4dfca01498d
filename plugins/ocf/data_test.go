package ocf

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADatabasesDirectoryIsKnownSoThatNoSyncReplacesIt(t *testing.T) {
	config := filepath.Join(t.TempDir(), "redis.conf")
	require.NoError(t, os.WriteFile(config, []byte("# dir /tmp\nport 6379\n dir \"/srv/redis/\"\n"), 0o600))
	for _, c := range []struct {
		agent string
		given parameters
		want  []string
	}{
		{"mariadb", nil, []string{"/var/lib/mysql"}},
		{"mysql", parameters{"datadir": "/srv/db/"}, []string{"/srv/db"}},
		{"pgsqlms", parameters{"pgdata": "/etc/postgresql/15/main", "datadir": "/srv/pg"}, []string{"/srv/pg"}},
		{"redis", parameters{"config": config}, []string{"/srv/redis"}},
		{"redis", parameters{"config": config + ".missing"}, []string{"/var/lib/redis"}},
		{"own", parameters{"data_dir": "/srv/own"}, []string{"/srv/own"}},
		{"Dummy", parameters{"state": "/run/dummy"}, nil},
	} {
		assert.Equal(t, c.want, databaseDirs(agent{name: c.agent}, c.given, true), c.agent)
	}
}
