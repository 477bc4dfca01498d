package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Kind says what a note asks of its reader.
type Kind string

// The kinds of note.
const (
	// Disabled says why a service is written disabled: something essential to it could not be translated.
	Disabled Kind = "disabled"
	// ToDo is a step that is left to the user.
	ToDo Kind = "todo"
	// Dropped was not translated.
	Dropped Kind = "not-translated"
	// Differs was translated, and behaves differently.
	Differs Kind = "differs"
	// Unneeded configures something that holdfast does without.
	Unneeded Kind = "not-needed"
)

// kinds are in the report's order.
var kinds = []Kind{Disabled, ToDo, Dropped, Differs, Unneeded}

// Heading is what the report puts above the notes of a kind.
func (k Kind) Heading() string {
	return map[Kind]string{
		Disabled: "Written disabled", ToDo: "Left for you to do", Dropped: "Not translated",
		Differs: "Behaves differently", Unneeded: "Not needed",
	}[k]
}

// Note is a line of the report. It never holds a password.
type Note struct {
	Kind Kind `json:"kind"`
	Place
	Service string `json:"service,omitempty"`
	Message string `json:"message"`
}

func (n Note) String() string {
	if n.Service != "" {
		return oneLine(n.Place.String()) + ": " + n.Service + ": " + n.Message
	}
	return oneLine(n.Place.String()) + ": " + n.Message
}

// Note adds to the report.
func (im *Import) Note(kind Kind, at Place, format string, args ...any) {
	im.note(kind, at, "", fmt.Sprintf(format, args...))
}

func (im *Import) note(kind Kind, at Place, service, message string) {
	if message = oneLine(message); im.Spend(at, len(message)) {
		im.notes = append(im.notes, Note{kind, at, service, message})
	}
}

// Dismiss leaves an element and all in it untranslated, with a note that says why.
func (im *Import) Dismiss(kind Kind, n *Node, why string) {
	n.Settle()
	im.Note(kind, n.Place, "%s: %s", n.Label, why)
}

// oneLine keeps the input's text from adding lines to a report or a comment, or commanding a terminal.
func oneLine(text string) string {
	const maxLength = 1000
	if len(text) > maxLength {
		text = text[:maxLength] + "..."
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
}

func (im *Import) sortedNotes() []Note {
	return slices.Compact(slices.SortedFunc(slices.Values(im.notes), func(a, b Note) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.File, b.File), a.Line-b.Line,
			cmp.Compare(a.Service, b.Service), cmp.Compare(a.Message, b.Message))
	}))
}

func (r *Result) reportText() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Import from %s\n\nServices\n", r.Format)
	for _, s := range r.Services {
		state := ""
		if s.Disabled {
			state = ", disabled"
		}
		fmt.Fprintf(&text, "  %s, from %s%s\n", s.File, oneLine(s.From.String()), state)
	}
	for i, note := range r.Notes {
		if i == 0 || note.Kind != r.Notes[i-1].Kind {
			fmt.Fprintf(&text, "\n%s\n", note.Kind.Heading())
		}
		fmt.Fprintf(&text, "  %s\n", note)
	}
	return text.String()
}
