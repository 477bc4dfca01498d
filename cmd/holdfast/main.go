// Command holdfast is the cluster manager's CLI. It also starts the agent and the guard.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/status"
)

// version is set by the linker.
var version = "0.2.0"

// The exit statuses.
const (
	exitDone    = 0
	exitFailed  = 1
	exitUsage   = 2
	exitChanges = 3
)

// usageError is a wrong command line.
type usageError string

func (e usageError) Error() string { return string(e) }

// errShown fails a command whose output has said why.
var errShown = errors.New("failed")

// errChanges is the answer of `plan --exit-code`.
var errChanges = errors.New("there are changes")

func main() {
	actAsHelper()
	os.Exit(run(os.Args))
}

func run(args []string) int {
	app := newApp()
	name, ordered, err := reorder(app.Commands, args[1:])
	if err == nil {
		err = app.RunContext(context.Background(), append(args[:1:1], ordered...))
	}
	var usage usageError
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errChanges):
		return exitChanges
	case errors.As(err, &usage):
		fmt.Fprintf(os.Stderr, "holdfast: %s\nRun `%s --help` for the usage.\n", printable(err.Error()), name)
		return exitUsage
	case !errors.Is(err, errShown):
		complain(status.Convert(err).Message())
	}
	return exitFailed
}

func newApp() *cli.App {
	app := &cli.App{
		Name:            "holdfast",
		Usage:           "keep services running on the right node of a cluster, and never on two",
		HideHelpCommand: true,
		Commands: slices.Concat(
			category("Configuration", validateCommand(), planCommand(), applyCommand(), configCommand(), secretCommand(),
				configMapCommand(), importCommand()),
			category("Services", serviceCommands()...),
			category("Looking", statusCommand(), monCommand(), explainCommand(), simulateCommand(), operationsCommand(),
				eventsCommand(), timelineCommand(), logsCommand(), scheduleCommand(), doctorCommand()),
			category("The cluster", agentCommands()...),
			category("The cluster", nodeCommand(), clusterCommand(), driverCommand(), versionCommand()),
			category("From anywhere", tokenCommand(), contextCommand()),
			category("The shell", shellCommands()...),
		),
		DisableSliceFlagSeparator: true,
		ExitErrHandler:            func(*cli.Context, error) {},
	}
	prepare(app.Commands)
	return app
}

func category(name string, commands ...*cli.Command) []*cli.Command {
	for _, command := range commands {
		command.Category = name
	}
	return commands
}

func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.HideHelpCommand = true // or a service named h would print the help
		command.OnUsageError = func(_ *cli.Context, err error, _ bool) error { return usageError(err.Error()) }
		prepare(command.Subcommands)
	}
}

func versionCommand() *cli.Command {
	type document struct {
		Version string `json:"version"`
	}
	return &cli.Command{
		Name: "version", Usage: "print this binary's version", Flags: commonFlags(),
		Action: offline(exactly(0), func(c *call) error {
			return show(c, document{version}, func(t *text, d document) { t.line("holdfast %s", d.Version) })
		}),
	}
}
