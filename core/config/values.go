package config

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// ValueUse is a resource's mention of a secret or a config value.
type ValueUse struct {
	Name     valuefile.Name
	Resource string
	// Kept is set if the resource goes on with the value that it was started with.
	Kept bool
}

// Values lists what the file's resources may mean as names of values, on any of these nodes. Only a driver
// knows which of its keywords take one, so every word that has the form counts.
func (f *File) Values(facts Facts, nodes []string) []ValueUse {
	fc := f.newContext(facts)
	var uses []ValueUse
	for _, node := range nodes {
		e := fc.on(node)
		for _, s := range f.resources {
			where := e
			if e.encapsulated(s) {
				where = cmp.Or(append(e.inContainers(s), e)...)
			}
			keywords := slices.Concat(slices.Sorted(maps.Keys(s.keys)), slices.Sorted(maps.Keys(f.defaults.keys)))
			if template := e.template(s); template != nil {
				keywords = append(keywords, slices.Sorted(maps.Keys(template.keys))...)
			}
			for _, name := range unique(keywords) {
				for _, value := range valuesIn(f.Path().Namespace(), name, where.referenced(s, name).text) {
					uses = append(uses, ValueUse{Name: value, Resource: s.section, Kept: name != registryKeyword})
				}
			}
			e.varies = e.varies || where.varies
		}
		if !e.varies {
			break
		}
	}
	return unique(uses)
}

// Values lists the secrets of fence devices, stores and probes.
func (c *ClusterFile) Values(facts Facts) []valuefile.Name {
	if c == nil {
		return nil
	}
	fc := c.newContext(facts)
	var names []valuefile.Name
	for _, node := range fc.facts.Nodes {
		e := fc.on(node.Name)
		for _, s := range slices.Concat(fc.ofKind(fenceKind), fc.ofKind(storeKind), fc.ofKind(probeKind)) {
			for name := range s.keys {
				if s.kind == probeKind && name == "command" || name == "password_file" || strings.HasPrefix(name, "secret_file.") {
					names = append(names, valuesIn(spec.RootNamespace, name, e.referenced(s, name).text)...)
				}
			}
		}
		if !e.varies {
			break
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// registryKeyword names an object, whose key is implied.
const registryKeyword = "registry_creds"

func valuesIn(namespace, keyword, text string) (names []valuefile.Name) {
	kind := valuefile.Secret
	switch keyword {
	case "comment", "environment", "image":
		return nil
	case "configs_environment":
		kind = valuefile.Config
	case registryKeyword:
		text = path.Join(text, "config.json")
	}
	for word := range strings.FieldsFuncSeq(text, func(c rune) bool { return c <= ' ' || strings.ContainsRune(`=,:"'`, c) }) {
		file, _ := kind.Path(namespace, word)
		if name, valid := valuefile.NameOf(file); valid {
			names = append(names, name)
		}
	}
	return names
}

// secretFile returns the path that a keyword of cluster.conf gives, or that its secret's name stands for.
func (e *evaluator) secretFile(v value) string {
	file, valid := valuefile.Secret.Path(spec.RootNamespace, v.text)
	switch {
	case v.failed:
	case !valid:
		e.found.errorf(v.at, "must be the absolute path of a file, or name a secret as OBJECT/KEY")
	case file != v.text && e.facts.HasOldMembers:
		e.found.errorf(v.at, "must be the absolute path of a file until every node is upgraded; write %s", file)
	}
	return file
}
