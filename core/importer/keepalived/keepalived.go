// Package keepalived translates the keepalived.conf of one node or of several.
package keepalived

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// view is the configuration as one node has it.
type view struct {
	root *importer.Node
	// node is empty if nothing names it.
	node string
	// guessed names come from a router_id or a file's name, and may be wrong.
	guessed bool

	globals            *importer.Node
	scripts, processes importer.Catalog[*importer.Node]
	// tracked are the scripts and processes that some instance depends on.
	tracked map[*importer.Node]bool
}

type translation struct {
	*importer.Import
	views []*view
}

// Translate reads the files, each of which is one node's unless it has @ lines for several.
func Translate(sources []importer.Source) (*importer.Import, error) {
	t := &translation{Import: importer.New("keepalived")}
	for _, source := range sources {
		if text, _ := source.Text(); bytes.HasPrefix(bytes.TrimSpace(text), []byte("<")) {
			return nil, importer.Place{File: source.Name}.Errorf(
				"this is XML, not a keepalived.conf; its format may be pacemaker or rgmanager")
		}
		t.read(source, len(sources) == 1)
	}
	if t.Err() != nil {
		return nil, t.Err()
	}
	t.nameNodes()
	for _, v := range t.views {
		t.readGlobals(v)
	}
	units := t.readUnits()
	if len(units) == 0 {
		t.Refuse(importer.Place{File: sources[0].Name},
			"there is no vrrp_instance, so nothing fails over; if they are in included files, put those beside this one")
	}
	for _, u := range units {
		if t.Err() == nil {
			t.makeService(u)
		}
	}
	for _, v := range t.views {
		t.dismissRest(v)
		t.ReportRest(v.root)
	}
	return t.Import, t.Err()
}

func (t *translation) read(source importer.Source, alone bool) {
	at := importer.Place{File: source.Name}
	if source.Node != "" {
		source.Node = t.NodeName(at, source.Node)
	}
	// A first reading, whose notes do not count, finds the hosts that the file names.
	scout, _ := parse(importer.New(t.Format), source, source.Node)
	hosts := []string{source.Node}
	if named := slices.Compact(slices.Sorted(slices.Values(scout.hosts))); source.Node == "" && len(named) > 0 {
		if hosts = named; !alone {
			t.Refuse(at, "it has @ lines, so say whose file it is, as in NODE=%s", source.Name)
		} else if len(named) == 1 {
			hosts = append(hosts, "") // all the others
		}
	} else if scout.Err() != nil {
		t.Fail(scout.Err())
	}
	if len(t.views)+len(hosts) > importer.MaxNodes {
		t.Refuse(at, "there are more than the limit of %d nodes", importer.MaxNodes)
	}
	unheeded := map[importer.Place]int{}
	for i, host := range hosts {
		if t.Err() != nil || i > 0 && !t.Spend(at, len(source.Data)) {
			return
		}
		if host != "" {
			host = t.NodeName(at, host)
		}
		p, root := parse(t.Import, source, host)
		t.views = append(t.views, &view{root: root, node: host, tracked: map[*importer.Node]bool{}})
		for line := range p.skipped {
			unheeded[line]++
		}
	}
	for line, count := range unheeded {
		if count == len(hosts) && alone {
			t.Note(importer.Dropped, line, "this line is for another host")
		}
	}
}

// nameNodes finds names for the views of several files, by the first clue that tells them all apart.
func (t *translation) nameNodes() {
	unnamed := slices.DeleteFunc(slices.Clone(t.views), func(v *view) bool { return v.node != "" })
	if slices.ContainsFunc(t.views, func(v *view) bool { return v.root.File != t.views[0].root.File }) && len(unnamed) > 0 {
		if !slices.ContainsFunc([]func(*view) string{routerID, fileStem, dirName},
			func(clue func(*view) string) bool { return t.nameBy(unnamed, clue) }) {
			t.Refuse(unnamed[0].root.Place, "nothing tells which node this file is from; write NODE=FILE for each")
		}
	}
	seen := map[string]bool{}
	for _, v := range t.views {
		if seen[v.node] {
			t.Refuse(v.root.Place, "an earlier file is for the same node; write NODE=FILE for each")
		}
		if seen[v.node] = true; v.guessed {
			t.Note(importer.ToDo, v.root.Place,
				"this is taken for the file of the node %s; if that is not its name, import it as NODE=FILE", v.node)
		}
	}
}

func (t *translation) nameBy(views []*view, clue func(*view) string) bool {
	var names []string
	for _, v := range views {
		name := strings.ToLower(clue(v))
		if spec.CheckName(name) != nil || slices.Contains(names, name) ||
			slices.ContainsFunc(t.views, func(v *view) bool { return v.node == name }) {
			return false
		}
		names = append(names, name)
	}
	for i, v := range views {
		v.node, v.guessed = names[i], true
	}
	return true
}

func routerID(v *view) string {
	id := v.root.Last("global_defs").Last("router_id").Arg(0)
	if strings.HasPrefix(strings.ToLower(id), "lvs") { // as in keepalived's own examples
		return ""
	}
	return id
}

func fileStem(v *view) string {
	return strings.Trim(strings.NewReplacer("keepalived", "", ".conf", "").Replace(strings.ToLower(filepath.Base(v.root.File))), "-_.")
}

// dirName passes over the directories of a copy such as n1/etc/keepalived.
func dirName(v *view) string {
	dir, _ := filepath.Abs(filepath.Dir(v.root.File))
	return filepath.Base(strings.TrimSuffix(strings.TrimSuffix(dir, "/keepalived"), "/etc"))
}

func (t *translation) readGlobals(v *view) {
	v.globals = &importer.Node{}
	for _, block := range v.root.All("global_defs") {
		v.globals.Children = append(v.globals.Children, block.Children...)
	}
	for _, n := range v.root.All("vrrp_script", "vrrp_track_process") {
		catalog := &v.scripts
		if n.Name == "vrrp_track_process" {
			catalog = &v.processes
		}
		catalog.Add(n.Arg(0), n)
	}
}

var (
	protocolKeywords = strings.Fields(`router_id enable_script_security max_auto_priority lvs_id dynamic_interfaces
		virtual_router_id state unicast_peer unicast_src_ip mcast_src_ip unicast_ttl authentication version debug accept native_ipv6
		promote_secondaries lvs_sync_daemon_interface strict_mode skip_check_adv_addr check_unicast_src
		global_tracking sync_group_tracking_weight
		vrrp_version vrrp_strict vrrp_skip_check_adv_addr vrrp_mcast_group4 vrrp_mcast_group6 vrrp_iptables vrrp_priority vrrp_no_swap`)
	mailKeywords = strings.Fields("notification_email notification_email_from smtp_server smtp_connect_timeout smtp_alert smtp_helo_name")
)

// dismissSettings explains the keywords of a block that have no counterpart.
func (t *translation) dismissSettings(block *importer.Node) {
	for _, n := range block.Children {
		switch {
		case slices.Contains(protocolKeywords, n.Name):
			t.Dismiss(importer.Unneeded, n, "it concerns VRRP, or keepalived's own workings")
		case strings.Contains(n.Name, "garp") || strings.Contains(n.Name, "gna_"):
			t.Dismiss(importer.Unneeded, n, "an address is announced at once, and seven more times in five seconds")
		case slices.Contains(mailKeywords, n.Name):
			t.Dismiss(importer.Dropped, n, "holdfast sends no mail; the agent's --hook command can")
		case n.Name == "advert_int":
			t.Dismiss(importer.Differs, n, "the agents' --lease sets how soon a lost node is replaced")
		case n.Name == "use_vmac" || n.Name == "use_ipvlan":
			t.Dismiss(importer.Differs, n, "the addresses go on the interface itself, with the MAC address of each node")
		}
	}
}

func (t *translation) dismissRest(v *view) {
	t.dismissSettings(v.globals)
	for _, n := range v.root.All("vrrp_script", "vrrp_track_process") {
		if !v.tracked[n] {
			t.Dismiss(importer.Unneeded, n, "nothing in "+v.root.File+" tracks it")
		}
	}
	for _, n := range v.root.All("include", "virtual_server", "virtual_server_group") {
		if n.Name == "include" {
			n.Settle()
			t.Note(importer.ToDo, n.Place, "%s; if the node has such files, copy them and import again", missingInclude(n))
		} else {
			t.Dismiss(importer.Dropped, n, "holdfast does not balance load")
		}
	}
}

func missingInclude(n *importer.Node) string {
	return fmt.Sprintf("include finds no file at %.200q", n.Attrs[len(n.Attrs)-1].Value)
}
