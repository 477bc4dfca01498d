package patroni

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// maxSize is far above any real file, and bounds the memory that the YAML library takes.
const maxSize = 1 << 20

var (
	faultForm = lazyregexp.New(`^yaml: (?:line (\d+): )?(.*)`)
	// keyForm keeps a stray line, which may be a password, out of the report.
	keyForm = lazyregexp.New(`^[A-Za-z][\w.-]{0,62}$`)
)

// parse reads YAML, and so JSON too. A key becomes a child, a scalar the one argument, and an item of a list a child without a name.
func parse(im *importer.Import, source importer.Source) *importer.Node {
	root := (&importer.Node{Place: importer.Place{File: source.Name}}).Take()
	if len(source.Data) > maxSize {
		im.Refuse(root.Place, "the file is larger than the limit of %d MiB", maxSize>>20)
		return root
	}
	text, err := source.Text()
	if err == nil {
		err = im.Proofread(source)
	}
	if err != nil {
		im.Fail(err)
		return root
	}
	var document yaml.Node
	switch err := yaml.Unmarshal(text, &document); {
	case err != nil:
		refuseSyntax(im, root.Place, string(text), err)
	case len(document.Content) == 0:
		im.Refuse(root.Place, "the file is empty")
	case document.Content[0].Kind != yaml.MappingNode:
		im.Refuse(root.Place, "this is neither a patroni.yml nor the output of `patronictl show-config`")
	default:
		fill(im, root, document.Content[0], 0)
	}
	return root
}

func refuseSyntax(im *importer.Import, at importer.Place, text string, err error) {
	cause := "it cannot be read"
	if parts := faultForm.FindStringSubmatch(err.Error()); parts != nil {
		at.Line, _ = strconv.Atoi(parts[1]) // it may name none
		cause = parts[2]
	}
	if strings.Contains(cause, "anchor") { // its name may be a password
		cause = "a value that begins with * names no anchor; put it in quotes"
	} else if strings.Contains("\n"+text, "\n\t") {
		cause += "; YAML is indented with spaces, and this file has tabs"
	}
	im.Refuse(at, "not well-formed YAML: %s", cause)
}

func fill(im *importer.Import, n *importer.Node, from *yaml.Node, depth int) {
	if depth > importer.MaxDepth {
		im.Refuse(n.Place, "values are nested deeper than the limit of %d, or refer to each other", importer.MaxDepth)
	}
	if !im.Spend(n.Place, len(from.Value)+len(n.Children)+len(n.Label)) {
		return
	}
	switch from.Kind {
	case yaml.AliasNode:
		fill(im, n, from.Alias, depth+1)
	case yaml.ScalarNode:
		if from.Tag != "!!null" && from.Value != "" {
			n.Attrs = []*importer.Attr{{Place: n.Place, Value: from.Value}}
		}
	case yaml.SequenceNode:
		for _, item := range from.Content {
			child := &importer.Node{Place: importer.Place{File: n.File, Line: item.Line}, Label: "an item of " + n.Label}
			fill(im, child, item, depth+1)
			n.Children = append(n.Children, child)
		}
	default:
		fillMapping(im, n, from, depth)
	}
	if depth > 0 && len(n.Attrs)+len(n.Children) == 0 {
		n.Settle() // nothing is lost with it
	}
}

// fillMapping puts merged keys first, since the last of a name counts.
func fillMapping(im *importer.Import, n *importer.Node, from *yaml.Node, depth int) {
	var own []*importer.Node
	for i := 0; i+1 < len(from.Content) && im.Err() == nil; i += 2 {
		key, value := from.Content[i], from.Content[i+1]
		child := &importer.Node{Place: importer.Place{File: n.File, Line: key.Line}, Name: strings.ToLower(key.Value), Label: "this line"}
		if key.Tag == "!!merge" {
			child.Label = n.Label
		} else if keyForm.MatchString(key.Value) {
			child.Label = strings.TrimPrefix(n.Label+"."+child.Name, ".")
		}
		switch fill(im, child, value, depth+1); {
		case key.Tag != "!!merge":
			own = append(own, child)
		case value.Kind == yaml.SequenceNode:
			for _, merged := range child.Children {
				n.Children = append(merged.Children, n.Children...)
			}
		default:
			n.Children = append(n.Children, child.Children...)
		}
	}
	n.Children = append(n.Children, own...)
	last := map[string]*importer.Node{}
	for _, child := range n.Children {
		if earlier := last[child.Name]; earlier != nil {
			earlier.Settle()
		}
		last[child.Name] = child
	}
}

// isTrue reads a truth value as Patroni does.
func isTrue(n *importer.Node) bool {
	switch strings.ToLower(n.Arg(0)) {
	case "true", "on", "yes", "1":
		return true
	}
	return false
}

// filled is nil for a key without a value.
func filled(n *importer.Node) *importer.Node {
	if n == nil || len(n.Attrs)+len(n.Children) == 0 {
		return nil
	}
	return n
}
