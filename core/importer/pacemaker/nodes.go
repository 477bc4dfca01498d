package pacemaker

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

type clusterNode struct {
	name, id string
	// uname is the name in the CIB's own case, which fence agents were given.
	uname string
	// kind is the value of #kind in rules.
	kind       string
	attributes *settings
}

// The kinds of node. Only the first is a member, and gets an agent of holdfast.
const (
	fullNode   = "cluster"
	remoteNode = "remote"
	guestNode  = "container"
)

func (t *translation) readNodes(configuration *importer.Node) {
	for _, n := range configuration.Under("nodes", "node") {
		kind := n.Lower("type")
		if kind == "remote" || kind == "ping" {
			t.Dismiss(importer.Dropped, n, "it is no full member; to run services, it needs an agent like any other node")
			if kind == "remote" {
				t.addOutsider(n.Place, n.Get("uname", "id"), remoteNode, n)
			}
			continue
		}
		node := &clusterNode{name: t.NodeName(n.Place, n.Get("uname", "id")), uname: n.Get("uname", "id"),
			id: n.Get("id"), kind: fullNode, attributes: t.settings(nil, "instance_attributes", n)}
		if t.node(node.name) != nil {
			t.Dismiss(importer.Dropped, n, "an earlier node has that name")
			continue
		}
		if t.nodes = append(t.nodes, node); !t.AllowsNodes(n.Place, len(t.nodes)) {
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

// dismissUnreadAttributes is for the end. A promotable agent may have read those that no rule did, so they are then a loss.
func (t *translation) dismissUnreadAttributes() {
	if slices.ContainsFunc(t.tops, func(top *top) bool { return top.promotable && slices.ContainsFunc(top.primitives, isScored) }) {
		return
	}
	for _, node := range t.nodes {
		for _, p := range node.attributes.pairs {
			if !p.node.Settled() && !strings.HasPrefix(p.name, "#health") {
				t.Dismiss(importer.Unneeded, p.node, "no rule reads it; `holdfast node label` gives a node labels")
			}
		}
	}
}

// addOutsider records a remote node or a guest, so that what ran there is not taken for the members'.
func (t *translation) addOutsider(at importer.Place, name, kind string, definition ...*importer.Node) {
	if known := findNode(t.outsiders, name); known != nil {
		known.kind = kind
		return
	}
	t.outsiders = append(t.outsiders,
		&clusterNode{name: strings.ToLower(name), id: name, kind: kind, attributes: t.settings(nil, "instance_attributes", definition...)})
	t.AllowsNodes(at, len(t.outsiders))
}

// node finds a member.
func (t *translation) node(name string) *clusterNode { return findNode(t.nodes, name) }

func (t *translation) allNodes() []*clusterNode { return slices.Concat(t.nodes, t.outsiders) }

func findNode(nodes []*clusterNode, name string) *clusterNode {
	if i := slices.IndexFunc(nodes, func(n *clusterNode) bool { return strings.EqualFold(n.name, name) }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// nodeSet holds the nodes on which something may run. What leaves it leaves the sets that are confined to it.
type nodeSet struct {
	has      map[*clusterNode]bool
	confined []*nodeSet
}

func newNodeSet(nodes []*clusterNode) *nodeSet {
	s := &nodeSet{has: map[*clusterNode]bool{}}
	for _, node := range nodes {
		s.has[node] = true
	}
	return s
}

func (s *nodeSet) remove(node *clusterNode) {
	for pending := []*nodeSet{s}; len(pending) > 0; pending = pending[1:] {
		if set := pending[0]; set.has[node] {
			delete(set.has, node)
			pending = append(pending, set.confined...)
		}
	}
}

func (s *nodeSet) confineTo(other *nodeSet) {
	other.confined = append(other.confined, s)
	for node := range s.has {
		if !other.has[node] {
			s.remove(node)
		}
	}
}

// names lists those of the nodes that are in the set.
func (s *nodeSet) names(nodes []*clusterNode) (names []string) {
	for _, node := range nodes {
		if s.has[node] {
			names = append(names, node.name)
		}
	}
	return names
}
