package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"
)

// connectLimit bounds each exchange with the primary, which may be gone without a word.
const connectLimit = 10 * time.Second

// source is the primary, as a replica finds it.
type source struct {
	*session
	node string
	// conninfo is for PostgreSQL's own programs.
	conninfo string
	history  history
	token    uint64
	sourceFacts
}

type sourceFacts struct {
	SystemID    int64
	Version     int
	SegmentSize lsn
	// Current is the name of the log's present file, and Oldest that of the first, without its timeline.
	Current, Oldest string
	History         string
}

const sourceQuery = `select system_identifier as systemid, current_setting('server_version_num')::int / 10000 as version,
	(select bytes_per_wal_segment from pg_control_init()) as segmentsize, pg_walfile_name(pg_current_wal_lsn()) as current,
	(select min(substr(name, 9) collate "C") from pg_ls_waldir() where name ~ '^[0-9A-F]{24}$') as oldest,
	current_setting('` + historySetting + `') as history from pg_control_system()`

// reachPrimary connects to the topology's primary, and makes sure that it is that.
func (s *server) reachPrimary(ctx context.Context) (*source, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	m := s.topology.Load().Member(s.Topology.Primary)
	own, known := peerOf(m)
	if !known || m.Address == "" {
		return nil, fmt.Errorf("the primary %s has yet to publish its certificate", s.Topology.Primary)
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, m.Address)
	if err != nil {
		return nil, err
	}
	if _, err := s.writeHome(file{name: upstreamFile, content: []byte(cmp.Or(m.Facts[factAuthority], encode(own.Certificate)))}); err != nil {
		return nil, err
	}
	identity, port := s.inHome(identityFile), m.Facts[factPort]
	common := conninfo("host", cmp.Or(m.Facts[factServerName], own.Name), "port", port, "user", replicationRole, "dbname", "postgres",
		"sslmode", "verify-full", "sslrootcert", s.inHome(upstreamFile), "sslcert", identity, "sslkey", identity)
	c, err := connect(ctx, common, func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(addresses[0], port))
	})
	if err != nil {
		return nil, fmt.Errorf("connecting to the primary on %s: %w", m.Node, err)
	}
	found := &source{session: c, node: m.Node, token: s.Topology.Token, conninfo: common + " " + conninfo("hostaddr", addresses[0],
		"gssencmode", "disable", "connect_timeout", "5", "keepalives_idle", "5", "keepalives_interval", "2", "tcp_user_timeout", "15000")}
	if found.sourceFacts, err = get[sourceFacts](ctx, c, sourceQuery); err == nil {
		err = json.Unmarshal([]byte(found.History), &found.history)
	}
	if err == nil && !found.history.endsWith(s.Topology.Cluster, s.Topology.Token) {
		err = errors.New("it serves another owner")
	}
	if err != nil {
		c.hangUp(ctx)
		return nil, fmt.Errorf("asking the primary on %s: %w", m.Node, err)
	}
	return found, nil
}

func (p *source) timeline() uint32 {
	number, _ := strconv.ParseUint(fmt.Sprintf("%.8s", p.Current), 16, 32)
	return uint32(number)
}

// lacks reports whether the primary has dropped the log from a position on.
func (p *source) lacks(position lsn) bool {
	return position.segment(max(p.SegmentSize, 1)) < p.Oldest
}

// keepLog has the primary keep its log from now on, up to max_slot_wal_keep_size, for as long as this session lasts.
// A busy one could otherwise drop it faster than a new copy replays what it came with.
func (p *source) keepLog(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	// It may have been made already, or the primary may have no slot to spare.
	_ = p.exec(ctx, "select pg_create_physical_replication_slot('holdfast_' || pg_backend_pid(), true, true)")
}

func (p *source) position(ctx context.Context) (lsn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	now, err := get[struct{ Flushed lsn }](ctx, p.session, "select pg_current_wal_flush_lsn() - '0/0' as flushed")
	return now.Flushed, err
}

// check fails if the primary has ended since it was reached, or cannot be heard.
func (p *source) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	if err := p.exec(ctx, "select"); err != nil {
		return fmt.Errorf("the primary on %s is gone: %w", p.node, err)
	}
	return nil
}

// attach has a run receive from the primary. Its timeout bounds how long commits and a shutdown wait for a replica that is lost.
func (p *source) attach(name string) func(*run) {
	return func(r *run) {
		r.Upstream = p.conninfo + " " + conninfo("application_name", name, "options", "-c wal_sender_timeout=5s")
		r.Token, r.Timeline, r.Attached = p.token, p.timeline(), true
	}
}
