package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"holdfast": main}) }

func TestOfflineCommands(t *testing.T) {
	drivers := os.Getenv("HOLDFAST_BIN")
	if drivers == "" {
		drivers = t.TempDir()
		for _, name := range []string{"app", "ip"} {
			output, err := exec.CommandContext(t.Context(), "go", "build", "-o",
				filepath.Join(drivers, "holdfast-driver-"+name), "../holdfast-driver-"+name).CombinedOutput()
			require.NoError(t, err, string(output))
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("DRIVERS", drivers)
			env.Setenv("HOLDFAST_STATE_DIR", filepath.Join(env.WorkDir, "state"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits is `exits STATUS PROGRAM ARGUMENT...`, since `! exec` cannot tell 1 from 2.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if failure, failed := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); failed {
		status = failure.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d", status)
	}
}

func TestFlagsMayFollowArguments(t *testing.T) {
	for line, want := range map[string]string{
		"switch web --to n2":                     "switch --to n2 -- web",
		"switch --to n2 web db":                  "switch --to n2 -- web db",
		"switch web --force-affinity db --to=n2": "switch --force-affinity --to=n2 -- web db",
		"-o json node list":                      "node list -o json --",
		"node --state-dir list drain n1":         "node drain --state-dir list -- n1",
		"unfreeze help h":                        "thaw -- help h",
		"logs -f web -n 5":                       "logs -f -n 5 -- web",
		"validate -o json -- -x.conf --help":     "validate -o json -- -x.conf --help",
		"config get web nodes --help":            "config get --help",
		"help node key":                          "node key --help",
		"--version":                              "version --",
		"switch web --to":                        "--to needs a value",
		"switch web --to --no-wait":              "--to needs a value",
		"swich web":                              `"swich" is not a command; did you mean switch?`,
		"config":                                 "a command is missing: show, history, rollback, get, set, unset, edit",
	} {
		_, ordered, err := reorder(newApp().Commands, strings.Fields(line))
		if err != nil {
			assert.Equal(t, usageError(want), err, line)
		} else {
			assert.Equal(t, want, strings.Join(ordered, " "), line)
		}
	}
}

func TestOthersTextCannotCommandTheTerminal(t *testing.T) {
	hostile := "\x1b[31mred\x1b]0;title\a\r\u009b\u202e\x00\nnext"
	out := &text{}
	out.line("%s", hostile)
	out.table([][]cell{cells(red, hostile)})
	assert.Equal(t, strings.Repeat("red]0;title next\n", 2), out.buffer.String())
}

func TestColourTakesNoRoomInATable(t *testing.T) {
	out := &text{coloured: true}
	out.table([][]cell{{{"up", green}, {text: "a"}}, cells(plain, "down", "b", "")})
	assert.Equal(t, "\x1b[32mup\x1b[0m    a\ndown  b\n", out.buffer.String())
}

func TestTheManualHasEveryCommandAndFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	require.NoError(t, err)
	var walk func(prefix string, commands []*cli.Command)
	walk = func(prefix string, commands []*cli.Command) {
		for _, command := range commands {
			if command.Hidden || command.Name == "agent" {
				continue
			}
			assert.True(t, strings.Contains(string(manual), "`"+prefix+command.Name), prefix+command.Name)
			for _, flag := range command.Flags {
				assert.True(t, strings.Contains(string(manual), "--"+flag.Names()[0]), flag.Names()[0])
			}
			walk(prefix+command.Name+" ", command.Subcommands)
		}
	}
	walk("", newApp().Commands)
}

func FuzzReorder(f *testing.F) {
	f.Add("switch web --to n2")
	f.Add("-o json snapshot list --store=a -- -x")
	commands := newApp().Commands
	f.Fuzz(func(t *testing.T, line string) {
		if _, once, err := reorder(commands, strings.Fields(line)); err == nil {
			_, twice, err := reorder(commands, once)
			require.NoError(t, err)
			require.Equal(t, once, twice)
		}
	})
}
