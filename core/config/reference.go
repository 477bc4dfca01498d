package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/holdfast-ha/holdfast/core/config/arithmetic"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	maxReferenceDepth  = 32
	maxReferenceLength = 256
	maxValueSize       = ini.MaxSize
	// maxProduced bounds all the values of one file on one node.
	maxProduced = 16 * maxValueSize
	tooMuch     = "references and inherited values expand to more than the limit of 256 KiB a value or 4 MiB a file"

	configDir       = "/etc/holdfast"
	defaultStateDir = "/var/lib/holdfast"
)

// link is a key being expanded for a section, which may have inherited it.
type link struct {
	section     *section
	name, scope string
}

func (l link) String() string {
	if l.section.kind == defaultKind {
		return l.name
	}
	return l.section.section + "." + l.name
}

func isLiteral(text string) bool {
	return !strings.Contains(text, "{") && !strings.Contains(text, "$(")
}

func (e *evaluator) expandSetting(s *section, set *setting) value {
	return e.expand(link{s, set.name, set.scope}, set.value, set.place)
}

// expand replaces the references in a key's text, and then its arithmetic.
func (e *evaluator) expand(key link, text string, at place) value {
	v := value{text: text, at: at, known: true, set: true}
	if isLiteral(text) {
		return v
	}
	if done, has := e.expanded[key]; has && done.at == at {
		return done
	}
	if i := slices.Index(e.chain, key); i >= 0 {
		var names []string
		for _, l := range e.chain[i:] {
			names = append(names, l.String())
		}
		return e.refuse(v, "references form a loop: "+strings.Join(names, " -> ")+" -> "+key.String())
	}
	tooDeep := "references are nested more than " + strconv.Itoa(maxReferenceDepth) + " deep"
	if len(e.chain) > maxReferenceDepth {
		return e.refuse(v, tooDeep)
	}
	e.chain = append(e.chain, key)
	v = e.substitute(key.section, v)
	e.chain = e.chain[:len(e.chain)-1]
	if v.depth > maxReferenceDepth && !v.failed {
		v = e.refuse(v, tooDeep)
	}
	var err error
	if v.text, err = arithmetic.Expand(v.text); err != nil {
		v = e.refuse(v, err.Error())
	}
	if e.expanded == nil {
		e.expanded = map[link]value{}
	}
	v.text = e.shared.text(v.text)
	e.expanded[key] = v
	return v
}

func (e *evaluator) refuse(v value, message string) value {
	e.found.add(v.at, false, message)
	v.text, v.failed = "", true
	return v
}

// substitute works from the innermost braces out, as in {env.{short_nodename}}.
func (e *evaluator) substitute(s *section, v value) value {
	out := make([]byte, 0, len(v.text)+maxReferenceLength)
	var opened []int
	for i := range len(v.text) {
		c := v.text[i]
		if out = append(out, c); c == '{' {
			opened = append(opened, len(out)-1)
		}
		if c != '}' || len(opened) == 0 {
			continue
		}
		start := opened[len(opened)-1]
		if opened = opened[:len(opened)-1]; len(out)-start > maxReferenceLength {
			continue
		}
		target := e.resolve(s, string(out[start+1:len(out)-1]), v.at)
		if target.failed {
			v.text, v.failed = "", true
			return v
		}
		if !target.known {
			continue
		}
		out, v.depth = append(out[:start], target.text...), max(v.depth, target.depth+1)
		if len(out) > maxValueSize || e.produced > maxProduced {
			return e.refuse(v, tooMuch)
		}
	}
	v.text = string(out)
	return v
}

var (
	referenceForm = lazyregexp.New(`^(?:([a-z]+):)?(#)?([\pL_][\pL\pN_.#:/-]*)(?:\[(-?\d{1,9})\])?$`)
	modifiers     = map[string]func(string) string{
		"":           func(text string) string { return text },
		"upper":      strings.ToUpper,
		"lower":      strings.ToLower,
		"title":      func(text string) string { return cases.Title(language.Und).String(text) },
		"capitalize": capitalize,
		"swapcase":   func(text string) string { return strings.Map(swapCase, text) },
	}
)

func capitalize(text string) string {
	runes := []rune(strings.ToLower(text))
	if len(runes) > 0 {
		runes[0] = unicode.ToUpper(runes[0])
	}
	return string(runes)
}

func swapCase(r rune) rune {
	if unicode.IsUpper(r) {
		return unicode.ToLower(r)
	}
	return unicode.ToUpper(r)
}

// resolve reads what stands between two braces.
func (e *evaluator) resolve(s *section, reference string, at place) value {
	form := referenceForm.FindStringSubmatch(reference)
	if form == nil || modifiers[form[1]] == nil {
		return value{}
	}
	modify, count, name, index := modifiers[form[1]], form[2] != "", form[3], form[4]
	v := e.target(s, name, at)
	if v.at = at; !v.known || v.failed {
		return v
	}
	if e.produced += len(v.text); e.produced > maxProduced {
		return v
	}
	if index != "" {
		words := strings.Fields(v.text)
		i, _ := strconv.Atoi(index)
		if i < 0 {
			i += len(words)
		}
		switch {
		case i >= 0 && i < len(words):
			v.text = words[i]
		case e.offline && (name == "clusternodes" || isGroupScope(name)):
			v.text = standInNode
		default:
			return e.refuse(v, "{"+reference+"} is out of range: the list has "+strconv.Itoa(len(words))+" elements, counted from 0")
		}
	}
	if count {
		v.text = strconv.Itoa(len(strings.Fields(v.text)))
	}
	v.text = modify(v.text)
	return v
}

// target finds what a reference names. A bare name counts only in lower case,
// so that a shell's ${PATH} and ${USER} are left alone.
func (e *evaluator) target(s *section, name string, at place) value {
	if !strings.ContainsAny(name, ".#") {
		if text, known := e.builtIn(s, name); known {
			return value{text: text, known: true}
		}
		v := e.referenced(s, name)
		if !v.set && !v.failed && e.file != nil && s.kind != defaultKind {
			if inDefault := e.referenced(e.file.defaults, name); inDefault.set || !v.known {
				return inDefault
			}
		}
		return v
	}
	name = strings.ToLower(name)
	if strings.HasPrefix(name, "client#") && !strings.HasSuffix(name, ".target") && !strings.HasSuffix(name, ".options") {
		return e.client(name, at)
	}
	sectionName, key, _ := splitKey(name)
	var v value
	switch label, isLabel := strings.CutPrefix(name, "node.labels."); {
	case isLabel:
		v = e.nodeLabel(label)
	case e.byName[sectionName] != nil:
		v = e.referenced(e.byName[sectionName], key)
	case sectionName == "node" || sectionName == "cluster" || strings.HasPrefix(name, "client#"):
		v = e.fromCluster(sectionName, key)
	case sectionName != "env" && sectionName != "labels" && !strings.Contains(sectionName, "#"):
		return v
	}
	switch {
	case v.known:
	case strings.HasSuffix(key, "_devs"):
		return e.refuse(value{at: at}, "{"+name+"} would be known only once that resource is up; write the device's path")
	default:
		e.found.warnf(at, "{%s} names nothing, so it stays as it is written", name)
	}
	return v
}

// nodeLabel stays with this evaluator's chain of references, so that a loop through a label shows.
func (e *evaluator) nodeLabel(key string) value {
	e.varies = true
	node, _ := e.member(e.node, 1)
	if text, has := node.label(key); has {
		return value{text: text, known: true}
	}
	return e.fromCluster("labels", key)
}

// referenced is like lookup, but resolves node lists, and fills in id, env and the cluster's name from the facts.
func (e *evaluator) referenced(s *section, name string) value {
	switch {
	case s.kind == defaultKind && isGroupScope(name):
		list := e.nodeList(name, e)
		return value{text: strings.Join(list.names, " "), known: true, failed: list.failed}
	case s.kind == defaultKind && name == "id":
		v := e.lookup(s, name)
		v.text = cmp.Or(v.text, e.file.source.ID)
		return v
	case s.kind == defaultKind && name == "env":
		if v := e.lookup(s, name); v.text != "" || v.failed {
			return v
		}
		return e.fromCluster("node", "env")
	case s.kind == clusterKind && name == "name":
		return value{text: e.clusterName(), known: true}
	}
	return e.lookup(s, name)
}

// fromCluster reads a key of cluster.conf for this node.
func (e *evaluator) fromCluster(sectionName, key string) value {
	cluster := e.clusterContext()
	s := cluster.byName[sectionName]
	switch {
	case s == nil:
		return value{}
	case e.file == nil:
		return e.referenced(s, key)
	}
	return inCluster(e, func(there *evaluator) value { return there.referenced(s, key) })
}

// inCluster evaluates something of cluster.conf for e's node, and makes its problems e's.
func inCluster[T any](e *evaluator, evaluate func(*evaluator) T) T {
	if e.ofCluster == nil {
		e.ofCluster = e.clusterContext().on(e.node)
	}
	there := e.ofCluster
	result := evaluate(there)
	e.varies = e.varies || there.varies
	e.found, there.found = append(e.found, there.found...), nil
	return result
}

func (e *evaluator) client(name string, at place) value {
	target, options := e.fromCluster(name, "target"), e.fromCluster(name, "options")
	switch {
	case !target.known && e.clusterUnknown():
		e.found.warnf(at, "{%s} cannot be checked without %s", name, spec.ClusterFileName)
		return value{text: strings.TrimPrefix(name, "client#") + ".invalid(ro)", known: true}
	case !target.known:
		return e.refuse(value{at: at}, spec.ClusterFileName+" has no ["+name+"]"+suggestion(name, e.facts.Cluster.sectionNames()))
	case options.text != "":
		target.text += "(" + options.text + ")"
	}
	target.failed = target.failed || options.failed
	return target
}

func (fc *fileContext) clusterName() string {
	return cmp.Or(strings.ToLower(fc.clusterContext().byName["cluster"].unscoped("name")), fc.facts.ClusterName, "default")
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

func (e *evaluator) builtIn(s *section, name string) (string, bool) {
	stateDir := cmp.Or(e.facts.StateDir, defaultStateDir)
	switch name {
	case "nodename":
		e.varies = true
		return cmp.Or(e.inside, e.node), true
	case "short_nodename":
		e.varies = true
		return firstLabel(cmp.Or(e.inside, e.node)), true
	case "clustername":
		return e.clusterName(), true
	case "clusterid":
		return e.facts.ClusterID, true
	case "clusternodes":
		return strings.Join(e.allNodes(), " "), true
	case "dns", "dnsnodes":
		return "", true
	case "etc":
		return configDir, true
	case "var":
		return stateDir, true
	case "rid":
		return s.section, s.index != ""
	case "rgroup":
		return s.group, s.index != ""
	case "rindex":
		return s.index, s.index != ""
	}
	if e.file == nil {
		return "", false
	}
	path := e.file.Path()
	switch name {
	case "name", "svcname":
		return path.Name(), true
	case "short_name", "short_svcname":
		return firstLabel(path.Name()), true
	case "namespace":
		return path.Namespace(), true
	case "kind":
		return spec.ServiceKind, true
	case "path", "svcpath":
		return string(path), true
	case "id":
		return e.referenced(e.file.defaults, "id").text, true
	case "domain":
		return path.Namespace() + "." + spec.ServiceKind + "." + e.clusterName(), true
	case "fqdn":
		return path.Name() + "." + path.Namespace() + "." + spec.ServiceKind + "." + e.clusterName(), true
	case "private_var":
		return filepath.Join(stateDir, "var", path.Flat()), true
	case "initd":
		if path.Namespace() != spec.RootNamespace {
			return filepath.Join(configDir, "namespaces", string(path)+".d"), true
		}
		return filepath.Join(configDir, string(path)+".d"), true
	}
	return "", false
}
