package importer

import (
	"fmt"
	"path"
	"slices"
	"strconv"
)

// startOrder is a value of the keyword `order`.
type startOrder string

const (
	storageFirst startOrder = "storage-first"
	sets         startOrder = "sets"
)

func (o startOrder) rank(r *Resource) int {
	if o == sets && r.Stage == Address {
		return -1
	}
	return int(r.Stage)
}

// inversion is a resource that holdfast starts before one that the input starts first.
type inversion struct{ first, then *Resource }

func (i inversion) concernsAddress() bool { return i.first.Stage == Address || i.then.Stage == Address }

// inversions gives each resource's worst one.
func (o startOrder) inversions(resources []*Resource, earlier map[*Resource][]*Resource) []inversion {
	var found []inversion
	for _, r := range resources {
		var worst *inversion
		for _, first := range earlier[r] {
			if o.rank(first) > o.rank(r) && !first.Inactive && !r.Inactive && (worst == nil || worst.concernsAddress()) {
				worst = &inversion{first, r}
			}
		}
		if worst != nil {
			found = append(found, *worst)
		}
	}
	return found
}

// earlier lists all that starts before each resource, directly or not.
func (s *Service) earlier() map[*Resource][]*Resource {
	earlier := map[*Resource][]*Resource{}
	for _, r := range s.Resources {
		seen := map[*Resource]bool{r: true}
		for pending := slices.Clone(r.After); len(pending) > 0 && s.im.Spend(r.At, len(pending)); pending = pending[1:] {
			if first := pending[0]; !seen[first] {
				seen[first], earlier[r] = true, append(earlier[r], first)
				pending = append(pending, first.After...)
			}
		}
	}
	return earlier
}

// Arrange chooses the stages, names and `order` that come closest to the input's start order, and reports the rest.
func (s *Service) Arrange() {
	earlier := s.earlier()
	for _, r := range slices.Backward(s.Resources) {
		for _, first := range earlier[r] {
			if first.ocf && first.Stage != Address && r.Stage <= Export && !r.Inactive {
				if first.Stage = min(first.Stage, r.Stage, FS); first.Has("promotable") {
					first.Stage = Disk // the group fs has no promotable resources
				}
			}
		}
	}
	has := func(stages ...Stage) bool {
		return slices.ContainsFunc(s.Resources, func(r *Resource) bool { return slices.Contains(stages, r.Stage) && !r.Inactive })
	}
	order := storageFirst
	// NFS clients get errors from an address that comes up before its exports.
	if !has(Export) && len(sets.inversions(s.Resources, earlier)) < len(order.inversions(s.Resources, earlier)) {
		order = sets
	}
	if has(Address) && has(Disk, FS, Export) {
		s.Set("order", string(order))
	}
	for _, i := range order.inversions(s.Resources, earlier) {
		if i.concernsAddress() {
			s.Note(Differs, i.then.At, "%s now starts before %s, and stops after it", i.then.Label, i.first.Label)
		} else {
			s.Disable(i.then.At, "%s would start before %s; if that is harmful, move the latter to a service named in subgroups",
				i.then.Label, i.first.Label)
		}
	}
	slices.SortStableFunc(s.Resources, func(a, b *Resource) int { return order.rank(a) - order.rank(b) })
	s.number(earlier)
	s.scheduleChecks()
}

// StartsBefore reports whether one resource of an arranged service starts before another, and so stops after it.
func (r *Resource) StartsBefore(other *Resource) bool {
	return slices.Index(r.service.Resources, r) < slices.Index(r.service.Resources, other)
}

// maySortBefore reports whether the drivers of storage, which have an order of their own, may start r before first.
func (r *Resource) maySortBefore(first *Resource) bool {
	if r.Stage == Disk {
		return r.value("type") != first.value("type")
	}
	return path.Clean(r.mount.Point) <= path.Clean(first.mount.Point)
}

func (s *Service) number(earlier map[*Resource][]*Resource) {
	byGroup := map[string][]*Resource{}
	for _, r := range s.Resources {
		r.Group = groups[r.Stage]
		byGroup[r.Group] = append(byGroup[r.Group], r)
	}
	for _, group := range byGroup {
		// Only subsets overrule the drivers' order.
		forced := group[0].Stage <= FS && len(group) > 1 && slices.ContainsFunc(group, func(r *Resource) bool {
			overtakes := func(first *Resource) bool { return first.Stage == r.Stage && !first.Inactive && r.maySortBefore(first) }
			return !r.Inactive && (r.ocf || slices.ContainsFunc(earlier[r], overtakes))
		})
		for i, r := range group {
			// Resources start in the order of their names as text, so the numbers are padded.
			if r.Index = fmt.Sprintf("%0*d", len(strconv.Itoa(len(group))), i+1); forced {
				r.Set("subset", "step"+r.Index)
			}
		}
	}
}
