package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// reorder puts a command line as urfave/cli needs it: the command, its flags, "--"
// and its arguments. It also returns the command's full name, as far as it is known.
func reorder(commands []*cli.Command, args []string) (name string, ordered []string, err error) {
	var path, flags, arguments []string
	var leaf *cli.Command
	help := false
	for i := 0; i < len(args) && err == nil; i++ {
		switch arg := args[i]; {
		case arg == "--":
			arguments, i = append(arguments, args[i+1:]...), len(args)
		case arg == "-h" || arg == "--help" || arg == "help" && leaf == nil:
			help = true
		case arg == "--version" && len(args) == 1:
			return reorder(commands, []string{"version"})
		case strings.HasPrefix(arg, "-") && arg != "-":
			flags = append(flags, arg)
			if strings.Contains(arg, "=") || !takesValue(commands, strings.TrimLeft(arg, "-")) {
				continue
			}
			if i++; i == len(args) || strings.HasPrefix(args[i], "--") {
				err = usageError(arg + " needs a value")
			} else {
				flags = append(flags, args[i])
			}
		case leaf != nil:
			arguments = append(arguments, arg)
		default:
			found := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(arg) })
			if found < 0 {
				err = unknownCommand(commands, arg)
				break
			}
			path = append(path, commands[found].Name)
			if command := commands[found]; len(command.Subcommands) > 0 {
				commands = command.Subcommands
			} else {
				leaf, commands = command, []*cli.Command{command}
			}
		}
	}
	name = strings.Join(append([]string{"holdfast"}, path...), " ")
	switch {
	case err != nil:
		return name, nil, err
	case help:
		return name, append(path, "--help"), nil
	case leaf == nil:
		return name, nil, usageError("a command is missing: " + strings.Join(commandNames(commands), ", "))
	}
	return name, slices.Concat(path, flags, []string{"--"}, arguments), nil
}

// takesValue looks a flag up in all the commands that the line may yet name.
func takesValue(commands []*cli.Command, name string) bool {
	return slices.ContainsFunc(commands, func(command *cli.Command) bool {
		return takesValue(command.Subcommands, name) || slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
			return slices.Contains(flag.Names(), name) && flag.(cli.DocGenerationFlag).TakesValue()
		})
	})
}

func commandNames(commands []*cli.Command) []string {
	var names []string
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return names
}

// arity is how many arguments a command takes.
type arity struct{ least, most int }

func exactly(n int) arity { return arity{n, n} }
func atLeast(n int) arity { return arity{n, math.MaxInt} }

func (a arity) check(c *cli.Context) error {
	switch {
	case c.NArg() < a.least:
		return usageError("an argument is missing: " + c.Command.HelpName + " " + c.Command.ArgsUsage)
	case c.NArg() > a.most:
		return usageError(fmt.Sprintf("%q is one argument too many", c.Args().Get(a.most)))
	case slices.ContainsFunc(c.Args().Slice(), func(arg string) bool { return strings.TrimSpace(arg) == "" }):
		// An unset shell variable must not mean "all services" or "this node".
		return usageError("an argument is empty")
	}
	return nil
}

// list reads a flag that may be repeated, or hold names joined by commas.
func list(c *cli.Context, flag string) []string {
	var names []string
	for _, value := range c.StringSlice(flag) {
		for name := range strings.SplitSeq(value, ",") {
			names = append(names, strings.ToLower(strings.TrimSpace(name)))
		}
	}
	return names
}
