package patroni

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// nextLine continues a value.
const nextLine = "\n    "

var (
	// clusterWide are the parameters that Patroni takes from the dynamic configuration alone.
	clusterWide = strings.Fields(`max_connections max_locks_per_transaction max_worker_processes max_prepared_transactions wal_level
		track_commit_timestamp max_wal_senders max_replication_slots wal_keep_segments wal_keep_size wal_log_hints hot_standby`)
	// fixed are those that the postgres driver always sets, with its values.
	fixed = map[string]bool{
		"hot_standby": true, "wal_log_hints": true, "full_page_writes": true, "fsync": true, "ssl": true, "restart_after_crash": false,
	}
	// managed are set by both Patroni and the driver.
	managed = strings.Fields(`port listen_addresses cluster_name data_directory config_file hba_file ident_file external_pid_file
		synchronous_standby_names primary_conninfo primary_slot_name`)
)

// parameters are those that count on a node.
func (t *translation) parameters(m *member) map[string]*importer.Node {
	all := map[string]*importer.Node{}
	own := m.postgresql.Last("parameters")
	for _, block := range []*importer.Node{t.dynamic.Last("postgresql").Last("parameters"), own} {
		for _, n := range cmp.Or(block, &importer.Node{}).Children {
			if n.Take().Arg(0); block == own && slices.Contains(clusterWide, n.Name) {
				t.Dismiss(importer.Unneeded, n, "Patroni took it from the dynamic configuration alone")
			} else if t.Spend(n.Place, n.Size()) {
				all[n.Name] = n
			}
		}
	}
	return all
}

func (t *translation) setServer(r *importer.Resource, m *member) {
	r.Require("data_dir", m.postgresql.Last("data_dir").Arg(0), "data_dir, which Patroni may have had from its environment")
	r.Text("bin_dir", t.setting(m, "bin_dir").Arg(0))
	if name := m.postgresql.Last("authentication").Last("superuser").Last("username").Arg(0); name != "postgres" {
		r.Text("superuser", name)
	}
	values := t.parameterValues(m)
	if listen := m.postgresql.Last("listen"); filled(listen) != nil {
		hosts, port := splitListen(listen.Arg(0))
		if port != "5432" {
			r.Text("port", port)
		}
		if values["listen_addresses"] = hosts; hosts == "*" {
			delete(values, "listen_addresses")
		} else if hosts != "0.0.0.0" && hosts != "::" {
			t.service.Note(importer.ToDo, listen.Place,
				"listen_addresses must have the node's address in the cluster, for the replicas, and any [ip] that you add; or set it to *")
		}
	}
	var words []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		words = append(words, importer.Quote(name+"="+values[name]))
	}
	r.Set("parameters", strings.Join(words, nextLine))
	t.setRules(r, m)
}

// splitListen reads HOST[,HOST...][:PORT].
func splitListen(listen string) (hosts, port string) {
	hosts, port = listen, "5432"
	if i := strings.LastIndexByte(listen, ':'); i >= 0 && !strings.HasSuffix(listen, "]") && net.ParseIP(listen) == nil {
		hosts, port = listen[:i], listen[i+1:]
	}
	return strings.NewReplacer("[", "", "]", "", " ", "").Replace(hosts), port
}

func (t *translation) parameterValues(m *member) map[string]string {
	// Patroni's replicas had slots, and so it kept little log. Its postgresql.conf stays in the data directory, and says so.
	values := map[string]string{"wal_keep_size": "1GB"}
	s, all := t.service, t.parameters(m)
	for name, n := range all {
		always, isFixed := fixed[name]
		switch value := n.Arg(0); {
		case slices.Contains(managed, name), isFixed && isTrue(n) == always:
		case isFixed:
			s.Note(importer.Differs, n.Place, "%s: holdfast always has it %s", n.Label, map[bool]string{true: "on", false: "off"}[always])
		case name == "restore_command" ||
			strings.HasPrefix(name, "recovery_") && name != "recovery_prefetch" && name != "recovery_init_sync_method":
			s.Note(importer.Dropped, n.Place, "%s: replicas get their log from the primary alone", n.Label)
		case name == "wal_keep_size" || name == "wal_keep_segments":
			t.setKeptLog(values, n, all["wal_keep_size"] != nil)
		case importer.IsSecret("", value) || name == "ssl_passphrase_command" || strings.Contains(name, ".") && importer.IsSecret(name, value):
			s.Note(importer.Differs, n.Place, "%s seems to hold a password, so it stays in the data directory's postgresql.conf alone", n.Label)
		default:
			values[name] = value
		}
	}
	return values
}

func (t *translation) setKeptLog(values map[string]string, n *importer.Node, hasSize bool) {
	const segmentMiB = 16
	if segments, err := strconv.ParseInt(n.Arg(0), 10, 32); n.Name == "wal_keep_size" {
		values["wal_keep_size"] = n.Arg(0)
	} else if err == nil && !hasSize {
		values["wal_keep_size"] = strconv.FormatInt(segments*segmentMiB, 10) + "MB"
	}
	if slots := t.dynamic.Last("postgresql").Last("use_slots"); slots == nil || isTrue(slots) {
		t.service.Note(importer.Differs, n.Place,
			"%s: replicas have no slots now, so one that falls further behind than wal_keep_size is copied anew", n.Label)
	}
}

// setRules may set nothing, as Patroni has written the same rules to the file that the driver then goes by.
func (t *translation) setRules(r *importer.Resource, m *member) {
	list := t.setting(m, "pg_hba")
	if list == nil {
		return
	}
	var rules []string
	for _, item := range list.Children {
		rules = append(rules, strings.Join(strings.Fields(item.Take().Arg(0)), " "))
	}
	text := strings.Join(rules, " ")
	switch {
	case t.parameters(m)["hba_file"] != nil:
		t.Dismiss(importer.Unneeded, list, "Patroni ignored it, as hba_file is set")
	case importer.IsSecret("", text) || strings.ContainsAny(text, "{$`"):
		t.service.Note(importer.Differs, list.Place,
			"%s has a password or braces, so it stays in the data directory's pg_hba.conf alone", list.Label)
	default:
		r.Set("hba", strings.Join(rules, nextLine))
	}
}
