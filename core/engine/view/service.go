package view

import (
	"cmp"
	"maps"
	"slices"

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
	File *spec.File

	// applied is false for the reports that outlive a deleted service.
	applied bool
	parsed  spec.Source
}

// Service returns nil for a service that does not exist.
func (v *View) Service(path spec.Path) *Service {
	if service := v.services[path]; service != nil && service.applied {
		return service
	}
	return nil
}

// Paths lists the services, sorted.
func (v *View) Paths() []spec.Path { return v.paths }

// Traces lists, sorted, the services and what is left of deleted ones.
func (v *View) Traces() []spec.Path { return slices.Sorted(maps.Keys(v.services)) }

// Slot returns the slot with this number, or nil.
func (s *Service) Slot(number int) *cluster.Slot {
	if i := slices.IndexFunc(s.Slots, func(slot *cluster.Slot) bool { return slot.Number == number }); i >= 0 {
		return s.Slots[i]
	}
	return nil
}

// Source describes a text as this service's file.
func (s *Service) Source(text cluster.Text) spec.Source {
	return spec.Source{Path: s.Path, FileName: s.Path.Name() + ".conf", Text: string(text), ID: s.Intent.ID, Home: s.Intent.Home}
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
		file, problems := spec.Parse(source)
		draft.parsed, draft.File, draft.Policy = source, file, nil
		if err := problems.Err(); err != nil {
			draft.File, draft.Unreadable = nil, err.Error()
		}
		draft.evaluate(v.facts)
	}
	v.services[draft.Path] = draft
	if !draft.applied && len(draft.Instances) == 0 && len(draft.Slots) == 0 {
		delete(v.services, draft.Path)
	}
}

// relist copies the paths at most once, however many of these services came or went.
func (v *View) relist(touched []spec.Path) {
	var added []spec.Path
	removed := map[spec.Path]bool{}
	for _, path := range touched {
		_, listed := slices.BinarySearch(v.paths, path)
		switch exists := v.Service(path) != nil; {
		case exists && !listed:
			added = append(added, path)
		case listed && !exists:
			removed[path] = true
		}
	}
	if len(added)+len(removed) > 0 {
		v.paths = slices.DeleteFunc(slices.Concat(v.paths, added), func(path spec.Path) bool { return removed[path] })
		slices.Sort(v.paths)
	}
}

func (s *Service) evaluate(facts spec.Facts) {
	if s.File == nil {
		return
	}
	policy, problems := s.File.Policy(facts)
	s.Policy, s.Unreadable = policy, ""
	if err := problems.Err(); err != nil {
		s.Policy, s.Unreadable = nil, err.Error()
	}
}
