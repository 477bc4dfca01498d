package pacemaker

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

var (
	// defaults are the values that say nothing, of properties, meta attributes and attributes of operations.
	defaults = pairsOf(`allow-migrate=false allow-unhealthy-nodes=false clone-min=0 clone-node-max=1 collocated=true critical=true
		enable-acl=false enable-startup-probes=true globally-unique=false influence=true multiple-active=stop_start
		node-health-strategy=none notify=false ordered=false placement-strategy=default priority=0 promoted-max=1 promoted-node-max=1
		remove-after-stop=false require-all=true resource-discovery-enabled=true shutdown-lock=false start-delay=0 target-role=started
		is-managed=true maintenance=false resource-stickiness=0`)

	// tuning concerns Pacemaker's own workings, and not what runs where.
	tuning = strings.Fields(`batch-limit cancel-removed-actions cluster-delay cluster-infrastructure cluster-ipc-limit
		cluster-recheck-interval concurrent-fencing crmd-finalization-timeout crmd-integration-timeout crmd-transition-delay dc-deadtime
		dc-version election-timeout expected-quorum-votes fence-reaction fencing-max-attempts fencing-reaction interleave interval-origin
		join-finalization-timeout join-integration-timeout last-lrm-refresh load-threshold migration-limit node-action-limit
		node-pending-timeout pe-error-series-max pe-input-series-max pe-warn-series-max priority-fencing-delay record-pending requires
		shutdown-escalation shutdown-lock-limit start-delay startup-fencing stonith-max-attempts stonith-watchdog-timeout
		stop-orphan-actions stop-orphan-resources stop-removed-resources transition-delay transition-idle-timeout`)

	// parameterDefaults and parameterTuning are of the agents that a driver replaces.
	parameterDefaults = pairsOf(`activation_mode=exclusive arp_count_refresh=0 force_clones=false lvs_ipv6_addrlabel=false lvs_support=false
		nodad=false noprefixroute=false partial_activation=false preferred_lft=forever run_arping=false stop_outdates_secondary=false
		unique_clone_address=false clone_overrides_hostname=false`)
	parameterTuning = strings.Fields(`adjust_master_score arp_bg arp_count arp_interval arp_sender fast_stop flush_routes send_arp_opts
		signal_delay statusfile_prefix unlock_on_stop wait_for_leasetime_on_stop wfc_timeout`)
)

const ownWorkings = "it concerns Pacemaker's own workings"

func pairsOf(text string) map[string]string {
	pairs := map[string]string{}
	for word := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(word, "=")
		pairs[name] = value
	}
	return pairs
}

// isDefault reports whether a value is the one in the table, however it is spelt.
func isDefault(table map[string]string, name, value string) bool {
	want, listed := table[name]
	if wantOn, isFlag := parseFlag(want); isFlag && want != "0" && want != "1" {
		on, valid := parseFlag(value)
		return valid && on == wantOn
	}
	return listed && (strings.EqualFold(value, want) || want == "0" && value == "0s")
}

// settleHarmless keeps defaults, empty elements and tuning from being reported as losses. It returns whether n holds nothing.
func (t *translation) settleHarmless(parent, n *importer.Node) (empty bool) {
	switch {
	case n.Settled():
		return false
	case n.Name == "nvpair":
		return t.settlePair(parent, n)
	case n.Name == "utilization" && t.properties.peek("placement-strategy") == "default",
		n.Name == "utilization" && t.properties.peek("placement-strategy") == "":
		if len(n.Children) > 0 {
			t.Dismiss(importer.Unneeded, n, "it had no effect without a placement-strategy")
			return false
		}
	}
	for _, a := range n.Attrs {
		if isDefault(defaults, a.Name, a.Value) {
			a.Take()
		} else if n.Name == "op" && slices.Contains(tuning, a.Name) && a.Take() != "" {
			t.Note(importer.Unneeded, a.Place, "the attribute %s of %s: %s", a.Name, n.Label, ownWorkings)
		}
	}
	empty = !slices.ContainsFunc(n.Attrs, func(a *importer.Attr) bool { return a.Name != "id" && a.Value != "" }) && n.Name != "#text"
	for _, child := range n.Children {
		empty = t.settleHarmless(n, child) && empty
	}
	if empty {
		n.Settle()
	}
	return empty
}

func (t *translation) settlePair(set, n *importer.Node) (empty bool) {
	// Heartbeat wrote underscores.
	name, value := strings.ReplaceAll(strings.ToLower(n.Peek("name")), "_", "-"), n.Peek("value")
	switch {
	case n.Peek("id-ref") != "":
		return false
	case value == "" || value == "#default", isDefault(defaults, name, value):
		n.Settle()
		return true
	case name == "requires" && strings.EqualFold(value, "nothing"):
		t.Dismiss(importer.Differs, n, "a node without quorum runs nothing")
	case slices.Contains(tuning, name), strings.HasPrefix(name, "node-health-") && t.properties.peek("node-health-strategy") == "":
		t.Dismiss(importer.Unneeded, n, ownWorkings)
	case strings.HasPrefix(name, "master-") && set.Name == "instance_attributes", strings.HasSuffix(name, "-repl-info"):
		t.Dismiss(importer.Unneeded, n, "it is a note that an agent keeps, and no configuration")
	}
	return false
}
