package crm

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// word is one as a shell would split it, with its line.
type word struct {
	text string
	line int
}

// statement is a line with its continuations.
type statement struct {
	file  string
	words []word
	// last is the line of the word that was taken last.
	last int
	// xml is the text after the keyword of that name.
	xml string
}

// scanner cuts a text into statements.
type scanner struct {
	file, rest  string
	line, parts int
}

// next returns the next statement, which may have no words.
func (sc *scanner) next() (*statement, error) {
	s := &statement{file: sc.file, last: sc.line}
	var text strings.Builder
	var quote byte
	var begun, quoted int // the lines on which the word and its quotation began
	end := func() {
		if begun > 0 {
			s.words, begun = append(s.words, word{text.String(), begun}), 0
			text.Reset()
		}
	}
	for continued := true; continued && sc.rest != ""; sc.line++ {
		var line string
		line, sc.rest, _ = strings.Cut(sc.rest, "\n")
		if len(s.words) == 0 && begun == 0 && isRemark(line) {
			continued = false
			continue
		}
		line, continued = strings.CutSuffix(strings.TrimRight(line, " \t"), `\`)
		if fields := strings.Fields(line); s.xml != "" || len(s.words) == 0 && begun == 0 && len(fields) > 0 && fields[0] == "xml" {
			s.xml += line + "\n"
			if len(s.xml) > maxXML {
				return nil, s.errorf("this XML is longer than the limit of %d KiB; import the output of `cibadmin --query`", maxXML>>10)
			}
			continue
		}
		for i := 0; i < len(line); i++ {
			c := line[i]
			if quote == 0 && (c == ' ' || c == '\t') {
				end()
				continue
			}
			if begun == 0 {
				begun, sc.parts = sc.line, sc.parts+1
			}
			switch {
			case quote == 0 && (c == '"' || c == '\''):
				quote, quoted = c, sc.line
			case c == quote:
				quote = 0
			case c == '\\' && i+1 < len(line) && (quote == 0 || quote == '"' && (line[i+1] == '"' || line[i+1] == '\\')):
				i++
				text.WriteByte(line[i])
			default:
				text.WriteByte(c)
			}
		}
		if sc.parts > importer.MaxParts {
			return nil, s.errorf("the file has more than the limit of %d words", importer.MaxParts)
		}
	}
	if quote != 0 {
		return nil, importer.Place{File: sc.file, Line: quoted}.Errorf("a quotation mark is never closed")
	}
	end()
	return s, nil
}

// isRemark is true of a comment, and of the messages that the shell prints among its statements.
func isRemark(line string) bool {
	return strings.HasPrefix(strings.TrimSpace(line), "#") || strings.HasPrefix(line, "WARNING: ") || strings.HasPrefix(line, "INFO: ")
}

const maxXML = 256 << 10

func (s *statement) more() bool { return len(s.words) > 0 }

// peek returns the next word, or nothing.
func (s *statement) peek() string {
	if !s.more() {
		return ""
	}
	return s.words[0].text
}

func (s *statement) take() string {
	text := s.peek()
	if s.more() {
		s.last, s.words = s.words[0].line, s.words[1:]
	}
	return text
}

// skip takes the next word if it is that keyword.
func (s *statement) skip(keyword string) bool {
	is := strings.EqualFold(s.peek(), keyword)
	if is {
		s.take()
	}
	return is
}

// label takes a word that ends in a colon, as scores and ids do, and returns it without that.
func (s *statement) label() string {
	if text, is := strings.CutSuffix(s.peek(), ":"); is && !strings.ContainsAny(text, ":=") {
		s.take()
		return text
	}
	return ""
}

// option takes NAME=VALUE or $NAME=VALUE for one of the names, gives it to n as an attribute, and reports whether there was one.
func (s *statement) option(n *importer.Node, names ...string) bool {
	given, value, isPair := strings.Cut(strings.TrimPrefix(s.peek(), "$"), "=")
	for _, name := range names {
		if isPair && strings.EqualFold(given, name) {
			s.take()
			s.set(n, name, value)
			return true
		}
	}
	return false
}

func (s *statement) place() importer.Place { return importer.Place{File: s.file, Line: s.last} }

// errorf quotes no word, which might be a password.
func (s *statement) errorf(format string, args ...any) error {
	return s.place().Errorf(format, args...)
}

// add makes an element under parent, at the word that was taken last.
func (s *statement) add(parent *importer.Node, name, label string) *importer.Node {
	n := &importer.Node{Place: s.place(), Name: name, Label: label}
	if parent != nil {
		parent.Children = append(parent.Children, n)
	}
	return n
}

func (s *statement) set(n *importer.Node, name, value string) {
	if value = strings.TrimSpace(value); value == "" {
		return
	}
	if a := n.Attr(name); a != nil {
		a.Value = value
	} else {
		n.Attrs = append(n.Attrs, &importer.Attr{Place: s.place(), Name: name, Value: value})
	}
}
