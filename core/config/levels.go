package config

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// addition is a keyword of the core, or one value of it, that builds below a feature level do not know.
type addition struct {
	level spec.Level
	kind  *SectionKind
	// value is empty if the whole keyword is new.
	keyword, value string
}

var additions = append(allKeywords(spec.Level2, probeKind), []addition{
	{spec.Level2, defaultKind, "probes", ""},
	{spec.Level2, defaultKind, "replica_of", ""},
	{spec.Level2, defaultKind, "fencing", "fabric"},
	{spec.Level2, defaultKind, "snapshot_exclude", ""},
	{spec.Level2, defaultKind, "snapshot_pause", ""},
	{spec.Level2, resourceKind, "check_interval", ""},
	{spec.Level2, fenceKind, "fabric", ""},
}...)

// allKeywords is for a kind of section that is new as a whole.
func allKeywords(level spec.Level, kind *SectionKind) (all []addition) {
	for _, d := range kind.Keywords {
		all = append(all, addition{level, kind, d.Name, ""})
	}
	return all
}

// Require refuses a feature if the cluster is below its level.
type Require func(level spec.Level, feature string) error

// CheckLevel finds the keywords and values that some member of the cluster could not read.
func (f *File) CheckLevel(facts Facts, require Require) Problems {
	return f.checkLevel(require, func(key string) (string, error) { return f.Eval(facts, "", key) })
}

// CheckLevel is like [File.CheckLevel].
func (c *ClusterFile) CheckLevel(facts Facts, require Require) Problems {
	return c.checkLevel(require, func(key string) (string, error) { return c.Eval(facts, "", key) })
}

func (d *document) checkLevel(require Require, eval func(key string) (string, error)) (problems Problems) {
	for _, a := range additions {
		refusal := require(a.level, a.what())
		if refusal == nil {
			continue
		}
		for _, s := range d.sections {
			for _, set := range s.settings {
				if s.declaration(set.name) != a.kind.index[a.keyword] {
					continue
				}
				// The value may come from a reference. What cannot be evaluated is reported by Check.
				if value, _ := eval(s.section + "." + withScope(set.name, set.scope)); a.value == "" || strings.EqualFold(value, a.value) {
					problems.errorf(set.place, "%v", refusal)
				}
			}
		}
	}
	return problems
}

func (a addition) what() string {
	if a.value == "" {
		return "this keyword"
	}
	return "the value " + a.value
}
