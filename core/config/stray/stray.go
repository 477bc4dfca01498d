// Package stray finds what a web page, a word processor or a template has left in a configuration file.
package stray

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Finding is something that does not belong in a line.
type Finding struct {
	// Message names it and the remedy, and quotes nothing of the line. It is empty if nothing was found.
	Message string
	// Doubtful is set if it may be meant, as between quotation marks.
	Doubtful bool
	Template bool
}

// CtrlZ is the message for a file of which [EndsInCtrlZ] is true.
const CtrlZ = "the file ends in a Ctrl-Z (0x1A), as DOS programs wrote it; remove that character"

// EndsInCtrlZ also returns the number of the line.
func EndsInCtrlZ(text string) (line int, found bool) {
	if before, found := strings.CutSuffix(strings.TrimSpace("."+text), "\x1a"); found {
		return strings.Count(before, "\n") + 1, true
	}
	return 0, false
}

// Find looks at a line without its comment, and prefers what is certain.
func Find(line string) Finding {
	if found := findTemplate(line); found.Message != "" {
		return found
	}
	var doubtful Finding
	var quote rune
	previous := ' '
	for i, r := range line {
		if r == utf8.RuneError {
			r = charmap.Windows1252.DecodeByte(line[i])
		}
		beginsWord := previous == ' ' || previous == '\t' || previous == '=' || previous == '\n'
		switch message := describe(r, beginsWord); {
		case r == quote && previous != '\\':
			quote = 0
		case quote == 0 && (r == '"' || r == '\'' && beginsWord):
			quote = r
		case message != "" && quote == 0:
			return Finding{Message: message}
		case message != "":
			doubtful = Finding{Message: message, Doubtful: true}
		}
		previous = r
	}
	return doubtful
}

func describe(r rune, beginsWord bool) string {
	switch {
	case r < utf8.RuneSelf:
	case r == '\u00a0' || r == '\u2007' || r == '\u202f':
		return fmt.Sprintf("a no-break space (%U) looks like a space, but is none; type a plain one", r)
	case unicode.Is(unicode.Zs, r):
		return fmt.Sprintf("a typographic space (%U) looks like a space, but is none; type a plain one", r)
	case r == '\u200b' || r == '\u2060' || r == '\ufeff':
		return fmt.Sprintf("a zero-width space (%U) hides in this line; type the line again", r)
	// Within a word, a single one is an apostrophe.
	case r == '“' || r == '”' || r == '„' || beginsWord && (r == '‘' || r == '’' || r == '‚'):
		return fmt.Sprintf(`a curly quote (%c) quotes nothing; type a straight one (" or ')`, r)
	}
	return ""
}

var (
	placeholder = lazyregexp.New(`\{\{(-?\s*)[A-Za-z_][^{}]*\}\}`)
	statement   = lazyregexp.New(`\{%-?\s*[a-z]+\b[^{}]*%\}|<%[=-]?\s.*%>`)
	// goTemplate is what the likes of `docker inspect --format` take.
	goTemplate = lazyregexp.New(`\{\{([^{}]*[\s(])?\.[^{}]*\}\}`)
)

func findTemplate(line string) Finding {
	const remedy = " is not filled in; use the file that was made from the template"
	if strings.Contains(line, "%") && statement.MatchString(line) {
		return Finding{Message: "a template's statement, in {% %} or <% %>," + remedy, Template: true}
	}
	if !strings.Contains(line, "{{") || goTemplate.MatchString(line) {
		return Finding{}
	}
	if match := placeholder.FindStringSubmatch(line); match != nil {
		// With no space it may be one reference within another.
		return Finding{Message: "a {{ template }}" + remedy, Doubtful: match[1] == "", Template: true}
	}
	return Finding{}
}
