package config

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// standInNode is the node of a file that names none, when no cluster is known.
const standInNode = "localhost"

// scene is one file seen against the facts: what its evaluations on all nodes share.
type scene struct {
	*document
	// file is nil for cluster.conf.
	file  *File
	facts Facts
	// offline says that no cluster is known; facts.Nodes are then the file's own names.
	offline bool
	home    string
	found   Problems

	nodeLists map[string]nodeList
	// resolving is set while a node list is worked out, when group scopes cannot be.
	resolving bool
	members   map[string]int
	// strangers are the named nodes that are not in the cluster.
	strangers Problems
	cluster   *scene
	catalog   catalog
	// shared holds the values of one node at a time.
	shared sharedValues
}

type nodeList struct {
	names  []string
	failed bool
}

// nodeListKeywords are the keywords of DEFAULT that scopes refer to, in their order of precedence.
var nodeListKeywords = []string{"nodes", "drpnodes", encapScope, "flex_primary", "drp_flex_primary"}

func isGroupScope(scope string) bool { return slices.Contains(nodeListKeywords, scope) }

func (f *File) newScene(facts Facts) *scene {
	sc := newScene(f.document, facts, f.source.Home)
	sc.file = f
	return sc
}

func newScene(d *document, facts Facts, home string) *scene {
	sc := &scene{document: d, facts: facts, home: home, offline: len(facts.Nodes) == 0, found: d.problems.errors()}
	if sc.offline {
		names := d.spelledNodes()
		if home != "" || len(names) == 0 {
			names = append(names, cmp.Or(home, standInNode))
		}
		sc.home = cmp.Or(home, names[0])
		sc.facts.Nodes = nil
		for _, name := range unique(names) {
			sc.facts.Nodes = append(sc.facts.Nodes, NodeFacts{Name: name})
		}
	}
	return sc
}

// spelledNodes lists the node names that stand in the text.
func (d *document) spelledNodes() []string {
	var listed, scoped []string
	for _, s := range d.sections {
		if s.kind == stonithKind {
			listed = append(listed, s.index)
		}
		for _, set := range s.settings {
			if set.scope != "" && !isGroupScope(set.scope) {
				scoped = append(scoped, set.scope)
			}
			if s.declaration(set.name) != nil && (set.name == "nodes" || set.name == "drpnodes" || strings.HasSuffix(set.name, "_owners")) {
				for term := range strings.FieldsSeq(strings.ToLower(set.value)) {
					if name, _, _ := strings.Cut(term, ":"); spec.CheckName(name) == nil {
						listed = append(listed, name)
					}
				}
			}
		}
	}
	return append(listed, scoped...)
}

func unique[T comparable](elements []T) []T {
	if len(elements) < 2 {
		return elements
	}
	seen := make(map[T]bool, len(elements))
	return slices.DeleteFunc(elements, func(element T) bool {
		repeated := seen[element]
		seen[element] = true
		return repeated
	})
}

// clusterUnknown says that what a service takes from cluster.conf cannot be checked.
func (sc *scene) clusterUnknown() bool { return sc.offline && sc.facts.Cluster == nil }

// clusterScene evaluates cluster.conf on behalf of this scene.
func (sc *scene) clusterScene() *scene {
	if sc.file == nil {
		return sc
	}
	if sc.cluster == nil {
		sc.cluster = sc.facts.Cluster.newScene(sc.facts)
		sc.cluster.found = nil
	}
	return sc.cluster
}

// member finds a node of the cluster. The index pays only from many look-ups on.
func (sc *scene) member(name string, lookups int) (NodeFacts, bool) {
	if sc.members == nil && lookups > 16 {
		sc.members = make(map[string]int, len(sc.facts.Nodes))
		for i, node := range sc.facts.Nodes {
			sc.members[node.Name] = i
		}
	}
	i, found := sc.members[name]
	if sc.members == nil {
		i = slices.IndexFunc(sc.facts.Nodes, func(node NodeFacts) bool { return node.Name == name })
		found = i >= 0
	}
	if !found {
		return NodeFacts{Name: name}, sc.offline
	}
	return sc.facts.Nodes[i], true
}

func (sc *scene) allNodes() []string {
	names := make([]string, len(sc.facts.Nodes))
	for i, node := range sc.facts.Nodes {
		names[i] = node.Name
	}
	return names
}

func (n NodeFacts) label(key string) (string, bool) {
	for name, text := range n.Labels {
		if strings.EqualFold(name, key) {
			return text, true
		}
	}
	return "", false
}

// label returns one of a node's labels, from the facts or else from cluster.conf.
func (sc *scene) label(node NodeFacts, key string) (string, bool) {
	if text, has := node.label(key); has {
		return text, true
	}
	cluster := sc.clusterScene()
	labels := cluster.byName["labels"]
	set := cmp.Or(labels.keys[key][node.Name], labels.keys[key]["nodes"], labels.keys[key][""])
	switch {
	case set == nil:
		return "", false
	case isLiteral(set.value):
		return set.value, true
	}
	return cluster.on(node.Name).lookup(labels, key).text, true
}

// selectNodes resolves a selector: names, globs and KEY=VALUE labels.
func (sc *scene) selectNodes(selector string, at place) []string {
	return sc.selectAmong(sc.facts.Nodes, selector, at)
}

// selectAmong tries globs and labels on the candidates only.
func (sc *scene) selectAmong(candidates []NodeFacts, selector string, at place) []string {
	var selected []string
	terms := unique(strings.Fields(strings.ToLower(selector)))
	for _, term := range terms {
		key, wanted, isLabel := strings.Cut(term, "=")
		switch {
		case strings.Contains(term, ","):
			sc.found.errorf(at, "separate nodes with spaces, not commas")
		case isLabel:
			for _, node := range candidates {
				if text, has := sc.label(node, key); has && strings.EqualFold(text, wanted) {
					selected = append(selected, node.Name)
				}
			}
		case strings.ContainsAny(term, "*?["):
			pattern := strings.ReplaceAll(term, "[!", "[^")
			if _, err := path.Match(pattern, ""); err != nil {
				sc.found.errorf(at, "%q is not a valid pattern", term)
			}
			if term == "*" {
				selected = slices.Grow(selected, len(candidates))
			}
			for _, node := range candidates {
				if matches, _ := path.Match(pattern, node.Name); matches {
					selected = append(selected, node.Name)
				}
			}
		case sc.named(term, at, len(terms)):
			selected = append(selected, term)
		}
		if len(selected) > 2*len(sc.facts.Nodes)+len(terms) {
			selected = unique(selected) // each of many terms may match every node
		}
	}
	if len(terms) > 1 {
		return unique(selected)
	}
	return selected
}

// named reports whether a name is that of a node, and notes it if not.
func (sc *scene) named(name string, at place, lookups int) bool {
	_, isMember := sc.member(name, lookups)
	if !isMember || sc.offline {
		if err := spec.CheckName(name); err != nil {
			sc.found.errorf(at, "%v", err)
			return false
		}
	}
	if !isMember {
		sc.strangers.warnf(at, "%s is not a node of the cluster", name)
	}
	return isMember
}

// checkScopes notes the scopes that name no node.
func (sc *scene) checkScopes() {
	for _, s := range sc.sections {
		for _, set := range s.settings {
			if set.scope != "" && !isGroupScope(set.scope) && !sc.isEncapNode(set.scope) {
				sc.named(set.scope, set.place, len(sc.facts.Nodes))
			}
		}
	}
}

// nodes resolves one of nodeListKeywords, alike for every node.
func (sc *scene) nodes(name string) []string { return sc.nodeList(name, nil).names }

// nodeList continues the chain of references of from, if any, so that loops show.
func (sc *scene) nodeList(name string, from *evaluator) nodeList {
	if list, done := sc.nodeLists[name]; done {
		return list
	}
	e := sc.on(sc.home)
	if from != nil {
		e.chain = slices.Clone(from.chain)
	}
	wasResolving := sc.resolving
	sc.resolving = true
	list := e.resolveNodeList(name)
	sc.resolving = wasResolving
	if sc.nodeLists == nil {
		sc.nodeLists = map[string]nodeList{}
	}
	sc.nodeLists[name] = list
	return list
}

func (e *evaluator) resolveNodeList(name string) nodeList {
	defaults := e.file.defaults
	var v value
	if set := defaults.keys[name][""]; set != nil {
		v = e.expandSetting(defaults, set)
	}
	var names []string
	switch written := strings.TrimSpace(v.text) != ""; {
	case v.failed:
		return nodeList{failed: true}
	case name == encapScope:
		names = strings.Fields(strings.ToLower(v.text))
	case written:
		names = e.selectNodes(v.text, v.at)
		if len(names) == 0 && name == "nodes" && e.offline {
			names = []string{e.home}
		}
	case name == "nodes" && e.home != "":
		names = e.selectNodes(e.home, place{e.fileName, defaults.line, defaults.section, name})
	case name == "flex_primary":
		names = e.nodeList("nodes", e).names
	case name == "drp_flex_primary":
		names = e.nodeList("drpnodes", e).names
	}
	if strings.HasSuffix(name, "flex_primary") {
		return nodeList{names: slices.Clone(names[:min(1, len(names))])}
	}
	// A node with a list of its own decides only whether it belongs itself.
	for _, set := range defaults.settings {
		if set.name == name && set.scope != "" && !isGroupScope(set.scope) && name != encapScope {
			own := e.turnTo(set.scope)
			own.chain = slices.Clone(e.chain)
			var itself []NodeFacts
			if node, isMember := e.member(set.scope, len(defaults.settings)); isMember {
				itself = append(itself, node)
			}
			switch selected := e.selectAmong(itself, own.expandSetting(defaults, set).text, set.place); {
			case !slices.Contains(selected, set.scope):
				names = slices.DeleteFunc(names, func(node string) bool { return node == set.scope })
			case !slices.Contains(names, set.scope):
				names = append(names, set.scope)
			}
		}
	}
	return nodeList{names: names}
}

// peers are the nodes that may have an instance.
func (sc *scene) peers() []string {
	if len(sc.nodes("drpnodes")) == 0 {
		return sc.nodes("nodes")
	}
	return unique(slices.Concat(sc.nodes("nodes"), sc.nodes("drpnodes")))
}
