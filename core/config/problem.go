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

const (
	// maxProblems bounds those of one file.
	maxProblems = 1000
	// maxProblemsOfResource bounds what is taken from one answer of a driver.
	maxProblemsOfResource = 50
	maxProblemText        = 1024
	moreProblems          = "the file has more problems than are shown; mend these, and check it again"
)

// Problem is a fault in a file, or a warning about it.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Section string `json:"section,omitempty"`
	Keyword string `json:"keyword,omitempty"`
	Message string `json:"message"`
	Warning bool   `json:"warning,omitempty"`

	stored tolerance
}

// tolerance says how far an error is tolerated in a file that the cluster has stored, perhaps under an older release.
// The zero value is not at all.
type tolerance int

const (
	// storable: the file comes back from a backup, but no node runs it.
	storable tolerance = iota + 1
	// runnable: the nodes also run it, so that a new check never takes a service down.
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

func (ps Problems) excuse(least tolerance) Problems {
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

// Sorted returns the problems by file and line, each once. Of a file with too many, it keeps the gravest and says so.
func (ps Problems) Sorted() Problems {
	sorted := slices.SortedFunc(slices.Values(ps), byPlace)
	sorted = slices.CompactFunc(sorted, func(a, b Problem) bool {
		a.stored = b.stored
		return a == b
	})
	if len(sorted) <= maxProblems {
		return sorted
	}
	slices.SortStableFunc(sorted, func(a, b Problem) int { return cmp.Compare(a.mildness(), b.mildness()) })
	var kept Problems
	counts := map[string]int{}
	for _, p := range sorted {
		switch counts[p.File]++; {
		case counts[p.File] <= maxProblems:
			kept = append(kept, p)
		case counts[p.File] == maxProblems+1:
			kept = append(kept, Problem{File: p.File, Message: moreProblems, Warning: true})
		}
	}
	slices.SortFunc(kept, byPlace)
	return slices.Compact(kept)
}

func byPlace(a, b Problem) int {
	if order := cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Section, b.Section), cmp.Compare(a.Keyword, b.Keyword), cmp.Compare(a.Message, b.Message),
		cmp.Compare(a.stored, b.stored))
}

// mildness ranks problems, so that leaving some out never makes a faulty file pass, in a backup or on a node either.
func (p Problem) mildness() int {
	switch {
	case !p.Warning:
		return int(p.stored)
	case p.Excused():
		return int(runnable) + 1
	}
	return int(runnable) + 2
}

// place is where a problem is.
type place struct {
	file             string
	line             int
	section, keyword string
}

// add keeps the list short. One inherited value can draw a problem for each of its words, on each resource and node.
func (ps *Problems) add(at place, warning bool, message string) {
	if len(*ps) > 2*maxProblems && len(*ps) == cap(*ps) {
		kept := ps.Sorted()
		*ps = slices.Grow(kept, 2*len(kept))
	}
	*ps = append(*ps, Problem{
		File: at.file, Line: at.line, Section: shorten(at.section),
		Keyword: shorten(at.keyword), Message: shorten(message), Warning: warning,
	})
}

// shorten drops the middle of a long text, which is where a message quotes a value.
func shorten(text string) string {
	if len(text) <= maxProblemText {
		return text
	}
	return strings.ToValidUTF8(text[:maxProblemText/2]+"…"+text[len(text)-maxProblemText/2:], "")
}

func (ps *Problems) errorf(at place, format string, args ...any) {
	ps.add(at, false, fmt.Sprintf(format, args...))
}

// refusef records an error that a stored file may have.
func (ps *Problems) refusef(stored tolerance, at place, format string, args ...any) {
	ps.errorf(at, format, args...)
	(*ps)[len(*ps)-1].stored = stored
}

func (ps *Problems) warnf(at place, format string, args ...any) {
	ps.add(at, true, fmt.Sprintf(format, args...))
}

// nearest returns the candidate that word is probably a typo for, or "".
func nearest(word string, candidates []string) string {
	best, limit := "", min(2, len(word)/2)+len(word)/12
	for _, candidate := range slices.Sorted(slices.Values(candidates)) {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > limit {
			continue
		}
		if distance := typos(word, strings.ToLower(candidate)); distance <= limit {
			best, limit = candidate, distance-1
		}
	}
	return best
}

// typos is the edit distance, in which two swapped neighbours count as one.
func typos(word, candidate string) int {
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
