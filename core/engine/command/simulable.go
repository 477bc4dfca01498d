package command

import "slices"

// Simulable reports whether placement can foretell all that the verb does.
func (verb Verb) Simulable() bool {
	return slices.Contains([]Verb{Start, Stop, Restart, Switch, Giveback, Freeze, Thaw, Clear}, verb)
}
