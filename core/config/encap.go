package config

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// encapScope is the keyword, and the scope of the resources that run in a container.
const encapScope = "encapnodes"

func (fc *fileContext) isEncapNode(name string) bool {
	return fc.file != nil && slices.Contains(fc.nodes(encapScope), name)
}

func (e *evaluator) encapsulated(s *section) bool {
	return e.read(s, "encap").bool() || slices.Contains(e.read(s, "tags").lowered().list(), "encap")
}

// inContainers returns an evaluator for each of encapnodes in which the resource is enabled.
func (e *evaluator) inContainers(s *section) []*evaluator {
	var enabled []*evaluator
	for _, name := range unique(slices.Clone(e.nodes(encapScope))) {
		if inner := e.within(name); !inner.disabled(s) {
			enabled = append(enabled, inner)
		}
	}
	return enabled
}

func (e *evaluator) within(name string) *evaluator {
	return &evaluator{fileContext: e.fileContext, node: e.node, inside: name, types: e.types, produced: e.produced}
}

// whereItRuns returns the evaluator for a resource, and the id of the container that it runs in, if any.
func (e *evaluator) whereItRuns(s *section) (_ *evaluator, container string) {
	if !e.encapsulated(s) {
		for _, set := range s.settings {
			if set.scope == encapScope || set.scope != "" && e.isEncapNode(set.scope) {
				e.found.warnf(set.place, "has no effect: the resource does not set encap")
			}
		}
		return e, ""
	}
	at := e.lookup(s, "tags").at
	if v := e.read(s, "encap"); v.bool() {
		at = v.at
	}
	names, t := e.nodes(encapScope), e.types[s]
	if len(names) > maxContainers {
		e.found.errorf(e.file.placeOf(encapScope), "names more than the limit of %d containers", maxContainers)
		return e, ""
	}
	enabled := e.inContainers(s)
	switch {
	case len(names) == 0 && e.disabled(s):
		return e, ""
	case len(names) == 0:
		e.found.errorf(at, "needs encapnodes in [DEFAULT], with the hostname, name or id of the container to run in")
		return e, ""
	case len(enabled) == 0:
		return e.within(names[0]), ""
	case !t.Encapsulable || t.Stage != sdk.StageApp && t.Stage != sdk.StageJob:
		e.found.errorf(at, "%s resources of type %s cannot run in a container, as only %s can; "+
			"run it on the node, and give the container what it needs of it",
			t.Group, t.Name, e.encapsulableTypes())
	case len(enabled) > 1:
		e.found.errorf(at, "would run in both %s and %s, and a resource runs in one container; set disable@%s = true",
			enabled[0].inside, enabled[1].inside, enabled[1].inside)
	default:
		container = e.containerNamed(enabled[0].inside)
	}
	return enabled[0], container
}

func (fc *fileContext) encapsulableTypes() string {
	var names []string
	for group, types := range fc.catalog.types {
		for _, t := range types {
			if t.Encapsulable {
				names = append(names, group+"."+t.Name)
			}
		}
	}
	slices.Sort(names)
	return listNames(names)
}

// containerNamed finds one of encapnodes. An only container needs no name, as its image may give it one.
func (e *evaluator) containerNamed(name string) string {
	var all, named []string
	for _, s := range e.file.resources {
		if t := e.types[s]; t == nil || !t.Encapsulates {
			continue
		}
		all = append(all, s.section)
		if s.section == name || strings.EqualFold(e.lookup(s, "hostname").text, name) || strings.EqualFold(e.lookup(s, "name").text, name) {
			named = append(named, s.section)
		}
	}
	switch at := e.file.placeOf(encapScope); {
	case len(named) == 1:
		return named[0]
	case len(all) == 1 && len(e.nodes(encapScope)) == 1 && !strings.Contains(name, "#"):
		return all[0]
	case len(all) == 0:
		e.found.errorf(at, "the service has no container for its resources with encap")
	case len(named) == 0:
		e.found.errorf(at, "%s is not the hostname, name or id of any of %s", name, listNames(all))
	default:
		e.found.errorf(at, "%s could be any of %s; write the id of one", name, listNames(named))
	}
	return ""
}

// checkEncapsulated refuses a resource that would be wanted while its container is not.
func (e *evaluator) checkEncapsulated(in *spec.Instance) {
	if len(e.nodes(encapScope)) > 0 && !slices.ContainsFunc(e.file.resources, e.encapsulated) {
		e.found.warnf(e.file.placeOf(encapScope), "has no effect: no resource sets encap")
	}
	for _, r := range in.Resources {
		if r.Container == "" {
			continue
		}
		container := &in.Resources[slices.IndexFunc(in.Resources, func(other spec.Resource) bool { return other.ID == r.Container })]
		switch at := e.byName[r.ID].place; {
		case container.Disabled:
			e.found.errorf(at, "runs in %s, which is disabled; disable it too", container.ID)
		case container.NoAction:
			e.found.errorf(at, "runs in %s, which holdfast does not start, as it has the tag noaction", container.ID)
		case r.Standby && !container.Standby:
			e.found.errorf(at, "is a standby resource, but its container, %s, is not", container.ID)
		}
	}
}
