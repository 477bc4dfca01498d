// Package pacemaker translates a CIB.
package pacemaker

import (
	"bytes"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// translation is one CIB on its way.
type translation struct {
	*importer.Import
	// byID has every element of the configuration, for id-ref.
	byID importer.Catalog[*importer.Node]
	// targets are what a constraint means by an id.
	targets importer.Catalog[*[]target]

	properties, resourceDefaults, operationDefaults *settings

	nodes   []*clusterNode
	tops    []*top
	devices []*primitive
	links   []link
}

type clusterNode struct {
	name, id   string
	attributes *settings
}

// Translate reads the output of `cibadmin --query`.
func Translate(source importer.Source) (*importer.Import, error) {
	root, err := importer.ParseXML(source)
	if err != nil {
		if text, _ := source.Text(); text != nil && !bytes.Contains(text, []byte("</")) &&
			!bytes.HasPrefix(bytes.TrimSpace(text), []byte("<")) {
			err = importer.Place{File: source.Name}.Errorf(
				"this is not XML; save the CIB with `cibadmin --query`, not with crm or pcs config")
		}
		return nil, err
	}
	t := &translation{Import: importer.New("pacemaker")}
	configuration := root
	if root.Name == "cib" {
		root.Rest() // versions and counters
		configuration = root.Last("configuration")
		for _, status := range root.All("status") {
			t.Dismiss(importer.Unneeded, status, "it is the state of the moment, and no configuration")
		}
	}
	switch {
	case root.Name == "cluster":
		return nil, root.Errorf("this is a cluster.conf, not a CIB; its format is rgmanager")
	case configuration == nil || configuration.Name != "configuration":
		return nil, root.Errorf("<%s> is no <cib> with a <configuration>; save the whole CIB with `cibadmin --query`", root.Name)
	}
	t.index(configuration)
	t.readProperties(configuration)
	t.resourceDefaults = t.settings(nil, "meta_attributes", configuration.All("rsc_defaults")...)
	t.operationDefaults = t.settings(nil, "meta_attributes", configuration.All("op_defaults")...)
	t.readNodes(configuration)
	t.readResources(configuration)
	t.readConstraints(configuration)
	t.makeServices()
	t.makeFencing(configuration)
	t.ReportRest(root)
	return t.Import, t.Err()
}

func (t *translation) index(n *importer.Node) {
	// Nodes and references have ids that are not the document's.
	if id := n.Get("id"); id != "" && !slices.Contains([]string{"node", "resource_ref", "obj_ref", "role"}, n.Name) {
		if !t.byID.Add(id, n) && slices.Contains(resourceElements, n.Name) {
			t.Refuse(n.Place, "the id %.80q is also that of line %d", id, t.byID.Find(id).Line)
		}
	}
	n.Get("description") // a comment
	for _, child := range n.Children {
		t.index(child)
	}
}

// resolve follows an id-ref.
func (t *translation) resolve(n *importer.Node) *importer.Node {
	id := n.Get("id-ref")
	if id == "" {
		return n
	}
	other := t.byID.Find(id)
	if other == nil || other.Name != n.Name || other.Peek("id-ref") != "" {
		t.Refuse(n.Place, "the id-ref %.80q names no <%s>", id, n.Name)
		return n
	}
	return other.Take()
}

var unneededProperties = strings.Fields(`dc-version cluster-infrastructure last-lrm-refresh expected-quorum-votes dc-deadtime
	cluster-delay cluster-recheck-interval pe-error-series-max pe-warn-series-max pe-input-series-max election-timeout
	transition-delay crmd-transition-delay cluster-ipc-limit stop-orphan-resources stop-orphan-actions concurrent-fencing startup-fencing`)

func (t *translation) readProperties(configuration *importer.Node) {
	p := t.settings(nil, "cluster_property_set", configuration.All("crm_config")...)
	t.properties, t.ClusterName = p, p.get("cluster-name")
	for _, name := range unneededProperties {
		if found := p.find(name); found != nil {
			t.Dismiss(importer.Unneeded, found.node, "it concerns Pacemaker's own workings")
		}
	}
	if policy := p.find("no-quorum-policy"); policy != nil && !strings.EqualFold(policy.value, "stop") {
		t.Note(importer.Differs, policy.node.Place,
			"no-quorum-policy: a node without quorum always stops its services; two nodes need a witness")
	}
	if !p.flag(true, "start-failure-is-fatal") {
		t.Note(importer.Differs, p.find("start-failure-is-fatal").node.Place,
			"start-failure-is-fatal: after a failed start, the next node always tries")
	}
	if p.flag(false, "have-watchdog") {
		t.Note(importer.ToDo, p.find("have-watchdog").node.Place, "have-watchdog: stop sbd, and give the agents --watchdog")
	}
}

func (t *translation) readNodes(configuration *importer.Node) {
	for _, n := range configuration.Under("nodes", "node") {
		if kind := n.Lower("type"); kind == "remote" || kind == "ping" {
			t.Dismiss(importer.Dropped, n, "it is no full member; to run services, it needs an agent like any other node")
			continue
		}
		node := &clusterNode{name: t.NodeName(n.Place, n.Get("uname", "id")),
			id: n.Get("id"), attributes: t.settings(nil, "instance_attributes", n)}
		if t.node(node.name) != nil {
			t.Dismiss(importer.Dropped, n, "an earlier node has that name")
			continue
		}
		if t.nodes = append(t.nodes, node); len(t.nodes) > importer.MaxNodes {
			t.Refuse(n.Place, "there are more than the limit of %d nodes", importer.MaxNodes)
			return
		}
		for _, state := range [][2]string{{"standby", "drain"}, {"maintenance", "freeze"}} {
			if node.attributes.flag(false, state[0]) {
				t.Note(importer.ToDo, node.attributes.find(state[0]).node.Place,
					"%s is in %s; to keep it so, run `holdfast node %s %[1]s`", node.name, state[0], state[1])
			}
		}
	}
}

func (t *translation) node(name string) *clusterNode {
	if i := slices.IndexFunc(t.nodes, func(n *clusterNode) bool { return strings.EqualFold(n.name, name) }); i >= 0 {
		return t.nodes[i]
	}
	return nil
}
