package command

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Selector picks services.
type Selector struct {
	// Terms are names or globs, each perhaps a list joined by commas. With none, App picks alone.
	Terms []string
	// App keeps the services with this `app`.
	App string
}

// Empty reports whether the selector says nothing.
func (s Selector) Empty() bool { return len(s.Terms) == 0 && s.App == "" }

// Resolve lists the services, sorted. A term that matches nothing is an error.
// An empty selector gives all.
func (s Selector) Resolve(v *view.View) ([]spec.Path, error) { return s.among(v, v.Paths()) }

// Subjects is [Selector.Resolve] for a list of operations: it also finds the deleted services that have some.
func (s Selector) Subjects(v *view.View) ([]cluster.Subject, error) {
	known := slices.Clone(v.Paths())
	for record := range v.AllOperations() {
		if record.Service != "" && v.Service(record.Service) == nil {
			known = append(known, record.Service)
		}
	}
	slices.Sort(known)
	paths, err := s.among(v, known)
	subjects := make([]cluster.Subject, len(paths))
	for i, path := range paths {
		subjects[i].Service = path
	}
	return subjects, err
}

// among takes a sorted list.
func (s Selector) among(v *view.View, known []spec.Path) ([]spec.Path, error) {
	chosen := map[spec.Path]bool{}
	for _, list := range s.Terms {
		for term := range strings.SplitSeq(list, ",") {
			matches, err := match(known, strings.ToLower(strings.TrimSpace(term)))
			if err != nil {
				return nil, err
			}
			for _, service := range matches {
				chosen[service] = true
			}
		}
	}
	paths := slices.Sorted(maps.Keys(chosen))
	if len(s.Terms) == 0 {
		paths = slices.Clone(known)
	}
	if s.App == "" {
		return paths, nil
	}
	paths = slices.DeleteFunc(paths, func(p spec.Path) bool {
		service := v.Service(p)
		return service == nil || service.Policy == nil || !strings.EqualFold(service.Policy.App, s.App)
	})
	if len(paths) == 0 {
		return nil, fmt.Errorf("no such service has app = %s", s.App)
	}
	return paths, nil
}

func match(known []spec.Path, term string) ([]spec.Path, error) {
	if !strings.ContainsAny(term, "*?[") {
		service, err := spec.ParsePath(term)
		if _, found := slices.BinarySearch(known, service); err == nil && !found {
			err = noSuchService(service)
		}
		return []spec.Path{service}, err
	}
	var matches []spec.Path
	for _, service := range known {
		name := string(service)
		if strings.Contains(term, "/") {
			name = service.Namespace() + "/svc/" + service.Name()
		}
		matched, err := path.Match(term, name)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", term, err)
		}
		if matched || term == "**" {
			matches = append(matches, service)
		}
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("no service matches %q", term)
	}
	return matches, nil
}

// Parts picks resources of a service. The zero value is the whole service.
type Parts struct {
	// IDs are resource ids, globs, or groups such as "fs".
	IDs []string
	// Subsets are names, or GROUP:NAME.
	Subsets []string
	Tags    []string
}

func (p Parts) whole() bool { return len(p.IDs)+len(p.Subsets)+len(p.Tags) == 0 }

func (p Parts) resolve(service *view.Service) ([]string, error) {
	subsets, tags := map[string]string{}, map[string][]string{}
	for _, report := range service.Instances {
		for _, resource := range report.Resources {
			subsets[resource.ID], tags[resource.ID] = resource.Subset, append(tags[resource.ID], resource.Tags...)
		}
	}
	known := slices.Sorted(maps.Keys(subsets))
	var ids []string
	pick := func(what, term string, matches func(id, group string) bool) error {
		before := len(ids)
		for _, id := range known {
			if group, _, _ := strings.Cut(id, "#"); matches(id, group) {
				ids = append(ids, id)
			}
		}
		if len(ids) == before {
			return fmt.Errorf("it has no %s %q; its resources are %s", what, term, strings.Join(known, ", "))
		}
		return nil
	}
	for _, term := range p.IDs {
		if err := pick("resource", term, func(id, group string) bool {
			matched, _ := path.Match(strings.ToLower(term), strings.ToLower(id))
			return matched || strings.EqualFold(group, term)
		}); err != nil {
			return nil, err
		}
	}
	for _, term := range p.Subsets {
		if err := pick("subset", term, func(id, group string) bool {
			return subsets[id] != "" && (strings.EqualFold(subsets[id], term) || strings.EqualFold(group+":"+subsets[id], term))
		}); err != nil {
			return nil, err
		}
	}
	for _, term := range p.Tags {
		if err := pick("tag", term, func(id, _ string) bool { return slices.Contains(tags[id], strings.ToLower(term)) }); err != nil {
			return nil, err
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}
