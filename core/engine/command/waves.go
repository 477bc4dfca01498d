package command

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Waves splits the services of one command into lists that are to be stored one after another. A service fails
// at once if it depends on another that nobody has asked to start or stop, so the other's action is stored first.
func (verb Verb) Waves(v *view.View, paths []spec.Path) (waves [][]spec.Path) {
	pending := map[spec.Path]bool{}
	for _, path := range paths {
		pending[path] = true
	}
	for len(paths) > 0 {
		var wave, later []spec.Path
		for _, path := range paths {
			if slices.ContainsFunc(verb.awaited(v, path), func(other spec.Path) bool { return other != path && pending[other] }) {
				later = append(later, path)
			} else {
				wave = append(wave, path)
			}
		}
		if len(wave) == 0 { // a cycle, such as of hard affinities
			return append(waves, later)
		}
		for _, path := range wave {
			delete(pending, path)
		}
		waves, paths = append(waves, wave), later
	}
	return waves
}

// awaited lists the services that one waits for, with those of its subgroups. A subgroup's leader stands for it.
func (verb Verb) awaited(v *view.View, path spec.Path) (others []spec.Path) {
	leader := v.Service(path)
	if leader == nil || leader.Policy == nil {
		return nil
	}
	for _, member := range append([]spec.Path{path}, leader.Policy.Subgroups...) {
		service := v.Service(member)
		if service == nil || service.Policy == nil {
			continue
		}
		relations := service.Policy.Children
		if !slices.Contains([]Verb{Stop, Delete, Unprovision, Purge}, verb) {
			relations, others = service.Policy.Parents, slices.Concat(others, service.Policy.HardAffinity, service.Policy.Followed())
		}
		for _, relation := range relations {
			others = append(others, relation.Service)
		}
	}
	for i, other := range others {
		if head, led := v.Plan().LeaderOf(other); led {
			others[i] = head
		}
	}
	return others
}
