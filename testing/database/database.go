// Package database is a client of PostgreSQL in the lab, which believes nothing that a cluster manager says.
package database

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	// DataDir is where each node keeps its copy.
	DataDir = lab.Local + "/pg"
	// Rule lets the lab's client in.
	Rule = "host all all 10.77.0.0/24 trust"
	// Small are parameters that spare the lab's memory.
	Small = "shared_buffers=8MB wal_keep_size=32MB"
)

// BinDir has Debian's programs, and is empty if they are not installed.
func BinDir() string {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		return ""
	}
	return filepath.Dir(found[len(found)-1])
}

// Resources are the sections of a service with a database behind an address.
func Resources(ip, parameters string) string {
	return fmt.Sprintf("[ip#1]\nname = %s\n\n[app#1]\ntype = postgres\ndata_dir = %s\nhba = %s\nparameters = %s\n"+
		"initdb_options = --wal-segsize=1 --no-sync\n", ip, DataDir, Rule, strings.TrimSpace(Small+" "+parameters))
}

// Children lists the processes of a node's server with this in their title.
func Children(n *lab.Node, title string) []lab.Process {
	return slices.DeleteFunc(n.Processes(""), func(p lab.Process) bool {
		return !strings.HasPrefix(p.Args[0], "postgres: ") || !strings.Contains(p.Args[0], title)
	})
}

// Primary is held by a node whose server has left recovery, as only such a one runs a WAL writer.
var Primary = lab.Claim{Name: "primary", HeldBy: func(n *lab.Node) bool { return len(Children(n, "walwriter")) > 0 }}

// Connect opens a session from the lab's client, as the superuser.
func Connect(ctx context.Context, l *lab.Lab, host string) (*pgconn.PgConn, error) {
	return connect(ctx, l, host, 2*time.Second)
}

func connect(ctx context.Context, l *lab.Lab, host string, dialLimit time.Duration) (*pgconn.PgConn, error) {
	config, err := pgconn.ParseConfig("host=" + host + " user=postgres dbname=postgres sslmode=disable")
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialLimit)
		defer cancel()
		return l.Client().Dial(ctx, network, address)
	}
	return pgconn.ConnectConfig(ctx, config)
}

// Try runs statements in a new session, and returns the first column of the last one's rows.
func Try(l *lab.Lab, host, sql string) (values []string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.WaitLimit/2)
	defer cancel()
	conn, err := Connect(ctx, l, host)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	for _, row := range results[len(results)-1].Rows {
		values = append(values, string(row[0]))
	}
	return values, nil
}

// Query is [Try], repeated until it succeeds. The values are joined by spaces.
func Query(l *lab.Lab, host, sql string) string {
	var values []string
	l.WaitOK(fmt.Sprintf("%q on %s", sql, host), func() (err error) {
		values, err = Try(l, host, sql)
		return err
	})
	return strings.Join(values, " ")
}

// Await waits until a query has this result.
func Await(l *lab.Lab, host, sql, wanted string) {
	l.WaitOK(fmt.Sprintf("%q to give %q on %s", sql, wanted, host), func() error {
		values, err := Try(l, host, sql)
		if found := strings.Join(values, " "); err == nil && found != wanted {
			return fmt.Errorf("it gives %q", found)
		}
		return err
	})
}

// Confirming counts, on a primary, the replicas that have caught up and whose word acknowledges a commit.
const Confirming = "select count(*) from pg_stat_replication where state = 'streaming' and sync_state in ('sync', 'quorum')"

// LogOnFailure prints, if the test has failed, the end of each node's server log.
func LogOnFailure(t lab.T, l *lab.Lab, service string) {
	if !t.Failed() {
		return
	}
	for _, n := range l.Nodes() {
		const tail = 4000
		log, _ := os.ReadFile(filepath.Join(n.StateDir, "logs", service, "app#1.log"))
		t.Logf("--- PostgreSQL on %s ---\n%s", n, log[max(0, len(log)-tail):])
	}
}
