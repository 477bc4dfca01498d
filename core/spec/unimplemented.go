package spec

import (
	"slices"
	"strings"
)

// unimplemented are the keywords of service files that are declared, but that
// nothing acts on. Each draws a warning until its name leaves this list.
var unimplemented = strings.Fields(`
	restore_from

	comp_schedule encap encapnodes
`)

func markUnimplemented(declarations []Declaration) {
	for i, d := range declarations {
		declarations[i].NoEffect = d.NoEffect || slices.Contains(unimplemented, d.Name)
	}
}
