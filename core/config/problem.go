package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Problem is a fault in a file, or a warning about it.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Section string `json:"section,omitempty"`
	Keyword string `json:"keyword,omitempty"`
	Message string `json:"message"`
	Warning bool   `json:"warning,omitempty"`

	stored standing
}

// standing is what becomes of a file that has an error and is in the cluster all the same.
type standing int

const (
	// storable files come back from a backup, though no node takes them.
	storable standing = iota + 1
	// runnable files are also run by the nodes, so that a check never takes a service down.
	runnable
)

// String gives `web.conf:7: [ip#1] naem: unknown keyword`, with "warning: " after the line if it is one.
func (p Problem) String() string {
	text := p.File
	if p.Line > 0 {
		text += ":" + strconv.Itoa(p.Line)
	}
	if text += ": "; p.Warning {
		text += "warning: "
	}
	if p.Section != "" {
		text += "[" + p.Section + "] "
	}
	if p.Keyword != "" {
		text += p.Keyword + ": "
	}
	return text + p.Message
}

// Problems are all that was found at once.
type Problems []Problem

// Failed reports whether any problem is more than a warning.
func (ps Problems) Failed() bool {
	return slices.ContainsFunc(ps, func(p Problem) bool { return !p.Warning })
}

// Err joins the errors, one a line, without the warnings. It is nil if there are none.
func (ps Problems) Err() error {
	var errs []error
	for _, p := range ps.errors() {
		errs = append(errs, errors.New(p.String()))
	}
	return errors.Join(errs...)
}

// Excused reports whether the problem is a warning only because its file is stored already.
func (p Problem) Excused() bool { return p.Warning && p.stored != 0 }

// InBackup makes warnings of the errors with which a file may have been stored.
func (ps Problems) InBackup() Problems { return ps.excuse(storable) }

func (ps Problems) excuse(least standing) Problems {
	ps = slices.Clone(ps)
	for i := range ps {
		ps[i].Warning = ps[i].Warning || ps[i].stored >= least
	}
	return ps
}

func (ps Problems) errors() Problems {
	var errs Problems
	for _, p := range ps {
		if !p.Warning {
			errs = append(errs, p)
		}
	}
	return errs
}

// Sorted returns the problems by file and line, each once.
func (ps Problems) Sorted() Problems {
	sorted := slices.SortedFunc(slices.Values(ps), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Section, b.Section),
			cmp.Compare(a.Keyword, b.Keyword), cmp.Compare(a.Message, b.Message), cmp.Compare(a.stored, b.stored))
	})
	return slices.CompactFunc(sorted, func(a, b Problem) bool {
		a.stored = b.stored
		return a == b
	})
}

// place is where a problem is.
type place struct {
	file             string
	line             int
	section, keyword string
}

func (ps *Problems) add(at place, warning bool, message string) {
	*ps = append(*ps, Problem{File: at.file, Line: at.line, Section: at.section, Keyword: at.keyword, Message: message, Warning: warning})
}

func (ps *Problems) errorf(at place, format string, args ...any) {
	ps.add(at, false, fmt.Sprintf(format, args...))
}

// refusef records an error that a stored file may have.
func (ps *Problems) refusef(stored standing, at place, format string, args ...any) {
	ps.errorf(at, format, args...)
	(*ps)[len(*ps)-1].stored = stored
}

func (ps *Problems) warnf(at place, format string, args ...any) {
	ps.add(at, true, fmt.Sprintf(format, args...))
}

// nearest returns the candidate that word is probably a slip for, or "".
func nearest(word string, candidates []string) string {
	best, limit := "", min(2, len(word)/2)+len(word)/12
	for _, candidate := range slices.Sorted(slices.Values(candidates)) {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > limit {
			continue
		}
		if distance := slips(word, strings.ToLower(candidate)); distance <= limit {
			best, limit = candidate, distance-1
		}
	}
	return best
}

// slips is the edit distance, in which two swapped neighbours are one slip.
func slips(word, candidate string) int {
	for i := 1; i < len(word) && len(word) == len(candidate); i++ {
		if word[i-1] != candidate[i-1] {
			if word[i-1] == candidate[i] && word[i] == candidate[i-1] && word[i+1:] == candidate[i+1:] {
				return 1
			}
			break
		}
	}
	return levenshtein.ComputeDistance(word, candidate)
}

// suggestion is the end of a message about an unknown word.
func suggestion(word string, candidates []string) string {
	if best := nearest(word, candidates); best != "" {
		return fmt.Sprintf("; did you mean %q?", best)
	}
	return ""
}

// listNames spells a list of names that may be long.
func listNames(names []string) string {
	const shown = 8
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
