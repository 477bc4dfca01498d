package importer

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Section is a section of a file that is being made.
type Section struct {
	// At is where the section comes from.
	At           Place
	Group, Index string
	// Inactive sections are written as comments.
	Inactive bool

	im       *Import
	comments []string
	entries  []entry
	// unwritable are the keys whose values no service file can hold.
	unwritable []string
	// users are the resources that refer to a shared definition.
	users []*Resource
}

type entry struct {
	key, value, line string
	comments         []string
}

func (s *Section) header() string {
	if s.Index == "" {
		return s.Group
	}
	return s.Group + "#" + s.Index
}

// Comment adds a line above the section.
func (s *Section) Comment(format string, args ...any) {
	s.comments = append(s.comments, oneLine(fmt.Sprintf(format, args...)))
}

var needsNoQuotes = lazyregexp.New(`^[\w/*@:.,=+-]+( [\w/*@:.,=+-]+)*$`)

// Set gives a key a value in which references count, with comments above it. An empty value sets nothing.
// For the input's own text there are [Resource.Text] and [Resource.Words].
func (s *Section) Set(key, value string, comments ...string) {
	if value == "" || !s.im.Spend(s.At, len(value)+len(s.entries)) {
		return
	}
	e := entry{key, value, key + " = " + value + "\n", comments}
	if !needsNoQuotes.MatchString(value) {
		const header = "[s]\n"
		text, err := ini.Set(header, "s", key, value)
		if err != nil {
			s.unwritable = append(s.unwritable, key)
			return
		}
		e.line = strings.TrimPrefix(text, header)
	}
	if i := slices.IndexFunc(s.entries, func(e entry) bool { return e.key == key }); i >= 0 {
		s.entries[i] = e
	} else {
		s.entries = append(s.entries, e)
	}
}

// Has reports whether a key is set.
func (s *Section) Has(key string) bool {
	return slices.ContainsFunc(s.entries, func(e entry) bool { return e.key == key })
}

func (s *Section) value(key string) string {
	if i := slices.IndexFunc(s.entries, func(e entry) bool { return e.key == key }); i >= 0 {
		return s.entries[i].value
	}
	return ""
}

// SetDuration sets nothing for zero.
func (s *Section) SetDuration(key string, d time.Duration) {
	if d > 0 {
		s.Set(key, Duration(d))
	}
}

// Duration spells a time as a person would.
func Duration(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d%time.Second == 0:
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", max(d.Milliseconds(), 1))
}

func (s *Section) writeTo(text *strings.Builder) {
	text.WriteString("\n")
	writeComments(text, s.comments)
	prefix := ""
	if s.Inactive {
		prefix = "# "
	}
	text.WriteString(prefix + "[" + s.header() + "]\n")
	for _, e := range s.entries {
		writeComments(text, e.comments)
		for line := range strings.Lines(e.line) {
			text.WriteString(prefix + line)
		}
	}
}

func writeComments(text *strings.Builder, comments []string) {
	const width = 110
	for _, comment := range comments {
		line := "#"
		for word := range strings.FieldsSeq(oneLine(comment)) {
			if len(line)+len(word) >= width && line != "#" {
				text.WriteString(line + "\n")
				line = "#  "
			}
			line += " " + word
		}
		text.WriteString(line + "\n")
	}
}
