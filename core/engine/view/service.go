package view

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Service is everything stored about one service, with its file parsed.
type Service struct {
	placement.Service
	Text cluster.Text
	// File is nil if the text cannot be read.
	File *config.File

	// applied is false for the reports that outlive a deleted service.
	applied bool
	parsed  config.Source
}

// Service returns nil for a service that does not exist.
func (v *View) Service(path spec.Path) *Service {
	if service, _ := v.services.Get(path); service != nil && service.applied {
		return service
	}
	return nil
}

// Services yields them all, sorted by path.
func (v *View) Services(yield func(*Service) bool) {
	v.services.Scan(func(_ spec.Path, service *Service) bool { return !service.applied || yield(service) })
}

// ServicesSince is [View.Since] for services: those whose records have changed, sorted.
func (v *View) ServicesSince(earlier *View) (paths []spec.Path, known bool) {
	keys, known := v.Since(earlier)
	for _, key := range keys {
		if path, ofService := key.Service(); ofService {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), known
}

// Traces lists, sorted, the services and what is left of deleted ones.
func (v *View) Traces() []spec.Path { return v.services.Keys() }

// Slot returns the slot with this number, or nil.
func (s *Service) Slot(number int) *cluster.Slot {
	if i := slices.IndexFunc(s.Slots, func(slot *cluster.Slot) bool { return slot.Number == number }); i >= 0 {
		return s.Slots[i]
	}
	return nil
}

// Source describes a text as this service's file.
func (s *Service) Source(text cluster.Text) config.Source {
	return config.Source{Path: s.Path, FileName: s.Path.Name() + ".conf", Text: string(text), ID: s.Intent.ID, Home: s.Intent.Home}
}

// draft returns a copy that may be changed until it is published.
func (s *Service) draft(path spec.Path) *Service {
	if s == nil {
		return &Service{Service: placement.Service{Path: path, Instances: map[string]*cluster.Instance{}}}
	}
	draft := *s
	draft.Instances = maps.Clone(s.Instances)
	return &draft
}

func (s *Service) take(entry, previous kv.Entry) {
	switch cmp.Or(entry.Record, previous.Record).(type) {
	case cluster.Text:
		s.Text, _ = entry.Record.(cluster.Text)
	case *cluster.Intent:
		intent, exists := entry.Record.(*cluster.Intent)
		if s.applied = exists; exists {
			s.Intent = *intent
		}
	case *cluster.Slot:
		s.Slots = swap(s.Slots, previous, entry, func(a, b *cluster.Slot) int { return cmp.Compare(a.Number, b.Number) })
	case *cluster.Instance:
		if instance, exists := entry.Record.(*cluster.Instance); exists {
			s.Instances[entry.Key.Leaf()] = instance
		} else {
			delete(s.Instances, entry.Key.Leaf())
		}
	}
}

func (v *View) publish(draft *Service) {
	if source := draft.Source(draft.Text); draft.applied && source != draft.parsed {
		file, problems := config.Parse(source)
		draft.parsed, draft.File, draft.Policy = source, file, nil
		if err := problems.Err(); err != nil {
			draft.File, draft.Unreadable = nil, err.Error()
		}
		draft.evaluate(v.facts)
	}
	v.store(draft)
}

func (v *View) store(service *Service) {
	v.tally(v.Service(service.Path), service)
	if !service.applied && len(service.Instances) == 0 && len(service.Slots) == 0 {
		v.services.Delete(service.Path)
	} else {
		v.services.Set(service.Path, service)
	}
	if v.unplaced == nil {
		v.unplaced = map[spec.Path]*placement.Service{}
	}
	if v.unplaced[service.Path] = nil; service.applied {
		v.unplaced[service.Path] = &service.Service
	}
}

// tally keeps what would otherwise be asked of every service after each change.
func (v *View) tally(old, service *Service) {
	switch i, listed := slices.BinarySearch(v.provisionings, service.Path); {
	case listed == (service.applied && service.Intent.Provisioning != nil):
	case listed:
		v.provisionings = slices.Concat(v.provisionings[:i], v.provisionings[i+1:])
	default:
		v.provisionings = slices.Concat(v.provisionings[:i], []spec.Path{service.Path}, v.provisionings[i:])
	}
	if old.placedByLoad() {
		v.byLoad--
	}
	if service.placedByLoad() {
		v.byLoad++
	}
}

func (s *Service) placedByLoad() bool {
	return s != nil && s.applied && s.Policy != nil && (s.Policy.Placement == spec.PlaceLoadAvg || s.Policy.Placement == spec.PlaceScore)
}

// Provisionings lists, sorted, the services that have one.
func (v *View) Provisionings() []spec.Path { return v.provisionings }

// NeedsLoad reports whether any service is placed by the load of the nodes.
func (v *View) NeedsLoad() bool { return v.byLoad > 0 }

func (s *Service) evaluate(facts config.Facts) {
	if s.File == nil {
		return
	}
	policy, problems := s.File.Policy(facts)
	s.Policy, s.Unreadable = policy, ""
	if err := problems.Err(); err != nil {
		s.Policy, s.Unreadable = nil, err.Error()
	}
}
