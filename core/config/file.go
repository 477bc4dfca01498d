// Package config turns service files and cluster.conf into the values of package spec, and checks them.
//
// Its functions return their result even with problems, so that all can be
// found at once. A result whose problems have Failed must not be acted on.
package config

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Source is a service file and what the cluster remembers of it.
type Source struct {
	Path spec.Path
	// FileName is what problems call the file; by default NAME.conf.
	FileName string
	Text     string
	// ID stands in for a missing `id`.
	ID string
	// Home is the default of `nodes`.
	Home string
}

// File is a parsed service file. It never changes, and is safe for concurrent use.
type File struct {
	*document
	source    Source
	defaults  *section
	resources []*section
}

// Parse reads a service file and reports what the text alone shows to be wrong.
// [File.Policy] and [File.Instance] repeat its errors, and [Check] its warnings too.
func Parse(source Source) (*File, Problems) {
	source.FileName = cmp.Or(source.FileName, string(source.Path)+".conf")
	f := &File{document: readDocument(source.FileName, source.Text, classifyServiceSection), source: source}
	f.defaults, f.resources = f.ensure(ini.Default, defaultKind), f.ofKind(resourceKind)
	for _, set := range f.defaults.settings {
		countsForOneNode := (set.name == "nodes" || set.name == "drpnodes") && !isGroupScope(set.scope)
		if slices.Contains(nodeListKeywords, set.name) && set.scope != "" && !countsForOneNode {
			f.problems.warnf(set.place, "this scope is ignored: all nodes must agree on %s", set.name)
		}
	}
	return f, f.problems.Sorted()
}

// Path names the file's service.
func (f *File) Path() spec.Path { return f.source.Path }

// Source returns what the file was parsed from.
func (f *File) Source() Source { return f.source }

func classifyServiceSection(s *section, problems *Problems) *SectionKind {
	switch {
	case s.section == ini.Default:
		return defaultKind
	case s.section == "env":
		return envKind
	case s.section == "labels":
		return labelsKind
	case subsetName.MatchString(s.section):
		return subsetKind
	case s.group == "subset":
		problems.errorf(s.place, "a subset's section is named as in [subset#app:workers]")
		return nil
	}
	return classifyResource(s, []string{ini.Default, "env", "labels"}, problems)
}

func classifyResource(s *section, otherSections []string, problems *Problems) *SectionKind {
	switch {
	case indexedName.MatchString(s.section):
		if group := groups[s.group].typeOf; group != "" {
			s.group, s.impliedType = group, s.group
		}
		return resourceKind
	case s.group != s.section:
		problems.errorf(s.place, "a section's name is a word, '#', and up to 128 letters, digits, '_', '-' or '.'")
	default:
		problems.errorf(s.place, "unknown section%s", cmp.Or(suggestion(s.section, otherSections), "; a resource's is named as in [fs#1]"))
	}
	return nil
}
