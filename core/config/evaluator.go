package config

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// evaluator reads a file's keywords for one node.
type evaluator struct {
	*fileContext
	node string
	// inside is the one of encapnodes in which the resource at hand runs, if any.
	inside string
	// varies is set once a result may be different on another node.
	varies bool
	// types are the resources' types, as far as drivers have been found for them.
	types map[*section]*resourceType

	chain    []link
	expanded map[link]value
	// produced counts the bytes that references and inheritance have added to the text.
	produced int
	// ofCluster evaluates cluster.conf for the same node.
	ofCluster *evaluator
}

// value is a keyword after scopes, inheritance and references.
type value struct {
	text string
	at   place
	// known is false for a key that is neither set nor declared.
	known bool
	// set is false for a default.
	set bool
	// failed says that a problem has been reported, and that text means nothing.
	failed bool
	// depth is the length of the longest chain of references in the value.
	depth int
}

func (fc *fileContext) on(node string) *evaluator { return &evaluator{fileContext: fc, node: node} }

// turnTo is [fileContext.on] for a loop over nodes: it lets go of the values of the node before.
func (fc *fileContext) turnTo(node string) *evaluator {
	if fc.shared = (sharedValues{}); fc.cluster != nil {
		fc.cluster.shared = sharedValues{}
	}
	return fc.on(node)
}

// pick returns the setting of a section that holds on this node.
func (e *evaluator) pick(s *section, names []string) *setting {
	if s == nil {
		return nil
	}
	inScope := func(scope string) *setting {
		for _, name := range names {
			if set := s.keys[name][scope]; set != nil {
				return set
			}
		}
		return nil
	}
	scoped := slices.ContainsFunc(names, func(name string) bool {
		return len(s.keys[name]) > 1 || len(s.keys[name]) == 1 && s.keys[name][""] == nil
	})
	if !scoped {
		return inScope("")
	}
	e.varies = true
	if e.inside != "" {
		if set := cmp.Or(inScope(e.inside), inScope(encapScope)); set != nil {
			return set
		}
	}
	if set := inScope(e.node); set != nil && e.node != "" {
		return set
	}
	for _, scope := range nodeListKeywords {
		if set := inScope(scope); set != nil && e.belongsTo(scope) {
			return set
		}
	}
	return inScope("")
}

func (e *evaluator) belongsTo(group string) bool {
	if e.file == nil {
		return group == "nodes"
	}
	return !e.resolving && group != encapScope && slices.Contains(e.nodes(group), e.node)
}

// template returns the section of cluster.conf that a resource refers to, or nil.
func (fc *fileContext) template(s *section) *section {
	ref := s.unscoped("ref")
	if ref == "" || fc.facts.Cluster == nil {
		return nil
	}
	if found := fc.facts.Cluster.byName[templateName(s, ref)]; found != nil && found.kind == resourceKind {
		return found
	}
	return nil
}

func templateName(s *section, ref string) string {
	group, _, _ := strings.Cut(s.section, "#")
	return group + "#" + strings.TrimPrefix(strings.ToLower(ref), group+"#")
}

func (e *evaluator) declarationIn(s *section, name string) *Declaration {
	core := s.declaration(name)
	if t := e.types[s]; t != nil && core == nil {
		return t.index[name]
	}
	return core
}

// locate finds the setting that gives a key its value, through inheritance.
func (e *evaluator) locate(s *section, name string, d *Declaration) *setting {
	names, rule := []string{name}, sectionWins
	if d != nil && !strings.HasSuffix(d.Name, anyKey) {
		names, rule = d.spellings(), d.inheritance
	}
	own := e.pick(s, names)
	if s.kind != resourceKind || e.file == nil {
		return own
	}
	if own == nil {
		own = e.pick(e.template(s), names)
	}
	if rule == notInherited || own != nil && rule == sectionWins {
		return own
	}
	// A driver's keyword may share its name with one of DEFAULT that means something else.
	if clash := defaultKind.index[names[0]]; clash != nil && !clash.forDrivers && s.declaration(name) == nil {
		return nil
	}
	if fallback, has := groups[s.group].fallbacks[names[0]]; has {
		if core := defaultKind.index[fallback]; core == nil || !core.NoEffect {
			names = append(names, fallback)
		}
	}
	return cmp.Or(e.pick(e.file.defaults, names), own)
}

// placeOfKey is where a key gets its value, or where it would be set.
func (e *evaluator) placeOfKey(s *section, name string) place {
	if set := e.locate(s, name, e.declarationIn(s, name)); set != nil {
		return set.place
	}
	return place{s.file, s.line, s.section, name}
}

// lookup returns a key's text, or that of its default.
func (e *evaluator) lookup(s *section, name string) value {
	d := e.declarationIn(s, name)
	if set := e.locate(s, name, d); set != nil {
		// The resources share an inherited value, but it is written out for each in the saved instance.
		if set.section != s.section || set.file != s.file {
			if e.produced += len(set.value); e.produced > maxProduced {
				return e.refuse(value{at: set.place, known: true, set: true}, tooMuch)
			}
		}
		return e.expandSetting(s, set)
	}
	v := value{at: place{s.file, s.line, s.section, name}, known: d != nil}
	if d == nil {
		return v
	}
	if d.Name == "recovery" && e.file != nil && s == e.file.defaults && e.impliesRestart() {
		v.text = "restart"
	} else if v.text = d.Default; !isLiteral(v.text) {
		v = e.expand(link{s, d.Name, ""}, d.Default, v.at)
		v.set = false
	}
	return v
}

// read returns a declared keyword in its normal form.
func (e *evaluator) read(s *section, name string) value {
	v, d := e.lookup(s, name), e.declarationIn(s, name)
	if v.failed {
		return v
	}
	normal, err := e.shared.normalize(d, v.text)
	if err != nil {
		return e.refuse(v, err.Error()+suggestion(strings.ToLower(v.text), d.Candidates))
	}
	v.text = normal
	return v
}

// required is like read, but reports an empty value if the keyword is declared as required.
func (e *evaluator) required(s *section, name string) value {
	v := e.read(s, name)
	if v.text == "" && !v.failed && e.declarationIn(s, name).Required {
		e.found.errorf(v.at, "is required")
		v.failed = true
	}
	return v
}

// filled is like read, but gives the default for an empty value. It is for keywords of the core.
func (e *evaluator) filled(s *section, name string) value {
	v := e.read(s, name)
	if d := s.declaration(name); v.text == "" && d.Default != "" {
		v.text, _ = d.Normalize(e.expand(link{s, d.Name, "default"}, d.Default, v.at).text)
		v.set = false
	}
	return v
}

func (v value) bool() bool { return v.text == "true" }

func (v value) int() int {
	n, _ := strconv.Atoi(v.text)
	return n
}

func (v value) duration() time.Duration {
	d, _ := time.ParseDuration(v.text)
	return d
}

func (v value) list() []string {
	if v.text == "" {
		return nil
	}
	return strings.Fields(v.text)
}

func (v value) lowered() value {
	v.text = strings.ToLower(v.text)
	return v
}

// atLeast reads a whole number that has a lower bound.
func (e *evaluator) atLeast(least int, v value) int {
	if v.int() < least && !v.failed {
		e.found.errorf(v.at, "must be at least %d", least)
	}
	return max(least, v.int())
}

// positive reads a duration that cannot be zero.
func (e *evaluator) positive(v value) time.Duration {
	if v.duration() == 0 && !v.failed {
		e.found.errorf(v.at, "must be longer than 0")
	}
	return v.duration()
}

// nodesWhere returns the nodes on which a test holds. It asks only the first
// unless the answer depends on the node.
func (fc *fileContext) nodesWhere(nodes []string, test func(*evaluator) bool) []string {
	var found []string
	for i, node := range nodes {
		e := fc.turnTo(node)
		holds := test(e)
		if i == 0 && !e.varies {
			if holds {
				return slices.Clone(nodes)
			}
			return nil
		}
		if holds {
			found = append(found, node)
		}
	}
	return found
}
