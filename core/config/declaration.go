package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Declaration is a keyword that the core reads. A name that ends in ".KEY"
// stands for all keys with that prefix.
type Declaration struct {
	keyword.Keyword
	// Unscopable keywords take no @scope.
	Unscopable bool
	// NoEffect keywords are accepted with a warning.
	NoEffect bool

	// forDrivers lets a driver's keyword of the same name inherit from this one of DEFAULT.
	forDrivers  bool
	inheritance inheritance
}

// inheritance says what DEFAULT means to a keyword of a resource.
type inheritance int

const (
	sectionWins inheritance = iota
	defaultWins
	notInherited
)

const anyKey = "KEY"

// SectionKind is a kind of section with the keywords that the core reads in it.
type SectionKind struct {
	// Header is as a manual shows it, such as "fence#NAME".
	Header string
	// InCluster says that the section belongs in cluster.conf.
	InCluster bool
	Help      string
	// Keywords is empty where the keys are the user's to choose.
	Keywords []Declaration

	index schema
}

// SectionKinds lists the sections of service files and of cluster.conf.
func SectionKinds() []SectionKind {
	return []SectionKind{
		*defaultKind, *resourceKind, *subsetKind, *envKind, *labelsKind,
		*clusterKind, *nodeKind, *nodeLabelsKind, *domainKind, *probeKind, *fenceKind, *stonithKind, *clientKind, *storeKind,
	}
}

func newKind(header string, inCluster bool, help string, keywords ...[]Declaration) *SectionKind {
	kind := &SectionKind{Header: header, InCluster: inCluster, Help: help, Keywords: slices.Concat(keywords...)}
	if len(keywords) > 0 {
		kind.Keywords = append(kind.Keywords, declare("comment", keyword.String, "", "Free text for the reader.").unscopable().own())
	}
	kind.index = newSchema(kind.Keywords)
	return kind
}

// schema finds declarations by name or alias.
type schema map[string]*Declaration

func newSchema(declarations []Declaration) schema {
	s := schema{}
	for i := range declarations {
		for _, name := range declarations[i].spellings() {
			s[name] = &declarations[i]
		}
	}
	return s
}

func (s schema) find(name string) *Declaration {
	if prefix, _, dotted := strings.Cut(name, "."); dotted && s[name] == nil {
		return s[prefix+"."+anyKey]
	}
	return s[name]
}

func (s schema) names() []string { return slices.Collect(maps.Keys(s)) }

func (d *Declaration) spellings() []string { return append([]string{d.Name}, d.Aliases...) }

func declare(name string, kind keyword.Kind, fallback, help string) Declaration {
	return Declaration{Keyword: keyword.Keyword{Name: name, Kind: kind, Default: fallback, Help: help}}
}

// foreign declares OpenSVC keywords that mean nothing to holdfast.
func foreign(names string) []Declaration {
	var declarations []Declaration
	for name := range strings.FieldsSeq(names) {
		declarations = append(declarations, declare(name, keyword.String, "", foreignHelp).noEffect())
	}
	return declarations
}

func (d Declaration) alias(names ...string) Declaration {
	d.Aliases = names
	return d
}

func (d Declaration) oneOf(candidates ...string) Declaration {
	d.Candidates = candidates
	return d
}

func (d Declaration) required() Declaration {
	d.Required = true
	return d
}

func (d Declaration) unscopable() Declaration {
	d.Unscopable = true
	return d
}

func (d Declaration) noEffect() Declaration {
	d.NoEffect = true
	return d
}

func (d Declaration) sharedWithDrivers() Declaration {
	d.forDrivers = true
	return d
}

func (d Declaration) own() Declaration {
	d.inheritance = notInherited
	return d
}

func (d Declaration) overriddenByDefault() Declaration {
	d.inheritance = defaultWins
	return d
}
