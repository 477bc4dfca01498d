package importer

import (
	"fmt"
	"strconv"
	"strings"
)

// Place is a line of the input.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line,omitempty"`
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Errorf makes an error that begins with the place.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", p, oneLine(fmt.Sprintf(format, args...)))
}

// Node is an XML element, or a keyword with its block. Whatever a translation
// does not take from it ends up in the report, by [Import.ReportRest].
// The methods that read take a nil node for an empty one.
type Node struct {
	Place
	// Name is in lower case.
	Name     string
	Attrs    []*Attr
	Children []*Node
	// Label is what the report calls the node.
	Label string

	taken, settled bool
}

// Attr is an attribute, or with no name one of a keyword's arguments.
type Attr struct {
	Place
	// Name is in lower case.
	Name, Value string

	taken bool
}

// Take returns the value, and counts it as translated.
func (a *Attr) Take() string {
	a.taken = true
	return a.Value
}

// Take counts the node as translated, though not yet its attributes and children.
func (n *Node) Take() *Node {
	if n != nil {
		n.taken = true
	}
	return n
}

// Settle counts the node and all in it as dealt with.
func (n *Node) Settle() { n.taken, n.settled = true, true }

// Settled reports whether the node has been dealt with as a whole.
func (n *Node) Settled() bool { return n.settled }

// All takes the children that have one of the names, in the file's order.
func (n *Node) All(names ...string) []*Node {
	if n == nil {
		return nil
	}
	var found []*Node
	for _, child := range n.Children {
		for _, name := range names {
			if child.Name == name {
				found = append(found, child.Take())
			}
		}
	}
	return found
}

// Last takes the last child of a name, if there is one.
func (n *Node) Last(name string) *Node {
	if n != nil {
		for i := len(n.Children) - 1; i >= 0; i-- {
			if n.Children[i].Name == name {
				return n.Children[i].Take()
			}
		}
	}
	return nil
}

// Under takes the children named outer, and returns theirs that are named inner.
func (n *Node) Under(outer string, inner ...string) []*Node {
	var found []*Node
	for _, child := range n.All(outer) {
		found = append(found, child.All(inner...)...)
	}
	return found
}

// Attr finds an attribute without taking it.
func (n *Node) Attr(name string) *Attr {
	if n != nil {
		for _, a := range n.Attrs {
			if a.Name == name {
				return a
			}
		}
	}
	return nil
}

// Peek reads an attribute without taking it.
func (n *Node) Peek(name string) string {
	if a := n.Attr(name); a != nil {
		return a.Value
	}
	return ""
}

// Get takes the first of these attributes that has a value.
func (n *Node) Get(names ...string) string {
	for _, name := range names {
		if a := n.Attr(name); a != nil && a.Take() != "" {
			return a.Value
		}
	}
	return ""
}

// Lower is like Get, in lower case.
func (n *Node) Lower(names ...string) string { return strings.ToLower(n.Get(names...)) }

// Arg takes a keyword's argument, counted from 0.
func (n *Node) Arg(i int) string {
	if n == nil || i >= len(n.Attrs) {
		return ""
	}
	return n.Attrs[i].Take()
}

// Rest takes the attributes that have a value and are not taken yet.
func (n *Node) Rest() []*Attr {
	var rest []*Attr
	for _, a := range n.Attrs {
		if !a.taken && a.Take() != "" {
			rest = append(rest, a)
		}
	}
	return rest
}

// Size is about the length of the node's text, less its children's.
func (n *Node) Size() int {
	size := len(n.Name) + len(n.Children)
	for _, a := range n.Attrs {
		size += len(a.Name) + len(a.Value) + len(` =""`)
	}
	return size
}

// ReportRest notes every part of a tree that no code took. It quotes no value, which might be a password.
func (im *Import) ReportRest(n *Node) {
	switch {
	case n.settled:
		return
	case !n.taken && len(n.Children) > 0:
		im.Note(Dropped, n.Place, "%s, with all that it holds", n.Label)
		return
	case !n.taken:
		im.Note(Dropped, n.Place, "%s", n.Label)
		return
	}
	for i, a := range n.Attrs {
		switch {
		case a.taken || a.Value == "":
		case a.Name == "":
			im.Note(Dropped, a.Place, "argument %d of %s", i+1, n.Label)
		default:
			im.Note(Dropped, a.Place, "the attribute %s of %s", a.Name, n.Label)
		}
	}
	for _, child := range n.Children {
		im.ReportRest(child)
	}
}
