package importer

import (
	"strings"
	"unicode"

	"github.com/holdfast-ha/holdfast/core/config/arithmetic"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var (
	bareWord   = lazyregexp.New(`^[\w/@:.,=+%-]+$`)
	assignment = lazyregexp.New(`^[\w.-]+=`)
	// reference matches all that a service file might take for one.
	reference = lazyregexp.New(`\{([#\pL_][^{}\s'"$,]*\})`)
)

// Quote joins words so that a service file, and a shell too, reads just those words.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if bareWord.MatchString(word) {
			quoted[i] = word
			continue
		}
		name := assignment.FindString(word)
		// An empty pair of quotes breaks up a reference or a sum, and adds nothing to the word.
		value := reference.ReplaceAllString(strings.ReplaceAll(word[len(name):], `'`, `'\''`), "{''$1")
		if !isFreeOfSums(value) {
			value = strings.ReplaceAll(value, "$(", "$''(")
		}
		quoted[i] = name + "'" + value + "'"
	}
	return strings.Join(quoted, " ")
}

func isFreeOfSums(text string) bool {
	expanded, err := arithmetic.Expand(text)
	return err == nil && expanded == text
}

// isPlain reports whether a file can hold the text with no escape but the quotes around a value.
func isPlain(text string) bool {
	return !strings.ContainsFunc(text, unicode.IsControl) &&
		!reference.MatchString(text) && isFreeOfSums(text) && !strings.Contains(text, "`")
}

// Text sets a key to the input's text, which stays text.
func (r *Resource) Text(key, text string) {
	if strings.ContainsFunc(text, unicode.IsControl) || !isFreeOfSums(text) {
		r.unwritable = append(r.unwritable, key)
		return
	}
	if reference.MatchString(text) {
		// Escape every opening brace: an outer one left as it is would pair with the closing brace of an escape.
		text, r.service.needsBrace = strings.ReplaceAll(text, "{", "{env.brace}"), true
	}
	r.Set(key, text)
}

// Words sets a key that takes words or a command.
func (r *Resource) Words(key string, words ...string) { r.Set(key, Quote(words...)) }
