package patroni

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

var (
	localWorkings = strings.Fields(`namespace log restapi ctl watchdog consul etcd etcd3 zookeeper exhibitor kubernetes raft
		thread_pool_size thread_stack_size`)
	dynamicWorkings = strings.Fields(`ttl loop_wait retry_timeout primary_start_timeout master_start_timeout primary_stop_timeout
		master_stop_timeout primary_race_backoff maximum_lag_on_syncnode max_timelines_history check_timeline failsafe_mode pause
		member_slots_ttl ignore_slots`)
	serverWorkings = strings.Fields(`connect_address proxy_address pgpass use_unix_socket use_unix_socket_repl use_pg_rewind use_slots
		pg_ctl_timeout remove_data_directory_on_rewind_failure remove_data_directory_on_diverged_timelines basebackup pg_rewind database`)
)

const ownWorkings = "it concerns Patroni's own workings"

func children(n *importer.Node) []*importer.Node {
	return slices.DeleteFunc(slices.Clone(cmp.Or(n, &importer.Node{}).Children), (*importer.Node).Settled)
}

func (t *translation) dismissDynamic() {
	for _, n := range children(t.dynamic) {
		switch {
		case slices.Contains(dynamicWorkings, n.Name):
			t.Dismiss(importer.Unneeded, n, ownWorkings)
		case n.Name == "standby_cluster":
			t.disable(n, "it follows another cluster, and holdfast would promote it")
		case n.Name == "slots":
			t.Dismiss(importer.Dropped, n, "a replication slot stays on its node, and no longer follows a failover")
		case n.Name == "postgresql":
			t.dismissServer(n)
		}
	}
}

func (t *translation) dismissLocal(m *member) {
	if m.root.Settled() {
		return
	}
	for _, n := range children(m.root) {
		switch {
		case n.Name == "consul" && isTrue(n.Last("register_service")):
			t.Dismiss(importer.Differs, n, "Consul's catalog no longer has Patroni's entries, with their tags for each role")
		case slices.Contains(localWorkings, n.Name):
			t.Dismiss(importer.Unneeded, n, ownWorkings)
		case n.Name == "citus":
			t.disable(n, "nothing would tell the coordinator of a failover")
		case n.Name == "bootstrap":
			for _, part := range children(n.Take()) {
				if part != t.dynamic {
					t.Dismiss(importer.Unneeded, part, "it served only to create the database")
				}
			}
		case n.Name == "tags":
			t.dismissTags(n.Take())
		}
	}
	t.dismissServer(m.postgresql)
}

func (t *translation) dismissTags(tags *importer.Node) {
	for _, n := range children(tags) {
		switch {
		case n.Name == "replicatefrom":
			t.Dismiss(importer.Differs, n, "each replica streams from the primary")
		case n.Name == "clonefrom" && isTrue(n):
			t.Dismiss(importer.Differs, n, "a new replica is copied from the primary")
		case slices.Contains([]string{"clonefrom", "noloadbalance", "nosync", "nofailover", "nostream"}, n.Name) && !isTrue(n):
			n.Settle()
		}
	}
}

func (t *translation) dismissServer(postgresql *importer.Node) {
	var methods []string
	for _, list := range postgresql.All("create_replica_methods", "create_replica_method") {
		for _, item := range list.Children {
			methods = append(methods, item.Arg(0))
		}
		if list.Settle(); slices.ContainsFunc(methods, func(method string) bool { return method != "basebackup" }) {
			t.Dismiss(importer.Differs, list, "a new replica is made by pg_basebackup")
		}
	}
	for _, n := range children(postgresql) {
		switch {
		case slices.Contains(serverWorkings, n.Name) || slices.Contains(methods, n.Name):
			t.Dismiss(importer.Unneeded, n, ownWorkings)
		case n.Name == "authentication":
			t.Dismiss(importer.Unneeded, n, "holdfast needs no password, as it uses the socket and the nodes' certificates")
		case n.Name == "pg_ident" || n.Name == "config_dir" || n.Name == "custom_conf":
			t.Dismiss(importer.Unneeded, n, "the adoption goes by the files that Patroni has written")
		case n.Name == "recovery_conf":
			t.Dismiss(importer.Dropped, n, "replicas get their log from the primary alone")
		case n.Name == "callbacks":
			t.disable(n, "they may be what moves an address or tells clients; put an [ip] or an [app#2] in their place, which runs with the primary")
		case n.Name == "pre_promote":
			t.disable(n, "it may fence the old primary; give the nodes a fence device and set fencing = device, or do without")
		case n.Name == "bin_name":
			t.disable(n, "the driver runs PostgreSQL's programs by their usual names; link them so in a bin_dir")
		}
	}
}

func (t *translation) disable(n *importer.Node, why string) {
	n.Settle()
	t.service.Disable(n.Place, "%s: %s", n.Label, why)
}
