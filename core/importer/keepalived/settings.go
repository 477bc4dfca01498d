package keepalived

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

var (
	protocolKeywords = strings.Fields(`router_id max_auto_priority min_auto_priority_delay lvs_id dynamic_interfaces default_interface
		virtual_router_id state unicast_peer unicast_src_ip mcast_src_ip mcast_dst_ip unicast_ttl authentication version debug accept native_ipv6
		promote_secondaries strict_mode skip_check_adv_addr check_unicast_src global_tracking sync_group_tracking_weight vmac_xmit_base
		lower_prio_no_advert higher_prio_send_advert kernel_rx_buf_size linkbeat_use_polling down_timer_adverts old_unicast_checksum
		process_names process_name use_pid_dir instance umask lvs_flush lvs_flush_on_stop lvs_flush_onstop
		enable_script_security script_user`)
	mailKeywords = strings.Fields("notification_email notification_email_from smtp_server smtp_connect_timeout smtp_alert smtp_helo_name")
)

// isOn reads a keyword that may be followed by a truth value.
func isOn(n *importer.Node) bool {
	return n != nil && !slices.Contains([]string{"off", "false", "no"}, strings.ToLower(n.Peek("")))
}

// alerts reports whether anything in a block asks for mail.
func alerts(block *importer.Node) bool {
	return slices.ContainsFunc(block.Children, func(n *importer.Node) bool {
		return strings.HasPrefix(n.Name, "smtp_alert") && isOn(n) || n.Name != "virtual_server" && alerts(n)
	})
}

// dismissSettings explains the keywords of a block that have no counterpart.
func (t *translation) dismissSettings(v *view, block *importer.Node) {
	for _, n := range block.Children {
		mail := slices.Contains(mailKeywords, n.Name)
		switch {
		case mail && v.alerts:
			t.Dismiss(importer.Dropped, n, "holdfast sends no mail; the agent's --hook command can")
		case n.Settled():
		case mail:
			t.Dismiss(importer.Unneeded, n, "nothing asks for mail with smtp_alert")
		case strings.Contains(n.Name, "garp") || strings.Contains(n.Name, "gna_"):
			t.Dismiss(importer.Unneeded, n, "an address is announced at once, and seven more times in five seconds")
		case n.Name == "advert_int":
			t.Dismiss(importer.Unneeded, n, "the agents' --lease sets how soon a lost node is replaced")
		case n.Name == "use_vmac" || n.Name == "use_ipvlan":
			t.Dismiss(importer.Differs, n, "the addresses go on the interface itself, with the MAC address of each node")
		case n.Name == "no_accept" || n.Name == "vrrp_strict" && isOn(n):
			t.Dismiss(importer.Differs, n, "holdfast drops no packets that are sent to the addresses; a firewall can")
		case strings.HasPrefix(n.Name, "lvs_sync_daemon") && v.root.Last("virtual_server") != nil:
			t.Dismiss(importer.Dropped, n, "balanced connections do not survive a move, unless you run `ipvsadm --start-daemon`")
		case slices.Contains(protocolKeywords, n.Name) || strings.HasPrefix(n.Name, "lvs_sync_daemon") ||
			strings.HasPrefix(n.Name, "vrrp_") && !strings.Contains(n.Name, "notify") && len(n.Children) == 0:
			t.Dismiss(importer.Unneeded, n, "it concerns VRRP, or keepalived's own workings")
		}
	}
}

func (t *translation) dismissRest(v *view) {
	t.dismissSettings(v, v.globals)
	for _, n := range v.root.Children {
		switch {
		case definitionKinds[n.Name] != "" && !t.trackedAt[n.Place]:
			t.Dismiss(importer.Unneeded, n, "nothing tracks it")
		case definitionKinds[n.Name] != "" && !v.tracked[n]:
			n.Settle()
		case n.Settled():
		case n.Name == "include":
			n.Settle()
			t.Note(importer.ToDo, n.Place, "%s; if the node has such files, copy them and import again", missingInclude(n))
		case strings.HasPrefix(n.Name, "static_"):
			t.Dismiss(importer.ToDo, n, "these go when keepalived stops, so first move them to the node's own network configuration")
		}
	}
}

func missingInclude(n *importer.Node) string {
	return fmt.Sprintf("include finds no file at %.200q", n.Attrs[len(n.Attrs)-1].Value)
}
