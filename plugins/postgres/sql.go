package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// session is a connection to a server.
type session struct{ conn *pgconn.PgConn }

func connect(ctx context.Context, conninfo string, dial pgconn.DialFunc) (*session, error) {
	config, err := pgconn.ParseConfig(conninfo)
	if err != nil {
		return nil, err
	}
	config.DialFunc = dial
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	// No setting of the user's may hold these sessions up or mislead them.
	config.RuntimeParams = map[string]string{
		"application_name": "holdfast", "search_path": "pg_catalog", "statement_timeout": "0", "synchronous_commit": "local",
		"default_transaction_read_only": "off", "default_transaction_isolation": "read committed", "standard_conforming_strings": "on",
		"log_statement": "none", "log_min_duration_statement": "-1", "jit": "off",
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if failure, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return nil, failure.Unwrap()
	}
	return &session{conn}, err
}

func (c *session) close() { _ = c.conn.Conn().Close() }

// hangUp spares the server's log a complaint.
func (c *session) hangUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = c.conn.Close(ctx)
	c.close()
}

func (c *session) exec(ctx context.Context, sql string) error { return c.conn.Exec(ctx, sql).Close() }

// get decodes the one row of a query into a struct, by the names of its columns.
func get[Row any](ctx context.Context, c *session, sql string) (row Row, err error) {
	results, err := c.conn.Exec(ctx, "select to_json(r) from ("+sql+") r").ReadAll()
	if err != nil {
		return row, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 {
		return row, errors.New("the server's answer is not one row")
	}
	return row, json.Unmarshal(results[0].Rows[0][0], &row)
}

// dial opens a new session on the node's own server.
func (s *server) dial(ctx context.Context) (*session, error) {
	lock := s.readLock()
	if lock.socketDir == "" {
		return nil, errors.New("the server has no socket")
	}
	socket := filepath.Join(lock.socketDir, ".s.PGSQL."+lock.port)
	if !filepath.IsAbs(socket) && socket[0] != '@' {
		socket = s.inData(socket)
	}
	return connect(ctx, conninfo("host", "local", "user", s.superuser(), "dbname", "postgres", "sslmode", "disable"),
		func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		})
}

// use lends a session that is kept between calls, so that a server with no connection to spare can still be managed.
func (s *server) use(ctx context.Context, f func(*session) error) error {
	for c := s.idle.Swap(nil); ; c = nil {
		kept := c != nil
		if !kept {
			var err error
			if c, err = s.dial(ctx); err != nil {
				return err
			}
		}
		err := f(c)
		if err == nil && s.idle.CompareAndSwap(nil, c) {
			return nil
		}
		broken := c.conn.IsClosed()
		if c.hangUp(ctx); err == nil || !kept || !broken || ctx.Err() != nil {
			return err
		}
	}
}

func (s *server) exec(ctx context.Context, sql string) error {
	return s.use(ctx, func(c *session) error { return c.exec(ctx, sql) })
}

func query[Row any](ctx context.Context, s *server, sql string) (row Row, err error) {
	err = s.use(ctx, func(c *session) error {
		row, err = get[Row](ctx, c, sql)
		return err
	})
	return row, err
}

// answered tells an error of a server that is alive from silence.
func answered(err error) bool {
	_, ok := errors.AsType[*pgconn.PgError](err)
	return ok
}

// quote makes a value fit for a configuration file or a connection string.
func quote(value string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
}

func conninfo(namesAndValues ...string) string {
	var words []string
	for pair := range slices.Chunk(namesAndValues, 2) {
		words = append(words, fmt.Sprintf("%s=%s", pair[0], quote(pair[1])))
	}
	return strings.Join(words, " ")
}
