package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// ClusterFile is a parsed cluster.conf. It never changes, and is safe for
// concurrent use. A nil one says nothing.
type ClusterFile struct {
	*document
}

var (
	plainClusterKinds   = map[string]*SectionKind{"cluster": clusterKind, "node": nodeKind, "labels": nodeLabelsKind}
	indexedClusterKinds = map[string]*SectionKind{"domain": domainKind, "fence": fenceKind,
		"stonith": stonithKind, "client": clientKind, "store": storeKind, "probe": probeKind}
	// foreignClusterGroups configure parts of OpenSVC that holdfast has no use for.
	foreignClusterGroups = []string{"arbitrator", "array", "hb", "hook", "listener", "network", "pool", "syslog"}

	emptyCluster, _ = ParseCluster(spec.ClusterFileName, "")
)

// ParseCluster reads cluster.conf and reports what the text alone shows to be
// wrong. [ClusterFile.Settings] repeats that, and finds the rest.
func ParseCluster(fileName, text string) (*ClusterFile, Problems) {
	c := &ClusterFile{readDocument(cmp.Or(fileName, spec.ClusterFileName), text, classifyClusterSection)}
	for name, kind := range plainClusterKinds {
		c.ensure(name, kind)
	}
	for _, s := range c.sections {
		for _, set := range s.settings {
			switch {
			case s.kind == fenceKind:
				checkFenceKey(set, &c.problems)
			case s.kind == resourceKind && set.name == "ref":
				c.problems.errorf(set.place, "belongs in a service: a shared resource cannot refer to another")
			}
			if s.kind != resourceKind && set.scope != "nodes" && isGroupScope(set.scope) {
				c.problems.errorf(set.place, "only a service has %s; name a node instead", set.scope)
			}
		}
	}
	return c, c.problems.Sorted()
}

func classifyClusterSection(s *section, problems *Problems) *SectionKind {
	// A store is left out: it is too like a share, and a misspelt one shows when it is used.
	indexed := slices.DeleteFunc(slices.Collect(maps.Keys(indexedClusterKinds)), func(group string) bool { return group == "store" })
	switch {
	case plainClusterKinds[s.section] != nil:
		return plainClusterKinds[s.section]
	case indexedClusterKinds[s.group] != nil && indexedName.MatchString(s.section):
		return indexedClusterKinds[s.group]
	case slices.Contains(foreignClusterGroups, s.group):
		problems.warnf(s.place, noEffect)
	case s.section == ini.Default:
		problems.errorf(s.place, "%s has no DEFAULT section; put keywords under [cluster] or [node]", spec.ClusterFileName)
	case indexedClusterKinds[s.section] != nil:
		problems.errorf(s.place, "needs a name, as in [%s]", indexedClusterKinds[s.section].Header)
	case indexedClusterKinds[s.group] == nil && s.index != "" && nearest(s.group, indexed) != "":
		// As a shared resource that nothing uses, a misspelt fence device would go unnoticed.
		problems.errorf(s.place, "unknown section%s", suggestion(s.group, indexed))
	case plainClusterKinds[s.group] != nil:
		problems.errorf(s.place, "write [%s], and KEYWORD@NODE for one node", s.group)
	default:
		return classifyResource(s, slices.Collect(maps.Keys(plainClusterKinds)), problems)
	}
	return nil
}

func (c *ClusterFile) orEmpty() *document { return cmp.Or(c, emptyCluster).document }

// Get returns a key's value as it is written, and whether it is there.
func (c *ClusterFile) Get(key string) (string, bool) { return c.orEmpty().Get(key) }

func (c *ClusterFile) sectionNames() []string { return c.orEmpty().sectionNames() }

func (c *ClusterFile) newContext(facts Facts) *fileContext { return newContext(c.orEmpty(), facts, "") }

// Settings evaluates the file for every node. With no nodes in the facts, it
// takes those that the file names.
func (c *ClusterFile) Settings(facts Facts) (*spec.Settings, Problems) {
	fc := c.newContext(facts)
	settings := &spec.Settings{Name: fc.clusterName(), Nodes: map[string]spec.NodeSettings{}, Domains: map[string]spec.Domain{}}
	if name := fc.byName["cluster"].keys["name"][""]; name != nil {
		if err := spec.CheckName(settings.Name); err != nil {
			fc.found.errorf(name.place, "%v", err)
		}
	}
	for _, s := range fc.ofKind(domainKind) {
		settings.Domains[s.index] = fc.domain(s)
	}
	fences, probes, size := fc.fences(), fc.probeSections(), 0
	for _, node := range fc.facts.Nodes {
		e := fc.turnTo(node.Name)
		nodeSettings := e.nodeSettings(node)
		nodeSettings.FenceLevels, nodeSettings.Probes = e.fenceLevels(fences), e.probes(probes)
		if size += e.settingsBytes(nodeSettings); size > maxSettingsBytes {
			fc.found.refusef(runnable, place{file: fc.fileName},
				"labels, fence devices and probes come to more than the limit of %d MiB for all nodes together; shorten them", maxSettingsBytes>>20)
			if fc.offline {
				break // in a cluster, a stored file must still give every node its fence devices
			}
		}
		for _, s := range fc.ofKind(clientKind) {
			e.checkClient(s)
		}
		for _, s := range fc.ofKind(storeKind) {
			e.store(s)
		}
		if !fc.offline || node.Name != standInNode {
			settings.Nodes[node.Name] = nodeSettings
		}
	}
	fc.checkScopes()
	return settings, slices.Concat(fc.problems, fc.found, fc.unknownNodes).Sorted()
}

func (e *evaluator) nodeSettings(node NodeFacts) spec.NodeSettings {
	s := e.byName["node"]
	settings := spec.NodeSettings{
		Env:         strings.ToUpper(e.filled(s, "env").text),
		MaxParallel: e.atLeast(1, e.filled(s, "max_parallel")),
	}
	for _, env := range e.read(s, "allow_envs").list() {
		settings.AllowEnvs = append(settings.AllowEnvs, strings.ToUpper(env))
	}
	labels := map[string]string{}
	for key := range e.byName["labels"].keys {
		if v := e.lookup(e.byName["labels"], key); v.set {
			labels[key] = v.text
		}
	}
	for key, text := range node.Labels {
		labels[strings.ToLower(key)] = text
	}
	if len(labels) > 0 {
		settings.Labels = labels
	}
	return settings
}

func (fc *fileContext) domain(s *section) spec.Domain {
	const best, worst = 1, 100
	e := fc.on("")
	domain := spec.Domain{Ordered: e.read(s, "ordered").bool(), Restricted: e.read(s, "restricted").bool()}
	nodes, seen := e.required(s, "nodes"), map[string]bool{}
	for _, term := range nodes.list() {
		selector, written, ranked := strings.Cut(term, ":")
		priority := best
		if ranked {
			if priority, _ = strconv.Atoi(written); priority < best || priority > worst {
				fc.found.errorf(nodes.at, "%q: a priority is a number from %d to %d, and spaces separate the nodes", term, best, worst)
			}
			if !domain.Ordered {
				fc.found.warnf(nodes.at, "priorities have no effect without ordered = true")
			}
		}
		for _, node := range fc.selectNodes(selector, nodes.at) {
			if !seen[node] {
				domain.Members, seen[node] = append(domain.Members, spec.DomainMember{Node: node, Priority: priority}), true
			}
		}
	}
	return domain
}

// checkClient keeps a client one word of an export's list.
func (e *evaluator) checkClient(s *section) {
	for _, v := range []value{e.required(s, "target"), e.read(s, "options")} {
		if len(v.list()) > 1 || strings.ContainsAny(v.text, `()"'\`) {
			e.found.errorf(v.at, "cannot hold spaces, brackets, quotes or backslashes")
		}
	}
}
