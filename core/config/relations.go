package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// relationGraph holds all services as they would be after a change.
type relationGraph map[spec.Path]*relatedService

type relatedService struct {
	file    *File
	policy  *spec.Policy
	changed bool
}

// wait says that one service's start or stop waits for another's, because of a keyword in owner's file.
type wait struct {
	from, to, owner spec.Path
	keyword         string
}

func (g relationGraph) check() Problems {
	var problems Problems
	paths := slices.Sorted(maps.Keys(g))
	starts, stops := map[spec.Path][]wait{}, map[spec.Path][]wait{}
	leaders := map[spec.Path]spec.Path{}
	for _, path := range paths {
		policy := g[path].policy
		for _, side := range []struct {
			keyword   string
			relations []spec.Relation
			waits     map[spec.Path][]wait
		}{{"parents", policy.Parents, starts}, {"children", policy.Children, stops}} {
			for _, relation := range side.relations {
				g.checkExists(path, side.keyword, []spec.Path{relation.Service}, &problems)
				// The instances of a flex service may wait for one of their own.
				if relation.Service != path || relation.Node == "" || policy.Topology != spec.Flex {
					side.waits[path] = append(side.waits[path], wait{path, relation.Service, path, side.keyword})
				}
			}
		}
		for _, subgroup := range policy.Subgroups {
			starts[path] = append(starts[path], wait{path, subgroup, path, "subgroups"})
			stops[subgroup] = append(stops[subgroup], wait{subgroup, path, path, "subgroups"})
			g.checkSubgroup(path, subgroup, leaders[subgroup], &problems)
			leaders[subgroup] = path
		}
		g.checkExists(path, "subgroups", policy.Subgroups, &problems)
		g.checkExists(path, "hard_affinity", policy.HardAffinity, &problems)
		g.checkExists(path, "replica_of", policy.Followed(), &problems)
		g.checkExists(path, "hard_anti_affinity", policy.HardAntiAffinity, &problems)
		g.checkExists(path, "soft_affinity", policy.SoftAffinity, &problems)
		g.checkExists(path, "soft_anti_affinity", policy.SoftAntiAffinity, &problems)
	}
	g.checkCycles(paths, starts, "start", &problems)
	g.checkCycles(paths, stops, "stop", &problems)
	return problems
}

func (g relationGraph) checkExists(path spec.Path, keyword string, related []spec.Path, problems *Problems) {
	for _, other := range related {
		if g[path].changed && g[other] == nil {
			problems.warnf(g[path].file.placeOf(keyword), "no service %s is known", other)
		}
	}
}

// culprit is a keyword of a service that has a part in a fault.
type culprit struct {
	path    spec.Path
	keyword string
}

// blame reports a fault at the first culprit whose file is being changed.
func (g relationGraph) blame(problems *Problems, message string, culprits ...culprit) {
	for _, c := range culprits {
		if g[c.path].changed {
			problems.add(g[c.path].file.placeOf(c.keyword), false, message)
			return
		}
	}
}

func (g relationGraph) checkSubgroup(leader, subgroup, otherLeader spec.Path, problems *Problems) {
	byLeader := culprit{leader, "subgroups"}
	relation := string(subgroup) + " is a subgroup of " + string(leader)
	if otherLeader != "" {
		g.blame(problems, relation+" and of "+string(otherLeader)+", but can move with only one",
			byLeader, culprit{otherLeader, "subgroups"})
	}
	if g[leader].policy.Topology == spec.Flex {
		g.blame(problems, "a flex service cannot have subgroups", byLeader)
	}
	if g[subgroup] == nil || subgroup == leader {
		return
	}
	if len(g[subgroup].policy.Subgroups) > 0 {
		g.blame(problems, relation+", so it cannot have subgroups of its own", culprit{subgroup, "subgroups"}, byLeader)
	}
	if g[subgroup].policy.Topology == spec.Flex {
		g.blame(problems, relation+", so it cannot be flex", culprit{subgroup, "topology"}, byLeader)
	}
}

func (g relationGraph) checkCycles(paths []spec.Path, waits map[spec.Path][]wait, action string, problems *Problems) {
	var trail []wait
	entered, done := map[spec.Path]int{}, map[spec.Path]bool{}
	var visit func(spec.Path)
	visit = func(path spec.Path) {
		if done[path] {
			return
		}
		if start, onTrail := entered[path]; onTrail {
			g.reportCycle(trail[start:], action, problems)
			return
		}
		entered[path] = len(trail)
		for _, w := range waits[path] {
			trail = append(trail, w)
			visit(w.to)
			trail = trail[:len(trail)-1]
		}
		done[path] = true
	}
	for _, path := range paths {
		visit(path)
	}
}

func (g relationGraph) reportCycle(cycle []wait, action string, problems *Problems) {
	// A cycle of subgroups alone shows in both orders; once is enough.
	if action == "stop" && !slices.ContainsFunc(cycle, func(w wait) bool { return w.keyword != "subgroups" }) {
		return
	}
	names := []string{string(cycle[0].from)}
	var culprits []culprit
	for _, w := range cycle {
		names, culprits = append(names, string(w.to)), append(culprits, culprit{w.owner, w.keyword})
	}
	g.blame(problems, "a cycle in which each waits for the next to "+action+": "+strings.Join(names, " -> "), culprits...)
}
