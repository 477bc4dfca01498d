package config

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Drivers are the installed drivers.
type Drivers interface {
	Manifests() []sdk.Manifest
	// Validate fills in the resource's Places and asks the driver. Places comes
	// with only ProcessGroup, set to [Resource.SubsetGroup].
	Validate(ctx context.Context, driver string, r sdk.Resource, onNode bool) (sdk.Validation, error)
}

// versioned drivers also list those that are installed but cannot be used.
type versioned interface {
	Versions() []cluster.DriverVersion
}

// blameUnusable adds to a message from [catalog.missing] the drivers whose types are unknown, as one may have the type.
func (c catalog) blameUnusable(message string) string {
	if installed, knows := c.drivers.(versioned); knows {
		for _, driver := range installed.Versions() {
			if driver.Error != "" {
				message = strings.Replace(message, "no driver is", "no usable driver is", 1) +
					"; the " + driver.Name + " driver cannot be used: " + driver.Error
			}
		}
	}
	return message
}

// resourceType is a type with the driver that offers it.
type resourceType struct {
	sdk.Type
	driver string
	// index is filled when a section first has the type.
	index schema
}

// catalog has the types by group.
type catalog struct {
	drivers Drivers
	types   map[string][]*resourceType
}

func newCatalog(drivers Drivers) catalog {
	c := catalog{drivers, map[string][]*resourceType{}}
	for _, manifest := range drivers.Manifests() {
		for _, t := range manifest.Types {
			c.types[t.Group] = append(c.types[t.Group], &resourceType{Type: t, driver: manifest.Name})
		}
	}
	return c
}

func (c catalog) find(group, name string) *resourceType {
	for _, t := range c.types[group] {
		if name == t.Name || slices.Contains(t.Aliases, name) || name == "" && t.Default {
			if t.index == nil {
				declarations := make([]Declaration, len(t.Keywords))
				for i, k := range t.Keywords {
					declarations[i].Keyword = k
				}
				t.index = newSchema(declarations)
			}
			return t
		}
	}
	return nil
}

// missing says why find found nothing.
func (c catalog) missing(group, name string) string {
	var names []string
	for _, t := range c.types[group] {
		names = append(names, t.Name)
	}
	slices.Sort(names)
	rules, known := groups[group]
	otherGroup, otherType := suggestion(group, slices.Collect(maps.Keys(c.types))), suggestion(name, names)
	if known {
		otherGroup = ""
	}
	if slices.Contains(strings.Fields(rules.types), name) {
		otherType = "; holdfast has none for this type of OpenSVC's"
	}
	switch {
	case len(names) == 0 && name == "":
		return "no driver is installed for " + group + " resources" + otherGroup
	case name == "":
		return "is required; the installed drivers offer " + strings.Join(names, ", ")
	}
	message := "no driver is installed for " + group + ` resources of type "` + name + `"`
	if len(names) == 0 {
		return message + otherGroup
	}
	return message + cmp.Or(otherType, "; there are "+strings.Join(names, ", "))
}

// findTypes settles each resource's type, and reports whether all have one.
func (e *evaluator) findTypes(c catalog) (complete bool) {
	e.types, complete = map[*section]*resourceType{}, true
	for _, s := range e.file.resources {
		if s.isImplicit() {
			if !e.read(s, "disable").bool() {
				e.found.warnf(s.place, noEffect)
			}
			continue
		}
		if !e.checkRef(s) {
			complete = false
			continue
		}
		v := e.read(s, "type").lowered()
		name := cmp.Or(v.text, s.impliedType)
		if t := c.find(s.group, name); t != nil && !v.failed {
			e.types[s] = t
			continue
		}
		if complete = false; !v.failed {
			if len(c.types[s.group]) == 0 && !v.set {
				v.at = s.place
			}
			e.found.add(v.at, e.disabled(s), c.blameUnusable(c.missing(s.group, name)))
		}
	}
	return complete
}

// dropConsequences leaves one error for a resource without a driver, and none for the keywords that refer to it.
func (e *evaluator) dropConsequences() {
	var mentions []string
	for _, s := range e.file.resources {
		if e.types[s] != nil || s.isImplicit() || s.unscoped("ref") != "" || e.disabled(s) {
			continue
		}
		// A mount names a volume as NAME/PATH or NAME:PATH.
		unnamed := "-vol-" + s.index
		for _, name := range []string{s.section, cmp.Or(s.unscoped("name"), unnamed), cmp.Or(e.referenced(s, "name").text, unnamed)} {
			mentions = append(mentions, name+"/", name+":")
		}
		mentions = append(mentions, "{"+s.section+".")
	}
	if mentions == nil {
		return
	}
	e.found = slices.DeleteFunc(e.found, func(p Problem) bool {
		s := e.byName[p.Section]
		name, scope, _ := strings.Cut(p.Keyword, "@")
		if s == nil || p.File != e.file.fileName || e.types[s] == nil || s.keys[name][scope] == nil {
			return false
		}
		return slices.ContainsFunc(mentions, func(mention string) bool { return strings.Contains(s.keys[name][scope].value, mention) })
	})
}

func (e *evaluator) checkRef(s *section) bool {
	ref := s.unscoped("ref")
	if ref == "" || e.template(s) != nil {
		return true
	}
	name, at := templateName(s, ref), s.keys["ref"][""].place
	if e.clusterUnknown() {
		e.found.warnf(at, "[%s] cannot be checked without %s", name, spec.ClusterFileName)
	} else {
		e.found.errorf(at, "%s has no [%s]%s", spec.ClusterFileName, name, suggestion(name, e.facts.Cluster.sectionNames()))
	}
	return false
}

// checkResourceKeys judges the keys that the core does not know.
func (e *evaluator) checkResourceKeys(s *section, t *resourceType) {
	for _, owner := range []*section{s, e.template(s)} {
		if owner == nil {
			continue
		}
		for _, set := range owner.settings {
			set.checkFolded(func(name string) bool { return t.index[name] != nil }, &e.found)
			switch {
			case s.declaration(set.name) != nil:
			case t.index[set.name] != nil:
				owner.checkSpelling(set, t.index[set.name], &e.found)
			case groups[s.group].isForeign(set.name):
				e.found.warnf(set.place, noEffect)
			case defaultKind.index[set.name] != nil && !defaultKind.index[set.name].NoEffect:
				e.found.errorf(set.place, "unknown keyword here; it belongs in [DEFAULT]")
			case len(s.keys["type"]) > 1 && e.someTypeDeclares(s.group, set.name):
				// It is for the type that the resource has on another node.
			default:
				e.found.errorf(set.place, "unknown keyword%s", suggestion(set.name, append(t.index.names(), resourceKind.index.names()...)))
			}
		}
	}
}

func (fc *fileContext) someTypeDeclares(group, name string) bool {
	c := fc.catalog
	return slices.ContainsFunc(c.types[group], func(t *resourceType) bool { return c.find(group, t.Name).index[name] != nil })
}

// checkDefaultKeys accepts in DEFAULT what one of the file's resources can
// inherit. With a driver missing, only a likely typo can be told from that.
func (e *evaluator) checkDefaultKeys(allTypesKnown bool) {
	inheritable, foreign := schema{}, map[string]bool{}
	for _, t := range unique(slices.Collect(maps.Values(e.types))) {
		for name, d := range t.index {
			inheritable[name] = d
			if fallback, has := groups[t.Group].fallbacks[name]; has {
				inheritable[fallback] = d
			}
		}
	}
	for _, rules := range groups {
		for name := range strings.FieldsSeq(rules.foreign) {
			foreign[name] = true
		}
	}
	defaults := e.file.defaults
	for _, set := range defaults.settings {
		set.checkFolded(func(name string) bool { return inheritable[name] != nil }, &e.found)
		switch {
		case defaults.declaration(set.name) != nil || inheritable[set.name] != nil:
		case foreign[set.name], slices.Contains(reservationKeywords, set.name):
			e.found.warnf(set.place, "has no effect: none of the service's resources takes it")
		case slices.ContainsFunc(e.file.resources, func(s *section) bool {
			return len(s.keys["type"]) > 1 && e.someTypeDeclares(s.group, set.name)
		}):
		default:
			hint := suggestion(set.name, slices.Concat(defaultKind.index.names(), resourceKind.index.names(), inheritable.names()))
			if resourceKind.index[set.name] != nil {
				e.found.errorf(set.place, "unknown keyword here; it belongs in a resource's section")
			} else if allTypesKnown || hint != "" {
				e.found.add(set.place, !allTypesKnown && !e.found.excuse(runnable).Failed(), "unknown keyword"+hint)
			}
		}
	}
}
