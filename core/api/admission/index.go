package admission

import (
	"context"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// index has what new files are checked against. It is kept from one apply to the next,
// so that only the files which have changed meanwhile are read, and shown to the drivers.
type index struct {
	// seen is the view that it was last brought up to, but for the services in again.
	seen         *view.View
	factsVersion uint64
	again        []spec.Path
	files        map[spec.Path]indexed
	// holders lists the services that make each claim, and held has the last of them.
	holders multimap[sdk.Claim]
	held    map[sdk.Claim]spec.Path
	// leaders lists the services that name each subgroup.
	leaders multimap[spec.Path]
}

type indexed struct {
	// file is nil if its claims are to be asked for again.
	file      *config.File
	claims    []sdk.Claim
	subgroups []spec.Path
}

// multimap keeps each key's paths sorted.
type multimap[K comparable] map[K][]spec.Path

func (m multimap[K]) set(key K, path spec.Path, present bool) {
	switch i, found := slices.BinarySearch(m[key], path); {
	case found == present:
	case present:
		m[key] = slices.Insert(m[key], i, path)
	case len(m[key]) == 1:
		delete(m, key)
	default:
		m[key] = slices.Delete(m[key], i, i+1)
	}
}

// update leaves out the services whose files are being replaced.
func (x *index) update(ctx context.Context, s Stored, replaced map[spec.Path]*config.File, drivers config.Drivers) {
	if x.files == nil || x.factsVersion != s.factsVersion {
		*x = index{
			factsVersion: s.factsVersion, files: map[spec.Path]indexed{},
			holders: multimap[sdk.Claim]{}, held: map[sdk.Claim]spec.Path{}, leaders: multimap[spec.Path]{},
		}
	}
	var paths []spec.Path
	known := false
	if s.view != nil {
		paths, known = s.view.ServicesSince(x.seen)
	}
	if !known {
		paths = slices.Collect(maps.Keys(x.files))
		for service := range s.Services {
			paths = append(paths, service.Path)
		}
	}
	paths = slices.AppendSeq(slices.Concat(paths, x.again), maps.Keys(replaced))
	slices.Sort(paths)
	x.seen, x.again = s.view, slices.Collect(maps.Keys(replaced))
	for _, path := range slices.Compact(paths) {
		switch service := s.Service(path); {
		case service == nil || service.File == nil || replaced[path] != nil:
			x.note(path, false)
			delete(x.files, path)
		case service.File != x.files[path].file:
			x.note(path, false)
			x.files[path] = x.read(ctx, s, service, drivers)
			x.note(path, true)
		}
	}
}

func (x *index) read(ctx context.Context, s Stored, service *view.Service, drivers config.Drivers) indexed {
	claims, problems := service.File.Claims(ctx, s.facts, drivers)
	entry := indexed{file: service.File, claims: claims, subgroups: s.policyOf(service).Subgroups}
	if problems.Failed() { // a driver may be missing only here, or only for now
		entry.file, x.again = nil, append(x.again, service.Path)
		for _, report := range service.Instances {
			entry.claims = append(entry.claims, report.Claims...)
		}
	}
	return entry
}

func (x *index) note(path spec.Path, present bool) {
	for _, claim := range x.files[path].claims {
		x.holders.set(claim, path, present)
		if holders := x.holders[claim]; len(holders) > 0 {
			x.held[claim] = holders[len(holders)-1]
		} else {
			delete(x.held, claim)
		}
	}
	for _, subgroup := range x.files[path].subgroups {
		x.leaders.set(subgroup, path, present)
	}
}

// policyOf also has what can be read of a faulty file.
func (s Stored) policyOf(service *view.Service) *spec.Policy {
	if service.Policy != nil {
		return service.Policy
	}
	policy, _ := service.File.Policy(s.facts)
	return policy
}

// related lists the stored files that the proposed ones name, and all through which they could wait for themselves.
func (x *index) related(s Stored, p *proposal) (files []*config.File) {
	listed, followed := map[spec.Path]bool{}, map[spec.Path]bool{}
	list := func(path spec.Path) *view.Service {
		service := s.Service(path)
		if service == nil || service.File == nil || p.files[path] != nil {
			return nil
		}
		if !listed[path] {
			listed[path], files = true, append(files, service.File)
		}
		return service
	}
	var follow func(spec.Path, *spec.Policy)
	follow = func(path spec.Path, policy *spec.Policy) {
		next := slices.Concat(policy.Subgroups, x.leaders[path])
		for _, relation := range slices.Concat(policy.Parents, policy.Children) {
			next = append(next, relation.Service)
		}
		for _, other := range next {
			if followed[other] {
				continue
			}
			followed[other] = true
			if service := list(other); service != nil {
				follow(other, s.policyOf(service))
			} else {
				follow(other, &spec.Policy{}) // a subgroup has its leaders before it exists
			}
		}
	}
	for path, file := range p.files {
		policy, _ := file.Policy(p.facts)
		follow(path, policy)
		for _, other := range slices.Concat(
			policy.HardAffinity, policy.HardAntiAffinity, policy.SoftAffinity, policy.SoftAntiAffinity, policy.Followed(),
		) {
			list(other)
		}
	}
	return files
}
