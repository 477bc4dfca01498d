package importer

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const maxAttributes = 256

var (
	attributeText = lazyregexp.New(`[^\s=<]+\s*=\s*(?:"[^"]*"|'[^']*')`)
	blanks        = strings.NewReplacer("\n", " ", "\t", " ")
)

type xmlReader struct {
	file string
	// text is what the decoder's offsets count in.
	text []byte
	// marked is set if the text began with a byte order mark, which overrules the XML declaration's encoding.
	marked  bool
	decoder *xml.Decoder
	open    []*Node
	root    *Node
	parts   int
}

// ParseXML reads a document into a tree. Only the root counts as translated so far.
func ParseXML(source Source) (*Node, error) {
	text, err := source.Text()
	if err != nil {
		return nil, err
	}
	r := &xmlReader{file: source.Name, text: text, decoder: xml.NewDecoder(bytes.NewReader(text))}
	r.decoder.CharsetReader, r.marked = r.recode, len(source.Data) > 0 && source.Data[0] >= utf8.RuneSelf
	for {
		line, _ := r.decoder.InputPos()
		at, from := Place{r.file, line}, r.decoder.InputOffset()
		// RawToken does not match tags. Doing that here lets an error name the line on which the element began.
		token, err := r.decoder.RawToken()
		switch {
		case errors.Is(err, io.EOF):
			return r.finish(at)
		case err != nil:
			return nil, r.explain(err, at, r.text[from:])
		}
		if err := r.take(token, at, r.text[from:r.decoder.InputOffset()]); err != nil {
			return nil, err
		}
	}
}

func (r *xmlReader) recode(label string, rest io.Reader) (io.Reader, error) {
	encoding, name := charset.Lookup(label)
	switch {
	case encoding == nil:
		return nil, errors.New("it is not known; save the file as UTF-8")
	case r.marked, strings.HasPrefix(name, "utf-16"): // UTF-16 would not have been read this far
		return rest, nil
	}
	done := r.decoder.InputOffset()
	decoded, err := encoding.NewDecoder().Bytes(r.text[done:])
	r.text = append(r.text[:done:done], decoded...)
	return bytes.NewReader(decoded), err
}

func (r *xmlReader) explain(err error, began Place, rest []byte) error {
	syntax, ok := errors.AsType[*xml.SyntaxError](err)
	if !ok {
		return began.Errorf("%s", strings.TrimPrefix(err.Error(), "xml: "))
	}
	at, cause := Place{r.file, syntax.Line}, syntax.Msg
	switch {
	case strings.Contains(cause, "entity"):
		// The decoder quotes what follows the &, which may be part of a password.
		cause = "an & begins no known entity; write &amp;"
	case strings.Contains(cause, "UTF-8") && !utf8.Valid(rest):
		cause = "the text is not UTF-8; save it so, or name its encoding in the <?xml?> line"
	case bytes.HasPrefix(rest, []byte("<!--")) && !bytes.Contains(rest, []byte("-->")):
		at, cause = began, "this comment is never closed with -->"
	case began.Line != at.Line:
		cause += fmt.Sprintf(", in what begins on line %d", began.Line)
	}
	return at.Errorf("not well-formed XML: %s", cause)
}

func (r *xmlReader) take(token xml.Token, at Place, raw []byte) error {
	switch token := token.(type) {
	case xml.StartElement:
		return r.start(token, at, raw)
	case xml.EndElement:
		name := strings.ToLower(token.Name.Local)
		if len(r.open) == 0 {
			return at.Errorf("not well-formed XML: </%s> closes nothing", name)
		}
		if last := r.open[len(r.open)-1]; last.Name != name {
			return at.Errorf("not well-formed XML: </%s> comes while the <%s> of line %d is open", name, last.Name, last.Line)
		}
		r.open = r.open[:len(r.open)-1]
	case xml.CharData:
		words := bytes.TrimLeft(token, " \t\n")
		at.Line += bytes.Count(token[:len(token)-len(words)], []byte("\n"))
		switch {
		case len(bytes.TrimSpace(words)) == 0:
		case len(r.open) == 0:
			return at.Errorf("not well-formed XML: there is text outside any element")
		default:
			return r.add(&Node{Place: at, Name: "#text", Label: "the text in " + r.open[len(r.open)-1].Label})
		}
	case xml.Directive:
		if bytes.Contains(token, []byte("<!ENTITY")) {
			return at.Errorf("entities are not expanded; replace them first, as `xmllint --noent --dropdtd` does")
		}
	}
	return nil
}

func (r *xmlReader) start(element xml.StartElement, at Place, raw []byte) error {
	n := &Node{Place: at, Name: strings.ToLower(element.Name.Local)}
	switch {
	case len(r.open) == MaxDepth:
		return at.Errorf("elements are nested deeper than the limit of %d", MaxDepth)
	case len(element.Attr) > maxAttributes:
		return at.Errorf("<%s> has more than the limit of %d attributes", n.Name, maxAttributes)
	case len(r.open) == 0 && r.root != nil:
		return at.Errorf("not well-formed XML: <%s> follows the end of the outermost element, <%s>", n.Name, r.root.Name)
	}
	var spans [][]int
	if bytes.ContainsAny(raw, "\n\t") {
		spans = attributeText.Compiled().FindAllIndex(raw, -1)
	}
	counted := 0
	for i, attribute := range element.Attr {
		a := &Attr{Place: at, Name: strings.ToLower(attribute.Name.Local), Value: attribute.Value}
		if i < len(spans) {
			at.Line += bytes.Count(raw[counted:spans[i][0]], []byte("\n"))
			a.Place, counted = at, spans[i][0]
			if !bytes.Contains(raw[spans[i][0]:spans[i][1]], []byte("&#")) {
				a.Value = blanks.Replace(a.Value) // as XML prescribes, and the decoder omits
			}
		}
		if n.Attr(a.Name) != nil {
			return a.Errorf("not well-formed XML: <%s> has the attribute %s twice", n.Name, a.Name)
		}
		a.Value = strings.TrimSpace(a.Value)
		n.Attrs = append(n.Attrs, a)
	}
	n.Label = "<" + n.Name + ">"
	if key := cmp.Or(n.Peek("name"), n.Peek("ref"), n.Peek("address"), n.Peek("uname"), n.Peek("id")); key != "" {
		n.Label = fmt.Sprintf("<%s> %.80q", n.Name, key)
	}
	err := r.add(n)
	r.open = append(r.open, n)
	return err
}

func (r *xmlReader) add(n *Node) error {
	if r.parts += 1 + len(n.Attrs); r.parts > MaxParts {
		return n.Errorf("the file has more than the limit of %d elements and attributes", MaxParts)
	}
	if len(r.open) == 0 {
		r.root = n.Take()
	} else {
		parent := r.open[len(r.open)-1]
		parent.Children = append(parent.Children, n)
	}
	return nil
}

func (r *xmlReader) finish(at Place) (*Node, error) {
	switch {
	case len(r.open) > 0:
		last := r.open[len(r.open)-1]
		return nil, at.Errorf("not well-formed XML: the file ends while the <%s> of line %d is open", last.Name, last.Line)
	case r.root == nil:
		return nil, Place{File: r.file}.Errorf("the file is empty: it holds no XML element")
	}
	return r.root, nil
}
