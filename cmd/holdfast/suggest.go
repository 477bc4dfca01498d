package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/urfave/cli/v2"
)

// looking are the commands that change nothing. Any other is taken to act.
var looking = []string{
	"status", "mon", "explain", "simulate", "operations", "events", "logs", "schedule", "doctor", "validate", "plan",
	"version", "completion", "keywords", "show", "history", "get", "list", "key", "export", "consul", "check", "config",
}

func looks(command *cli.Command) bool {
	return len(command.Subcommands) > 0 || slices.Contains(looking, command.Name)
}

func unknownCommand(commands []*cli.Command, name string) error {
	message := fmt.Sprintf("%q is not a command", name)
	if meant := suggest(commands, strings.ToLower(name)); meant != "" {
		message += "; did you mean " + meant + "?"
	}
	return usageError(message)
}

// suggest names the command that was meant, if that is safe: people run what is suggested. One that looks is preferred.
// One that acts must be a single slip away, and the only such, so that no command is offered for its opposite.
func suggest(commands []*cli.Command, typed string) string {
	const longName = 5
	var looker string
	var actors, nested []string
	least := 3
	for _, command := range commands {
		if command.Hidden {
			continue
		}
		distance := len(typed) + len(command.Name)
		for _, name := range command.Names() {
			distance = min(distance, slips(typed, name))
		}
		switch {
		case distance == 0:
			return command.Name
		case !looks(command) && distance == 1:
			actors = append(actors, command.Name)
		case looks(command) && distance < least && (distance == 1 || len(command.Name) >= longName):
			looker, least = command.Name, distance
		}
		if command.Command(typed) != nil {
			nested = append(nested, command.Name+" "+typed)
		}
	}
	switch {
	case looker != "":
		return looker
	case len(actors) == 1:
		return actors[0]
	case len(actors) == 0 && len(nested) == 1:
		return nested[0]
	}
	return ""
}

// slips is the edit distance, in which a swap of two neighbours counts once.
func slips(typed, name string) int {
	least := levenshtein.ComputeDistance(typed, name)
	for i := 1; i < len(name); i++ {
		least = min(least, 1+levenshtein.ComputeDistance(typed, name[:i-1]+name[i:i+1]+name[i-1:i]+name[i+1:]))
	}
	return least
}
