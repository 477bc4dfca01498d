// Package keyword declares the keywords of service files and converts their values.
package keyword

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Keyword declares one key of a section.
type Keyword struct {
	Name string
	// Aliases are other spellings, such as those of OpenSVC 2.
	Aliases []string
	// Kind is String if left empty.
	Kind     Kind
	Default  string
	Required bool
	// Candidates, if any, are the only values (for a List, elements) allowed.
	Candidates []string
	// Live says that a change is applied without a restart.
	Live    bool
	Help    string
	Example string
}

// Kind says how a value is read.
type Kind string

// The kinds of value.
const (
	String   Kind = "string"
	Bool     Kind = "bool"
	Int      Kind = "int"
	Duration Kind = "duration"
	Size     Kind = "size"
	// List is split on white space, with no quoting.
	List Kind = "list"
	// Words is split as a POSIX shell would, with quotes but no expansion.
	Words Kind = "words"
	// Command is a program and its arguments; see [ParseCommand].
	Command Kind = "command"
)

// Normalize checks a value and returns the one spelling that drivers receive:
// true or false, a Go duration, a size in bytes, a list with single spaces.
// An empty value stays empty, except that it is false for a Bool.
func (k Keyword) Normalize(value string) (string, error) {
	value = strings.TrimSpace(value)
	if value == "" && k.Kind != Bool {
		return "", nil
	}
	switch k.Kind {
	case Bool:
		b, err := ParseBool(value)
		return strconv.FormatBool(b), err
	case Int:
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil {
			return "", fmt.Errorf("%q is not a whole number", value)
		}
		return strconv.FormatInt(n, 10), nil
	case Duration:
		d, err := ParseDuration(value)
		return d.String(), err
	case Size:
		n, err := ParseSize(value)
		return strconv.FormatInt(n, 10), err
	case List:
		return k.normalizeList(value)
	case Words:
		_, err := ParseWords(value)
		return value, err
	case Command:
		_, err := ParseCommand(value)
		return value, err
	default:
		return k.candidate(value)
	}
}

func (k Keyword) normalizeList(value string) (string, error) {
	elements := strings.Fields(value)
	for i, element := range elements {
		var err error
		if elements[i], err = k.candidate(element); err != nil {
			return "", err
		}
	}
	return strings.Join(elements, " "), nil
}

// candidate matches a value to a candidate, whatever its case and spacing.
func (k Keyword) candidate(value string) (string, error) {
	if len(k.Candidates) == 0 {
		return value, nil
	}
	spaced := strings.Join(strings.Fields(value), " ")
	i := slices.IndexFunc(k.Candidates, func(c string) bool { return strings.EqualFold(c, spaced) })
	if i < 0 {
		return "", fmt.Errorf("%q is not one of: %s", value, strings.Join(k.Candidates, ", "))
	}
	return k.Candidates[i], nil
}
