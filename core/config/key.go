package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/config/ini"
)

// splitKey reads `nodes`, `fs#1.mnt` or `ip#1.dev@n1`. Indexes, scopes and some
// keys may all hold dots.
func splitKey(key string) (sectionName, name, scope string) {
	key, scope, _ = strings.Cut(strings.ToLower(strings.TrimSpace(key)), "@")
	dot := strings.IndexByte(key, '.')
	if dot < 0 {
		return ini.Default, key, scope
	}
	if strings.Contains(key[:dot], "#") {
		dot = strings.LastIndexByte(key, '.')
		for _, family := range []string{".option.", ".secret_file."} {
			if i := strings.Index(key, family); i >= 0 {
				dot = i
			}
		}
	}
	return ini.SectionName(key[:dot]), key[dot+1:], scope
}

func withScope(name, scope string) string {
	if scope == "" {
		return name
	}
	return name + "@" + scope
}

// otherSpellings lists the other names of one of the core's keywords.
func otherSpellings(sectionName, name string) []string {
	kind := defaultKind
	if strings.HasPrefix(sectionName, "stonith#") {
		kind = stonithKind
	} else if sectionName != ini.Default {
		return nil
	}
	if kind.index[name] == nil {
		return nil
	}
	return slices.DeleteFunc(kind.index[name].spellings(), func(spelling string) bool { return spelling == name })
}

func unsetAll(text, sectionName string, names []string, scope string) (_ string, err error) {
	for _, name := range names {
		if text, err = ini.Unset(text, sectionName, withScope(name, scope)); err != nil {
			return "", err
		}
	}
	return text, nil
}

// Set returns the text with a key, such as `nodes`, `fs#1.mnt` or `ip#1.dev@n1`,
// set to a value. Comments and layout are kept. A value that the core would read
// under another name of the keyword is removed.
func Set(text, key, value string) (string, error) {
	sectionName, name, scope := splitKey(key)
	edited, err := ini.Set(text, sectionName, withScope(name, scope), value)
	if err == nil {
		edited, err = unsetAll(edited, sectionName, otherSpellings(sectionName, name), scope)
	}
	if err != nil {
		return "", fmt.Errorf("cannot set %s: %w", key, err)
	}
	return edited, nil
}

// Unset returns the text without a key. Its other scopes stay.
func Unset(text, key string) (string, error) {
	sectionName, name, scope := splitKey(key)
	edited, err := unsetAll(text, sectionName, append(otherSpellings(sectionName, name), name), scope)
	if err != nil {
		return "", fmt.Errorf("cannot unset %s: %w", key, err)
	}
	return edited, nil
}

// Get returns a key's value as it is written, and whether it is there.
func (d *document) Get(key string) (string, bool) {
	sectionName, name, scope := splitKey(key)
	s := d.byName[sectionName]
	if s == nil {
		return "", false
	}
	spellings := []string{name}
	if declaration := s.declaration(name); declaration != nil {
		spellings = append(spellings, declaration.spellings()...)
	}
	for _, spelling := range spellings {
		if set := s.keys[spelling][scope]; set != nil {
			return set.value, true
		}
	}
	return "", false
}

// Eval returns a key's value on a node, after scopes, inheritance, references
// and the core's defaults. A key's own @NODE wins over the node given.
func (f *File) Eval(facts Facts, node, key string) (string, error) {
	return f.newContext(facts).eval(node, key)
}

// Eval is like [File.Eval].
func (c *ClusterFile) Eval(facts Facts, node, key string) (string, error) {
	return c.newContext(facts).eval(node, key)
}

func (fc *fileContext) eval(node, key string) (string, error) {
	sectionName, name, scope := splitKey(key)
	s := fc.byName[sectionName]
	if s == nil {
		return "", fmt.Errorf("%s has no section [%s]", fc.fileName, sectionName)
	}
	if !isGroupScope(scope) {
		node = cmp.Or(scope, node)
	}
	e := fc.on(cmp.Or(node, fc.home))
	if fc.isEncapNode(scope) {
		e.node, e.inside = fc.home, scope
	} else if fc.file != nil && s.kind == resourceKind && e.encapsulated(s) {
		e = cmp.Or(append(e.inContainers(s), e)...)
	}
	var v value
	if set := s.keys[name][scope]; set != nil && scope != "" {
		v = e.expandSetting(s, set)
	} else {
		v = e.referenced(s, name)
	}
	if !v.known {
		return "", fmt.Errorf("%s does not set %s", fc.fileName, key)
	}
	return v.text, fc.found.Sorted().Err()
}
