// Package crm reads the language of the crm shell, as `crm configure show` prints it, into the elements of a CIB.
package crm

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

type parser struct {
	// sections are the children of <configuration>, by name.
	sections      map[string]*importer.Node
	configuration *importer.Node
	// references stand in groups and clones for resources that may be defined later.
	references []*importer.Node
	// monitors are the operations that statements of that name add.
	monitors []*importer.Node
}

// colour is in the shell's warnings even when its output is a file.
var colour = lazyregexp.New(`\x1b\[[0-9;]*m`)

// Parse returns the <configuration> that a text describes.
func Parse(file, text string) (*importer.Node, error) {
	root := &importer.Node{Place: importer.Place{File: file, Line: 1}, Name: "configuration", Label: "the configuration"}
	p := &parser{sections: map[string]*importer.Node{}, configuration: root.Take()}
	for sc := (&scanner{file: file, rest: colour.ReplaceAllString(text, ""), line: 1}); sc.rest != ""; {
		s, err := sc.next()
		if err == nil {
			err = p.read(s)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(root.Children) == 0 {
		return nil, importer.Place{File: file}.Errorf("the file holds no statement; save the configuration with `crm configure show`")
	}
	return root, p.link()
}

func (p *parser) section(s *statement, name string) *importer.Node {
	if p.sections[name] == nil {
		p.sections[name] = s.add(p.configuration, name, "the "+name)
	}
	return p.sections[name]
}

func (p *parser) read(s *statement) error {
	if s.xml != "" {
		return p.readXML(s)
	}
	// A file that is meant for the shell has commands around its statements.
	s.skip("crm")
	s.skip("configure")
	var err error
	switch keyword := strings.ToLower(s.take()); keyword {
	case "", "commit", "verify":
	case "node":
		err = p.readNode(s)
	case "primitive", "rsc_template", "group", "clone", "ms", "master", "bundle":
		err = p.readResource(s, keyword)
	case "location", "colocation", "collocation", "order", "rsc_ticket":
		err = p.readConstraint(s, keyword)
	case "property":
		err = s.readSet(s.add(p.section(s, "crm_config"), "cluster_property_set", keyword), "cib-bootstrap-options", true)
	case "rsc_defaults", "op_defaults":
		err = s.readSet(s.add(p.section(s, keyword), "meta_attributes", keyword), strings.Replace(keyword, "_defaults", "-options", 1), true)
	case "fencing_topology", "fencing-topology":
		p.readLevels(s)
	case "monitor":
		p.readMonitor(s)
	case "tag":
		tag := s.named(p.section(s, "tags"), "tag", keyword, strings.TrimSuffix(s.take(), ":"))
		for s.more() {
			s.set(s.add(tag, "obj_ref", tag.Label), "id", s.take())
		}
	case "alert", "role", "user", "acl_target", "acl_group":
		n := s.add(p.configuration, keyword, "")
		s.set(n, "name", s.take())
		n.Label, s.words = fmt.Sprintf("%s %.80q", keyword, n.Peek("name")), nil
	default:
		return s.errorf("this is neither XML nor a statement of `crm configure show`, such as primitive or group; " +
			`if it continues the line before, that must end in \`)
	}
	if err == nil && s.more() {
		s.take()
		return s.errorf("a word on this line does not belong in its statement; values with blanks need quotation marks")
	}
	return err
}

// named adds an element that has an id.
func (s *statement) named(parent *importer.Node, name, keyword, id string) *importer.Node {
	n := s.add(parent, name, fmt.Sprintf("%s %.80q", keyword, id))
	s.set(n, "id", id)
	return n
}

func (p *parser) readNode(s *statement) error {
	n := s.add(p.section(s, "nodes"), "node", "")
	if !s.option(n, "id") {
		s.set(n, "id", s.label())
	}
	name, kind, _ := strings.Cut(s.take(), ":")
	if name == "" {
		return s.errorf("node lacks its name")
	}
	n.Label = fmt.Sprintf("node %.80q", name)
	s.set(n, "uname", name)
	s.set(n, "type", kind)
	s.option(n, "description")
	return s.readBody(n, "attributes")
}

// readLevels takes `TARGET: DEVICES...`, in which each word of devices is a level.
func (p *parser) readLevels(s *statement) {
	var target [][2]string
	for index := 1; s.more(); {
		text := s.take()
		attribute, isAttribute := strings.CutPrefix(text, "attr:")
		pattern, isPattern := strings.CutPrefix(text, "pattern:")
		node, isNode := strings.CutSuffix(text, ":")
		switch {
		case isAttribute:
			name, value, _ := strings.Cut(strings.TrimSuffix(attribute, ":"), "=")
			target, index = [][2]string{{"target-attribute", name}, {"target-value", value}}, 1
		case isPattern:
			target, index = [][2]string{{"target-pattern", strings.TrimSuffix(pattern, ":")}}, 1
		case isNode:
			target, index = [][2]string{{"target", node}}, 1
		default:
			level := s.add(p.section(s, "fencing-topology"), "fencing-level", fmt.Sprintf("the fencing level %.80q", text))
			s.set(level, "devices", text)
			s.set(level, "index", strconv.Itoa(index))
			if index++; target == nil {
				s.set(level, "target-pattern", ".")
			}
			for _, a := range target {
				s.set(level, a[0], a[1])
			}
		}
	}
}

var xmlSections = map[string]string{
	"node": "nodes", "cluster_property_set": "crm_config", "tag": "tags", "rsc_location": "constraints", "rsc_colocation": "constraints",
	"rsc_order": "constraints", "rsc_ticket": "constraints", "primitive": "resources", "template": "resources", "group": "resources",
	"clone": "resources", "master": "resources", "bundle": "resources",
}

// readXML takes an element that the shell has no words for.
func (p *parser) readXML(s *statement) error {
	text := strings.TrimPrefix(strings.TrimSpace(s.xml), "xml")
	n, err := importer.ParseXML(importer.Source{Name: s.file, Data: []byte(text)})
	if err != nil {
		// Only now is it worth the blank lines by which the error names the file's own line.
		_, err = importer.ParseXML(importer.Source{Name: s.file, Data: []byte(strings.Repeat("\n", s.last-1) + text)})
		return cmp.Or(err, s.errorf("not well-formed XML"))
	}
	if n = lowered(n, s.last-1); n.Name == "meta_attributes" {
		return n.Errorf("the shell does not say whether these are defaults of resources or of operations; " +
			"import the output of `cibadmin --query`")
	}
	parent := p.configuration
	if section := xmlSections[n.Name]; section != "" {
		parent = p.section(s, section)
	}
	parent.Children = append(parent.Children, n)
	return nil
}

// lowered is a copy that lies so many lines further down, and of which nothing is taken yet.
func lowered(n *importer.Node, lines int) *importer.Node {
	moved := &importer.Node{Place: n.Place, Name: n.Name, Attrs: n.Attrs, Label: n.Label}
	moved.Line += lines
	for _, a := range n.Attrs {
		a.Line += lines
	}
	for _, child := range n.Children {
		moved.Children = append(moved.Children, lowered(child, lines))
	}
	return moved
}

// link puts each resource into the group or clone that names it.
func (p *parser) link() error {
	resources := p.sections["resources"]
	if resources == nil {
		resources = &importer.Node{}
	}
	byID := map[string]*importer.Node{}
	for _, n := range resources.Children {
		if other := byID[n.Peek("id")]; other != nil {
			return n.Errorf("the id %.80q is also that of line %d", n.Peek("id"), other.Line)
		}
		byID[n.Peek("id")] = n
	}
	for _, monitor := range p.monitors {
		primitive := byID[monitor.Label]
		if primitive == nil {
			return monitor.Errorf("there is no resource %.80q", monitor.Label)
		}
		primitive.Children = append(primitive.Children, monitor)
	}
	inner := map[*importer.Node]bool{}
	for _, reference := range p.references {
		switch n := byID[reference.Label]; {
		case n == nil:
			return reference.Errorf("there is no resource %.80q; give the whole output of `crm configure show`", reference.Label)
		case n.Name != "primitive" && n.Name != reference.Name:
			return reference.Errorf("%s cannot be a part of this", n.Label)
		case inner[n]:
			return reference.Errorf("%s is a part of another resource already", n.Label)
		default:
			inner[n], *reference = true, *n
		}
	}
	resources.Children = slices.DeleteFunc(resources.Children, func(n *importer.Node) bool { return inner[n] })
	aimReferences(p.configuration, byID)
	return nil
}

// aimReferences turns `$id-ref=RESOURCE` into the id of that resource's element of the same kind.
func aimReferences(n *importer.Node, resources map[string]*importer.Node) {
	if ref := n.Attr("id-ref"); ref != nil && resources[ref.Value] != nil {
		owner := resources[ref.Value]
		if i := slices.IndexFunc(owner.Children, func(child *importer.Node) bool { return child.Name == n.Name }); i >= 0 {
			ref.Value = cmp.Or(owner.Children[i].Peek("id"), ref.Value)
		}
	}
	for _, child := range n.Children {
		aimReferences(child, resources)
	}
}
