package config

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Policy evaluates what placement reads.
func (f *File) Policy(facts Facts) (*spec.Policy, Problems) {
	fc := f.newContext(facts)
	policy := fc.policy()
	return policy, fc.found.Sorted()
}

func (fc *fileContext) policy() *spec.Policy {
	e, defaults := fc.on(fc.home), fc.file.defaults
	get := func(name string) value { return e.filled(defaults, name) }
	preferred := get("preferred_owners")
	p := &spec.Policy{
		App:                 get("app").text,
		Comment:             defaults.unscoped("comment"),
		Env:                 strings.ToUpper(get("env").text),
		Nodes:               fc.nodes("nodes"),
		DRPNodes:            fc.nodes("drpnodes"),
		PreferredOwners:     fc.selectNodes(preferred.text, preferred.at),
		Domain:              get("domain").lowered().text,
		Failback:            get("failback").bool(),
		Exclusive:           get("exclusive").bool(),
		Probes:              unique(get("probes").lowered().list()),
		AntiAffinityClasses: unique(get("anti_affinity_classes").lowered().list()),
		HardAffinity:        e.services("hard_affinity"),
		HardAntiAffinity:    e.services("hard_anti_affinity"),
		SoftAffinity:        e.services("soft_affinity"),
		SoftAntiAffinity:    e.services("soft_anti_affinity"),
		Parents:             e.relations("parents"),
		Children:            e.relations("children"),
		Subgroups:           e.services("subgroups"),
		Topology:            spec.Topology(get("topology").text),
		Orchestrate:         spec.Orchestrate(get("orchestrate").text),
		Placement:           spec.Placement(get("placement").text),
		Priority:            get("priority").int(),
	}
	peers := fc.peers()
	p.DisabledOn = fc.nodesWhere(peers, func(e *evaluator) bool { return e.read(defaults, "disable").bool() })
	for _, s := range fc.file.resources {
		if len(fc.file.resources) > spec.MaxResources || fc.namesTooManyNodes() {
			break // the file is refused for that, and a list for each resource could be huge
		}
		owners := e.read(s, "possible_owners")
		if owners.text == "" {
			continue
		}
		// A resource restricts nothing where it is disabled.
		exempt := fc.nodesWhere(peers, func(e *evaluator) bool { return e.read(s, "disable").bool() })
		if nodes := fc.selectNodes(owners.text, owners.at); len(exempt) < len(peers) {
			p.PossibleOwners = append(p.PossibleOwners, spec.Restriction{Resource: s.section, Nodes: unique(append(nodes, exempt...))})
		}
	}
	if followed := e.services("replica_of"); len(followed) > 1 {
		fc.found.errorf(get("replica_of").at, "takes one service")
	} else if len(followed) == 1 {
		p.ReplicaOf = followed[0]
	}
	for _, other := range p.HardAffinity {
		if slices.Contains(p.HardAntiAffinity, other) {
			fc.found.errorf(get("hard_anti_affinity").at, "%s is in hard_affinity too, so no node could run the service", other)
		}
	}
	if p.Topology == spec.Flex {
		e.readFlex(p)
	}
	return p
}

func (e *evaluator) readFlex(p *spec.Policy) {
	defaults := e.file.defaults
	least, most, target := e.filled(defaults, "flex_min"), e.filled(defaults, "flex_max"), e.filled(defaults, "flex_target")
	p.FlexMin, p.FlexMax = e.atLeast(0, least), e.atLeast(0, most)
	if p.FlexTarget = p.FlexMin; target.set {
		p.FlexTarget = e.atLeast(0, target)
	}
	if primary := e.nodes("flex_primary"); len(primary) > 0 {
		p.FlexPrimary = primary[0]
	}
	if !most.set {
		// Nodes that have yet to join, or have left, must not make the file invalid.
		p.FlexMax = max(p.FlexMax, p.FlexMin, p.FlexTarget)
	}
	switch {
	case least.failed || most.failed || target.failed:
	case p.FlexMax != 0 && p.FlexMax < p.FlexMin:
		e.found.errorf(most.at, "is less than flex_min, %d", p.FlexMin)
	case p.FlexTarget < p.FlexMin:
		e.found.errorf(target.at, "is less than flex_min, %d", p.FlexMin)
	case p.FlexMax != 0 && p.FlexTarget > p.FlexMax:
		e.found.errorf(target.at, "is more than flex_max, %d", p.FlexMax)
	}
}

// relations reads a list of SERVICE[@NODE].
func (e *evaluator) relations(name string) []spec.Relation {
	v := e.read(e.file.defaults, name)
	var relations []spec.Relation
	for _, word := range v.lowered().list() {
		service, node, onNode := strings.Cut(word, "@")
		path, err := spec.ParsePathIn(e.file.Path().Namespace(), service)
		if err != nil {
			e.found.errorf(v.at, "%v", err)
			continue
		}
		if onNode {
			e.named(node, v.at, 1)
		}
		relations = append(relations, spec.Relation{Service: path, Node: node})
	}
	return unique(relations)
}

func (e *evaluator) services(name string) []spec.Path {
	var paths []spec.Path
	for _, relation := range e.relations(name) {
		switch {
		case relation.Node != "":
			e.found.errorf(e.lookup(e.file.defaults, name).at, "names whole services; only parents and children take @NODE")
		// A group of services often shares one list, in which each finds itself.
		case relation.Service != e.file.Path() || name == "subgroups":
			paths = append(paths, relation.Service)
		}
	}
	return paths
}
