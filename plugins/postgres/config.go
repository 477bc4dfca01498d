package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	configFile     = "postgresql.conf"
	parametersFile = "parameters.conf"
	alteredFile    = "postgresql.auto.conf"
	historySetting = "holdfast.history"
	socketDir      = "/run/postgresql"
	// reloadLimit is how long the server may take to read its settings again.
	reloadLimit = 30 * time.Second
)

// defaults give way to the data directory's postgresql.conf. Each node keeps the log that a replica may come to ask of
// it. Unlike a replication slot, that holds across a failover and has a fixed size.
var defaults = settings{
	"wal_keep_size": "1GB", "max_slot_wal_keep_size": "8GB", "wal_retrieve_retry_interval": "1s", "wal_receiver_timeout": "10s",
	"max_connections": "100", "max_worker_processes": "8", "max_wal_senders": "10", "max_prepared_transactions": "0",
	"max_locks_per_transaction": "64",
}

// fixed give way to nothing.
var fixed = settings{
	"hot_standby": "on", "wal_log_hints": "on", "full_page_writes": "on", "fsync": "on", "ssl": "on",
	// After a crash of its own, the server is to come back as a replica.
	"restart_after_crash": "off",
	// An archive may hold the log of a primary that was lost.
	"restore_command": "", "primary_slot_name": "", "recovery_min_apply_delay": "0", "recovery_target_timeline": "latest",
	// A target that a restore has left in postgresql.conf would end a replica's recovery, which promotes it.
	"recovery_target": "", "recovery_target_lsn": "", "recovery_target_name": "", "recovery_target_time": "", "recovery_target_xid": "",
}

// reserved reports whether a setting is holdfast's alone.
func reserved(name string) bool {
	switch name {
	case "port", "data_directory", "config_file", "hba_file", "ident_file", "external_pid_file", "synchronous_standby_names",
		"primary_conninfo", "promote_trigger_file", "recovery_end_command", historySetting:
		return true
	}
	_, found := fixed[name]
	return found || strings.HasPrefix(name, "recovery_target")
}

func (s *server) parameters() settings {
	given := settings{}
	for _, word := range s.Words("parameters") {
		name, value, _ := strings.Cut(word, "=")
		given[strings.ToLower(name)] = value
	}
	return given
}

// firstCause finds it in PostgreSQL's lines, after the one about the data directory that the check lacks.
var firstCause = lazyregexp.New(`^(?:.*auto\.conf")?.*?(?:LOG|FATAL): +(.+?)(?: in file "/proc/| \d{4}-\d\d-\d\d \d\d:|$)`)

// checkParameters asks PostgreSQL. One unknown name would have it ignore every reload, and refuse to start.
func (s *server) checkParameters(ctx context.Context) error {
	given := s.parameters()
	subject := s.String("bin_dir") + "\n" + given.String()
	if len(given) == 0 || text(&s.accepted) == subject {
		return nil
	}
	// They go in a file that has no name, as any user could read a password among them on the command line.
	fd, err := unix.MemfdCreate(parametersFile, unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	draft := os.NewFile(uintptr(fd), parametersFile)
	defer draft.Close()
	if _, err := draft.WriteString(given.String()); err != nil {
		return err
	}
	if _, err := s.askWith(ctx, draft, "postgres", "-C", "port", "-D", "/", "-c", "config_file=/proc/self/fd/3"); err != nil {
		cause := err.Error()
		if found := firstCause.FindStringSubmatch(cause); found != nil {
			cause = found[1]
		}
		return fmt.Errorf("PostgreSQL refuses the parameters: %s", cause)
	}
	s.accepted.Store(&subject)
	return nil
}

// acceptParameters leaves the last good ones in place if it fails.
func (s *server) acceptParameters(ctx context.Context) error {
	if err := s.checkParameters(ctx); err != nil {
		return err
	}
	given := settings{}
	given.read(s.inData(configFile), 0)
	maps.Copy(given, s.parameters())
	if _, _, err := s.serverIdentity(given); err != nil {
		return err
	}
	_, err := s.writeHome(file{name: parametersFile, content: []byte(s.parameters().String()), durable: true})
	return err
}

// chosen are the settings before holdfast's own.
func (s *server) chosen() settings {
	all := maps.Clone(defaults)
	all.read(s.inData(configFile), 0)
	all.read(s.inHome(parametersFile), 0)
	all.read(s.inData(alteredFile), 0)
	return all
}

// standbyName is how the primary knows a replica. With the token in it, one that has missed a change of owner confirms nothing.
func standbyName(node string, token uint64) string {
	const longest = 32
	if len(node) > longest {
		node = fmt.Sprintf("%.20s-%.5x", node, sha256.Sum256([]byte(node)))
	}
	return fmt.Sprintf("%s:%d", node, token)
}

// standbyNames is synchronous_standby_names. On a replica it names nobody who could connect, so that commits wait from the first moment
// of any promotion.
func (r run) standbyNames() string {
	if !r.Primary {
		return `ANY 1 ("not promoted")`
	}
	if len(r.Confirming) == 0 {
		return ""
	}
	var names []string
	for _, node := range r.Confirming {
		names = append(names, `"`+standbyName(node, r.Token)+`"`)
	}
	return "ANY 1 (" + strings.Join(names, ", ") + ")"
}

func (r run) historyText() string {
	content, _ := json.Marshal(r.History) // it has only strings and numbers
	return string(content)
}

func (s *server) config(r run, chosen settings) file {
	usual := settings{"listen_addresses": "*", "unix_socket_directories": socketDir}
	if replication(s.Resource).Waits() {
		usual["synchronous_commit"] = "on"
	}
	own := maps.Clone(fixed)
	maps.Copy(own, settings{
		"data_directory": s.data, "hba_file": s.inHome(rulesFile), "ident_file": s.inHome(mapsFile), "port": s.String("port"),
		"ssl_ca_file":               s.inHome(authoritiesFile),
		"synchronous_standby_names": r.standbyNames(), "primary_conninfo": r.Upstream, historySetting: r.historyText(),
	})
	if r.Joining && r.Upstream != "" {
		// A new timeline begins with a new file, and the primary's commits would wait while that is filled with zeros.
		own["wal_init_zero"] = "off"
	}
	if authority, _, _ := s.serverIdentity(chosen); authority == "" {
		own["ssl_cert_file"], own["ssl_key_file"] = s.inHome(identityFile), s.inHome(identityFile)
	}
	return file{name: configFile, content: fmt.Appendf(nil,
		"# holdfast writes this file. Set `parameters` in the service's file.\n%sinclude_if_exists %s\n%sinclude_if_exists %s\n%s",
		defaults, quote(s.inData(configFile)), usual, quote(s.inHome(parametersFile)), own)}
}

// dropOverrides undoes what ALTER SYSTEM or another manager has done to holdfast's settings.
func (s *server) dropOverrides(ctx context.Context) (changed bool, err error) {
	content, err := readWithin(s.data, alteredFile)
	if err != nil { // there is none, or it is a link
		s.asUser(func() { content, _ = os.ReadFile(s.inData(alteredFile)) })
	}
	var kept []byte
	for line := range strings.Lines(string(content)) {
		name, value := parseSetting(line)
		unsafe := name == "synchronous_commit" && value != "on" && value != "remote_apply" && replication(s.Resource).Waits()
		if reserved(name) || unsafe || name == "ssl_ca_file" {
			sdk.Logger(ctx).Warn("removing a setting that is holdfast's from "+alteredFile, "setting", name)
			changed = true
		} else {
			kept = append(kept, line...)
		}
	}
	if !changed {
		return false, nil
	}
	return true, s.writeData(alteredFile, kept)
}

// configure changes the record of the server's run, writes the settings that follow from it, and has the server read them.
// With no change it does nothing unless the server runs.
func (s *server) configure(ctx context.Context, change func(*run)) error {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	r, running := s.running()
	if change != nil {
		change(&r)
	} else if !running {
		return nil
	}
	if t := s.topology.Load(); len(t.Members) > 0 {
		r.Peers = peersIn(*t, s.Node)
	}
	dropped, err := s.dropOverrides(ctx)
	if err != nil {
		return err
	}
	chosen := s.chosen()
	authorities, err := s.authorities(r, chosen)
	if err != nil {
		return err
	}
	changed, err := s.writeHome(r.file(), authorities, s.maps(r), s.rules(r, chosen), s.config(r, chosen))
	if err != nil || !changed && !dropped && change == nil {
		return err
	}
	return s.signalReload(r)
}

// amendRun changes a part of the run's record that no setting follows from, and so spares the server a reload.
func (s *server) amendRun(change func(*run)) error {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	r, _ := s.running()
	change(&r)
	_, err := s.writeHome(r.file())
	return err
}

// signalReload leaves alone a server that is too young to handle the signal.
func (s *server) signalReload(r run) error {
	if r.Process.Pid == 0 || s.readLock().pid != r.Process.Pid {
		return nil
	}
	return s.signalServer(r, syscall.SIGHUP)
}

// awaitSetting returns once a new session has the value. By then the server has signalled all its processes to reload.
func (s *server) awaitSetting(ctx context.Context, name, value string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, reloadLimit,
		fmt.Errorf("the server has not taken up %s; `holdfast logs %s` may show an error in its settings", name, s.Service))
	defer cancel()
	return until(ctx, func() (bool, error) {
		c, err := s.dial(ctx)
		if err != nil {
			if answered(err) || errors.Is(err, context.DeadlineExceeded) {
				return false, nil
			}
			return false, err
		}
		defer c.hangUp(ctx)
		found, err := get[struct{ Value string }](ctx, c, "select current_setting("+quote(name)+", true) as value")
		return found.Value == value, err
	})
}

func (d *driver) Inform(ctx context.Context, r sdk.Resource) error {
	s, err := d.open(r)
	if err != nil {
		return err
	}
	return s.configure(ctx, nil)
}

// Reload does not fail for parameters that are refused, which would stop a server that works. The status tells of them.
func (d *driver) Reload(ctx context.Context, _, r sdk.Resource, _ sdk.Grant) error {
	return d.inTurn(r, func(s *server) error {
		if _, running := s.running(); !running {
			return nil
		}
		if err := s.takeSettings(ctx); err != nil {
			return err
		}
		return s.configure(ctx, func(*run) {})
	})
}

// takeSettings puts `hba` and `parameters` where [server.configure] reads them.
func (s *server) takeSettings(ctx context.Context) error {
	if _, err := s.writeHome(file{name: givenRulesFile, content: []byte(s.String("hba"))}); err != nil {
		return err
	}
	s.complaint.Store(nil)
	if err := s.acceptParameters(ctx); err != nil {
		sdk.Logger(ctx).Error("keeping the previous parameters", "error", err)
		s.complaint.Store(new(err.Error() + "; the previous ones stay"))
	}
	return nil
}

func (d *driver) Reread(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	return d.Reload(ctx, r, r, grant)
}
