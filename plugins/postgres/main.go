// Package postgres runs PostgreSQL as a primary with streaming replicas.
package postgres

import (
	"slices"
	"sync"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Serve is the body of holdfast-driver-postgres.
func Serve() { sdk.Serve(&driver{}) }

type driver struct {
	// memories holds a *memory for each process group.
	memories sync.Map
}

var (
	_ sdk.Promoter    = (*driver)(nil)
	_ sdk.Provisioner = (*driver)(nil)
	_ sdk.Watcher     = (*driver)(nil)
	_ sdk.Reloader    = (*driver)(nil)
	_ sdk.Rereader    = (*driver)(nil)
)

func (*driver) Describe() sdk.Description {
	return sdk.Description{
		Name: "postgres", Version: "0.1.0", Help: "Replicated PostgreSQL.",
		Types: []sdk.Type{{
			Group: "app", Name: "postgres", Aliases: []string{"postgresql"}, Stage: sdk.StageApp,
			Help:     "A PostgreSQL server on each node: the primary on the service's owner, and a streaming replica on the others.",
			Keywords: keywords(),
		}},
	}
}

func keywords() []keyword.Keyword {
	own := []keyword.Keyword{
		{
			Name: "data_dir", Required: true, Example: "/srv/pg/data",
			Help: "The node's own data directory. Its settings and key are kept beside it, in DATA_DIR" + homeSuffix + ".",
		},
		{
			Name: "bin_dir", Example: "/opt/pgsql/bin",
			Help: "Where PostgreSQL's programs are. By default, Debian's or Red Hat's place for the data's version, or for the newest.",
		},
		{Name: "port", Kind: keyword.Int, Default: "5432", Help: "The port for clients and replicas."},
		{Name: "user", Default: "postgres", Help: "The user that the server runs as."},
		{Name: "superuser", Example: "admin", Help: "The role as which holdfast manages the server. By default, the name of the user."},
		{
			Name: "synchronous", Default: "true", Candidates: []string{"true", "strict", "false"},
			Help: "Whether commits wait for a replica. With true, a primary that has none goes on alone; with strict, its commits wait.",
		},
		{
			Name: "max_lag", Kind: keyword.Size, Default: "1m", Live: true,
			Help: "How far behind a replica may be to begin confirming commits or, with synchronous = false, to take over.",
		},
		{
			Name: "hba", Live: true, Example: "host all all 10.0.0.0/24 scram-sha-256",
			Help: "Who may connect, as in pg_hba.conf, one rule a line. By default, the data directory's pg_hba.conf.",
		},
		{
			Name: "parameters", Kind: keyword.Words, Live: true, Example: `shared_buffers=4GB log_line_prefix="%m %u "`,
			Help: "The server's settings, as NAME=value words. One that needs a restart waits for `holdfast restart`.",
		},
		{
			Name: "initdb_options", Kind: keyword.Words, Live: true, Example: "--locale=de_DE.UTF-8",
			Help: "Options for initdb, which otherwise makes a database in C.UTF-8, with checksums.",
		},
	}
	return append(own, slices.DeleteFunc(program.Keywords(), func(k keyword.Keyword) bool {
		return k.Name == "user" || k.Name == "cwd" || k.Name == "umask"
	})...)
}
