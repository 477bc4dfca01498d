// Package patroni translates the patroni.yml of one node or of several, and the cluster's dynamic configuration.
package patroni

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// member is one node's patroni.yml.
type member struct {
	root, postgresql *importer.Node
	node             string
}

type translation struct {
	*importer.Import
	members []*member
	// dynamic is what Patroni keeps in its store, or else bootstrap.dcs.
	dynamic *importer.Node
	service *importer.Service
}

// Translate tells the nodes' files from the dynamic configuration by what they hold.
func Translate(sources []importer.Source) (*importer.Import, error) {
	t := &translation{Import: importer.New("patroni")}
	for _, source := range sources {
		if root := parse(t.Import, source); t.Err() == nil {
			t.read(root, source.Node)
		}
	}
	if len(t.members) == 0 {
		t.Refuse(importer.Place{File: sources[0].Name}, "no file has a scope or a data_dir; give each node's patroni.yml")
	}
	if t.Err() != nil {
		return nil, t.Err()
	}
	first := t.members[0].root
	t.service = t.Service(cmp.Or(first.Last("scope"), first).Place, cmp.Or(first.Last("scope").Arg(0), "db"))
	given := t.dynamic
	if given == nil {
		t.dynamic = first.Last("bootstrap").Last("dcs")
		t.service.Note(importer.ToDo, first.Place, "without the dynamic configuration it has the settings of the cluster's first day; "+
			"save the output of `patronictl show-config`, and import that too")
	}
	t.makeService()
	t.dismissDynamic()
	for _, m := range t.members {
		t.dismissLocal(m)
		t.ReportRest(m.root)
	}
	if given != nil {
		t.ReportRest(given)
	}
	return t.Import, t.Err()
}

func (t *translation) read(root *importer.Node, node string) {
	m := &member{root: root, postgresql: root.Last("postgresql")}
	if root.Last("scope") == nil && root.Last("name") == nil && m.postgresql.Last("data_dir") == nil {
		if t.dynamic != nil {
			t.Refuse(root.Place, "like %s it has no scope, name or data_dir, and only one file can be the dynamic configuration", t.dynamic.File)
		}
		t.dynamic = root
		return
	}
	if name := root.Last("name").Arg(0); node != "" {
		m.node = t.NodeName(root.Place, node)
	} else if name != "" {
		m.node = t.NodeName(root.Last("name").Place, name)
		t.Note(importer.ToDo, root.Last("name").Place,
			"this is taken for the file of the node %s; if that is not its name, import it as NODE=FILE", m.node)
	} else {
		t.Refuse(root.Place, "nothing tells which node this file is from; write NODE=FILE")
	}
	for _, other := range t.members {
		if other.node == m.node {
			t.Refuse(root.Place, "an earlier file is for the same node; write NODE=FILE for each")
		} else if other.root.Last("scope").Arg(0) != root.Last("scope").Arg(0) {
			t.Refuse(root.Place, "its scope is not that of %s; import each cluster to a directory of its own", other.root.File)
		}
	}
	t.members = append(t.members, m)
	t.AllowsNodes(root.Place, len(t.members))
}

// setting finds a key of the section postgresql, in which the node's file wins over the dynamic configuration.
func (t *translation) setting(m *member, name string) *importer.Node {
	own, common := filled(m.postgresql.Last(name)), filled(t.dynamic.Last("postgresql").Last(name))
	if own != nil && common != nil {
		common.Settle()
	}
	return cmp.Or(own, common)
}

func (t *translation) makeService() {
	s := t.service
	members := t.place()
	s.Set("orchestrate", "ha")
	r := s.Add(s.At, importer.App, "PostgreSQL")
	r.Contained = true
	r.Set("type", "postgres")
	synchronous := t.synchronous(members[0])
	r.Set("synchronous", synchronous)
	if lag := t.dynamic.Last("maximum_lag_on_failover"); lag.Arg(0) != "1048576" { // the default of both
		r.Text("max_lag", lag.Arg(0))
	}
	nodes := make([]string, len(members))
	for i, m := range members {
		nodes[i] = m.node
	}
	r.SetOnEach(nodes, func(node string) { t.setServer(r, members[slices.Index(nodes, node)]) })
	s.Arrange()
	if synchronous == "false" {
		s.Note(importer.Differs, s.At, "as under Patroni, a failover can lose acknowledged commits; remove synchronous = false to keep them")
	}
	s.Note(importer.ToDo, s.At, "what finds the primary by Patroni's REST API or its keys, as HAProxy and vip-manager do, no longer will; "+
		"add an [ip] section, or let clients list all nodes with target_session_attrs=read-write")
}

// place returns the members that holdfast runs.
func (t *translation) place() (kept []*member) {
	s := t.service
	priorities := map[string]int{}
	var nodes []string
	for _, m := range t.members {
		if n := t.neverPrimary(m); n != nil {
			s.Note(importer.ToDo, n.Place, "%s is left out, since holdfast may promote any replica and %s forbids that; "+
				"stop its server, or run it by hand as a standby of the service's address", m.node, n.Label)
			m.root.Settle()
			continue
		}
		kept, nodes, priorities[m.node] = append(kept, m), append(nodes, m.node), 1
		if priority, err := strconv.ParseInt(m.root.Last("tags").Last("failover_priority").Arg(0), 10, 32); err == nil {
			priorities[m.node] = int(priority)
		}
	}
	switch {
	case len(kept) == 0:
		s.Disable(s.At, "none of the files is of a node that may be promoted")
		kept = t.members
	case len(t.members) == 1:
		nodes = nil
		s.Note(importer.ToDo, s.At, "one file does not tell the other nodes, so each node of the cluster gets a replica; "+
			"import every node's file together, or set nodes")
	}
	s.RunOn(nodes)
	s.Prefer(importer.Tiers(nodes, func(node string) int { return priorities[node] }), false)
	return kept
}

// neverPrimary returns the setting that keeps a node from being promoted, if there is one.
func (t *translation) neverPrimary(m *member) *importer.Node {
	tags := m.root.Last("tags")
	priority, err := strconv.Atoi(tags.Last("failover_priority").Arg(0))
	delay := t.setting(m, "recovery_conf").Last("recovery_min_apply_delay")
	switch noSync := isTrue(tags.Last("nosync")); {
	case isTrue(tags.Last("nofailover")):
		return tags.Last("nofailover")
	case err == nil && priority <= 0:
		return tags.Last("failover_priority")
	case noSync && t.inSynchronousMode():
		return tags.Last("nosync")
	case isTrue(tags.Last("nostream")):
		return tags.Last("nostream")
	case strings.ContainsAny(delay.Arg(0), "123456789"):
		return delay
	}
	return nil
}

func (t *translation) inSynchronousMode() bool {
	mode := t.dynamic.Last("synchronous_mode")
	return isTrue(mode) || strings.EqualFold(mode.Arg(0), "quorum")
}

func (t *translation) synchronous(m *member) string {
	strict := isTrue(t.dynamic.Last("synchronous_mode_strict"))
	if count := t.dynamic.Last("synchronous_node_count"); filled(count) != nil && count.Arg(0) != "1" && t.inSynchronousMode() {
		t.service.Note(importer.Differs, count.Place, "%s: a commit now waits for one replica", count.Label)
	}
	switch names := t.parameters(m)["synchronous_standby_names"]; {
	case t.inSynchronousMode() && !strict:
		return "true"
	case t.inSynchronousMode():
		return "strict"
	case names.Arg(0) != "":
		t.service.Note(importer.Differs, names.Place, "%s becomes synchronous = strict: a commit waits for any one replica", names.Label)
		return "strict"
	}
	return "false"
}
