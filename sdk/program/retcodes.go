package program

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// RetcodesKeyword declares the keyword that [Retcodes] reads.
func RetcodesKeyword() keyword.Keyword {
	return keyword.Keyword{
		Name: "retcodes", Kind: keyword.List, Default: "0:up 1:down", Live: true, Example: "0:up 1:down 3:down 4:n/a",
		Help: "What each exit status of the check means: up, down, warn or n/a. Any other status is warn.",
	}
}

// Retcodes returns the state that each listed exit status stands for.
func Retcodes(r sdk.Resource) (map[int]sdk.State, error) {
	entries := r.List("retcodes")
	if len(entries) == 0 {
		entries = strings.Fields(RetcodesKeyword().Default)
	}
	states := map[int]sdk.State{}
	for _, entry := range entries {
		number, name, _ := strings.Cut(entry, ":")
		code, err := strconv.ParseUint(number, 10, 8)
		state := sdk.State(strings.ToLower(name))
		if err != nil || !slices.Contains([]sdk.State{sdk.Up, sdk.Down, sdk.Warn, sdk.NotApplicable}, state) {
			return nil, fmt.Errorf("%q is not an exit status from 0 to 255, a colon, and up, down, warn or n/a", entry)
		}
		if earlier, listed := states[int(code)]; listed && earlier != state {
			return nil, fmt.Errorf("exit status %d is both %s and %s", code, earlier, state)
		}
		states[int(code)] = state
	}
	return states, nil
}
