package ocf

import (
	"fmt"
	"strings"
)

// usageError is a command line that a stand-in does not take.
type usageError string

func (e usageError) Error() string { return string(e) }

// options are those of a command line, by their first spelling.
type options map[string]string

func (o options) has(name string) bool {
	_, given := o[name]
	return given
}

// parseOptions reads a command line as getopt_long does. Each word of grammar lists
// the spellings of one option, with commas, and ends in = if that takes a value.
func parseOptions(grammar string, args []string) (options, error) {
	type option struct {
		name   string
		valued bool
	}
	known := map[string]option{}
	for word := range strings.FieldsSeq(grammar) {
		list, valued := strings.CutSuffix(word, "=")
		spellings := strings.Split(list, ",")
		for _, spelling := range spellings {
			known[spelling] = option{spellings[0], valued}
		}
	}
	given := options{}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		var spelling, value string
		var attached bool
		long := strings.HasPrefix(arg, "--")
		switch {
		case long:
			spelling, value, attached = strings.Cut(arg[2:], "=")
		case len(arg) > 1 && arg[0] == '-':
			spelling, value, attached = arg[1:2], arg[2:], len(arg) > 2
		}
		o, found := known[spelling]
		switch {
		case !found:
			return nil, usageError(fmt.Sprintf("holdfast's stand-in does not take %.40q", arg))
		case o.valued && !attached && len(args) == 0:
			return nil, usageError(arg + " needs a value")
		case o.valued && !attached:
			value, args = args[0], args[1:]
		case !o.valued && attached && !long:
			value, args = "", append([]string{"-" + value}, args...)
		}
		given[o.name] = value
	}
	return given, nil
}
