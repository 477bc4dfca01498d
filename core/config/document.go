package config

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// document is what service files and cluster.conf have in common.
type document struct {
	fileName string
	sections []*section
	byName   map[string]*section
	// problems are those that the text alone shows.
	problems   Problems
	unreadable bool
}

type section struct {
	place
	// group and index are the two sides of the name's '#'.
	group, index string
	kind         *SectionKind
	settings     []*setting
	// keys has the settings by name, then by scope.
	keys map[string]map[string]*setting
	// impliedType is set by the older names of disks, such as [vg#1].
	impliedType string
}

// setting is one key of a section.
type setting struct {
	place
	name, scope, value string
	folded             []ini.Folded
}

var (
	indexedName = lazyregexp.New(`^[a-z][a-z0-9_]{0,31}#[a-z0-9_][a-z0-9_.-]{0,127}$`)
	subsetName  = lazyregexp.New(`^subset#[a-z][a-z0-9_.]*(:[a-z0-9_.-]+)?$`)
)

// readDocument groups a text's entries into the sections for which classify finds a kind.
func readDocument(fileName, text string, classify func(*section, *Problems) *SectionKind) *document {
	d := &document{fileName: fileName, byName: map[string]*section{}}
	parsed, problems := ini.Read(text)
	for _, p := range problems {
		if at := (place{fileName, p.Line, p.Section, p.Key}); p.Tolerable {
			d.problems.refusef(runnable, at, "%s", p.Message)
		} else {
			d.problems.add(at, p.Warning, p.Message)
		}
	}
	if parsed == nil {
		d.unreadable = true
		return d
	}
	refused := map[string]bool{}
	open := func(name string, line int) *section {
		if d.byName[name] == nil && !refused[name] {
			s := newSection(place{file: fileName, line: line, section: name})
			if s.kind = classify(s, &d.problems); s.kind == nil {
				refused[name] = true
				return nil
			}
			d.byName[name], d.sections = s, append(d.sections, s)
		}
		return d.byName[name]
	}
	for _, header := range parsed.Headers {
		open(header.Name, header.Line)
	}
	for _, entry := range parsed.Entries {
		if s := open(entry.Section, entry.Line); s != nil {
			d.addSetting(s, entry)
		}
	}
	return d
}

func newSection(at place) *section {
	s := &section{place: at, keys: map[string]map[string]*setting{}}
	s.group, s.index, _ = strings.Cut(at.section, "#")
	return s
}

func (d *document) addSetting(s *section, entry ini.Entry) {
	set := &setting{place: place{d.fileName, entry.Line, s.section, entry.Key}, value: entry.Value, folded: entry.Folded}
	set.name, set.scope, _ = strings.Cut(entry.Key, "@")
	d.checkStrays(set.place, entry)
	if earlier := s.keys[set.name][set.scope]; earlier != nil {
		d.problems.warnf(set.place, "also set on line %d; this later value counts", earlier.line)
	}
	if s.keys[set.name] == nil {
		s.keys[set.name] = map[string]*setting{}
	}
	s.keys[set.name][set.scope], s.settings = set, append(s.settings, set)

	declaration := s.declaration(set.name)
	switch {
	case declaration != nil:
		s.checkSpelling(set, declaration, &d.problems)
		if declaration.Unscopable && set.scope != "" {
			d.problems.errorf(set.place, "takes no @scope: it is the same on every node")
		}
		if declaration.NoEffect {
			d.problems.warnf(set.place, noEffect)
		}
	case len(s.kind.Keywords) > 0 && s.kind != defaultKind && s.kind != resourceKind:
		// In those two, only the drivers can tell.
		d.problems.errorf(set.place, "unknown keyword%s", suggestion(set.name, s.kind.index.names()))
	}
	set.checkFolded(func(name string) bool { return s.declaration(name) != nil }, &d.problems)
}

const noEffect = "has no effect in holdfast"

// declaration returns what the core knows of a key of this section, or nil.
func (s *section) declaration(name string) *Declaration {
	if d := s.kind.index.find(name); d != nil || s.kind != defaultKind {
		return d
	}
	if d := resourceKind.index[name]; d != nil && d.inheritance != notInherited {
		return d
	}
	return nil
}

// checkSpelling warns of a keyword that is set under two of its names.
func (s *section) checkSpelling(set *setting, d *Declaration, problems *Problems) {
	var counts *setting
	for _, name := range d.spellings() {
		switch other := s.keys[name][set.scope]; {
		case other == nil:
		case counts == nil:
			counts = other
		default:
			problems.warnf(other.place, "is another name of %s, whose value on line %d counts", counts.name, counts.line)
		}
	}
}

// checkFolded finds keywords that stray indentation made part of this value.
func (set *setting) checkFolded(known func(name string) bool, problems *Problems) {
	for _, folded := range set.folded {
		if name, _, _ := strings.Cut(folded.Key, "@"); known(name) {
			problems.add(place{set.file, folded.Line, set.section, folded.Key}, !folded.Spaced || set.name == "comment",
				"is indented, so it is read as part of the value of "+set.keyword+
					`; line it up with that keyword, or put """ around the whole value`)
		}
	}
}

// unscoped returns the text of a key that has no scope.
func (s *section) unscoped(name string) string {
	if s == nil || s.keys[name][""] == nil {
		return ""
	}
	return s.keys[name][""].value
}

func (d *document) ofKind(kind *SectionKind) []*section {
	var found []*section
	for _, s := range d.sections {
		if s.kind == kind {
			found = append(found, s)
		}
	}
	return found
}

// ensure gives the document a section that it may have left out.
func (d *document) ensure(name string, kind *SectionKind) *section {
	if d.byName[name] == nil {
		d.byName[name] = newSection(place{file: d.fileName, section: name})
		d.byName[name].kind = kind
	}
	return d.byName[name]
}

func (d *document) sectionNames() []string {
	names := make([]string, len(d.sections))
	for i, s := range d.sections {
		names[i] = s.section
	}
	return names
}
