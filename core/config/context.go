package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// standInNode is the node of a file that names none, when no cluster is known.
const standInNode = "localhost"

// fileContext is a file together with the facts of the cluster. The evaluators of all its nodes share it.
type fileContext struct {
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
	// unknownNodes are the named nodes that are not in the cluster.
	unknownNodes Problems
	cluster      *fileContext
	catalog      catalog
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

func (f *File) newContext(facts Facts) *fileContext {
	fc := newContext(f.document, facts, f.source.Home)
	fc.file = f
	return fc
}

func newContext(d *document, facts Facts, home string) *fileContext {
	fc := &fileContext{document: d, facts: facts, home: home, offline: len(facts.Nodes) == 0, found: d.problems.errors()}
	if fc.offline {
		names := d.spelledNodes()
		if home != "" || len(names) == 0 {
			names = append(names, cmp.Or(home, standInNode))
		}
		fc.home = cmp.Or(home, names[0])
		fc.facts.Nodes = nil
		for _, name := range unique(names) {
			fc.facts.Nodes = append(fc.facts.Nodes, NodeFacts{Name: name})
		}
	}
	return fc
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
func (fc *fileContext) clusterUnknown() bool { return fc.offline && fc.facts.Cluster == nil }

// clusterContext evaluates cluster.conf on behalf of this file.
func (fc *fileContext) clusterContext() *fileContext {
	if fc.file == nil {
		return fc
	}
	if fc.cluster == nil {
		fc.cluster = fc.facts.Cluster.newContext(fc.facts)
		fc.cluster.found = nil
	}
	return fc.cluster
}
