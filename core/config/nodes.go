package config

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// member finds a node of the cluster. lookups is how many the caller is about to make: many are worth building an index for.
func (fc *fileContext) member(name string, lookups int) (NodeFacts, bool) {
	if fc.members == nil && lookups > 16 {
		fc.members = make(map[string]int, len(fc.facts.Nodes))
		for i, node := range fc.facts.Nodes {
			fc.members[node.Name] = i
		}
	}
	i, found := fc.members[name]
	if fc.members == nil {
		i = slices.IndexFunc(fc.facts.Nodes, func(node NodeFacts) bool { return node.Name == name })
		found = i >= 0
	}
	if !found {
		return NodeFacts{Name: name}, fc.offline
	}
	return fc.facts.Nodes[i], true
}

func (fc *fileContext) allNodes() []string {
	names := make([]string, len(fc.facts.Nodes))
	for i, node := range fc.facts.Nodes {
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
func (fc *fileContext) label(node NodeFacts, key string) (string, bool) {
	if text, has := node.label(key); has {
		return text, true
	}
	cluster := fc.clusterContext()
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
func (fc *fileContext) selectNodes(selector string, at place) []string {
	return fc.selectAmong(fc.facts.Nodes, selector, at)
}

// selectAmong tries globs and labels on the candidates only.
func (fc *fileContext) selectAmong(candidates []NodeFacts, selector string, at place) []string {
	var selected []string
	terms := unique(strings.Fields(strings.ToLower(selector)))
	for _, term := range terms {
		key, wanted, isLabel := strings.Cut(term, "=")
		switch {
		case strings.Contains(term, ","):
			fc.found.errorf(at, "separate nodes with spaces, not commas")
		case isLabel:
			for _, node := range candidates {
				if text, has := fc.label(node, key); has && strings.EqualFold(text, wanted) {
					selected = append(selected, node.Name)
				}
			}
		case strings.ContainsAny(term, "*?["):
			pattern := strings.ReplaceAll(term, "[!", "[^")
			if _, err := path.Match(pattern, ""); err != nil {
				fc.found.errorf(at, "%q is not a valid pattern", term)
			}
			if term == "*" {
				selected = slices.Grow(selected, len(candidates))
			}
			for _, node := range candidates {
				if matches, _ := path.Match(pattern, node.Name); matches {
					selected = append(selected, node.Name)
				}
			}
		case fc.named(term, at, len(terms)):
			selected = append(selected, term)
		}
		if len(selected) > 2*len(fc.facts.Nodes)+len(terms) {
			selected = unique(selected) // each of many terms may match every node
		}
	}
	if len(terms) > 1 {
		return unique(selected)
	}
	return selected
}

// named reports whether a name is that of a node, and notes it if not.
func (fc *fileContext) named(name string, at place, lookups int) bool {
	_, isMember := fc.member(name, lookups)
	if !isMember || fc.offline {
		if err := spec.CheckName(name); err != nil {
			fc.found.errorf(at, "%v", err)
			return false
		}
	}
	if !isMember {
		fc.unknownNodes.warnf(at, "%s is not a node of the cluster", name)
	}
	return isMember
}

// checkScopes notes the scopes that name no node.
func (fc *fileContext) checkScopes() {
	for _, s := range fc.sections {
		for _, set := range s.settings {
			if set.scope != "" && !isGroupScope(set.scope) && !fc.isEncapNode(set.scope) {
				fc.named(set.scope, set.place, len(fc.facts.Nodes))
			}
		}
	}
}

// nodes resolves one of nodeListKeywords, alike for every node.
func (fc *fileContext) nodes(name string) []string { return fc.nodeList(name, nil).names }

// nodeList continues the chain of references of from, if any, so that loops show.
func (fc *fileContext) nodeList(name string, from *evaluator) nodeList {
	if list, done := fc.nodeLists[name]; done {
		return list
	}
	e := fc.on(fc.home)
	if from != nil {
		e.chain = slices.Clone(from.chain)
	}
	wasResolving := fc.resolving
	fc.resolving = true
	list := e.resolveNodeList(name)
	fc.resolving = wasResolving
	if fc.nodeLists == nil {
		fc.nodeLists = map[string]nodeList{}
	}
	fc.nodeLists[name] = list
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
	// nodes@n1 decides only whether n1 is on the list, so that all nodes arrive at the same one.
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
func (fc *fileContext) peers() []string {
	if len(fc.nodes("drpnodes")) == 0 {
		return fc.nodes("nodes")
	}
	return unique(slices.Concat(fc.nodes("nodes"), fc.nodes("drpnodes")))
}
