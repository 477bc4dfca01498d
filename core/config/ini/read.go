// Package ini reads and edits OpenSVC's INI dialect, and knows each entry's line.
package ini

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-ha/holdfast/core/config/stray"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	// MaxSize is the limit on a file, in bytes.
	MaxSize = 256 << 10
	// Default is the one section name that is not in lower case.
	Default = "DEFAULT"

	byteOrderMark = "\ufeff"
	tripleQuote   = `"""`
)

// Document is a file's headers and entries, in order and with repeats.
type Document struct {
	Headers []Header
	Entries []Entry
}

// Header is a line that opens a section.
type Header struct {
	Name string
	Line int
}

// Entry is one key with its value.
type Entry struct {
	Section string
	// Key is in lower case and includes any @scope.
	Key   string
	Value string
	Line  int
	// Folded are the value's further lines that could pass for entries.
	Folded []Folded
	// Protected is set for a value between triple quotes or backticks.
	Protected bool

	lastLine int
	// lead and comment are what stands before and after the value.
	lead, comment string
}

// Folded is a continuation line that begins like an entry.
type Folded struct {
	Key  string
	Line int
	// Spaced is set for `key = value`, which a word of a command or a list is not.
	Spaced bool
}

// Problem is a fault in the text. It never quotes a value.
type Problem struct {
	Line                  int
	Section, Key, Message string
	Warning               bool
	// Tolerable is set if the text can be read all the same.
	Tolerable bool
}

var (
	keyForm = lazyregexp.New(`^[\pL\pN_][\pL\pN_./-]*(@[\pL\pN_.-]+)?$`)
	// A value's line may begin with a bracket too, as in `[ -f x ]` or `[::1]`.
	certainHeader = lazyregexp.New(`(?i)^\[\s*(default|env|labels|node|cluster|[a-z]+\s*#[^\]]+)\s*\]\s*([#;].*)?$`)
)

type reader struct {
	Document
	lines []string
	// line counts the lines taken, so it is the current one's number.
	line     int
	section  string
	problems []Problem
}

// Read takes in as much as it can. The document is nil if the text is not text at all.
func Read(text string) (*Document, []Problem) {
	if problem := checkEncoding(text); problem != nil {
		return nil, []Problem{*problem}
	}
	r := reader{section: Default}
	if line, found := stray.EndsInCtrlZ(text); found {
		r.problems = []Problem{{Line: line, Message: stray.CtrlZ, Tolerable: true}}
		text = strings.TrimRight(strings.TrimRightFunc(text, unicode.IsSpace), "\x1a")
	}
	r.lines = strings.Split(strings.TrimPrefix(text, byteOrderMark), "\n")
	for r.more() {
		raw := r.take()
		switch line := strings.TrimSpace(raw); {
		case line == "" || isComment(line):
		case line[0] == '[':
			r.readHeader(line)
		default:
			r.readEntry(raw)
		}
	}
	return &r.Document, r.problems
}

func checkEncoding(text string) *Problem {
	switch {
	case len(text) > MaxSize:
		return &Problem{Message: fmt.Sprintf("the file is larger than the limit of %d KiB", MaxSize>>10)}
	case strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff"):
		return &Problem{Message: "the file is in UTF-16; save it as UTF-8"}
	}
	number := 0
	for line := range strings.Lines(text) {
		number++
		switch {
		case strings.Contains(line, "\x00"):
			return &Problem{Line: number, Message: "the file holds NUL bytes, so it is binary or UTF-16; save it as UTF-8 text"}
		case !utf8.ValidString(line):
			return &Problem{Line: number, Message: "this line is not UTF-8; save the file as UTF-8"}
		case strings.Contains(strings.TrimSpace(line), "\r"):
			return &Problem{Line: number, Message: "lines end in a bare carriage return; save the file with LF or CRLF line ends"}
		}
	}
	return nil
}

func (r *reader) more() bool { return r.line < len(r.lines) }

func (r *reader) take() string {
	r.line++
	return strings.TrimRight(r.lines[r.line-1], "\r")
}

func (r *reader) fail(line int, key, message string) {
	r.problems = append(r.problems, Problem{Line: line, Section: r.section, Key: key, Message: message})
}

// failLine is for a line that makes no sense, perhaps for what was pasted into it.
func (r *reader) failLine(text, message string) {
	r.fail(r.line, "", cmp.Or(stray.Find(text).Message, message))
}

func isComment(trimmed string) bool { return trimmed != "" && (trimmed[0] == '#' || trimmed[0] == ';') }

func onlyComment(rest string) bool {
	rest = strings.TrimSpace(rest)
	return rest == "" || isComment(rest)
}

// SectionName gives the one spelling of a section's name.
func SectionName(written string) string {
	name := strings.ToLower(strings.Join(strings.Fields(written), ""))
	if name == "default" {
		return Default
	}
	return name
}

// keyName gives the one spelling of a key, and whether it can be one.
func keyName(written string) (string, bool) {
	name, scope, scoped := strings.Cut(strings.ToLower(written), "@")
	if name = strings.TrimSpace(name); scoped {
		name += "@" + strings.TrimSpace(scope)
	}
	return name, keyForm.MatchString(name)
}

func (r *reader) readHeader(line string) {
	name, rest, closed := strings.Cut(line[1:], "]")
	r.section = SectionName(name)
	r.Headers = append(r.Headers, Header{Name: r.section, Line: r.line})
	switch {
	case !closed:
		r.fail(r.line, "", "the section's name lacks its closing ]")
	case !onlyComment(rest):
		r.fail(r.line, "", "only a comment may follow a section's name")
	}
}

func (r *reader) readEntry(raw string) {
	separator := strings.IndexAny(raw, "=:")
	if separator < 0 {
		r.failLine(raw, "expected KEYWORD = VALUE; indent the line if it continues a value")
		return
	}
	key, valid := keyName(raw[:separator])
	if !valid {
		r.failLine(strings.TrimSpace(raw[:separator]),
			"what stands before the first '=' or ':' is not a keyword; indent the line if it continues a value")
		return
	}
	rest := strings.TrimLeftFunc(raw[separator+1:], unicode.IsSpace)
	entry := Entry{Section: r.section, Key: key, Line: r.line, lead: raw[:len(raw)-len(rest)]}
	if entry.Protected = r.readProtected(&entry, rest); !entry.Protected {
		r.readPlain(&entry, rest)
		r.readContinuation(&entry, indentOf(raw))
	}
	entry.lastLine = r.line
	r.Entries = append(r.Entries, entry)
}

// readProtected reads a value between triple quotes or backticks, if it is one.
func (r *reader) readProtected(entry *Entry, rest string) bool {
	quote := tripleQuote
	if !strings.HasPrefix(rest, quote) {
		if quote = "`"; !strings.HasPrefix(rest, quote) {
			return false
		}
	}
	var value strings.Builder
	for rest = rest[len(quote):]; ; rest = r.take() {
		if end := strings.Index(rest, quote); end >= 0 {
			// In """say "hi"""" the value's own quote comes first.
			for quote == tripleQuote && strings.HasPrefix(rest[end+1:], quote) {
				end++
			}
			after := rest[end+len(quote):]
			if !onlyComment(after) || strings.HasPrefix(after, ";") {
				if r.line == entry.Line {
					return false // such as `hostname`.log
				}
				r.fail(r.line, entry.Key, "only a comment may follow the closing "+quote)
			}
			entry.Value, entry.comment = value.String()+rest[:end], after
			return true
		}
		if !r.more() {
			r.fail(entry.Line, entry.Key, "the value opens with "+quote+", which is never closed")
			return true
		}
		value.WriteString(rest + "\n")
	}
}

func (r *reader) readPlain(entry *Entry, rest string) {
	var joined strings.Builder
	rest = strings.TrimSpace(rest)
	for strings.HasSuffix(rest, `\`) && commentStart(rest) == len(rest) && r.more() {
		joined.WriteString(rest[:len(rest)-1])
		rest = strings.TrimSpace(r.take())
	}
	whole := joined.String() + rest
	value := strings.TrimSpace(whole[:commentStart(whole)])
	if comment := whole[commentStart(whole):]; comment != "" {
		entry.comment = strings.TrimPrefix(whole, value)
		if value == "" {
			entry.comment = " " + comment
		}
		for _, quote := range []string{`"`, `'`} {
			if strings.Count(value, quote)%2 == 1 && strings.Contains(comment, quote) {
				r.problems = append(r.problems, Problem{
					Line: entry.Line, Section: r.section, Key: entry.Key, Warning: true,
					Message: `a comment begins inside the quotes and cuts the value short; put """ around the whole value`,
				})
			}
		}
	}
	entry.Value = unquote(value)
}

// commentStart finds the first '#' after a blank, else the first such ';', else the end.
func commentStart(text string) int {
	for _, mark := range []byte{'#', ';'} {
		for i := range len(text) {
			if text[i] != mark {
				continue
			}
			if i > 0 && isBlank(text[i-1]) || i == 0 && (len(text) == 1 || isBlank(text[1])) {
				return i
			}
		}
	}
	return len(text)
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func unquote(value string) string {
	if len(value) >= 2 && (value[0] == '"' || value[0] == '\'') && strings.IndexByte(value[1:], value[0]) == len(value)-2 {
		return value[1 : len(value)-1]
	}
	return value
}

// readContinuation adds the lines that are indented deeper than the key.
func (r *reader) readContinuation(entry *Entry, indent string) {
	lines, last, keyWidth := []string{entry.Value}, r.line, width(indent)
	for r.more() {
		raw := r.take()
		line := strings.TrimSpace(raw)
		if line == "" || width(indentOf(raw)) <= keyWidth || certainHeader.MatchString(line) {
			break
		}
		if isComment(line) {
			continue
		}
		if key, ok := foldedKey(line); ok {
			entry.Folded = append(entry.Folded, Folded{Key: key, Line: r.line, Spaced: isBlank(line[strings.IndexByte(line, '=')-1])})
		}
		lines, last = append(lines, strings.TrimPrefix(indentOf(raw), indent)+line), r.line
	}
	r.line = last
	if len(lines) > 1 {
		entry.Value = strings.TrimSpace(strings.Join(lines, "\n"))
	}
}

func foldedKey(line string) (string, bool) {
	written, _, found := strings.Cut(line, "=")
	key, valid := keyName(written)
	isVariable := written == strings.ToUpper(key) // USER=x in a list of variables
	return key, found && valid && !isVariable
}

func indentOf(raw string) string {
	return raw[:len(raw)-len(strings.TrimLeftFunc(raw, unicode.IsSpace))]
}

func width(indent string) int { return utf8.RuneCountInString(indent) + 7*strings.Count(indent, "\t") }
